"""Outlines from QuPath GeoJSON, ASAP XML, Aperio XML, NDPA and mask images, in a slide's own coordinates."""

import gzip
import io
import json
import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from defusedxml import ElementTree
from PIL import UnidentifiedImageError
from shapely import affinity
from shapely.errors import ShapelyError

from histoshift.errors import InputError, LimitError, counted
from histoshift.io.annotations.masks import mask_outlines
from histoshift.io.annotations.shapes import MAX_VERTICES, Outline, polygons_of
from histoshift.io.files import decode_text
from histoshift.io.images.slide import Slide

log = logging.getLogger(__name__)

GEOJSON_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".geojson.zip", ".zip")
OUTLINE_SUFFIXES = (*GEOJSON_SUFFIXES, ".xml", ".ndpa")
MAX_BYTES = 500_000_000
MAX_NESTING, MAX_CROSSINGS = 50, 20_000
_SAMPLED_EDGES = 100
_OFF_SLIDE = 0.02
# QuPath's kinds of object that divide an image up and outline nothing, as each of its versions names them.
_NOT_OUTLINES = ("root", "PathRootObject", "tmaCore", "tma_core", "TMACoreObject", "tile", "PathTileObject")


class _PastLimit(Exception):
    """Its text is the limit."""


def is_mask_image(path: Path) -> bool:
    return not path.name.lower().endswith(OUTLINE_SUFFIXES)


def read_outlines(path: Path, slide: Slide) -> list[Outline]:
    """Every outline with an area, cut to the slide. It is an error if outlines lie off the slide."""
    try:
        if is_mask_image(path):
            return mask_outlines(path, slide)
        drawn = _drawn(path, slide)
        outlines = [Outline(name.strip(), part) for name, shape in drawn for part in _repaired(shape)]
    except _PastLimit as error:
        raise LimitError(f"{path} is over the limit of {error}. Export only the annotations, simplified.") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path} is no kind of annotation file or mask that histoshift reads. Give GeoJSON, or a PNG mask."
        ) from error
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        # The system's errors have a number. Those of a decoder, which met bad bytes, have none.
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"Cannot read {path} ({error.strerror}). Check the path and its permissions.") from error
        raise InputError(f"{path} is damaged ({error}). Copy it again.") from error
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        SyntaxError,
        OverflowError,
        RuntimeError,
        ShapelyError,
    ) as error:
        raise InputError(f"{path} is not a readable annotation file ({error}). Export it again as GeoJSON.") from error
    return _on_slide(outlines, slide, path)


def unpacked(content: bytes) -> bytes:
    """The annotations within gzip or ZIP content, in which QuPath can export them. Other content is left as it is."""
    if content.startswith(b"\x1f\x8b"):
        with gzip.open(io.BytesIO(content)) as file:
            return file.read(MAX_BYTES + 1)
    if not content.startswith(b"PK"):
        return content

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        visible = [name for name in archive.namelist() if not Path(name).name.startswith(".")]
        names = [name for name in visible if name.lower().endswith((".geojson", ".json"))]
        if len(names) != 1:
            raise ValueError(f"the archive holds {counted(len(names), 'GeoJSON file')}, and must hold one")
        with archive.open(names[0]) as member:
            return member.read(MAX_BYTES + 1)


def _drawn(path: Path, slide: Slide) -> Iterable[Outline]:
    if path.stat().st_size > MAX_BYTES or len(content := unpacked(path.read_bytes())) > MAX_BYTES:
        raise _PastLimit(f"{MAX_BYTES // 10**6} MB")
    if sum(map(content.count, (b"[", b"{", b"<"))) > MAX_VERTICES:
        raise _PastLimit(f"{MAX_VERTICES:,} vertices")
    if path.suffix.lower() not in (".xml", ".ndpa"):
        return _geojson(json.loads(decode_text(content)), path)
    level = [root := ElementTree.fromstring(decode_text(content).lstrip())]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in node]
    if level:
        raise _PastLimit(f"{MAX_NESTING} levels of nesting")
    return _xml(root, slide)


