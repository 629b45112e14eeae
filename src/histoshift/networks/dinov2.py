"""DINOv2, for inference only. It equals timm's, whose import alone takes longer than a prediction."""

import math
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from histoshift.errors import WeightsError
from histoshift.networks.encoder_spec import Encoder
from histoshift.networks.pixel_network import PixelNetwork

_ARCHITECTURES = ("vit_small_patch14_dinov2", "vit_base_patch14_dinov2")
_PATCH = 14
_HEAD_WIDTH = 64
_DEPTH = 12


class DINOv2(PixelNetwork):
    """Gives the class token joined to the mean patch token or, if a recipe stops it early, that mean alone."""

    def __init__(self, encoder: Encoder) -> None:
        spec = encoder.spec
        state = safetensors.torch.load_file(encoder.weights)
        depth = spec.blocks or _DEPTH
        parts = {
            "patches": _linear(
                state["patch_embed.proj.weight"].permute(0, 2, 3, 1).flatten(1), state["patch_embed.proj.bias"]
            ),
            "blocks": nn.Sequential(*(_Block(state, f"blocks.{index}.") for index in range(depth))),
            "norm": _norm(state, "norm"),
        }
        super().__init__(nn.ModuleDict(parts), spec.mean, spec.std)
        self.spec = spec

        first, grid = state["pos_embed"][:, :1].float(), state["pos_embed"][:, 1:].float()
        grid = grid.unflatten(1, (math.isqrt(grid.shape[1]), -1)).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, spec.size // _PATCH, mode="bicubic", antialias=True)
        self.network.register_buffer("first", state["cls_token"] + first)
        self.network.register_buffer("places", grid.flatten(2).transpose(1, 2).contiguous())

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        """``None`` unless the weights are plainly of this network. timm then loads them, or says what is wrong."""
        spec = encoder.spec
        is_plain = spec.architecture in _ARCHITECTURES and not spec.arguments and not spec.size % _PATCH
        if not is_plain and not spec.blocks:
            return None
        try:
            return cls(encoder)
        except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
            if spec.blocks:
                raise WeightsError(f"{encoder.weights} does not load as {spec.architecture}. Copy it again.") from error
            return None

    def forward(self, pixels: Tensor) -> Tensor:
        network, rows = self.network, self.normalised(pixels).permute(0, 2, 3, 1)
        patches = rows.unflatten(2, (-1, _PATCH)).unflatten(1, (-1, _PATCH)).transpose(2, 3).flatten(3).flatten(1, 2)
        tokens = torch.cat([network.first.expand(len(pixels), 1, -1), network.patches(patches) + network.places], dim=1)
        tokens = network.norm(network.blocks(tokens)).float()

        mean = tokens[:, 1:].mean(dim=1)
        return mean if self.spec.blocks else torch.cat([tokens[:, 0], mean], dim=1)


class _Block(nn.Module):
    """Each layer scale is folded into the layer before it."""

    def __init__(self, state: dict[str, Tensor], prefix: str) -> None:
        super().__init__()

        def linear(name: str, scale: str = "") -> nn.Linear:
            gamma = state[f"{prefix}{scale}.gamma"] if scale else torch.ones(1)
            return _linear(gamma[:, None] * state[f"{prefix}{name}.weight"], gamma * state[f"{prefix}{name}.bias"])

        self.norm, self.qkv, self.merge = _norm(state, f"{prefix}norm1"), linear("attn.qkv"), linear("attn.proj", "ls1")
        self.mlp = nn.Sequential(_norm(state, f"{prefix}norm2"), linear("mlp.fc1"), nn.GELU(), linear("mlp.fc2", "ls2"))
        self.fused_attn = True

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm(tokens)).unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        if self.fused_attn:
            mixed = functional.scaled_dot_product_attention(query, key, value)
        else:
            mixed = ((query * _HEAD_WIDTH**-0.5) @ key.transpose(2, 3)).softmax(dim=3) @ value
        tokens = tokens + self.merge(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(1, 1)  # At its true size it would first be filled with random numbers.
    layer.weight, layer.bias = nn.Parameter(weight.float()), nn.Parameter(bias.float())
    return layer


def _norm(state: dict[str, Tensor], name: str) -> nn.LayerNorm:
    layer = nn.LayerNorm(len(state[f"{name}.weight"]), eps=1e-6)
    layer.load_state_dict({part: state[f"{name}.{part}"] for part in ("weight", "bias")})
    return layer
