"""Scores of a segmentation, by area and by object."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.io.annotations.shapes import Outline
from histoshift.metrics.classification import Score
from histoshift.metrics.intervals import percentiles, resampled_weights

COUNTS = ("shared", "found", "wanted", "region", "matched", "found_objects", "wanted_objects")
_LEAST_CASES = 5


def overlap_counts(found: list[Outline], wanted: list[Outline], region: BaseGeometry) -> np.ndarray:
    """The ``COUNTS`` of one image, within ``region``. Objects of one class match at an IoU over 0.5.

    An object counts if most of it lies in the region. Where classes overlap, the area is the smaller object's,
    as in training.
    """
    counts = np.zeros(len(COUNTS))
    counts[3] = region.area
    found_areas, wanted_areas = _uncovered(found), _uncovered(wanted)
    for name in {outline.name for outline in found + wanted}:
        our_area, ours = _of_class(name, found, found_areas, region)
        their_area, theirs = _of_class(name, wanted, wanted_areas, region)
        i, j = shapely.STRtree(theirs).query(ours)
        shared = shapely.area(shapely.intersection(ours[i], theirs[j]))
        good = shared > (shapely.area(ours[i]) + shapely.area(theirs[j]) - shared) / 2
        matched = min(len(set(i[good])), len(set(j[good])))
        counts += [(our_area & their_area).area, our_area.area, their_area.area, 0, matched, len(ours), len(theirs)]
    return counts


def segmentation_scores(
    counts: np.ndarray, groups: np.ndarray, seed: int = 0, before: np.ndarray | None = None
) -> dict[str, Score]:
    """Scores pooled over the images' ``counts``. Intervals resample the ``groups``, and need at least five.

    ``before`` are another model's counts on the same images, and add its Dice and the paired ``gain`` over it.
    """

    def weighted(weights: np.ndarray) -> dict[str, np.ndarray]:
        found = _scores(weights @ counts)
        other = {} if before is None else {"dice_before": _scores(weights @ before)["dice"]}
        return found | other | ({"gain": found["dice"] - other["dice_before"]} if other else {})

    blocks = list(map(weighted, resampled_weights(groups, seed)))
    scores: dict[str, Score] = {}
    for name, (value,) in weighted(np.ones((1, len(counts)))).items():
        bounded = np.isfinite(value) and groups.max() + 1 >= _LEAST_CASES
        low, high = percentiles(np.concatenate([block[name] for block in blocks])) if bounded else (None, None)
        scores[name] = {"value": float(value) if np.isfinite(value) else None, "low": low, "high": high}
    return scores


def _uncovered(outlines: list[Outline]) -> np.ndarray:
    """Each outline's shape, less what smaller outlines of other classes cover."""
    shapes = np.array([shape for _, shape in outlines], dtype=object)
    names = np.array([name for name, _ in outlines])
    if len(set(names)) < 2:
        return shapes

    layer = np.argsort(np.argsort(-shapely.area(shapes), kind="stable"))
    below, above = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    covers = (layer[above] > layer[below]) & (names[above] != names[below])
    covering: dict[int, list[BaseGeometry]] = {}
    for lower, upper in zip(below[covers], above[covers], strict=True):
        covering.setdefault(lower, []).append(shapes[upper])
    for lower, others in covering.items():
        shapes[lower] -= shapely.union_all(others)
    return shapes


def _of_class(
    name: str, outlines: list[Outline], uncovered: np.ndarray, region: BaseGeometry
) -> tuple[BaseGeometry, np.ndarray]:
    """The area that a class has in ``region``, and its objects there."""
    own = np.array([outline.name == name for outline in outlines], dtype=bool)
    whole = np.array([shape for _, shape in outlines], dtype=object)[own]
    cut = shapely.intersection(whole, region)
    area = shapely.disjoint_subset_union_all(shapely.intersection(uncovered[own], region))
    return area, cut[shapely.area(cut) > shapely.area(whole) / 2]


def _scores(totals: np.ndarray) -> dict[str, np.ndarray]:
    shared, found, wanted, region, matched, ours, theirs = totals.T
    # Rounding can leave a part a hair larger than its whole.
    shared = np.minimum(shared, np.minimum(found, wanted))
    region = np.maximum(region, wanted)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "dice": 2 * shared / (found + wanted),
            "precision": shared / found,
            "recall": shared / wanted,
            "object_dice": 2 * matched / (ours + theirs),
            "object_precision": matched / ours,
            "object_recall": matched / theirs,
            "area_ratio": found / wanted,
            "all_foreground_dice": 2 * wanted / (region + wanted),
        }
