"""Plainly synthetic H&E fields of glands and nuclei, for the demo and the tests. They are drawings, not tissue."""

from dataclasses import dataclass

import cv2
import numpy as np

Colour = tuple[float, float, float]
_FIELD = 448


@dataclass(frozen=True)
class Site:
    """A made-up laboratory: its stains' optical densities, its lamp, its magnification and its focus."""

    haematoxylin: Colour
    eosin: Colour
    lamp: Colour
    scale: float
    blur: float


SITE_A = Site((1.3, 1.45, 0.55), (0.12, 0.85, 0.28), (248, 245, 250), 1.0, 0.6)
SITE_B = Site((1.25, 1.9, 1.15), (0.2, 1.25, 0.95), (232, 222, 205), 0.6, 1.5)


def draw_field(site: Site, malignant: bool, rng: np.random.Generator, size: int = 224) -> np.ndarray:
    """Benign fields have round glands with an even ring of nuclei. Malignant glands are ragged and crowded."""
    scale = site.scale * rng.uniform(0.9, 1.1)
    texture = cv2.resize(rng.normal(size=(56, 20)).astype(np.float32), (_FIELD, _FIELD), interpolation=cv2.INTER_CUBIC)
    eosin, haematoxylin = 0.55 + 0.1 * np.rot90(texture, int(rng.integers(4))), np.zeros((_FIELD, _FIELD), np.float32)
    eosin = np.ascontiguousarray(eosin, dtype=np.float32)
    for centre in rng.uniform(0, _FIELD, (int(140 / scale**2), 2)):
        _nucleus(haematoxylin, centre, (4.5 * scale, 2.5 * scale), rng.uniform(0, 180), 0.8)
    atypia = rng.uniform(0.35, 0.6) if malignant else rng.uniform(0.05, 0.2)
    spacing = 150 * scale
    grid = np.arange(-1, _FIELD / spacing + 1)
    origin = rng.uniform(0, spacing, 2)
    for row in grid:
        for column in grid:
            centre = origin + spacing * (np.array([column + row % 2 / 2, row * 0.9]) + rng.normal(0, 0.09, 2))
            _gland(haematoxylin, eosin, centre, scale, atypia, rng)
    strength = rng.uniform(0.85, 1.15, 2)
    density = strength[0] * haematoxylin[..., None] * site.haematoxylin + strength[1] * eosin[..., None] * site.eosin
    light = cv2.GaussianBlur((site.lamp * np.exp(-density)).astype(np.float32), (0, 0), site.blur)
    field = cv2.resize(light, (size, size), interpolation=cv2.INTER_AREA)
    return np.clip(field + rng.normal(0, 2, field.shape), 0, 255).astype(np.uint8)


def _gland(
    haematoxylin: np.ndarray,
    eosin: np.ndarray,
    centre: np.ndarray,
    scale: float,
    atypia: float,
    rng: np.random.Generator,
) -> None:
    angles = np.linspace(0, 2 * np.pi, int(28 + 34 * atypia), endpoint=False)
    ripple = rng.normal(0, 0.02 + 0.11 * atypia, 3) @ np.cos(np.outer([2, 3, 4], angles) + rng.uniform(0, 7, (3, 1)))
    rays = (56 * scale * rng.uniform(0.85, 1.1) * (1 + ripple))[:, None] * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    for reach, pink, blue in ((1.0, 0.4, 0.08 + 0.1 * atypia), (0.5 - 0.25 * atypia, 0.03, 0.0)):
        outline = [(centre + reach * rays).astype(np.int32)]
        cv2.fillPoly(eosin, outline, pink)
        cv2.fillPoly(haematoxylin, outline, blue)
    for angle, ray in zip(angles, rays, strict=True):
        size = scale * (1 + atypia * rng.uniform(0, 0.8))
        place = centre + ray * (0.87 - atypia * rng.uniform(0, 0.5))
        _nucleus(haematoxylin, place, (6 * size, 3.5 * size), np.degrees(angle + rng.normal(0, atypia)), 0.9)


def _nucleus(canvas: np.ndarray, centre: np.ndarray, axes: tuple[float, float], angle: float, density: float) -> None:
    cv2.ellipse(canvas, (tuple(centre), (2 * axes[0], 2 * axes[1]), float(angle)), density, -1)  # type: ignore[call-overload]
