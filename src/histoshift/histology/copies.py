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

#: An image's central square is shrunk to this side, and sampled where the circles and the spokes cross.
_SIDE = 112
_CIRCLES = 64
_SPOKES = 128
_RINGS = 21
_WAVES = 12
#: A strength is kept in half a byte, as a level from -7 to 7. Level 0 is the usual strength, or a blank ring.
_TOP_LEVEL = 7
_BLANK_STRENGTH = 1.0
SIGNATURE_BYTES = _RINGS * _WAVES // 2

#: Each image is compared with this many, the nearest to it in colour.
_CANDIDATES = 32
_PAIRS_AT_ONCE = 1024
#: The weight of the outer ring's levels beside the colours, when candidates are chosen.
_TIE_BREAK = 0.1
#: A zoom of 1.45 moves the strengths by three and a half rings.
_MOST_HALF_RINGS = 7
#: Unrelated fields of real tissue stay under about 5 standard errors of correlation.
_STANDARD_ERRORS = 5.5
#: Tissue has about 85 independent levels. Bare edges and specks have fewer, and look alike wherever they come from.
_LEAST_INDEPENDENT = 50
#: The share of the levels' total that rounding may change in an exact turn.
_SAME_LEVELS = 0.015
#: How far rounding may move any one colour in an exact turn.
_SAME_COLOUR = 2


def _polar_grid() -> tuple[np.ndarray, np.ndarray]:
    """The x and the y, each ``(circles, spokes)``, of the places where the square is sampled."""
    centre = (_SIDE - 1) / 2
    radii = np.geomspace(6, _SIDE / 2 - 2, _CIRCLES)[:, None]
    angles = np.arange(_SPOKES) * 2 * np.pi / _SPOKES

    x = centre + radii * np.cos(angles)
    y = centre + radii * np.sin(angles)
    return x.astype(np.float32), y.astype(np.float32)


