"""Optical density, and stain normalisation after Macenko et al. (2009)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

_LIGHT = 240
_DENSITY = -np.log(np.arange(1, 257, dtype=np.float32) / _LIGHT)
_TRANSPARENT = 0.15
_SAMPLES = 4096
_LEAST_STAINED = 40
# Under this much spread across its main colour, in optical density, a field shows one stain or none.
_LEAST_SPREAD = 0.012
_LEAST_ANGLE = np.radians(4)
_MOST_GAIN = 10
_BLOCKS = 20
_STRIP = 1 << 16


@dataclass(frozen=True)
class Stains:
    """Haematoxylin and eosin as the unit columns of ``vectors``, and the 99th percentile of each one's amount."""

    vectors: np.ndarray
    strengths: np.ndarray

    def to_list(self) -> list[float]:
        return [*self.vectors.ravel().tolist(), *self.strengths.tolist()]

    @classmethod
    def from_list(cls, numbers: list[float]) -> Self:
        return cls(np.reshape(numbers[:6], (3, 2)), np.array(numbers[6:]))


#: The reference that Mitko Veta's implementation made customary.
STANDARD = Stains.from_list([0.5626, 0.2159, 0.7201, 0.8012, 0.4062, 0.5581, 1.9705, 1.0308])


def optical_density(pixels: np.ndarray) -> np.ndarray:
    """``-ln((value + 1) / 240)`` of uint8 pixels, as float32."""
    return cv2.LUT(pixels, _DENSITY)


def estimate_stains(image: np.ndarray) -> Stains | None:
    """An image's own two stains, from a sample of its pixels. ``None`` if it is blank, grey or has only one."""
    pixels = image.reshape(-1, 3)
    density = optical_density(pixels.take(_sample(len(pixels)), axis=0).T.copy())
    stained = density.compress(density.min(axis=0) >= _TRANSPARENT, axis=1)
    if stained.shape[1] < _LEAST_STAINED:
        return None
    centred = stained - stained.mean(axis=1, keepdims=True)
    _, axes = np.linalg.eigh(centred @ centred.T / stained.shape[1])
    plane = axes[:, :0:-1] * np.sign(axes[:, 2].sum())
    along, across = plane.T @ stained
    low, high = _percentiles(np.arctan2(across, along), (0.01, 0.99))
    if high - low < _LEAST_ANGLE or _second_stain(image) < _LEAST_SPREAD:
        return None
    vectors = plane @ np.array([np.cos([low, high]), np.sin([low, high])], np.float32)
    if vectors[0, 0] < vectors[0, 1]:  # Haematoxylin absorbs more red.
        vectors = vectors[:, ::-1]
    strengths = _percentiles(_unmixing(vectors) @ density, (0.99,))[:, 0]
    return Stains(vectors, strengths) if (strengths * _MOST_GAIN > STANDARD.strengths).all() else None


def macenko(image: np.ndarray, reference: Stains = STANDARD) -> np.ndarray:
    """Repaint an RGB image in the reference's stains. One whose stains cannot be told is returned itself."""
    own = estimate_stains(image)
    if own is None:
        return image
    # Unmixing, scaling and mixing again are one matrix on optical density.
    matrix = -(reference.vectors * (reference.strengths / own.strengths)) @ _unmixing(own.vectors)
    result, step = np.empty(image.shape, np.uint8), max(1, _STRIP // image.shape[1])
    for top in range(0, len(image), step):
        light = optical_density(image[top : top + step])
        cv2.transform(light, matrix, light)
        cv2.exp(cv2.min(light, (1.0,) * 4, light), light)
        cv2.convertScaleAbs(light, result[top : top + step], _LIGHT)
    return result


def _second_stain(image: np.ndarray) -> float:
    """The spread across the main colour, over means of 36 pixels so that noise and JPEG's chroma do not count."""
    side = 6 * _BLOCKS
    density = optical_density(cv2.resize(image, (side, side), interpolation=cv2.INTER_NEAREST))
    blocks = cv2.resize(density, (_BLOCKS, _BLOCKS), interpolation=cv2.INTER_AREA).reshape(-1, 3)
    centred = blocks - blocks.mean(axis=0)
    return float(np.sqrt(abs(np.linalg.eigvalsh(centred.T @ centred / len(blocks))[1])))


def _unmixing(vectors: np.ndarray) -> np.ndarray:
    """The pseudo-inverse of two unit columns."""
    cosine = vectors[:, 0] @ vectors[:, 1]
    return (vectors.T - cosine * vectors.T[::-1]) / (1 - cosine**2)


def _percentiles(values: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    return np.sort(values)[..., [round(share * (values.shape[-1] - 1)) for share in shares]]


@lru_cache(maxsize=16)
def _sample(pixels: int) -> np.ndarray:
    """Fixed random places. A regular stride could fall in step with the image's rows or JPEG blocks."""
    return np.sort(np.random.default_rng(0).choice(pixels, min(pixels, _SAMPLES), replace=False))
