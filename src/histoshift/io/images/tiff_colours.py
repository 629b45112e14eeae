"""What the samples of a TIFF page mean, as 8-bit RGB."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from histoshift.errors import ImageError
from histoshift.io.images.causes import unsupported
from histoshift.io.images.colours import from_lab, rescale, to_8bit, to_srgb

_COLOUR_SAMPLES = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# Resampling leaves values a little below zero. This share of the peak is taken for black.
_UNDERSHOOT = 0.25


def not_bright_field() -> ImageError:
    return ImageError(
        "not a bright-field RGB image, but one of separate channels, as in fluorescence; export it as RGB"
    )


class TiffColours:
    """The rule that turns one image's samples into RGB, the same for each of its tiles, strips and levels.

    ``channels`` is the number of pages that make up the image. ``profile`` is an ICC profile to apply.
    """

    def __init__(self, page: Any, channels: int, profile: bytes | None) -> None:
        if page.photometric not in _COLOUR_SAMPLES:
            raise unsupported(f"colours as {getattr(page.photometric, 'name', page.photometric)}")
        if page.dtype is None or page.dtype.kind not in "buif":
            raise unsupported(f"{page.bitspersample}-bit samples of an unusual type")

        self._page = page
        self._profile = profile
        self._count = _COLOUR_SAMPLES[page.photometric]
        self._peak = 0.0
        self._alpha_peak = 0.0

        samples = channels * page.samplesperpixel
        extras = tuple(page.extrasamples)
        if page.photometric == PHOTOMETRIC.RGB and samples == 4 and not extras:
            extras = (EXTRASAMPLE.UNASSALPHA,)
        self._alpha = extras[0] if extras and extras[0] in _ALPHAS else None

        if channels > 1 or (self._count == 1 and samples > 1 and not self._alpha):
            if (page.photometric, samples, page.dtype) != (PHOTOMETRIC.MINISBLACK, 3, np.uint8):
                raise not_bright_field()
            self._count = 3
        if samples < self._count or page.tags.valueof("InkSet", 1) != 1:
            raise unsupported("too few samples for its colours, or inks other than CMYK")

    def survey(self, parts: Iterable[np.ndarray]) -> None:
        """Find the bit depth in use from ``parts`` of the image. They are not looked at if the samples are bytes."""
        if self._page.dtype in (np.uint8, np.bool_):
            return

        lowest = 0.0
        for samples in parts:
            colour = samples[..., : self._count]
            finite = np.isfinite(colour)
            self._peak = max(self._peak, float(colour.max(initial=0, where=finite)))
            lowest = min(lowest, float(colour.min(initial=0, where=finite)))
            self._alpha_peak = max(self._alpha_peak, float(samples[..., self._count :][..., :1].max(initial=0)))
        if lowest < -_UNDERSHOOT * self._peak:
            raise ImageError("its pixels go far below zero, so black and white are unknown; export it as 8-bit RGB")

    def to_rgb(self, samples: np.ndarray, *, is_ycbcr: bool) -> np.ndarray:
        """``(height, width, samples)`` to RGB on white. ``is_ycbcr`` is false once the codec has made RGB of it."""
        colour = samples[..., : self._count]
        colour = _from_ycbcr(colour, self._page) if is_ycbcr else self._colour(colour)
        if colour.shape[2] == 1:
            colour = colour.repeat(3, axis=2)
        if self._profile or colour.shape[2] == 4:
            mode = "CMYK" if colour.shape[2] == 4 else "RGB"
            colour = np.asarray(to_srgb(_as_image(colour, mode), self._profile))

        if not self._alpha:
            return colour
        alpha = self._bytes(samples[..., self._count, None], self._alpha_peak)
        if alpha.min() == 255:
            return colour
        weight = alpha / np.float32(255) if self._alpha == EXTRASAMPLE.UNASSALPHA else 1
        return (colour * weight + (255.5 - alpha)).clip(0, 255).astype(np.uint8)

    def _colour(self, samples: np.ndarray) -> np.ndarray:
        """Grey, RGB or CMYK bytes."""
        photometric = self._page.photometric
        if photometric == PHOTOMETRIC.PALETTE:
            palette = self._page.colormap.T
            palette = palette >> 8 if palette.max() > 255 else palette
            return palette.astype(np.uint8).take(samples[..., 0], axis=0)
        if photometric == PHOTOMETRIC.CIELAB:
            high_bytes = (samples >> (self._page.bitspersample - 8)).astype(np.uint8)
            return np.asarray(from_lab(_as_image(high_bytes, "LAB")))
        if photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
            return self._bytes(samples, self._peak)

        # These count ink, of which a pale image has little. Its peak says nothing of the depth.
        ink = to_8bit(samples, self._peak) if samples.dtype.kind in "if" else self._by_declared_depth(samples)
        return 255 - ink if photometric == PHOTOMETRIC.MINISWHITE else ink

    def _bytes(self, samples: np.ndarray, peak: float) -> np.ndarray:
        return self._by_declared_depth(samples) if np.max(self._page.bitspersample) < 8 else to_8bit(samples, peak)

    def _by_declared_depth(self, samples: np.ndarray) -> np.ndarray:
        # tifffile has already widened samples of unequal depths, such as 5, 6 and 5 bits.
        bits = self._page.bitspersample
        return samples if isinstance(bits, tuple) else rescale(samples, 2**bits - 1)


def _as_image(pixels: np.ndarray, mode: str) -> Image.Image:
    return Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())


def _from_ycbcr(samples: np.ndarray, page: Any) -> np.ndarray:
    """Section 21 of TIFF 6.0."""
    top = 2**page.bitspersample - 1
    middle = (top + 1) / 2
    red, green, blue = _rationals(page, "YCbCrCoefficients", (0.299, 0.587, 0.114))
    reference = _rationals(page, "ReferenceBlackWhite", (0, top, middle, top, middle, top))
    # tifffile writes the references of 8 bits whatever the depth.
    if top > 255 >= reference.max():
        reference = reference * np.array([top / 255, top / 255, *[middle / 128, top / 255] * 2], np.float32)

    black = reference[::2]
    white = reference[1::2]
    spans = np.array([top, middle - 1, middle - 1], np.float32)
    luma, cb, cr = np.moveaxis((samples - black) * spans / (white - black), 2, 0)
    r = luma + cr * (2 - 2 * red)
    b = luma + cb * (2 - 2 * blue)
    g = (luma - red * r - blue * b) / green
    return rescale(np.dstack([r, g, b]), top)


def _rationals(page: Any, tag: str, default: tuple[float, ...]) -> np.ndarray:
    values = np.array(page.tags.valueof(tag, default), np.float32)
    return values if len(values) == len(default) else values[::2] / values[1::2]
