"""U-Nets. Each gives ``(images, channels, height, width)`` logits for its input less a ``margin`` on every side."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from histoshift.errors import SettingError
from histoshift.networks.backbone import timm_network
from histoshift.networks.encoder_spec import Encoder, EncoderSpec
from histoshift.networks.pixel_network import PixelNetwork

_ENCODER_STRIDES = [2, 4, 8, 16]
_DECODER_WIDTHS = (128, 64, 32)
_ORIGINAL_WIDTHS = (64, 128, 256, 512, 1024)


class UNet(PixelNetwork):
    """A pretrained encoder down to a sixteenth of the resolution, and a light decoder up to a half.

    Parameters
    ----------
    spec
        The encoder's architecture and preprocessing.
    channels
        The number of logits a pixel.
    pretrained
        The encoder's weights. Leave it out where a saved U-Net's will be loaded.
    """

    margin = 0

    def __init__(self, spec: EncoderSpec, channels: int, pretrained: Encoder | None = None) -> None:
        encoder = _feature_pyramid(spec, pretrained)
        *skip_widths, width = encoder.feature_info.channels()

        decoder = nn.ModuleList()
        for skip_width, narrower in zip(reversed(skip_widths), _DECODER_WIDTHS, strict=True):
            narrow = _normed_convolution(width, narrower, 1)
            merge = _normed_convolution(narrower + skip_width, narrower, 3)
            decoder.append(nn.ModuleList([narrow, merge]))
            width = narrower

        head = nn.Sequential(_normed_convolution(width, width, 3), nn.Conv2d(width, channels, 1))
        super().__init__(nn.ModuleDict({"encoder": encoder, "decoder": decoder, "head": head}), spec.mean, spec.std)

    def forward(self, pixels: Tensor) -> Tensor:
        *skips, maps = self.network.encoder(self.normalised(pixels))
        for narrow, merge in self.network.decoder:
            doubled = functional.interpolate(narrow(maps), scale_factor=2.0)
            maps = merge(torch.cat([doubled, skips.pop()], dim=1))

        logits = self.network.head(maps).float()
        return functional.interpolate(logits, scale_factor=2.0, mode="bilinear")


class OriginalUNet(PixelNetwork):
    """Ronneberger et al. (2015), with unpadded convolutions: 492 px in, 308 px out. It starts from random weights."""

    margin = 92

    def __init__(self, channels: int) -> None:
        downward = pairwise((3, *_ORIGINAL_WIDTHS))
        upward = list(pairwise(reversed(_ORIGINAL_WIDTHS)))
        parts: dict[str, Any] = {
            "down": nn.ModuleList(_two_convolutions(narrow, wide) for narrow, wide in downward),
            "up": nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, stride=2) for wide, narrow in upward),
            "merge": nn.ModuleList(_two_convolutions(wide, narrow) for wide, narrow in upward),
            "head": nn.Conv2d(_ORIGINAL_WIDTHS[0], channels, 1),
        }
        super().__init__(nn.ModuleDict(parts), mean=[0.5] * 3, std=[0.5] * 3)

        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.network.down[0](self.normalised(pixels))
        skips = []
        for block in self.network.down[1:]:
            skips.append(maps)
            maps = block(functional.max_pool2d(maps, 2))

        for up, merge in zip(self.network.up, self.network.merge, strict=True):
            maps = up(maps)
            skip = skips.pop()
            cut = (skip.shape[-1] - maps.shape[-1]) // 2
            maps = merge(torch.cat([skip[..., cut:-cut, cut:-cut], maps], dim=1))

        return self.network.head(maps).float()


def _feature_pyramid(spec: EncoderSpec, pretrained: Encoder | None) -> Any:
    """The encoder, cut down to give its maps at each of ``_ENCODER_STRIDES``."""
    unfit = SettingError(f"{spec.name} cannot be a U-Net's encoder. Give a convolutional one, such as resnet18.")
    if spec.recipe:
        raise unfit
    spec.require_plain_network("A U-Net")

    try:
        encoder = timm_network(spec, pretrained, features_only=True, out_indices=(0, 1, 2, 3))
        strides = encoder.feature_info.reduction()
    except (RuntimeError, AssertionError, IndexError, AttributeError):
        strides = []

    if strides != _ENCODER_STRIDES:
        raise unfit
    return encoder


def _normed_convolution(inputs: int, outputs: int, side: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3),
        nn.ReLU(inplace=True),
    )