def _repaired(shape: Any) -> list[shapely.Polygon]:
    """Mending a line that crosses itself takes time for each crossing, so these are first counted on a sample."""
    points = shapely.get_coordinates(shape)
    if not (np.abs(points) < 1e9).all():
        raise ValueError("a coordinate is not a number, or is absurdly large")
    if len(points) > _SAMPLED_EDGES and not shape.is_valid:
        edges = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1))
        met = [
            shapely.crosses(edge, edges).sum() for edge in np.random.default_rng(0).choice(edges, _SAMPLED_EDGES // 5)
        ]
        if np.median(met) * len(edges) / 2 > MAX_CROSSINGS:
            raise _PastLimit(f"{MAX_CROSSINGS:,} crossings in one outline")
    return polygons_of(shapely.force_2d(shape))


def _on_slide(outlines: list[Outline], slide: Slide, path: Path) -> list[Outline]:
    frame = shapely.box(0, 0, slide.width, slide.height)
    cut = [(name, shape if frame.contains(shape) else shape & frame) for name, shape in outlines]
    lost = sum(shape.area == 0 for _, shape in cut)
    if lost > _OFF_SLIDE * len(cut):
        _, _, right, bottom = shapely.total_bounds([shape for _, shape in outlines])
        cause = "another image, or at another resolution" + (", or with another origin" if any(slide.offset) else "")
        raise InputError(
            f"{path}: {lost} of {len(cut)} outlines lie off the image, reaching ({right:.0f}, {bottom:.0f}) where "
            f"it is {slide.width} x {slide.height}. They were likely drawn on {cause}. Export them from this file."
        )
    return [Outline(name, part) for name, shape in cut for part in polygons_of(shape)]


def _geojson(document: Any, path: Path) -> list[Outline]:
    """The outlines of objects on the image's first plane, which is the one that is read."""
    outlines = []
    dividers = elsewhere = 0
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
        raise _PastLimit(f"{MAX_NESTING} levels of nesting")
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


def _xml(root: Any, slide: Slide) -> Iterator[Outline]:
    if root.tag == "annotations":
        return _ndpa(root, slide)
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"its root is <{root.tag}>, not that of ASAP, Aperio or NDPA")
    outlines = _asap(root) if root.tag == "ASAP_Annotations" else _aperio(root)
    return (Outline(name, affinity.translate(shape, -slide.offset[0], -slide.offset[1])) for name, shape in outlines)


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _points(nodes: list[Any]) -> list[tuple[float, float]]:
    return [(_number(node.attrib["X"]), _number(node.attrib["Y"])) for node in nodes]


def _area(points: list[tuple[float, float]]) -> shapely.MultiPolygon:
    return shapely.MultiPolygon(_repaired(shapely.Polygon(points)) if len(points) > 2 else [])


def _asap(root: Any) -> Iterator[Outline]:
    for node in root.iter("Annotation"):
        if node.get("Type") in ("Polygon", "Spline", "Rectangle"):
            group = node.get("PartOfGroup", "None")
            corners = sorted(node.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
            yield Outline("" if group == "None" else group, _area(_points(corners)))


def _aperio(root: Any) -> Iterator[Outline]:
    for layer in root.iter("Annotation"):
        regions: dict[bool, list[Outline]] = {False: [], True: []}
        for node in layer.iter("Region"):
            points, kind = _points(node.findall(".//Vertex") + node.findall(".//V")), node.get("Type", "0").lower()
            if kind in ("3", "4", "ruler", "pin") or len(points) < 2:
                continue
            shape: Any = _area(points)
            if kind in ("2", "ellipse"):
                low, high = np.min(points, axis=0), np.max(points, axis=0)
                shape = affinity.scale(shapely.Point((low + high) / 2).buffer(1), *(high - low) / 2)
            elif kind in ("1", "rectangle") and len(points) == 2:
                shape = shapely.box(*points[0], *points[1])
            text = node.get("Text", "")
            # A region's text is often only its running number.
            name = layer.get("Name") or ("" if text.strip().isdigit() else text)
            regions[node.get("NegativeROA") == "1"].append(Outline(name, shape))
        for name, shape in regions[False]:
            # A region that lies within a hole is an island, and the hole is not its own.
            holes = [hole for _, hole in regions[True] if hole.intersects(shape) and not hole.contains(shape)]
            yield Outline(name, shape - shapely.union_all(holes) if holes else shape)


def _ndpa(root: Any, slide: Slide) -> Iterator[Outline]:
    if "hamamatsu.XOffsetFromSlideCentre" not in slide.properties:
        raise ValueError("NDPA outlines can only be placed on their own NDPI slide")
    # The file's own resolution, whatever the user gave: the scanner wrote these nanometres with it.
    nanometres = np.array([1000 * float(slide.properties[f"openslide.mpp-{axis}"]) for axis in "xy"])
    centre = [float(slide.properties[f"hamamatsu.{axis}OffsetFromSlideCentre"]) for axis in "XY"]
    for state in root.iter("ndpviewstate"):
        for node in state.iter("annotation"):
            places = node.findall(".//point") or [node]
            if node.get("type") not in ("circle", "freehand") or node.findtext("closed") == "0":
                continue
            points = [(_number(place.findtext("x")), _number(place.findtext("y"))) for place in places]
            circle = node.get("type") == "circle"
            shape = shapely.Point(points[0]).buffer(_number(node.findtext("radius"))) if circle else _area(points)
            shape = shapely.transform(
                shape, lambda xy: (xy - centre) / nanometres + (slide.width / 2, slide.height / 2)
            )
            yield Outline(state.findtext("title") or "", shape)
