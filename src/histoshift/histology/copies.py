"""Find images that are copies of each other, however turned, mirrored or zoomed about their centre."""

import cv2
import numpy as np
from scipy import fft, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

_SIDE, _RINGS, _SPOKES = 112, 32, 64
_CANDIDATES = 16
# Unrelated fields of real tissue correlate at about 0.18. A regular lattice of glands can reach 0.65, but does so at
# several angles, so a match must also stand out from the best one at any other angle.
_ALIKE, _MARGIN, _IDENTICAL = 0.42, 0.33, 0.9

_radius = np.geomspace(10, _SIDE / 2 - 2, _RINGS)[:, None]
_angle = np.arange(_SPOKES) * 2 * np.pi / _SPOKES
_POLAR = [((_SIDE - 1) / 2 + _radius * turn(_angle)).astype(np.float32) for turn in (np.cos, np.sin)]


def fingerprint(image: np.ndarray) -> dict[str, np.ndarray]:
    """``rings``, the centre's texture in log-polar form, where turning and zooming are shifts; and its ``colours``."""
    side = min(image.shape[:2])
    top, left = ((length - side) // 2 for length in image.shape[:2])
    square = cv2.resize(image[top : top + side, left : left + side], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(square, cv2.COLOR_RGB2GRAY).astype(np.float32)
    texture = cv2.GaussianBlur(grey, (0, 0), 1.2) - cv2.GaussianBlur(grey, (0, 0), 5)
    rings = cv2.remap(texture, _POLAR[0], _POLAR[1], cv2.INTER_LINEAR)
    rings = (rings - rings.mean(axis=1, keepdims=True)) / (rings.std(axis=1, keepdims=True) + 0.5)
    ordered = np.sort(square[20:-20, 20:-20].reshape(-1, 3).T, axis=1, kind="stable")
    colours = ordered[:, len(ordered[0]) // 10 :: len(ordered[0]) // 5].ravel()
    return {"rings": np.clip(np.round(32 * rings), -127, 127).astype(np.int8), "colours": colours}


def matching_pairs(rings: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """``(pairs, 2)`` indices of copies. Each image is compared with those nearest in colour, so time is near linear."""
    near = KDTree(colours).query(colours, k=np.arange(1, min(_CANDIDATES + 1, len(colours)) + 1))[1]
    found = [np.zeros((0, 2), int)]
    for row, others in enumerate(near):
        others = others[others != row]
        # Each pair once: the earlier image of two that list each other does the work.
        others = others[(others > row) | ~(near[others] == row).any(axis=1)]
        spectra = fft.rfft2(rings[np.r_[row, others]].astype(np.float32) / 32, s=(_RINGS * 3 // 2, _SPOKES))
        mirrored = np.roll(spectra[0, ::-1], 1, axis=0).conj()
        match = fft.irfft2(np.stack([spectra[0], mirrored])[:, None] * spectra[1:].conj())
        same = others[_is_copy(match.max(axis=2).swapaxes(0, 1) / (_RINGS * _SPOKES))]
        found.append(np.column_stack([np.full(len(same), row), same]))
    return np.vstack(found)


def _is_copy(match: np.ndarray) -> np.ndarray:
    """``match`` is ``(pairs, 2, spokes)``: the correlation at each angle, as it is and mirrored."""
    flat = match.reshape(len(match), 2 * _SPOKES)
    best, (mirror, angle) = flat.max(axis=1), np.divmod(flat.argmax(axis=1)[:, None], _SPOKES)
    np.put_along_axis(flat, mirror * _SPOKES + (angle + np.arange(-3, 4)) % _SPOKES, 0, axis=1)
    return (best > _IDENTICAL) | ((best > _ALIKE) & (best - flat.max(axis=1) > _MARGIN))


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A group number for each of ``count`` items, shared by items that a chain of pairs joins."""
    links = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(links, directed=False)[1]
