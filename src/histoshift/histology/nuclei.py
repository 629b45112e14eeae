"""Find nuclei with no training: section 2.4 of the stepwise fine-tuning paper.

Every operation is local, and sums are of whole numbers, so an image gives the same nuclei however it is cut into tiles.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from scipy import ndimage

#: Ruifrok and Johnston's haematoxylin, eosin and DAB, as unit rows.
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STAINS /= np.linalg.norm(STAINS, axis=1, keepdims=True)

#: Deconvolution counts in whole numbers, of which this many make an optical density of 1.
_DENSITY_UNIT = 4096
#: The optical density of each 8-bit value.
_DENSITY = -np.log10(np.arange(256).clip(1) / 255)
#: ``(values, channels)``: how much haematoxylin each value of each channel stands for.
_AMOUNTS = np.round(_DENSITY_UNIT * _DENSITY[:, None] * np.linalg.inv(STAINS)[:, 0]).astype(np.int16)
#: The 8-bit light that each amount of haematoxylin lets through.
_LIGHT = np.round(255 * 10 ** (-np.arange(2**15) / _DENSITY_UNIT)).astype(np.uint8)

# Phansalkar's constants, under their letters in equation 3.
_K = 0.25
_R = 0.5
_P = 2
_Q = 10

# Sizes, in microns.
_NUCLEUS_WIDTH = 7.0
_STAIN_BLUR = 0.3
_THRESHOLD_RADIUS = 12.0
_RELIEF_BLUR = 1.0
_SUMMIT_SPACING = 3.0
#: In square microns.
_LEAST_AREA = 10.0
#: A nucleus's edge lies this share of the way from the darkest stain nearby to the local mean.
_EDGE = 0.6

_NEIGHBOURS = list(product((-1, 0, 1), repeat=2))


@dataclass(frozen=True)
class Separation:
    """An image at each point on the way to its nuclei.

    Attributes
    ----------
    haematoxylin : (height, width)
        The 8-bit image of that stain alone, in which nuclei are dark.
    dark : (height, width)
        1 where a pixel is dark enough to be in a nucleus.
    labels : (height, width)
        Each pixel's nucleus, numbered from 1, or 0.
    """

    haematoxylin: np.ndarray
    dark: np.ndarray
    labels: np.ndarray


def separate(pixels: np.ndarray, mpp: float) -> Separation:
    """Deconvolve, threshold, and part touching nuclei, in RGB ``pixels`` at ``mpp`` microns a pixel."""
    light = cv2.GaussianBlur(haematoxylin(pixels), (0, 0), _STAIN_BLUR / mpp)
    dark = _dark_pixels(light, mpp)

    spacing = max(1, round(_SUMMIT_SPACING / mpp))
    labels = watershed(_relief(light, dark, mpp), dark > 0, spacing)
    return Separation(light, dark, _without_specks(labels, mpp))


def haematoxylin(pixels: np.ndarray) -> np.ndarray:
    """Equation 2, colour deconvolution. The result is ``255 * 10^-H``, in which nuclei are dark."""
    red, green, blue = map(cv2.LUT, cv2.split(pixels), _AMOUNTS.T.copy())
    amount = cv2.add(cv2.add(red, green), blue)
    return _LIGHT.take(amount, mode="clip")  # type: ignore[call-overload]


def phansalkar(light: np.ndarray, radius: int) -> np.ndarray:
    """Equation 3, over a square window: which pixels of an 8-bit image are under their local threshold."""
    side = 2 * radius + 1
    mean = _window_sums(light, side) / (255 * side**2)
    squares = cv2.sqrBoxFilter(light, cv2.CV_64F, (side, side), normalize=False).astype(np.float32)
    squares /= 255**2 * side**2
    deviation = np.sqrt((squares - mean**2).clip(0))

    threshold = 255 * mean * (1 + _P * np.exp(-_Q * mean) + _K * (deviation / _R - 1))
    return light < threshold


def watershed(height: np.ndarray, inside: np.ndarray, spacing: int) -> np.ndarray:
    """Number each pixel ``inside`` by the summit that it climbs to. Summits within ``spacing`` pixels are one."""
    padded = np.pad(np.where(inside, height.astype(np.int32), -1), 1, constant_values=-1)
    places = np.flatnonzero(padded >= 0)
    summit_places = _climb(padded, places)

    summits = np.zeros(padded.shape, np.uint8)
    summits.ravel()[summit_places] = 1
    joined = cv2.dilate(summits, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (spacing, spacing)))
    joined[padded < 0] = 0
    _, summit_numbers = cv2.connectedComponents(joined)

    labels = np.zeros(padded.shape, np.int32)
    labels.ravel()[places] = summit_numbers.ravel()[summit_places]
    return labels[1:-1, 1:-1]


def contours(labels: np.ndarray) -> list[np.ndarray]:
    """Each nucleus's outer border, by Suzuki and Abe's method, as (x, y) along its pixels' edges."""
    # A border runs through pixels' centres. At twice the size, those round to the original pixels' edges.
    doubled = cv2.resize(labels, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)

    found = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        own = doubled[2 * rows.start : 2 * rows.stop, 2 * columns.start : 2 * columns.stop] == number
        corner = (2 * columns.start + 1, 2 * rows.start + 1)
        borders, _ = cv2.findContours(own.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner)
        longest = max(borders, key=len)
        found.append(longest[:, 0] >> 1)
    return found


