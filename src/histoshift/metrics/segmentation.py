"""Scores of a segmentation, by area and by object."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.io.annotations.shapes import Outline
from histoshift.metrics.classification import Score, undefined_score
from histoshift.metrics.intervals import observed_then_resampled, percentiles

#: Four areas, then three numbers of objects. The model's are found, and the annotation's are wanted.
COUNTS = ("shared", "found", "wanted", "region", "matched", "found_objects", "wanted_objects")
_LEAST_CASES = 5


def overlap_counts(found: list[Outline], wanted: list[Outline], region: BaseGeometry) -> np.ndarray:
    """The ``COUNTS`` of one image, within ``region``. Objects of one class match at an IoU over 0.5.

    An object counts if most of it lies in the region. Where classes overlap, the area is the smaller object's,
    as in training.
    """
    counts = np.zeros(len(COUNTS))
    counts[COUNTS.index("region")] = region.area
    found_uncovered = _uncovered(found)
    wanted_uncovered = _uncovered(wanted)

    for name in {outline.name for outline in found + wanted}:
        found_area, found_objects = _of_class(name, found, found_uncovered, region)
        wanted_area, wanted_objects = _of_class(name, wanted, wanted_uncovered, region)
        of_class = {
            "shared": (found_area & wanted_area).area,
            "found": found_area.area,
            "wanted": wanted_area.area,
            "region": 0,
            "matched": _count_matches(found_objects, wanted_objects),
            "found_objects": len(found_objects),
            "wanted_objects": len(wanted_objects),
        }
        counts += [of_class[count] for count in COUNTS]
    return counts


def segmentation_scores(
    counts: np.ndarray, groups: np.ndarray, seed: int = 0, before: np.ndarray | None = None
) -> dict[str, Score]:
    """Scores pooled over the images' ``counts``. Intervals resample the ``groups``, and need at least five.

    ``before`` are another model's counts on the same images, and add its Dice and the paired ``gain`` over it.
    """

    def weighted(weights: np.ndarray) -> dict[str, np.ndarray]:
        values = _scores(weights @ counts)
        if before is not None:
            values["dice_before"] = _scores(weights @ before)["dice"]
            values["gain"] = values["dice"] - values["dice_before"]
        return values

    observed, *resampled = map(weighted, observed_then_resampled(groups, seed))
    enough_cases = groups.max() + 1 >= _LEAST_CASES

    scores = {}
    for name, (value,) in observed.items():
        score = undefined_score()
        if np.isfinite(value):
            score["value"] = float(value)
            if enough_cases:
                replicates = np.concatenate([block[name] for block in resampled])
                score["low"], score["high"] = percentiles(replicates)
        scores[name] = score
    return scores


def _count_matches(found: np.ndarray, wanted: np.ndarray) -> int:
    """How many pairs of a found shape and a wanted one have an IoU over 0.5. No shape counts twice."""
    found_index, wanted_index = shapely.STRtree(wanted).query(found)
    ours = found[found_index]
    theirs = wanted[wanted_index]

    shared = shapely.area(shapely.intersection(ours, theirs))
    union = shapely.area(ours) + shapely.area(theirs) - shared
    matches = shared > union / 2
    return min(len(set(found_index[matches])), len(set(wanted_index[matches])))


def _uncovered(outlines: list[Outline]) -> np.ndarray:
    """Each outline's shape, less what smaller outlines of other classes cover."""
    shapes = np.array([shape for _, shape in outlines], dtype=object)
    names = np.array([name for name, _ in outlines])
    if len(set(names)) < 2:
        return shapes

    largest_first = np.argsort(-shapely.area(shapes), kind="stable")
    layer = np.argsort(largest_first)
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
    """The area that a class has in ``region``, and its objects there. ``uncovered`` is from ``_uncovered``."""
    own = np.array([outline.name == name for outline in outlines], dtype=bool)
    whole = np.array([shape for _, shape in outlines], dtype=object)[own]
    area = shapely.disjoint_subset_union_all(shapely.intersection(uncovered[own], region))

    cut = shapely.intersection(whole, region)
    mostly_inside = shapely.area(cut) > shapely.area(whole) / 2
    return area, cut[mostly_inside]


def _scores(totals: np.ndarray) -> dict[str, np.ndarray]:
    """``totals`` has the ``COUNTS`` as its columns."""
    shared, found, wanted, region, matched, found_objects, wanted_objects = totals.T

    # Rounding can leave a part a hair larger than its whole.
    shared = np.minimum(shared, np.minimum(found, wanted))
    region = np.maximum(region, wanted)

    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "dice": 2 * shared / (found + wanted),
            "precision": shared / found,
            "recall": shared / wanted,
            "object_dice": 2 * matched / (found_objects + wanted_objects),
            "object_precision": matched / found_objects,
            "object_recall": matched / wanted_objects,
            "area_ratio": found / wanted,
            "all_foreground_dice": 2 * wanted / (region + wanted),
        }
