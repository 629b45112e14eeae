"""Plainly synthetic H&E fields of glands and nuclei, for the demo and the tests. They are drawings, not tissue."""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

Colour = tuple[float, float, float]
#: A field is drawn at this side, in pixels, and then resized.
_FIELD = 448


@dataclass(frozen=True)
class Site:
    """A made-up laboratory: its stains' optical densities, its lamp, its magnification and its focus."""

    haematoxylin: Colour
    eosin: Colour
    lamp: Colour
    scale: float
    blur: float


SITE_A = Site(haematoxylin=(1.3, 1.45, 0.55), eosin=(0.12, 0.85, 0.28), lamp=(248, 245, 250), scale=1.0, blur=0.6)
SITE_B = Site(haematoxylin=(1.25, 1.9, 1.15), eosin=(0.2, 1.25, 0.95), lamp=(232, 222, 205), scale=0.6, blur=1.5)


def draw_field(site: Site, malignant: bool, rng: np.random.Generator, size: int = 224) -> np.ndarray:
    """Benign fields have round glands with an even ring of nuclei. Malignant glands are ragged and crowded."""
    scale = site.scale * rng.uniform(0.9, 1.1)
    section = _Section(scale, rng)

    atypia = rng.uniform(0.35, 0.6) if malignant else rng.uniform(0.05, 0.2)
    section.add_glands(atypia)
    return section.photograph(site, size)


class _Section:
    """The amounts of two stains over a field, at a magnification of ``scale``. It starts as stroma."""

    def __init__(self, scale: float, rng: np.random.Generator) -> None:
        self.scale = scale
        self.rng = rng
        self.eosin = self._fibres()
        self.haematoxylin = np.zeros((_FIELD, _FIELD), np.float32)

        nuclei = int(140 / scale**2)
        for centre in rng.uniform(0, _FIELD, (nuclei, 2)):
            self._add_nucleus(centre, (4.5 * scale, 2.5 * scale), degrees=rng.uniform(0, 180), amount=0.8)

    def add_glands(self, atypia: float) -> None:
        """Pack the field with glands, in staggered rows. ``atypia``, from 0 to 1, makes them ragged and crowded."""
        spacing = 150 * self.scale
        grid = np.arange(-1, _FIELD / spacing + 1)
        origin = self.rng.uniform(0, spacing, 2)

        for row, column in product(grid, grid):
            place = np.array([column + row % 2 / 2, row * 0.9])
            wobble = self.rng.normal(0, 0.09, 2)
            self._add_gland(origin + spacing * (place + wobble), atypia)

    def photograph(self, site: Site, size: int) -> np.ndarray:
        """The RGB image, ``size`` pixels a side, that the site's stains and microscope give."""
        haematoxylin_strength, eosin_strength = self.rng.uniform(0.85, 1.15, 2)
        haematoxylin = haematoxylin_strength * self.haematoxylin[..., None] * site.haematoxylin
        eosin = eosin_strength * self.eosin[..., None] * site.eosin
        light = (site.lamp * np.exp(-(haematoxylin + eosin))).astype(np.float32)

        blurred = cv2.GaussianBlur(light, (0, 0), site.blur)
        field = cv2.resize(blurred, (size, size), interpolation=cv2.INTER_AREA)
        noise = self.rng.normal(0, 2, field.shape)
        return np.clip(field + noise, 0, 255).astype(np.uint8)

    def _fibres(self) -> np.ndarray:
        """Eosin in streaks, which run either across or down."""
        noise = self.rng.normal(size=(56, 20)).astype(np.float32)
        streaks = cv2.resize(noise, (_FIELD, _FIELD), interpolation=cv2.INTER_CUBIC)
        streaks = np.rot90(streaks, int(self.rng.integers(4)))
        return np.ascontiguousarray(0.55 + 0.1 * streaks, dtype=np.float32)

    def _add_gland(self, centre: np.ndarray, atypia: float) -> None:
        angles = np.linspace(0, 2 * np.pi, int(28 + 34 * atypia), endpoint=False)
        rays = self._gland_rays(angles, atypia)

        cells = centre + rays
        lumen = centre + (0.5 - 0.25 * atypia) * rays
        self._fill(cells, eosin=0.4, haematoxylin=0.08 + 0.1 * atypia)
        self._fill(lumen, eosin=0.03, haematoxylin=0.0)

        for angle, ray in zip(angles, rays, strict=True):
            size = self.scale * (1 + atypia * self.rng.uniform(0, 0.8))
            place = centre + ray * (0.87 - atypia * self.rng.uniform(0, 0.5))
            degrees = np.degrees(angle + self.rng.normal(0, atypia))
            self._add_nucleus(place, (6 * size, 3.5 * size), degrees, amount=0.9)

    def _gland_rays(self, angles: np.ndarray, atypia: float) -> np.ndarray:
        """The (x, y) from a gland's centre to its rim at each angle. The rim ripples 2, 3 and 4 times a turn."""
        amplitudes = self.rng.normal(0, 0.02 + 0.11 * atypia, 3)
        phases = self.rng.uniform(0, 7, (3, 1))
        ripple = amplitudes @ np.cos(np.outer([2, 3, 4], angles) + phases)

        radii = 56 * self.scale * self.rng.uniform(0.85, 1.1) * (1 + ripple)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        return radii[:, None] * directions

    def _fill(self, outline: np.ndarray, eosin: float, haematoxylin: float) -> None:
        polygons = [outline.astype(np.int32)]
        cv2.fillPoly(self.eosin, polygons, eosin)
        cv2.fillPoly(self.haematoxylin, polygons, haematoxylin)

    def _add_nucleus(self, centre: np.ndarray, radii: tuple[float, float], degrees: float, amount: float) -> None:
        ellipse = (tuple(centre), (2 * radii[0], 2 * radii[1]), float(degrees))
        cv2.ellipse(self.haematoxylin, ellipse, amount, cv2.FILLED)  # type: ignore[call-overload]
