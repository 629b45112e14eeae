"""From decoded values to 8-bit sRGB."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


def to_8bit(pixels: np.ndarray, peak: float | None = None) -> np.ndarray:
    """Scale by the bit depth in use: cameras store 10, 12 or 14 bits in 16. Floats are in 0 to 1, or count likewise.

    ``peak`` is the highest value of the whole image, if ``pixels`` are only a part of it.
    """
    if pixels.dtype == np.uint8:
        return pixels

    peak = float(np.nanmax(pixels)) if peak is None else peak
    if pixels.dtype.kind == "f" and peak < 2:
        return rescale(pixels, 1)

    tops = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    return rescale(pixels, next((top for top in tops if peak <= top), peak))


def rescale(pixels: np.ndarray, top: float) -> np.ndarray:
    """Bytes in which ``top`` has become 255."""
    return np.clip(np.nan_to_num(pixels * np.float32(255 / top)) + 0.5, 0, 255).astype(np.uint8)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply an ICC ``profile``, if there is one, and lay transparency on white."""
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")

    if profile:
        # Viewers, too, show the stored values when a profile is damaged or is for another colour space.
        with suppress(ImageCms.PyCMSError, OSError, ValueError):
            image = _transform(profile, image.mode).apply(image)

    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def from_lab(image: Image.Image) -> Image.Image:
    """CIELAB as sRGB."""
    return _transform(None, "LAB").apply(image)


@lru_cache(maxsize=8)
def _transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform:
    """From a ``profile``, or else CIELAB, to sRGB. Building it takes longer than applying it to a tile."""
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile) if profile else ImageCms.createProfile("LAB"))
    return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
