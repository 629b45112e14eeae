"""A timm network as a function from pixels to one feature vector."""

from typing import Any

import safetensors.torch
import timm
import torch
from timm.layers import SwiGLUPacked
from timm.models import VisionTransformer
from torch import Tensor, nn

from histoshift.errors import WeightsError
from histoshift.networks import alexnet  # noqa: F401  # Importing it tells timm of it.
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.networks.weights import LOADING_ARGUMENTS, Encoder, EncoderSpec


class Backbone(PixelNetwork):
    """A vision transformer gives its class token joined to its mean patch token. Others give their pooled output."""

    def __init__(self, network: Any, spec: EncoderSpec) -> None:
        super().__init__(network, spec.mean, spec.std)
        self.spec = spec

    @property
    def is_transformer(self) -> bool:
        return isinstance(self.network, VisionTransformer) and self.network.cls_token is not None

    @property
    def width(self) -> int:
        """The length of the feature vector."""
        network = self.network
        return (
            2 * network.embed_dim if self.is_transformer else getattr(network, "head_hidden_size", network.num_features)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pooled(self.network.forward_features(self.normalised(pixels)))

    def pooled(self, maps: Tensor) -> Tensor:
        network = self.network
        if self.is_transformer:
            tokens = maps.float()
            return torch.cat([tokens[:, 0], tokens[:, network.num_prefix_tokens :].mean(dim=1)], dim=1)
        return network.forward_head(maps, pre_logits=True).float()


def load_backbone(encoder: Encoder) -> Backbone:
    return Backbone(timm_network(encoder.spec, encoder, num_classes=0), encoder.spec).eval()


def timm_network(spec: EncoderSpec, pretrained: Encoder | None, **options: Any) -> Any:
    """Build a network and load ``pretrained`` weights, of which none may be missing."""
    if not timm.is_model(spec.architecture) or any(c in spec.architecture for c in ":/\\"):
        raise WeightsError(f"timm has no architecture '{spec.architecture}'. Upgrade timm, or give other weights.")
    arguments = {name: value for name, value in spec.arguments.items() if not name.startswith(LOADING_ARGUMENTS)}
    defaults = timm.models.get_pretrained_cfg(spec.architecture)
    if defaults is not None and defaults.fixed_input_size:
        arguments["img_size"] = spec.size
    if pretrained is None:
        return timm.create_model(spec.architecture, **arguments | options)
    try:
        state = safetensors.torch.load_file(pretrained.weights)
        # A network cut down to its feature maps joins the parts of its names with underscores.
        names = {name.replace(".", "_") for name in state}
        source = {"state_dict": state, "custom_load": False, "file": None, "url": None, "hf_hub_id": None}
        arguments = _implied_arguments(state) | arguments | {"num_classes": 0} | options
        network = timm.create_model(spec.architecture, pretrained=True, pretrained_cfg_overlay=source, **arguments)
        if missing := [name for name, _ in network.named_parameters() if name.replace(".", "_") not in names]:
            raise ValueError(f"it lacks {missing[0]}")
    except (RuntimeError, ValueError, TypeError, safetensors.SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise WeightsError(
            f"{pretrained.weights} does not load as {spec.architecture} ({reason}). Copy it again."
        ) from error
    return network


def _implied_arguments(state: dict[str, Tensor]) -> dict[str, Any]:
    """Settings that pathology transformers leave out of their configuration, but that their weights show."""
    implied: dict[str, Any] = {}
    if "blocks.0.ls1.gamma" in state and "pos_embed" in state:
        implied["init_values"] = 1e-5
    first, second = state.get("blocks.0.mlp.fc1.weight"), state.get("blocks.0.mlp.fc2.weight")
    if "pos_embed" in state and first is not None and second is not None and len(first) == 2 * second.shape[1]:
        implied |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    return implied
