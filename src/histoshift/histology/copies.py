"""Find images that are copies of each other, however turned, mirrored or zoomed about their centre.

A signature says how strongly each of 21 rings about the centre ripples, at 1 to 12 waves a turn. Turning and mirroring
leave that as it is, and zooming moves it from ring to ring. Signatures lie in files that must hold no picture, so they
have no phase: nothing says where on a ring anything lies.
"""

import cv2
import numpy as np
from scipy import fft, sparse
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

_SIDE, _RINGS, _WAVES = 112, 21, 12
_CIRCLES, _SPOKES = 64, 128
#: A strength is kept in half a byte, as a level from -7 to 7. Level 0 is the usual strength, or a blank ring.
_TOP_LEVEL = 7
_BLANK_STRENGTH = 1.0
SIGNATURE_BYTES = _RINGS * _WAVES // 2

_CANDIDATES, _PAIRS_AT_ONCE = 32, 1024
_TIE_BREAK = 0.1
#: A zoom of 1.45 moves the strengths by three and a half rings.
_MOST_HALF_RINGS = 7
#: Unrelated fields of real tissue stay under about 5 standard errors of correlation.
_STANDARD_ERRORS = 5.5
#: Tissue has about 85 independent levels. Bare edges and specks have fewer, and look alike wherever they come from.
_LEAST_INDEPENDENT = 50
#: What rounding may change in an exact turn: a share of the levels' total, and any one colour.
_SAME_LEVELS, _SAME_COLOUR = 0.015, 2

_radius = np.geomspace(6, _SIDE / 2 - 2, _CIRCLES)[:, None]
_angle = np.arange(_SPOKES) * 2 * np.pi / _SPOKES
_POLAR = [((_SIDE - 1) / 2 + _radius * turn(_angle)).astype(np.float32) for turn in (np.cos, np.sin)]

# A ring is a weighted mean of the circles near it. Rings overlap, so that a zoom changes them smoothly.
_middles, _spacing = np.linspace(1, _CIRCLES - 2, _RINGS, retstep=True)
_weights = np.exp(-2 * ((np.arange(_CIRCLES) - _middles[:, None]) / _spacing) ** 2)
_RING_WEIGHTS = (_weights / _weights.sum(axis=1, keepdims=True)).astype(np.float32)


