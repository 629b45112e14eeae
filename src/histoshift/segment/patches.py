"""Draw training patches: on objects, on the model's own mistakes, and on plain tissue."""

from collections.abc import Iterator

import cv2
import numpy as np

from histoshift.deep.training import Batch
from histoshift.executor import imap
from histoshift.histology.augment import jitter
from histoshift.segment.windows import Window

_SHARES = {"objects": 0.6, "mistakes": 0.15, "tissue": 0.25}
_ZOOM, _STAIN = 0.3, 0.4


def spots(windows: list[Window], kind: str) -> np.ndarray:
    """Rows of (window, x, y) for every point of one kind."""
    return np.vstack(
        [np.column_stack([np.full(len(getattr(w, kind)), i), getattr(w, kind)]) for i, w in enumerate(windows)]
    )


def training_batches(
    windows: list[Window],
    places: dict[str, np.ndarray],
    shape: tuple[int, int, int],
    margin: int,
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """``shape`` is (steps, batch, side). The truth is smaller than the pixels by ``margin`` on every side."""
    steps, size, side = shape
    kinds = [kind for kind in _SHARES if len(places[kind])]
    shares = np.array([_SHARES[kind] for kind in kinds])

    def batch(own: np.random.Generator) -> Batch:
        drawn = [own.choice(places[kind]) for kind in own.choice(kinds, size, p=shares / shares.sum())]
        pairs = [_varied(windows[int(index)], np.array(centre), side, margin, own) for index, *centre in drawn]
        return {"pixels": np.stack([pixels for pixels, _ in pairs]), "truth": np.stack([truth for _, truth in pairs])}

    return imap(batch, rng.spawn(steps), workers=1, ahead=4)


def plain_batch(windows: list[Window], places: np.ndarray, side: int, margin: int) -> Batch:
    """Patches centred on these (window, x, y) rows, unchanged."""
    pairs = [_patch(windows[int(index)], np.round(centre) + 0.5, np.eye(2), side, margin) for index, *centre in places]
    return {"pixels": np.stack([pixels for pixels, _ in pairs]), "truth": np.stack([truth for _, truth in pairs])}


def _varied(
    window: Window, centre: np.ndarray, side: int, margin: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    angle, zoom = rng.uniform(0, 2 * np.pi), np.exp(rng.triangular(-1.5 * _ZOOM, 0, 1.5 * _ZOOM))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [rng.choice([-1, 1]), 1]
    centre = (centre + rng.uniform(-0.35, 0.35, 2) * (side - 2 * margin)).clip(0, window.pixels.shape[1::-1])
    pixels, truth = _patch(window, centre, zoom * turn, side, margin)
    return jitter(pixels, rng, _STAIN), truth


def _patch(
    window: Window, centre: np.ndarray, matrix: np.ndarray, side: int, margin: int
) -> tuple[np.ndarray, np.ndarray]:
    def warped(image: np.ndarray, length: int, method: int, border: int) -> np.ndarray:
        placed = np.column_stack([matrix, centre - matrix @ np.full(2, (length - 1) / 2)])
        return cv2.warpAffine(image, placed, (length, length), flags=method | cv2.WARP_INVERSE_MAP, borderMode=border)

    # Beyond the window the pixels are mirrored, as at inference, and their status is zero: left out.
    pixels = warped(window.pixels, side, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
    return pixels, warped(window.truth, side - 2 * margin, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
