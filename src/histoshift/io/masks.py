"""Outlines from a mask image."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage
from shapely import affinity

from histoshift.errors import InputError, LimitError
from histoshift.io.images import FORMATS, MAX_PIXELS
from histoshift.io.shapes import MAX_VERTICES, Outline, trace
from histoshift.io.slides import Slide

_MOST_MASK_VALUES = 32


def mask_outlines(path: Path, slide: Slide) -> list[Outline]:
    """Zero is background. Each other value, palette entry or colour is a class, named by that value."""
    try:
        with Image.open(path, formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            lossy, image = opened.format == "JPEG", ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError as error:
        raise LimitError(
            f"{path} is over {MAX_PIXELS // 10**6} megapixels. Give a smaller mask, or GeoJSON."
        ) from error
    across, down = slide.width / image.width, slide.height / image.height
    if abs(image.height * across - slide.height) > 1.5 * max(across, 1):
        raise InputError(
            f"{path} is {image.width} x {image.height}, but its image is {slide.width} x {slide.height}. "
            "Give the mask of the whole of this image."
        )
    values = np.asarray(image.convert("RGBA") if len(image.getbands()) > 1 else image)
    if values.ndim == 3:
        colours = values[..., :3].astype(np.int32) * (values[..., 3:] > 0)
        values = (
            colours.max(axis=2)
            if lossy or not np.ptp(colours, axis=2).any()
            else colours @ np.array([65536, 256, 1], np.int32)
        )
    found = np.unique(values[values != 0])
    if len(found) > _MOST_MASK_VALUES and np.mean(values == 0) < 0.001 and not lossy:
        raise InputError(f"{path} looks like a picture, not a mask: it has no zero background. Give the mask.")
    if lossy or (len(found) > _MOST_MASK_VALUES and found[-1] == 255):  # Soft or compressed edges of one class.
        values, found = values > max(values.max() / 2, 16), np.array([True])
    if np.count_nonzero(values[1:] != values[:-1]) > MAX_VERTICES:
        raise LimitError(f"{path} has over {MAX_VERTICES:,} edges, like noise. Give a mask of whole objects.")
    separate = len(found) > _MOST_MASK_VALUES  # Each object has a number of its own.
    values = numbers = (values != 0).view(np.uint8) if values.dtype == bool else values
    numbers, known = (
        (numbers, range(1, 256))
        if numbers.dtype == np.uint8
        else ((np.searchsorted(found, values) + 1) * (values != 0), found)
    )
    return [
        Outline("1" if separate else _value_name(int(value)), affinity.scale(shape, across, down, origin=(0, 0)))
        for value, box in zip(known, ndimage.find_objects(numbers), strict=False)
        if box
        for shape in trace(values[box] == value, (box[1].start, box[0].start))
    ]


def _value_name(value: int) -> str:
    return str(value) if value < 256 else f"#{value:06x}"