def fingerprint(image: np.ndarray) -> dict[str, np.ndarray]:
    """The ``signature`` of an RGB image's central square, and its ``colours``: five quantiles of each channel."""
    side = min(image.shape[:2])
    top, left = ((length - side) // 2 for length in image.shape[:2])
    square = cv2.resize(image[top : top + side, left : left + side], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)

    ordered = np.sort(square[20:-20, 20:-20].reshape(-1, 3).T, axis=1, kind="stable")
    colours = ordered[:, len(ordered[0]) // 10 :: len(ordered[0]) // 5].ravel()
    return {"signature": _packed(_levels(_strengths(square))), "colours": colours}


def _strengths(square: np.ndarray) -> np.ndarray:
    """``(rings, waves)`` Fourier magnitudes of the texture, with its contrast evened out so that no edge rules them."""
    grey = cv2.cvtColor(square, cv2.COLOR_RGB2GRAY).astype(np.float32)
    texture = cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 5)
    texture /= np.sqrt(cv2.GaussianBlur(texture**2, (0, 0), 3)) + 1

    circles = cv2.remap(texture, _POLAR[0], _POLAR[1], cv2.INTER_LINEAR)
    return np.abs(fft.rfft(_RING_WEIGHTS @ circles)[:, 1 : _WAVES + 1])


def _levels(strengths: np.ndarray) -> np.ndarray:
    """Each strength against those near it in its ring. What is left is this field's own, not its kind of tissue's."""
    of_ring = strengths.mean(axis=1, keepdims=True)
    textured = of_ring > _BLANK_STRENGTH
    relative = np.divide(strengths, of_ring, out=np.ones_like(strengths), where=textured)
    relative /= gaussian_filter1d(relative, _WAVES / 4, axis=1) + 1e-6
    return np.round(_TOP_LEVEL * (relative - 1)).clip(max=_TOP_LEVEL) * textured


def _packed(levels: np.ndarray) -> np.ndarray:
    high, low = (levels + _TOP_LEVEL).astype(np.uint8).reshape(-1, 2).T
    return high << 4 | low


def _unpacked(signatures: np.ndarray) -> np.ndarray:
    halves = np.stack([signatures >> 4, signatures & 15], axis=-1)
    return halves.reshape(-1, _RINGS, _WAVES).astype(np.float32) - _TOP_LEVEL


def matching_pairs(signatures: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """``(pairs, 2)`` indices of copies, from one row of each part of ``fingerprint`` an image.

    Each image is compared with those nearest in colour, so time is near linear.
    """
    levels = _unpacked(signatures)
    independent = _independent_levels(levels)

    # Sorted by content, so that ties in colour do not depend on the order given. Blank images match nothing.
    order = np.lexsort(np.column_stack([signatures, colours]).T)
    order = order[levels[order].any(axis=(1, 2))]
    if len(order) < 2:
        return np.zeros((0, 2), int)

    # Among many images of one colour, the outer ring still puts an exact turn first.
    places = np.column_stack([colours, _TIE_BREAK * levels[:, -1]])
    candidates = order[_neighbours(places[order])]

    blocks = np.split(candidates, range(_PAIRS_AT_ONCE, len(candidates), _PAIRS_AT_ONCE))
    return np.vstack([pairs[_are_copies(levels[pairs], independent[pairs], colours[pairs])] for pairs in blocks])


def _neighbours(places: np.ndarray) -> np.ndarray:
    """``(pairs, 2)`` indices of each row with those nearest to it, each pair once."""
    count = len(places)
    near = KDTree(places).query(places, k=min(_CANDIDATES + 1, count))[1]
    rows = np.arange(count)[:, None]
    codes = np.unique((np.minimum(rows, near) * count + np.maximum(rows, near))[rows != near])
    return np.column_stack(np.divmod(codes, count))


def _independent_levels(levels: np.ndarray) -> np.ndarray:
    """How many independent numbers each image's levels are worth: fewer where they are smooth, regular or blank."""
    power = np.abs(fft.fft2(levels)) ** 2
    spread = power.sum(axis=(1, 2)) ** 2 / ((power**2).sum(axis=(1, 2)) + 1e-6)
    return spread * levels.any(axis=2).mean(axis=1)


def _are_copies(levels: np.ndarray, independent: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Every argument starts with the axes ``(pairs, 2)``. Plain images count as copies only if they are identical."""
    first, second = levels[:, 0], levels[:, 1]
    correlation = np.maximum(_best_over_zooms(first, second), _best_over_zooms(second, first))
    standard_errors = correlation * independent.prod(axis=1) ** 0.25
    alike = (standard_errors > _STANDARD_ERRORS) & (independent.min(axis=1) > _LEAST_INDEPENDENT)

    same_colour = np.ptp(colours, axis=1).max(axis=1) <= _SAME_COLOUR
    change = np.abs(first - second).sum(axis=(1, 2))
    same_levels = change <= _SAME_LEVELS * np.abs(levels).mean(axis=1).sum(axis=(1, 2))
    return alike | (same_colour & same_levels)


def _best_over_zooms(zoomed: np.ndarray, original: np.ndarray) -> np.ndarray:
    """The highest correlation of each pair, as the first is shrunk by half a ring at a time."""
    on_and_between_rings = (zoomed, zoomed[:, 1:] + zoomed[:, :-1])
    shrunk = (on_and_between_rings[halves % 2][:, halves // 2 :] for halves in range(_MOST_HALF_RINGS + 1))
    return np.max([_correlation(rings, original[:, : rings.shape[1]]) for rings in shrunk], axis=0)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of each pair of ``(rings, waves)`` levels, which are centred already."""

    def dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("prw,prw->p", one, other)

    return dot(first, second) / (np.sqrt(dot(first, first) * dot(second, second)) + 1e-6)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A group number for each of ``count`` items, shared by items that a chain of pairs joins."""
    links = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(links, directed=False)[1]
