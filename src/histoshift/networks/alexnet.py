"""AlexNet, which timm lacks, and weights in PyTorch's own file format."""

import logging
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torchvision.models import AlexNet, AlexNet_Weights

from histoshift.errors import WeightsError
from histoshift.io.files import cache_folder
from histoshift.networks.checkpoints import save_tensors

log = logging.getLogger(__name__)

_USUAL = {"input_size": (3, 224, 224), "interpolation": "bilinear", "classifier": "classifier.6"}
#: timm reads this name from the module of each model that is registered.
default_cfgs = timm.models.generate_default_cfgs({"alexnet": _USUAL})


class _AlexNet(AlexNet):
    """torchvision's network, less its last layer, with the methods of a timm one."""

    num_features = 4096

    def __init__(self, **ignored: Any) -> None:
        super().__init__()
        self.classifier[6] = nn.Identity()

    def forward_features(self, pixels: Tensor) -> Tensor:
        return self.features(pixels)

    def forward_head(self, maps: Tensor, pre_logits: bool = True) -> Tensor:
        return self.classifier(self.avgpool(maps).flatten(1))


@timm.models.register_model
def alexnet(pretrained: bool = False, **options: Any) -> nn.Module:
    return timm.models.build_model_with_cfg(_AlexNet, "alexnet", pretrained, **options)


def as_safetensors(weights: Path, converted: Path) -> Path:
    """Write any file of weights to ``converted`` as safetensors. Only tensors are read, so no code in it runs."""
    if not weights.is_file():
        raise WeightsError(f"{weights} is not a file. Give --weights a .pth or .safetensors file.")

    try:
        state = timm.models.load_state_dict(str(weights), weights_only=True)
        save_tensors(converted, {name: tensor.clone() for name, tensor in state.items()})
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError, IndexError) as error:
        raise WeightsError(f"{weights} is not a plain file of weights. Save the network's state_dict alone.") from error
    return converted


def downloaded_alexnet() -> Path:
    """torchvision's ImageNet weights, fetched once."""
    kept = cache_folder() / "alexnet.safetensors"
    if kept.exists():
        return kept

    log.info("Downloading AlexNet's weights. This happens once.")
    url = AlexNet_Weights.IMAGENET1K_V1.url
    hash_prefix = url.rpartition("-")[2].removesuffix(".pth")
    with TemporaryDirectory() as folder:
        downloaded = Path(folder) / "alexnet.pth"
        try:
            torch.hub.download_url_to_file(url, str(downloaded), hash_prefix, progress=False)
        except (OSError, RuntimeError) as error:
            raise WeightsError(
                f"AlexNet's weights could not be downloaded. Fetch {url}, and give it to finetune as --weights."
            ) from error
        return as_safetensors(downloaded, kept)
