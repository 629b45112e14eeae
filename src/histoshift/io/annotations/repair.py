"""Valid polygons from what people draw by hand, which often crosses itself."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.io.annotations.limits import MAX_CROSSINGS, PastLimit
from histoshift.io.annotations.shapes import polygons_of

_LARGEST_COORDINATE = 1e9
#: An outline with no more points than this is quick to mend, however tangled it is.
_FEW_POINTS = 100
_SAMPLED_EDGES = 20


def repaired(shape: BaseGeometry) -> list[shapely.Polygon]:
    """The valid, flat polygons that a drawn shape encloses."""
    points = shapely.get_coordinates(shape)
    if not (np.abs(points) < _LARGEST_COORDINATE).all():
        raise ValueError("a coordinate is not a number, or is absurdly large")
    if len(points) > _FEW_POINTS and not shape.is_valid and _estimated_crossings(points) > MAX_CROSSINGS:
        raise PastLimit(f"{MAX_CROSSINGS:,} crossings in one outline")
    return polygons_of(shapely.force_2d(shape))


def enclosed(points: list[tuple[float, float]]) -> shapely.MultiPolygon:
    """The area within a line through ``points``. It is empty if they are fewer than three."""
    return shapely.MultiPolygon(repaired(shapely.Polygon(points)) if len(points) > 2 else [])


def _estimated_crossings(points: np.ndarray) -> float:
    """Mending takes time for each crossing, so these are first counted on a sample of the edges."""
    edges = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1))
    sample = np.random.default_rng(0).choice(edges, _SAMPLED_EDGES)
    crossings = [shapely.crosses(edge, edges).sum() for edge in sample]
    return float(np.median(crossings)) * len(edges) / 2
