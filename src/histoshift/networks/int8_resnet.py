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

from histoshift.device import has_vnni
from histoshift.errors import SettingError
from histoshift.histology.augment import jitter
from histoshift.histology.synthetic import SITE_A, SITE_B, draw_field
from histoshift.networks.backbone import Backbone

_FIELDS, _FIELD_SIDE = 4, 128
_HEADROOM, _SUM_HEADROOM, _NARROWEST = 1.3, 1.1, 0.25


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
        self.step = float((torch.maximum(self.mean, 255 - self.mean) / self.std).max()) / 127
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
            self._maps(backbone.normalised(torch.from_numpy(_fields())))
            self.last_steps = self._pack()

    def forward(self, pixels: Tensor) -> Tensor:
        coded = ((pixels - self.mean) / (self.std * self.step) + 128.5).to(torch.uint8)
        return self._maps(coded.permute(0, 3, 1, 2)).float().mean(dim=(2, 3)) * self.last_steps

    def _maps(self, maps: Tensor) -> Tensor:
        maps = _pooled(self.stem(maps))
        for (*first, last), shortcut in self.blocks:
            skip = shortcut(maps) if shortcut else maps
            for layer in first:
                maps = layer(maps)
            maps = last(maps, skip)
        return maps

    def _pack(self) -> Tensor:
        """Give every channel its step, and return the last ones. Layers whose outputs are summed share theirs."""
        stages = [[self.stem]]
        for layers, shortcut in self.blocks:
            stages += [[shortcut]] if shortcut else []
            stages[-1].append(layers[-1])
        remaining = iter(stages)
        steps, late = _steps(next(remaining), _HEADROOM, False), False
        self.stem.pack(torch.full((3,), self.step), steps, zero=128)
        for (*first, last), shortcut in self.blocks:
            given = steps
            if shortcut:
                late = (stage := next(remaining)) is stages[-1]
                steps = _steps(stage, _HEADROOM if late else _SUM_HEADROOM, late)
                shortcut.pack(given, 2 * steps)
            for layer in first:
                wanted = _steps([layer], _HEADROOM, late)
                layer.pack(given, wanted)
                given = wanted
            last.pack(given, steps, skip=(2.0, 128) if shortcut else (1.0, 0))
        return steps


class _Convolution:
    """A convolution with its batch norm, any residual sum, and a ReLU unless it is ``signed``.

    A call in floats measures its ranges. Once packed, it takes and gives bytes.
    """

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, signed: bool = False) -> None:
        self.conv, self.signed = fuse_conv_bn_eval(conv, norm), signed
        self.bias: Any = self.conv.bias
        self.geometry = list(conv.stride), list(conv.padding), list(conv.dilation), conv.groups

    def __call__(self, maps: Tensor, skip: Tensor | None = None) -> Tensor:
        if maps.is_floating_point():
            self.mean, self.sides = maps.mean(dim=(0, 2, 3)), maps.shape[2:]
            maps = self.conv(maps) if skip is None else self.conv(maps).add_(skip)
            self.ranges = (maps.abs() if self.signed else maps.relu_()).amax(dim=(0, 2, 3))
            return maps
        ops, wanted = torch.ops.onednn, (self.bias, *self.geometry, 1.0, 128 * self.signed, None)
        if skip is None:
            return ops.qconv_pointwise.default(maps, *self.given, *wanted, "none" if self.signed else "relu", [], "")
        return ops.qconv2d_pointwise.binary(maps, *self.given, skip, *wanted, *self.skip, "sum", None, "relu", [], "")

    def pack(self, given: Tensor, wanted: Tensor, zero: int = 0, skip: tuple[float, int] = (1.0, 0)) -> None:
        """Fold the steps of the input's and the output's channels into the weights. ``skip`` is its scale and zero."""

        def by_filter(values: Tensor) -> Tensor:
            return values.view(self.conv.groups, -1).repeat_interleave(len(wanted) // self.conv.groups, dim=0)

        weight = self.conv.weight.flatten(2) * by_filter(given)[..., None]
        # Without VNNI, pairs of products are summed in 16 bits, which full 8-bit weights would overflow.
        top = 127 if has_vnni() else 63
        steps = weight.abs().amax(dim=(1, 2), keepdim=True).clamp(min=1e-12) / top
        # Each tap passes its rounding error to the next, so that errors cancel on smooth maps.
        sums = (weight / steps).cumsum(dim=2).round()
        whole = sums.diff(dim=2, prepend=torch.zeros_like(sums[..., :1])).clamp(-top, top)
        lost = ((weight - whole * steps).sum(dim=2) * by_filter(self.mean / given)).sum(dim=1)
        self.bias, self.skip, scales = (self.bias + lost) / wanted, skip, steps.ravel() / wanted
        shape = [4, len(given), *(side * 224 // _FIELD_SIDE for side in self.sides)]
        whole = whole.to(torch.int8).view(self.conv.weight.shape)
        packed = torch.ops.onednn.qconv_prepack(whole, scales, 1.0, zero, *self.geometry, shape)
        self.given = 1.0, zero, packed, scales, torch.zeros(len(wanted), dtype=torch.long)


def _steps(layers: list[_Convolution], headroom: float, even: bool) -> Tensor:
    """Quiet channels get finer steps, unless ``even``: the last stage's channels wake to what no made-up field has."""
    ranges = torch.stack([layer.ranges for layer in layers]).amax(dim=0) + 1e-12
    return headroom / 255 * ranges.max() * (ranges / ranges.max()).clamp(min=1 if even else _NARROWEST).sqrt()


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
