"""U-Nets. Each gives ``(images, channels, height, width)`` logits for its input less a ``margin`` on every side."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from histoshift.errors import SettingError
from histoshift.networks.backbone import timm_network
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.networks.weights import Encoder, EncoderSpec

_DECODER = (128, 64, 32)
_DEEPEST_STRIDE = 16


class UNet(PixelNetwork):
    """A pretrained encoder down to a sixteenth of the resolution, and a light decoder up to a half."""

    margin = 0

    def __init__(self, spec: EncoderSpec, channels: int, pretrained: Encoder | None = None) -> None:
        spec.refuse_module("A U-Net")
        try:
            encoder = timm_network(spec, pretrained, features_only=True, out_indices=(0, 1, 2, 3))
            strides = encoder.feature_info.reduction()
        except (RuntimeError, AssertionError, IndexError, AttributeError):
            strides = []
        if strides != [2, 4, 8, _DEEPEST_STRIDE]:
            raise SettingError(f"{spec.name} cannot be a U-Net's encoder. Give a convolutional one, such as resnet18.")
        *skips, width = encoder.feature_info.channels()
        blocks = nn.ModuleList()
        for skip, narrower in zip(reversed(skips), _DECODER, strict=True):
            blocks.append(nn.ModuleList([_unit(width, narrower, 1), _unit(narrower + skip, narrower, 3)]))
            width = narrower
        head = nn.Sequential(_unit(width, width, 3), nn.Conv2d(width, channels, 1))
        super().__init__(nn.ModuleDict({"encoder": encoder, "decoder": blocks, "head": head}), spec.mean, spec.std)

    def forward(self, pixels: Tensor) -> Tensor:
        *skips, maps = self.network.encoder(self.normalised(pixels))
        for narrow, merge in self.network.decoder:
            maps = merge(torch.cat([functional.interpolate(narrow(maps), scale_factor=2.0), skips.pop()], dim=1))
        return functional.interpolate(self.network.head(maps).float(), scale_factor=2.0, mode="bilinear")


class OriginalUNet(PixelNetwork):
    """Ronneberger et al. (2015), with unpadded convolutions: 492 px in, 308 px out. It starts from random weights."""

    margin = 92

    def __init__(self, channels: int) -> None:
        widths = (64, 128, 256, 512, 1024)
        parts: dict[str, Any] = {
            "down": nn.ModuleList(_pair(a, b) for a, b in zip((3, *widths), widths, strict=False)),
            "up": nn.ModuleList(nn.ConvTranspose2d(width, width // 2, 2, 2) for width in widths[:0:-1]),
            "merge": nn.ModuleList(_pair(width, width // 2) for width in widths[:0:-1]),
            "head": nn.Conv2d(widths[0], channels, 1),
        }
        super().__init__(nn.ModuleDict(parts), [0.5] * 3, [0.5] * 3)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, pixels: Tensor) -> Tensor:
        maps, skips = self.network.down[0](self.normalised(pixels)), []
        for block in self.network.down[1:]:
            skips.append(maps)
            maps = block(functional.max_pool2d(maps, 2))
        for up, merge in zip(self.network.up, self.network.merge, strict=True):
            maps, skip = up(maps), skips.pop()
            cut = (skip.shape[-1] - maps.shape[-1]) // 2
            maps = merge(torch.cat([skip[..., cut:-cut, cut:-cut], maps], dim=1))
        return self.network.head(maps).float()


def _unit(inputs: int, outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


def _pair(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3), nn.ReLU(True), nn.Conv2d(outputs, outputs, 3), nn.ReLU(True))
