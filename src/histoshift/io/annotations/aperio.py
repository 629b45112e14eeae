"""Outlines from the XML of Aperio's ImageScope."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from histoshift.io.annotations.repair import enclosed
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.xml_parts import points_of

# A region's type is a number or a word.
_RECTANGLE = ("1", "rectangle")
_ELLIPSE = ("2", "ellipse")
_NO_AREA = ("3", "4", "ruler", "pin")


def aperio_outlines(root: Element) -> Iterator[Outline]:
    """Each region that has an area, in the scanner's frame, less the negative regions of its layer."""
    for layer in root.iter("Annotation"):
        outlines = []
        holes = []
        for region in layer.iter("Region"):
            shape = _shape_of(region)
            if shape is None:
                continue
            if region.get("NegativeROA") == "1":
                holes.append(shape)
            else:
                outlines.append(Outline(_class_of(layer, region), shape))

        for name, shape in outlines:
            yield Outline(name, _without_holes(shape, holes))


def _shape_of(region: Element) -> BaseGeometry | None:
    points = points_of(region.findall(".//Vertex") + region.findall(".//V"))
    kind = region.get("Type", "0").lower()
    if kind in _NO_AREA or len(points) < 2:
        return None

    if kind in _ELLIPSE:
        low = np.min(points, axis=0)
        high = np.max(points, axis=0)
        unit_circle = shapely.Point((low + high) / 2).buffer(1)
        return affinity.scale(unit_circle, *(high - low) / 2)
    if kind in _RECTANGLE and len(points) == 2:
        return shapely.box(*points[0], *points[1])
    return enclosed(points)


def _class_of(layer: Element, region: Element) -> str:
    """The layer's name, or else the region's text, unless that is only its running number."""
    text = region.get("Text", "")
    return layer.get("Name") or ("" if text.strip().isdigit() else text)


def _without_holes(shape: BaseGeometry, holes: list[BaseGeometry]) -> BaseGeometry:
    """A region that lies within a hole is an island, which that hole does not cut."""
    cutting = [hole for hole in holes if hole.intersects(shape) and not hole.contains(shape)]
    return shape - shapely.union_all(cutting) if cutting else shape
