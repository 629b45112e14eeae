"""Outlines from ASAP's XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from histoshift.io.annotations.repair import enclosed
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.xml_parts import points_of

_AREAS = ("Polygon", "Spline", "Rectangle")
_NO_GROUP = "None"


def asap_outlines(root: Element) -> Iterator[Outline]:
    """Each annotation that has an area, in the scanner's frame. Its group is its class."""
    for node in root.iter("Annotation"):
        if node.get("Type") not in _AREAS:
            continue

        group = node.get("PartOfGroup", _NO_GROUP)
        corners = sorted(node.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        yield Outline("" if group == _NO_GROUP else group, enclosed(points_of(corners)))
