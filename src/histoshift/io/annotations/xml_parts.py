"""What the XML formats of outlines share."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from histoshift.io.annotations.limits import MAX_NESTING, PastLimit


def parse_xml(text: str) -> Element:
    """The root of a document that is not nested too deeply."""
    root = ElementTree.fromstring(text.lstrip())

    level = [root]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in node]
    if level:
        raise PastLimit(f"{MAX_NESTING} levels of nesting")
    return root


def number(text: str | None) -> float:
    """Viewers write a decimal point or a comma, as their computer's language has it."""
    if text is None:
        raise ValueError("a coordinate is missing")
    return float(text.replace(",", "."))


def points_of(nodes: Iterable[Element]) -> list[tuple[float, float]]:
    """The points of elements that have the attributes ``X`` and ``Y``."""
    return [(number(node.get("X")), number(node.get("Y"))) for node in nodes]
