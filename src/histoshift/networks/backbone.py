"""An encoder's network, as a function from pixels to one feature vector."""

import copy
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.layers import SwiGLUPacked
from timm.models import VisionTransformer
from torch import Tensor, nn

from histoshift.errors import WeightsError
from histoshift.networks import alexnet  # noqa: F401  # Importing it tells timm of it.
from histoshift.networks.encoder_spec import Encoder, EncoderSpec
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.networks.user_module import module_features
from histoshift.networks.weights import LOADING_ARGUMENTS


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
        if self.is_transformer:
            return 2 * self.network.embed_dim
        return getattr(self.network, "head_hidden_size", self.network.num_features)

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.network.forward_features(self.normalised(pixels))
        return self.pooled(maps)

    def pooled(self, maps: Tensor) -> Tensor:
        """One float32 vector an image, from the last layer's maps or tokens."""
        if not self.is_transformer:
            return self.network.forward_head(maps, pre_logits=True).float()

        tokens = maps.float()
        class_token = tokens[:, 0]
        patch_tokens = tokens[:, self.network.num_prefix_tokens :]
        return torch.cat([class_token, patch_tokens.mean(dim=1)], dim=1)


class _ModuleBackbone(Backbone):
    """A user's module. It keeps its float32 weights and gets plain contiguous input, as its own code may assume."""

    is_opaque = True

    def forward(self, pixels: Tensor) -> Tensor:
        images = self.normalised(pixels).contiguous()
        return module_features(self.network, images)


def load_backbone(encoder: Encoder) -> Backbone:
    """A new network with the encoder's weights, in eval mode, which the caller may change."""
    if encoder.module is not None:
        return _ModuleBackbone(copy.deepcopy(encoder.module), encoder.spec).eval()
    network = timm_network(encoder.spec, encoder, num_classes=0)
    return Backbone(network, encoder.spec).eval()


def timm_network(spec: EncoderSpec, pretrained: Encoder | None, **options: Any) -> Any:
    """Build a timm network.

    Parameters
    ----------
    spec
        The architecture and its arguments.
    pretrained
        The weights to load, of which none may be missing. Without it they are random.
    **options
        Further keywords of ``timm.create_model``.
    """
    names_a_source = any(character in spec.architecture for character in ":/\\")
    if not timm.is_model(spec.architecture) or names_a_source:
        raise WeightsError(f"timm has no architecture '{spec.architecture}'. Upgrade timm, or give other weights.")

    arguments = _stated_arguments(spec)
    if pretrained is None:
        return timm.create_model(spec.architecture, **arguments | options)

    try:
        return _with_weights(spec.architecture, pretrained.weights, arguments | {"num_classes": 0} | options)
    except (RuntimeError, ValueError, TypeError, safetensors.SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise WeightsError(
            f"{pretrained.weights} does not load as {spec.architecture} ({reason}). Copy it again."
        ) from error


def _with_weights(architecture: str, weights: Path, arguments: dict[str, Any]) -> Any:
    state = safetensors.torch.load_file(weights)
    # A network cut down to its feature maps joins the parts of its names with underscores.
    stored_names = {name.replace(".", "_") for name in state}

    source = {"state_dict": state, "custom_load": False, "file": None, "url": None, "hf_hub_id": None}
    arguments = _implied_arguments(state) | arguments
    network = timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay=source, **arguments)

    for name, _ in network.named_parameters():
        if name.replace(".", "_") not in stored_names:
            raise ValueError(f"it lacks {name}")
    return network


def _stated_arguments(spec: EncoderSpec) -> dict[str, Any]:
    """The configuration's arguments that are safe to use, and the input's size if the network is built for one."""
    arguments = {name: value for name, value in spec.arguments.items() if not name.startswith(LOADING_ARGUMENTS)}
    defaults = timm.models.get_pretrained_cfg(spec.architecture)
    if defaults is not None and defaults.fixed_input_size:
        arguments["img_size"] = spec.size
    return arguments


def _implied_arguments(state: dict[str, Tensor]) -> dict[str, Any]:
    """Settings that pathology transformers leave out of their configuration, but that their weights show."""
    implied: dict[str, Any] = {}
    if "pos_embed" not in state:
        return implied

    has_layer_scale = "blocks.0.ls1.gamma" in state
    if has_layer_scale:
        implied["init_values"] = 1e-5

    # A gated layer gives twice as many values as the next one takes.
    first = state.get("blocks.0.mlp.fc1.weight")
    second = state.get("blocks.0.mlp.fc2.weight")
    if first is not None and second is not None and len(first) == 2 * second.shape[1]:
        implied["mlp_layer"] = SwiGLUPacked
        implied["act_layer"] = nn.SiLU
    return implied
