"""Draw training patches: on objects, on the model's own mistakes, and on plain tissue."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from histoshift.executor import imap
from histoshift.histology.augment import jitter
from histoshift.networks.training import Batch
from histoshift.segmentation.windows import Window

_SHARES = {"objects": 0.6, "mistakes": 0.15, "tissue": 0.25}
_ZOOM = 0.3
_STAIN = 0.4


class Patch(NamedTuple):
    """The ``truth`` is smaller than the ``pixels`` by the network's margin on every side."""

    pixels: np.ndarray
    truth: np.ndarray


class Pool:
    """Windows to draw patches from. ``places`` has rows of (window, x, y) for each kind of place."""

    def __init__(self, windows: list[Window]) -> None:
        self.windows = windows
        self.places = {
            "objects": _numbered([window.objects for window in windows]),
            "tissue": _numbered([window.tissue for window in windows]),
        }

    def draw(self, side: int, margin: int, rng: np.random.Generator) -> Patch:
        """A strong view: turned, zoomed and in another stain."""
        kinds = [kind for kind in _SHARES if len(self.places.get(kind, ()))]
        shares = np.array([_SHARES[kind] for kind in kinds])
        index, *centre = rng.choice(self.places[rng.choice(kinds, p=shares / shares.sum())])
        window = self.windows[int(index)]

        angle = rng.uniform(0, 2 * np.pi)
        zoom = np.exp(rng.triangular(-1.5 * _ZOOM, 0, 1.5 * _ZOOM))
        mirror = [rng.choice([-1, 1]), 1]
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * mirror
        shift = rng.uniform(-0.35, 0.35, 2) * (side - 2 * margin)
        moved = (centre + shift).clip(0, window.pixels.shape[1::-1])

        pixels, truth = _patch(window, moved, zoom * turn, side, margin)
        return Patch(jitter(pixels, rng, _STAIN), truth)


def training_batches(
    patch: Callable[[np.random.Generator], Patch], count: int, size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """``count`` batches of ``size`` patches, drawn a little ahead of their use."""

    def batch(generator: np.random.Generator) -> Batch:
        return _stacked([patch(generator) for _ in range(size)])

    return imap(batch, rng.spawn(count), workers=1, ahead=4)


def fixed_spots(windows: list[Window], count: int) -> np.ndarray:
    """About ``count`` places to score on, the same each time: half on objects and half anywhere on tissue."""
    rng = np.random.default_rng(0)
    halves = [rng.permutation(places)[: max(1, count // 2)] for places in Pool(windows).places.values()]
    return rng.permutation(np.vstack(halves))


def plain_batch(windows: list[Window], places: np.ndarray, side: int, margin: int) -> Batch:
    """Patches centred on these (window, x, y) rows, unchanged."""
    return _stacked([_patch(windows[int(i)], np.round(centre) + 0.5, np.eye(2), side, margin) for i, *centre in places])


def _numbered(points: list[np.ndarray]) -> np.ndarray:
    """Each window's (x, y) points, as rows of (window, x, y)."""
    return np.vstack([np.column_stack([np.full(len(xy), window), xy]) for window, xy in enumerate(points)])


def _stacked(patches: list[Patch]) -> Batch:
    return {"pixels": np.stack([pixels for pixels, _ in patches]), "truth": np.stack([truth for _, truth in patches])}


def _patch(window: Window, centre: np.ndarray, matrix: np.ndarray, side: int, margin: int) -> Patch:
    def warped(image: np.ndarray, length: int, method: int, border: int) -> np.ndarray:
        placed = np.column_stack([matrix, centre - matrix @ np.full(2, (length - 1) / 2)])
        return cv2.warpAffine(image, placed, (length, length), flags=method | cv2.WARP_INVERSE_MAP, borderMode=border)

    # Beyond the window the pixels are mirrored, as at inference, and their status is zero: left out.
    pixels = warped(window.pixels, side, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
    return Patch(pixels, warped(window.truth, side - 2 * margin, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT))