def _ring_weights() -> np.ndarray:
    """``(rings, circles)``: a ring is a mean of the circles near it. Rings overlap, so a zoom changes them smoothly."""
    middles, spacing = np.linspace(1, _CIRCLES - 2, _RINGS, retstep=True)
    distances = (np.arange(_CIRCLES) - middles[:, None]) / spacing
    weights = np.exp(-2 * distances**2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_POLAR_X, _POLAR_Y = _polar_grid()
_RING_WEIGHTS = _ring_weights()


def fingerprint(image: np.ndarray) -> dict[str, np.ndarray]:
    """The ``signature`` of an RGB image's central square, and its ``colours``: five quantiles of each channel."""
    square = _central_square(image)
    levels = _levels(_strengths(square))
    return {"signature": _packed(levels), "colours": _colour_quantiles(square)}


def _central_square(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    side = min(height, width)
    top = (height - side) // 2
    left = (width - side) // 2

    square = image[top : top + side, left : left + side]
    return cv2.resize(square, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def _colour_quantiles(square: np.ndarray) -> np.ndarray:
    """The 10th, 30th, 50th, 70th and 90th percentiles of each channel, in the middle, which a turn or zoom keeps."""
    channels = square[20:-20, 20:-20].reshape(-1, 3).T
    ordered = np.sort(channels, axis=1, kind="stable")
    count = ordered.shape[1]
    return ordered[:, count // 10 :: count // 5].ravel()


def _strengths(square: np.ndarray) -> np.ndarray:
    """``(rings, waves)`` Fourier magnitudes of the texture, with its contrast evened out so that no edge rules them."""
    grey = cv2.cvtColor(square, cv2.COLOR_RGB2GRAY).astype(np.float32)
    texture = cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 5)
    texture /= np.sqrt(cv2.GaussianBlur(texture**2, (0, 0), 3)) + 1

    circles = cv2.remap(texture, _POLAR_X, _POLAR_Y, cv2.INTER_LINEAR)
    spectrum = fft.rfft(_RING_WEIGHTS @ circles)
    return np.abs(spectrum[:, 1 : _WAVES + 1])


def _levels(strengths: np.ndarray) -> np.ndarray:
    """Each strength against those near it in its ring. What is left is this field's own, not its kind of tissue's."""
    ring_means = strengths.mean(axis=1, keepdims=True)
    textured = ring_means > _BLANK_STRENGTH

    relative = np.divide(strengths, ring_means, out=np.ones_like(strengths), where=textured)
    relative /= gaussian_filter1d(relative, _WAVES / 4, axis=1) + 1e-6
    return np.round(_TOP_LEVEL * (relative - 1)).clip(max=_TOP_LEVEL) * textured


def _packed(levels: np.ndarray) -> np.ndarray:
    """Two levels a byte."""
    high, low = (levels + _TOP_LEVEL).astype(np.uint8).reshape(-1, 2).T
    return high << 4 | low


def _unpacked(signatures: np.ndarray) -> np.ndarray:
    """``(images, rings, waves)`` levels."""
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
    matches = []
    for pairs in blocks:
        are_copies = _are_copies(levels[pairs], independent[pairs], colours[pairs])
        matches.append(pairs[are_copies])
    return np.vstack(matches)


def _neighbours(places: np.ndarray) -> np.ndarray:
    """``(pairs, 2)`` indices of each row with those nearest to it, each pair once."""
    count = len(places)
    _, near = KDTree(places).query(places, k=min(_CANDIDATES + 1, count))
    rows = np.arange(count)[:, None]

    # One number a pair, which is the same either way round.
    pair_codes = np.minimum(rows, near) * count + np.maximum(rows, near)
    distinct = np.unique(pair_codes[rows != near])
    return np.column_stack(np.divmod(distinct, count))


def _independent_levels(levels: np.ndarray) -> np.ndarray:
    """How many independent numbers each image's levels are worth: fewer where they are smooth, regular or blank."""
    power = np.abs(fft.fft2(levels)) ** 2
    spread = power.sum(axis=(1, 2)) ** 2 / ((power**2).sum(axis=(1, 2)) + 1e-6)
    textured_share = levels.any(axis=2).mean(axis=1)
    return spread * textured_share


def _are_copies(levels: np.ndarray, independent: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Every argument starts with the axes ``(pairs, 2)``. Plain images count as copies only if they are identical."""
    first = levels[:, 0]
    second = levels[:, 1]

    correlation = np.maximum(_best_over_zooms(first, second), _best_over_zooms(second, first))
    standard_errors = correlation * independent.prod(axis=1) ** 0.25
    alike = (standard_errors > _STANDARD_ERRORS) & (independent.min(axis=1) > _LEAST_INDEPENDENT)

    same_colour = np.ptp(colours, axis=1).max(axis=1) <= _SAME_COLOUR
    change = np.abs(first - second).sum(axis=(1, 2))
    total = np.abs(levels).mean(axis=1).sum(axis=(1, 2))
    same_levels = change <= _SAME_LEVELS * total

    return alike | (same_colour & same_levels)


def _best_over_zooms(zoomed: np.ndarray, original: np.ndarray) -> np.ndarray:
    """The highest correlation of each pair, as the first is shrunk by half a ring at a time."""
    between_rings = zoomed[:, 1:] + zoomed[:, :-1]

    correlations = []
    for half_rings in range(_MOST_HALF_RINGS + 1):
        whole_rings, and_a_half = divmod(half_rings, 2)
        shrunk = (between_rings if and_a_half else zoomed)[:, whole_rings:]
        correlations.append(_correlation(shrunk, original[:, : shrunk.shape[1]]))
    return np.max(correlations, axis=0)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of each pair of ``(rings, waves)`` levels, which are centred already."""

    def dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("prw,prw->p", one, other)

    return dot(first, second) / (np.sqrt(dot(first, first) * dot(second, second)) + 1e-6)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A group number for each of ``count`` items, shared by items that a chain of pairs joins."""
    links = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    _, groups = connected_components(links, directed=False)
    return groups
