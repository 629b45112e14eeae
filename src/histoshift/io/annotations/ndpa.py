"""Outlines from Hamamatsu's NDPA, whose coordinates are nanometres from the centre of the glass."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.io.annotations.repair import enclosed
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.xml_parts import number
from histoshift.io.images.slide import Slide


def ndpa_outlines(root: Element, slide: Slide) -> Iterator[Outline]:
    """Each circle and closed line, in the pixels of ``slide``. Its title is its class."""
    if "hamamatsu.XOffsetFromSlideCentre" not in slide.properties:
        raise ValueError("NDPA outlines can only be placed on their own NDPI slide")

    # The file's own resolution, whatever the user gave: the scanner wrote these nanometres with it.
    nanometres_a_pixel = np.array([1000 * float(slide.properties[f"openslide.mpp-{axis}"]) for axis in "xy"])
    centre = [float(slide.properties[f"hamamatsu.{axis}OffsetFromSlideCentre"]) for axis in "XY"]

    def to_pixels(points: np.ndarray) -> np.ndarray:
        return (points - centre) / nanometres_a_pixel + (slide.width / 2, slide.height / 2)

    for state in root.iter("ndpviewstate"):
        name = state.findtext("title") or ""
        for node in state.iter("annotation"):
            if node.get("type") in ("circle", "freehand") and node.findtext("closed") != "0":
                yield Outline(name, shapely.transform(_shape_of(node), to_pixels))


def _shape_of(node: Element) -> BaseGeometry:
    places = node.findall(".//point") or [node]
    points = [(number(place.findtext("x")), number(place.findtext("y"))) for place in places]
    if node.get("type") == "circle":
        return shapely.Point(points[0]).buffer(number(node.findtext("radius")))
    return enclosed(points)
