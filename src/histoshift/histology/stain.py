"""Optical density, and stain normalisation after Macenko et al. (2009)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

#: The value of bare glass.
_LIGHT = 240
_DENSITY = -np.log(np.arange(1, 257, dtype=np.float32) / _LIGHT)
#: A pixel with a lower optical density in any channel is taken as unstained.
_TRANSPARENT = 0.15
_SAMPLED_PIXELS = 4096
_LEAST_STAINED_PIXELS = 40
#: Under this much spread across its main colour, in optical density, a field shows one stain or none.
_LEAST_SPREAD = 0.012
#: Two stains that are closer than this are one.
_LEAST_ANGLE = np.radians(4)
#: A stain that would have to be made this many times stronger is taken as absent.
_MOST_GAIN = 10
_BLOCKS_A_SIDE = 20
#: An image is repainted in strips of about this many pixels, which fit the processor's cache.
_STRIP_PIXELS = 1 << 16


@dataclass(frozen=True)
class Stains:
    """Haematoxylin and eosin as the unit columns of ``vectors``, and the 99th percentile of each one's amount."""

    vectors: np.ndarray
    strengths: np.ndarray

    def to_list(self) -> list[float]:
        """The eight numbers that a saved model holds."""
        return [*self.vectors.ravel().tolist(), *self.strengths.tolist()]

    @classmethod
    def from_list(cls, numbers: list[float]) -> Self:
        """The inverse of ``to_list``."""
        return cls(np.reshape(numbers[:6], (3, 2)), np.array(numbers[6:]))


#: The reference that Mitko Veta's implementation made customary.
STANDARD = Stains.from_list([0.5626, 0.2159, 0.7201, 0.8012, 0.4062, 0.5581, 1.9705, 1.0308])


def optical_density(pixels: np.ndarray) -> np.ndarray:
    """``-ln((value + 1) / 240)`` of uint8 pixels, as float32."""
    return cv2.LUT(pixels, _DENSITY)


def estimate_stains(image: np.ndarray) -> Stains | None:
    """An image's own two stains, from a sample of its pixels. ``None`` if it is blank, grey or has only one."""
    pixels = image.reshape(-1, 3)
    sampled = pixels.take(_sample(len(pixels)), axis=0)
    density = optical_density(sampled.T.copy())

    stained = density.compress(density.min(axis=0) >= _TRANSPARENT, axis=1)
    if stained.shape[1] < _LEAST_STAINED_PIXELS:
        return None

    vectors = _stain_vectors(stained)
    if vectors is None or _second_stain(image) < _LEAST_SPREAD:
        return None

    amounts = _unmixing(vectors) @ density
    strengths = _percentiles(amounts, (0.99,))[:, 0]
    both_present = (strengths * _MOST_GAIN > STANDARD.strengths).all()
    return Stains(vectors, strengths) if both_present else None


def macenko(image: np.ndarray, reference: Stains = STANDARD) -> np.ndarray:
    """Repaint an RGB image in the reference's stains. One whose stains cannot be told is returned itself."""
    own = estimate_stains(image)
    if own is None:
        return image

    # Unmixing, scaling and mixing again are one matrix, from optical density to the logarithm of light.
    gains = reference.strengths / own.strengths
    matrix = -(reference.vectors * gains) @ _unmixing(own.vectors)

    result = np.empty(image.shape, np.uint8)
    strip_height = max(1, _STRIP_PIXELS // image.shape[1])
    for top in range(0, len(image), strip_height):
        rows = slice(top, top + strip_height)
        strip = optical_density(image[rows])
        cv2.transform(strip, matrix, dst=strip)
        cv2.min(strip, (1.0,) * 4, dst=strip)  # Already past white, and any more could overflow.
        cv2.exp(strip, dst=strip)
        cv2.convertScaleAbs(strip, dst=result[rows], alpha=_LIGHT)
    return result


def _stain_vectors(stained: np.ndarray) -> np.ndarray | None:
    """The two extreme directions of ``(3, pixels)`` optical densities, haematoxylin first, unless they are alike."""
    centred = stained - stained.mean(axis=1, keepdims=True)
    _, axes = np.linalg.eigh(centred @ centred.T / stained.shape[1])

    # The two axes of most variance, with the main one pointing towards more stain.
    plane = axes[:, :0:-1] * np.sign(axes[:, 2].sum())
    along, across = plane.T @ stained
    low, high = _percentiles(np.arctan2(across, along), (0.01, 0.99))
    if high - low < _LEAST_ANGLE:
        return None

    vectors = plane @ np.array([np.cos([low, high]), np.sin([low, high])], np.float32)
    if vectors[0, 0] < vectors[0, 1]:  # Haematoxylin absorbs more red.
        return vectors[:, ::-1]
    return vectors


def _second_stain(image: np.ndarray) -> float:
    """The spread across the main colour, over means of 36 pixels so that noise and JPEG's chroma do not count."""
    side = 6 * _BLOCKS_A_SIDE
    density = optical_density(cv2.resize(image, (side, side), interpolation=cv2.INTER_NEAREST))
    blocks = cv2.resize(density, (_BLOCKS_A_SIDE, _BLOCKS_A_SIDE), interpolation=cv2.INTER_AREA).reshape(-1, 3)

    centred = blocks - blocks.mean(axis=0)
    variances = np.linalg.eigvalsh(centred.T @ centred / len(blocks))
    return float(np.sqrt(abs(variances[1])))


def _unmixing(vectors: np.ndarray) -> np.ndarray:
    """The pseudo-inverse of two unit columns."""
    cosine = vectors[:, 0] @ vectors[:, 1]
    return (vectors.T - cosine * vectors.T[::-1]) / (1 - cosine**2)


def _percentiles(values: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """The values that lie these ``shares`` of the way along the sorted last axis."""
    last = values.shape[-1] - 1
    places = [round(share * last) for share in shares]
    return np.sort(values)[..., places]


@lru_cache(maxsize=16)
def _sample(pixels: int) -> np.ndarray:
    """Fixed random places. A regular stride could line up with the image's rows or JPEG blocks."""
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(pixels, min(pixels, _SAMPLED_PIXELS), replace=False))
