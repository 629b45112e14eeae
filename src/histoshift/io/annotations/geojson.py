"""Outlines from GeoJSON, as QuPath and other programs write it."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shapely

from histoshift.errors import InputError, counted
from histoshift.io.annotations.limits import MAX_NESTING, PastLimit
from histoshift.io.annotations.shapes import Outline

log = logging.getLogger(__name__)

# QuPath's kinds of object that divide an image up and outline nothing, as each of its versions names them.
_NOT_OUTLINES = ("root", "PathRootObject", "tmaCore", "tma_core", "TMACoreObject", "tile", "PathTileObject")


def geojson_outlines(document: Any, path: Path) -> list[Outline]:
    """The outlines of objects on the image's first plane, which is the one that is read. ``path`` is for messages."""
    outlines = []
    dividers = 0
    elsewhere = 0
    for feature in _features(document):
        properties = feature.get("properties") or {}
        geometry = feature.get("geometry", feature)
        if not geometry:
            continue

        kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
        plane = geometry.get("plane") or properties.get("plane") or feature.get("plane") or {}
        if kind in _NOT_OUTLINES:
            dividers += 1
        elif plane.get("z") or plane.get("t"):
            elsewhere += 1
        else:
            outlines += [Outline(_class_of(properties), shape) for shape in _polygons(geometry)]

    if elsewhere and not outlines:
        raise InputError(f"{path} has outlines only on other planes than the first, which is read. Draw on z=0, t=0.")
    if dividers or elsewhere:
        passed = counted(dividers + elsewhere, "object")
        log.warning("%s: passed over %s (TMA cores, tiles, or outlines on another plane).", path, passed)
    return outlines


def _features(node: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    if depth > MAX_NESTING:
        raise PastLimit(f"{MAX_NESTING} levels of nesting")

    if isinstance(node, list):
        children = node
    elif "features" in node:
        children = node["features"]
    else:
        yield node
        children = (node.get("properties") or {}).get("childObjects") or []

    for child in children:
        yield from _features(child, depth + 1)


def _class_of(properties: dict[str, Any]) -> str:
    kind = properties.get("classification") or ""
    if isinstance(kind, dict):
        kind = kind.get("name") or ": ".join(kind.get("names", []))
    if not kind and str(properties.get("name")).strip().lower() in ("annotated", "ignore", "ignore*"):
        return properties["name"]
    return kind


def _polygons(geometry: dict[str, Any]) -> Iterator[shapely.Polygon]:
    for member in geometry.get("geometries", []):
        yield from _polygons(member)
    if geometry["type"] not in ("Polygon", "MultiPolygon"):
        return

    # By the depth of the lists, not the type: some real files call a single polygon a MultiPolygon.
    parts = geometry["coordinates"] or []
    several = any(isinstance(ring[0], list) for part in parts for ring in part[:1] if ring)
    for shell, *holes in filter(None, parts if several else [parts]):
        if len(shell) > 2:
            yield shapely.Polygon(shell, [hole for hole in holes if len(hole) > 2])
