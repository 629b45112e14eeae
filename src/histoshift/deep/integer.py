"""A plain ResNet in 8-bit integers, on oneDNN.

Its ranges are measured once on fixed synthetic fields, so an image's features depend on no other image.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from histoshift.deep.backbone import Backbone
from histoshift.device import has_vnni
from histoshift.errors import SettingError
from histoshift.histology.augment import jitter
from histoshift.histology.synthetic import SITE_A, SITE_B, draw_field

_FIELDS, _FIELD_SIDE, _HEADROOM = 4, 128, 1.6
#: An integer tensor with its step and its zero.
Coded = tuple[Tensor, float, int]


class IntegerResNet(nn.Module):
    """Takes and gives what its ``Backbone`` does."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        net = backbone.network
        plain = isinstance(net, ResNet) and isinstance(net.conv1, nn.Conv2d) and isinstance(net.maxpool, nn.MaxPool2d)
        blocks: list[Any] = [b for i in range(1, 5) for b in getattr(net, f"layer{i}")] if plain else []
        if not (
            blocks and all(map(_is_plain, blocks)) and type(net.bn1) is nn.BatchNorm2d and type(net.act1) is nn.ReLU
        ):
            raise SettingError(f"int8 is for plain ResNets, such as resnet50, and not {backbone.spec.name}.")
        self.mean, self.std, self.stem = backbone.mean, backbone.std, _Convolution(net.conv1, net.bn1)
        self.blocks = [
            (
                [
                    _Convolution(getattr(one, f"conv{i}"), getattr(one, f"bn{i}"))
                    for i in (1, 2, 3)
                    if hasattr(one, f"conv{i}")
                ],
                one.downsample and _Convolution(one.downsample[0], one.downsample[1], signed=True),
            )
            for one in blocks
        ]
        with torch.no_grad():
            self(torch.from_numpy(_fields()), measure=True)

    def forward(self, pixels: Tensor, measure: bool = False) -> Tensor:
        normalised = ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)
        step = float((torch.maximum(self.mean, 255 - self.mean) / self.std).max()) / 127
        maps, step, zero = self.stem(
            (normalised if measure else (normalised / step + 128.5).to(torch.uint8), step, 128)
        )
        coded = _pooled(maps), step, zero
        for (*first, last), shortcut in self.blocks:
            skip = shortcut(coded) if shortcut else coded
            for layer in first:
                coded = layer(coded)
            coded = last(coded, skip)
        return coded[0].float().mean(dim=(2, 3)) * coded[1]


class _Convolution:
    """A convolution with its batch norm, any residual sum, and a ReLU unless it is ``signed``.

    Its first call, in floats, measures its range and packs its weights.
    """

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, signed: bool = False) -> None:
        self.conv, self.signed = fuse_conv_bn_eval(conv, norm), signed
        self.geometry = list(conv.stride), list(conv.padding), list(conv.dilation), conv.groups

    def __call__(self, coded: Coded, skip: Coded | None = None) -> Coded:
        if coded[0].is_floating_point():
            return self._measured(coded, skip)
        ops, given = torch.ops.onednn, (*coded, self.packed, self.steps, self.zeros)
        wanted = self.bias, *self.geometry, self.step, self.zero, None
        if skip is None:
            maps = ops.qconv_pointwise.default(*given, *wanted, "none" if self.signed else "relu", [], "")
        else:
            maps = ops.qconv2d_pointwise.binary(*given, skip[0], *wanted, *skip[1:], "sum", None, "relu", [], "")
        return maps, self.step, self.zero

    def _measured(self, coded: Coded, skip: Coded | None) -> Coded:
        maps = self.conv(coded[0]) + (0 if skip is None else skip[0])
        maps, self.zero = (maps, 128) if self.signed else (maps.relu(), 0)
        self.step = _HEADROOM * float(maps.abs().max()) / (255 - self.zero) + 1e-12
        # Without VNNI, pairs of products are summed in 16 bits, which full 8-bit weights would overflow.
        weight, top = self.conv.weight.detach(), 127 if has_vnni() else 63
        self.steps = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-12) / top
        whole = (weight / self.steps[:, None, None, None]).round()
        lost = (weight - whole * self.steps[:, None, None, None]).sum(dim=(2, 3))
        mean = coded[0].mean(dim=(0, 2, 3)).view(self.geometry[3], 1, -1)
        self.bias = self.conv.bias.detach() + (lost.view(len(mean), -1, mean.shape[2]) * mean).sum(dim=2).ravel()  # type: ignore[union-attr]
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        shape = [4, coded[0].shape[1], *(side * 224 // _FIELD_SIDE for side in coded[0].shape[2:])]
        self.packed = torch.ops.onednn.qconv_prepack(
            whole.to(torch.int8), self.steps, *coded[1:], *self.geometry, shape
        )
        return maps, self.step, self.zero


def _pooled(maps: Tensor) -> Tensor:
    """The stem's 3 x 3 maximum, of values that are never negative. PyTorch's own is slow on bytes."""
    padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    rows = padded[:, :-2:2].maximum(padded[:, 1:-1:2]).maximum(padded[:, 2::2])
    return rows[:, :, :-2:2].maximum(rows[:, :, 1:-1:2]).maximum(rows[:, :, 2::2]).permute(0, 3, 1, 2)


def _is_plain(block: nn.Module) -> bool:
    allowed = (BasicBlock, Bottleneck, nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)
    return all(type(layer) in allowed for layer in block.modules()) and len(block.downsample or "ab") == 2  # type: ignore[arg-type]


@cache
def _fields() -> np.ndarray:
    rng = np.random.default_rng(0)
    drawn = (draw_field((SITE_A, SITE_B)[i // 2 % 2], bool(i % 2), rng, _FIELD_SIDE) for i in range(_FIELDS))
    return np.stack([jitter(field, rng, 0.3) for field in drawn])
