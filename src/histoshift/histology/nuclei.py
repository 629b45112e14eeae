"""Find nuclei with no training: section 2.4 of the stepwise fine-tuning paper.

Every step is local, and sums are of whole numbers, so an image gives the same nuclei however it is cut into tiles.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

#: Ruifrok and Johnston's haematoxylin, eosin and DAB, as unit rows.
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STAINS /= np.linalg.norm(STAINS, axis=1, keepdims=True)
_DENSITY = -np.log10(np.arange(256).clip(1) / 255)
_FIXED = 4096
_SHARES = np.round(_FIXED * _DENSITY[:, None] * np.linalg.inv(STAINS)[:, 0]).astype(np.int16)
_LIGHT = np.round(255 * 10 ** (-np.arange(2**15) / _FIXED)).astype(np.uint8)
_K, _R, _P, _Q = 0.25, 0.5, 2, 10
_NEIGHBOURS = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
_NUCLEUS_MICRONS = 7.0
# In microns: the blur of the stain, the threshold's radius, the watershed's blur, and the spacing of its summits.
_BLUR, _RADIUS, _RELIEF, _SPACING = 0.3, 12.0, 1.0, 3.0
_LEAST_AREA, _EDGE = 10.0, 0.6


@dataclass(frozen=True)
class Separation:
    """An image after each step. ``labels`` numbers the nuclei from 1."""

    haematoxylin: np.ndarray
    dark: np.ndarray
    labels: np.ndarray


def haematoxylin(pixels: np.ndarray) -> np.ndarray:
    """Equation 2, colour deconvolution. The result is ``255 * 10^-H``, in which nuclei are dark."""
    red, green, blue = (cv2.LUT(plane, share) for plane, share in zip(cv2.split(pixels), _SHARES.T.copy(), strict=True))
    return _LIGHT.take(cv2.add(cv2.add(red, green), blue), mode="clip")  # type: ignore[call-overload]


def phansalkar(light: np.ndarray, radius: int) -> np.ndarray:
    """Equation 3, over a square window: which pixels of an 8-bit image are under their local threshold."""
    window, count = (2 * radius + 1,) * 2, (2 * radius + 1) ** 2
    mean = cv2.boxFilter(light, cv2.CV_32S, window, normalize=False).astype(np.float32) / (255 * count)
    square = cv2.sqrBoxFilter(light, cv2.CV_64F, window, normalize=False).astype(np.float32) / (255**2 * count)
    deviation = np.sqrt((square - mean**2).clip(0))
    return light < 255 * mean * (1 + _P * np.exp(-_Q * mean) + _K * (deviation / _R - 1))


def watershed(height: np.ndarray, inside: np.ndarray, spacing: int) -> np.ndarray:
    """Number each pixel ``inside`` by the summit that it climbs to. Summits within ``spacing`` pixels are one."""
    padded = np.pad(np.where(inside, height.astype(np.int32), -1), 1, constant_values=-1)
    flat, places = padded.ravel(), np.flatnonzero(padded >= 0)
    steps = np.array([dy * padded.shape[1] + dx for dy, dx in _NEIGHBOURS])
    rank = np.zeros(len(flat), np.int32)
    rank[places] = np.arange(len(places))
    # Ties go to the first neighbour, so that a plateau drains one way.
    uphill = rank[places + steps[flat[places[:, None] + steps].argmax(axis=1)]]
    while ((further := uphill[uphill]) != uphill).any():
        uphill = further
    summits = np.zeros(padded.shape, np.uint8)
    summits.ravel()[places[uphill]] = 1
    near = cv2.dilate(summits, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (spacing, spacing)))
    near[padded < 0] = 0
    labels = np.zeros(padded.shape, np.int32)
    labels.ravel()[places] = cv2.connectedComponents(near)[1].ravel()[places[uphill]]
    return labels[1:-1, 1:-1]


def separate(pixels: np.ndarray, mpp: float) -> Separation:
    """Deconvolve, threshold, and part touching nuclei."""
    light, radius = cv2.GaussianBlur(haematoxylin(pixels), (0, 0), _BLUR / mpp), max(2, round(_RADIUS / mpp))
    dark = (phansalkar(light, radius) & _near_darkest(light, max(1, round(_NUCLEUS_MICRONS / mpp)), radius)).view(
        np.uint8
    )
    dark = cv2.medianBlur(dark, 3) if mpp < 1 else dark
    depth = np.minimum(cv2.distanceTransform(dark, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * mpp, _NUCLEUS_MICRONS)
    # Darkness decides where a sheet of nuclei is too wide for its outline to.
    relief = (6000 * depth + 60 * (255 - light).astype(np.float32)).astype(np.uint16)
    labels = watershed(cv2.GaussianBlur(relief, (0, 0), _RELIEF / mpp), dark > 0, max(1, round(_SPACING / mpp)))
    large = np.bincount(labels.ravel()) * mpp**2 >= _LEAST_AREA
    large[0] = False
    return Separation(light, dark, (np.cumsum(large, dtype=np.int32) * large)[labels])


def contours(labels: np.ndarray) -> list[np.ndarray]:
    """Each nucleus's outer border, by Suzuki and Abe's method, as (x, y) along its pixels' edges."""
    doubled, found = cv2.resize(labels, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST), []
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        own = doubled[2 * rows.start : 2 * rows.stop, 2 * columns.start : 2 * columns.stop] == number
        corner = 2 * columns.start + 1, 2 * rows.start + 1
        borders = cv2.findContours(own.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner)[0]
        found.append(max(borders, key=len)[:, 0] >> 1)
    return found


def estimate_mpp(pixels: np.ndarray) -> float:
    """Microns a pixel, roughly, from the size at which an image's dark spots stand out most."""
    light, sigmas = haematoxylin(pixels).astype(np.float32), np.geomspace(1, 16, 17)
    blurred = [cv2.GaussianBlur(light, (0, 0), sigma) for sigma in sigmas]
    spots = np.stack([cv2.Laplacian(one, -1) * sigma**2 for one, sigma in zip(blurred, sigmas, strict=True)])
    peaks = (spots == ndimage.maximum_filter(spots, 3)) & (spots > 0)
    strength = np.where(peaks, spots, 0)[1:-1] ** 3
    weights = strength.sum(axis=(1, 2)) * sigmas[1:-1] + 1e-9
    sigma = sigmas[1:-1][np.searchsorted(weights.cumsum(), weights.sum() / 2)]
    return float(_NUCLEUS_MICRONS / (4 * sigma))


def _near_darkest(light: np.ndarray, reach: int, radius: int) -> np.ndarray:
    """Pixels well on the way from the local mean to the darkest stain nearby. Equation 3 alone takes in cytoplasm."""
    near, wide = (2 * reach + 1,) * 2, (2 * radius + 1,) * 2
    core = cv2.boxFilter(cv2.erode(light, np.ones(near, np.uint8)), cv2.CV_32S, near, normalize=False)
    mean = cv2.boxFilter(light, cv2.CV_32S, wide, normalize=False)
    edge = core.astype(np.float32) * ((1 - _EDGE) / near[0] ** 2) + mean.astype(np.float32) * (_EDGE / wide[0] ** 2)
    return light <= edge
