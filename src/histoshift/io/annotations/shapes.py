"""Between polygons and pixels, exactly: a pixel is inside a polygon if its centre is."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from shapely import Polygon
from shapely.geometry.base import BaseGeometry


class Outline(NamedTuple):
    """One object or region. ``name`` is its class, or ``""``."""

    name: str
    shape: BaseGeometry


def polygons_of(shape: BaseGeometry) -> list[Polygon]:
    """The valid polygons that make up any geometry. Points and lines have no area and are dropped."""
    parts = shapely.get_parts(shapely.get_parts(shape if shape.is_valid else shapely.make_valid(shape)))
    return [part for part in parts if isinstance(part, Polygon) and part.area > 0]


def trace(mask: np.ndarray, corner: tuple[int, int] = (0, 0)) -> list[Polygon]:
    """The polygons, with their holes, that run along the edges of a mask's non-zero pixels."""
    # Contours join pixels' centres. On a doubled mask those round to the original's corners.
    doubled = cv2.resize((mask > 0).view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] + 1) // 2 + corner for contour in contours]
    parents = [int(tree[0, index, 3]) for index in range(len(rings))]

    holes: dict[int, list[np.ndarray]] = {}
    for ring, parent in zip(rings, parents, strict=True):
        holes.setdefault(parent, []).append(ring)
    shells = [index for index, parent in enumerate(parents) if parent < 0]
    return [part for index in shells for part in polygons_of(Polygon(rings[index], holes.get(index)))]


def paint(
    canvas: np.ndarray, shapes: Iterable[BaseGeometry], value: int, corner: tuple[float, float], scale: float
) -> None:
    """Set the pixels inside ``shapes``. The canvas starts at ``corner``, and each pixel is ``scale`` units wide."""
    for shape in shapes:
        points, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(shape)), return_index=True)
        if not len(points):
            continue

        points = (points - corner) / scale - 0.5  # Now the pixels' centres are whole numbers.
        bounds = np.ceil([points.min(axis=0), points.max(axis=0)]).clip(0, canvas.shape[1::-1]).astype(int)
        (left, top), (right, bottom) = bounds
        if right <= left or bottom <= top:
            continue

        is_edge = ring[:-1] == ring[1:]
        rows, across = _row_crossings(points[:-1][is_edge], points[1:][is_edge], top, bottom)
        columns = np.ceil(across).clip(left, right).astype(int)

        # A pixel is inside if an odd number of edges cross its row before it.
        crossings = np.zeros((bottom - top, right - left + 1), np.uint8)
        np.add.at(crossings, (rows - top, columns - left), 1)
        inside = (crossings.cumsum(axis=1, dtype=np.uint8)[:, :-1] & 1).view(bool)
        canvas[top:bottom, left:right][inside] = value


def _row_crossings(start: np.ndarray, end: np.ndarray, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the x of each place where an edge from ``start`` to ``end`` meets a row, ``top`` to ``bottom``."""
    first, last = np.sort(np.ceil([start[:, 1], end[:, 1]]).clip(top, bottom).astype(int), axis=0)
    counts = last - first
    edge = np.repeat(np.arange(len(start)), counts)
    rows = np.arange(len(edge)) - np.repeat(np.cumsum(counts) - last, counts)

    x0, y0 = start[edge].T
    x1, y1 = end[edge].T
    return rows, x0 + (rows - y0) * (x1 - x0) / (y1 - y0)
