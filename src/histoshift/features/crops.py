"""How an encoder with a recipe views a field: as a few square crops, each in one standard colour.

Saved models rely on every number here. See ``networks.recipe.VERSION``.
"""

import math

import cv2
import numpy as np

from histoshift.io.images.photos import resize

#: A field whose shorter side has this many pixels is viewed as two rows of crops.
_TWO_ROWS_FROM = 336
_MOST_COLUMNS = 6
#: Only a strip that is longer than this, for its width, is squeezed.
_MOST_ASPECT = 16

# In OpenCV's 8-bit Lab. The half level makes truncation round.
_STANDARD_MEAN = np.array([165.5, 152.5, 112.5])
_STANDARD_SPREAD = np.array([42, 10, 8])
#: Joined to a crop's own spread, so that the noise of a plain crop is not stretched into texture.
_LEAST_SPREAD = np.array([12, 2.5, 2.5])

#: A crop is glass if under this share of it is over this many levels from its usual colour.
_GLASS_SHARE = 0.05
_GLASS_LEVELS = 12


def crop_grid(width: int, height: int) -> tuple[int, int]:
    """How many crops lie along a field's shorter side, and along its longer."""
    short, long = sorted((width, height))
    rows = 2 if short >= _TWO_ROWS_FROM else 1
    return rows, min(math.floor(rows * long / short + 0.5), _MOST_COLUMNS)


def crop_side(width: int, height: int) -> float:
    """The side of one crop of a field, in the field's own pixels."""
    rows, columns = crop_grid(width, height)
    return math.sqrt(width * height) if columns == 1 else min(width, height) / rows


def field_crops(image: np.ndarray, size: int, interpolation: str) -> list[np.ndarray]:
    """Crops of ``size`` pixels, spread evenly over a field, in reading order."""
    height, width = image.shape[:2]
    rows, columns = crop_grid(width, height)

    aspect = min(max(width, height) / min(width, height), _MOST_ASPECT)
    short = rows * size
    long = size if columns == 1 else round(short * aspect)
    across = np.arange(rows) * size
    along = np.linspace(0, long - size, columns).astype(int)

    if width >= height:
        scaled = resize(image, long, short, interpolation)
        corners = [(x, y) for y in across for x in along]
    else:
        scaled = resize(image, short, long, interpolation)
        corners = [(x, y) for y in along for x in across]
    return [np.ascontiguousarray(scaled[y : y + size, x : x + size]) for x, y in corners]


def without_glass(crops: list[np.ndarray]) -> list[np.ndarray]:
    """The crops that show something or, if none does, all of them."""
    if len(crops) == 1:
        return crops
    return [crop for crop in crops if not _is_glass(crop)] or crops


def _is_glass(crop: np.ndarray) -> bool:
    """Glass is told by its evenness, as lamps give it any tint."""
    sample = crop[::4, ::4].reshape(-1, 3)
    distance = np.abs(sample - np.median(sample, axis=0)).max(axis=1)
    return bool(np.mean(distance > _GLASS_LEVELS) < _GLASS_SHARE)


def standard_colour(crop: np.ndarray) -> np.ndarray:
    """Give each Lab channel a standard mean and spread, after Reinhard et al. (2001)."""
    lab = cv2.cvtColor(crop, cv2.COLOR_RGB2LAB)
    mean, spread = (statistic.ravel() for statistic in cv2.meanStdDev(lab))
    gain = _STANDARD_SPREAD / np.hypot(spread, _LEAST_SPREAD)

    levels = np.arange(256)[:, None]
    table = ((levels - mean) * gain + _STANDARD_MEAN).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(cv2.LUT(lab, table[None]), cv2.COLOR_LAB2RGB)