def estimate_mpp(pixels: np.ndarray) -> float:
    """Microns a pixel, roughly, from the size at which an image's dark spots stand out most."""
    light = haematoxylin(pixels).astype(np.float32)
    sigmas = np.geomspace(1, 16, 17)
    spots = np.stack([_spot_strength(light, sigma) for sigma in sigmas])
    peaks = (spots == ndimage.maximum_filter(spots, 3)) & (spots > 0)

    # A peak at the first or last size may belong to a size beyond it.
    inner_sigmas = sigmas[1:-1]
    strength = np.where(peaks, spots, 0)[1:-1] ** 3
    weights = strength.sum(axis=(1, 2)) * inner_sigmas + 1e-9

    median_sigma = inner_sigmas[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
    return float(_NUCLEUS_WIDTH / (4 * median_sigma))


def _spot_strength(light: np.ndarray, sigma: float) -> np.ndarray:
    """The Laplacian of Gaussian, scaled so that sizes can be compared."""
    return cv2.Laplacian(cv2.GaussianBlur(light, (0, 0), sigma), -1) * sigma**2


def _dark_pixels(light: np.ndarray, mpp: float) -> np.ndarray:
    """1 where a pixel of the haematoxylin image belongs to some nucleus."""
    radius = max(2, round(_THRESHOLD_RADIUS / mpp))
    reach = max(1, round(_NUCLEUS_WIDTH / mpp))
    dark = (phansalkar(light, radius) & _near_darkest(light, reach, radius)).view(np.uint8)
    return cv2.medianBlur(dark, 3) if mpp < 1 else dark


def _near_darkest(light: np.ndarray, reach: int, radius: int) -> np.ndarray:
    """Pixels well on the way from the local mean to the darkest stain nearby. Equation 3 alone takes in cytoplasm.

    The darkest is sought within ``reach`` pixels, and the mean is taken within ``radius``.
    """
    near_side = 2 * reach + 1
    wide_side = 2 * radius + 1
    darkest = cv2.erode(light, np.ones((near_side, near_side), np.uint8))

    edge = _window_sums(darkest, near_side) * ((1 - _EDGE) / near_side**2)
    edge += _window_sums(light, wide_side) * (_EDGE / wide_side**2)
    return light <= edge


def _window_sums(image: np.ndarray, side: int) -> np.ndarray:
    """The sum of the square about each pixel, added in whole numbers and then made float32."""
    return cv2.boxFilter(image, cv2.CV_32S, (side, side), normalize=False).astype(np.float32)


def _relief(light: np.ndarray, dark: np.ndarray, mpp: float) -> np.ndarray:
    """A height that peaks at each nucleus's middle, from its depth inside the ``dark`` pixels and from its stain."""
    depth = np.minimum(cv2.distanceTransform(dark, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * mpp, _NUCLEUS_WIDTH)

    # Darkness decides where a sheet of nuclei is too wide for its outline to.
    darkness = (255 - light).astype(np.float32)
    height = (6000 * depth + 60 * darkness).astype(np.uint16)
    return cv2.GaussianBlur(height, (0, 0), _RELIEF_BLUR / mpp)


def _climb(height: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The summit that each of ``places`` climbs to. Both are flat indices into ``height``, off its border."""
    flat = height.ravel()
    offsets = np.array([down * height.shape[1] + across for down, across in _NEIGHBOURS])
    index_of_place = np.zeros(len(flat), np.int32)
    index_of_place[places] = np.arange(len(places))

    # Ties go to the first neighbour, so that a plateau drains one way.
    highest_neighbour = flat[places[:, None] + offsets].argmax(axis=1)
    uphill = index_of_place[places + offsets[highest_neighbour]]

    # Each pass doubles the distance that has been climbed.
    further = uphill[uphill]
    while (further != uphill).any():
        uphill = further
        further = uphill[uphill]
    return places[uphill]


def _without_specks(labels: np.ndarray, mpp: float) -> np.ndarray:
    """Drop what is too small to be a nucleus, and number the rest from 1."""
    is_nucleus = np.bincount(labels.ravel()) * mpp**2 >= _LEAST_AREA
    is_nucleus[0] = False
    new_numbers = np.cumsum(is_nucleus, dtype=np.int32) * is_nucleus
    return new_numbers[labels]
