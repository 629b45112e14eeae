"""Outlines from a mask image."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage
from shapely import Polygon, affinity

from histoshift.errors import InputError, LimitError
from histoshift.io.annotations.limits import MAX_VERTICES
from histoshift.io.annotations.shapes import Outline, trace
from histoshift.io.images.photos import FORMATS, MAX_PIXELS
from histoshift.io.images.slide import Slide

_MOST_MASK_VALUES = 32


def mask_outlines(path: Path, slide: Slide) -> list[Outline]:
    """Zero is background. Each other value, palette entry or colour is a class, named by that value."""
    values, lossy = _read_values(path)
    height, width = values.shape
    across = slide.width / width
    down = slide.height / height
    if abs(height * across - slide.height) > 1.5 * max(across, 1):
        raise InputError(
            f"{path} is {width} x {height}, but its image is {slide.width} x {slide.height}. "
            "Give the mask of the whole of this image."
        )
    if _is_picture(values) and not lossy:
        raise InputError(f"{path} looks like a picture, not a mask: it has no zero background. Give the mask.")

    found = np.unique(values[values != 0])
    if lossy or (len(found) > _MOST_MASK_VALUES and found[-1] == 255):  # Soft or compressed edges of one class.
        values = values > max(values.max() / 2, 16)
        found = np.array([True])
    if np.count_nonzero(values[1:] != values[:-1]) > MAX_VERTICES:
        raise LimitError(f"{path} has over {MAX_VERTICES:,} edges, like noise. Give a mask of whole objects.")

    numbers_objects = len(found) > _MOST_MASK_VALUES  # Each object has a number of its own, and all are of one class.
    return [
        Outline("1" if numbers_objects else _value_name(value), affinity.scale(shape, across, down, origin=(0, 0)))
        for value, shape in _traced(values, found)
    ]


def looks_like_picture(path: Path) -> bool:
    """Whether a file shows tissue rather than a mask. One that cannot be read does not."""
    try:
        return _is_picture(_read_values(path)[0])
    except (OSError, ValueError, SyntaxError, LimitError):
        return False


def _traced(values: np.ndarray, found: np.ndarray) -> Iterator[tuple[int, Polygon]]:
    """Each patch of one value, with that value. ``found`` has the values besides zero, in order."""
    if values.dtype == bool:
        values = (values != 0).view(np.uint8)

    # SciPy finds a box for every number up to the highest, so wider values give way to their ranks.
    if values.dtype == np.uint8:
        boxes = dict(enumerate(ndimage.find_objects(values), 1))
    else:
        ranks = (np.searchsorted(found, values) + 1) * (values != 0)
        boxes = dict(zip(found, ndimage.find_objects(ranks), strict=False))

    for value, box in boxes.items():
        if box:
            rows, columns = box
            for shape in trace(values[box] == value, (columns.start, rows.start)):
                yield int(value), shape


def _is_picture(values: np.ndarray) -> bool:
    return bool(np.mean(values == 0) < 0.001) and len(np.unique(values[values != 0])) > _MOST_MASK_VALUES


def _read_values(path: Path) -> tuple[np.ndarray, bool]:
    """One number a pixel, and whether the file's compression is lossy."""
    try:
        with Image.open(path, formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            lossy = opened.format == "JPEG"
            image = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError as error:
        raise LimitError(
            f"{path} is over {MAX_PIXELS // 10**6} megapixels. Give a smaller mask, or GeoJSON."
        ) from error

    if len(image.getbands()) == 1:
        return np.asarray(image), lossy

    pixels = np.asarray(image.convert("RGBA"))
    colours = pixels[..., :3].astype(np.int32) * (pixels[..., 3:] > 0)
    if lossy or not np.ptp(colours, axis=2).any():
        return colours.max(axis=2), lossy
    return colours @ np.array([65536, 256, 1], np.int32), lossy


def _value_name(value: int) -> str:
    return str(value) if value < 256 else f"#{value:06x}"
