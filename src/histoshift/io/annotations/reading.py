"""Outlines from any annotation file or mask, in a slide's own coordinates. Each format has a reader of its own."""

import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import shapely
from PIL import UnidentifiedImageError
from shapely import affinity
from shapely.errors import ShapelyError

from histoshift.errors import InputError, LimitError, counted
from histoshift.io.annotations.aperio import aperio_outlines
from histoshift.io.annotations.asap import asap_outlines
from histoshift.io.annotations.geojson import geojson_outlines
from histoshift.io.annotations.limits import MAX_VERTICES, PastLimit
from histoshift.io.annotations.masks import mask_outlines
from histoshift.io.annotations.ndpa import ndpa_outlines
from histoshift.io.annotations.repair import repaired
from histoshift.io.annotations.shapes import Outline, polygons_of
from histoshift.io.annotations.xml_parts import parse_xml
from histoshift.io.files import decode_text
from histoshift.io.images.slide import Slide

GEOJSON_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".geojson.zip", ".zip")
_XML_SUFFIXES = (".xml", ".ndpa")
OUTLINE_SUFFIXES = GEOJSON_SUFFIXES + _XML_SUFFIXES
MAX_BYTES = 500_000_000

#: The share of a file's outlines that may lie wholly off its image.
_OFF_SLIDE = 0.02
#: What the readers raise on a file that is not laid out as its format says.
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    SyntaxError,
    OverflowError,
    RuntimeError,
    ShapelyError,
)


def is_mask_image(path: Path) -> bool:
    """Whether a file of outlines is read as pixels, which goes by its ending."""
    return not path.name.lower().endswith(OUTLINE_SUFFIXES)


def read_outlines(path: Path, slide: Slide) -> list[Outline]:
    """Every outline with an area, cut to the slide. It is an error if outlines lie off the slide."""
    try:
        if is_mask_image(path):
            return mask_outlines(path, slide)
        drawn = _drawn(path, slide)
        outlines = [Outline(name.strip(), part) for name, shape in drawn for part in repaired(shape)]
    except PastLimit as error:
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
    except _MALFORMED as error:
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
    """The outlines as the file has them, from the reader for its format."""
    text = _text_of(path)
    if path.suffix.lower() not in _XML_SUFFIXES:
        return geojson_outlines(json.loads(text), path)

    root = parse_xml(text)
    if root.tag == "annotations":
        return ndpa_outlines(root, slide)
    if root.tag == "ASAP_Annotations":
        return _from_scanner_frame(asap_outlines(root), slide)
    if root.tag == "Annotations":
        return _from_scanner_frame(aperio_outlines(root), slide)
    raise ValueError(f"its root is <{root.tag}>, not that of ASAP, Aperio or NDPA")


def _text_of(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES or len(content := unpacked(path.read_bytes())) > MAX_BYTES:
        raise PastLimit(f"{MAX_BYTES // 10**6} MB")
    if sum(map(content.count, (b"[", b"{", b"<"))) > MAX_VERTICES:
        raise PastLimit(f"{MAX_VERTICES:,} vertices")
    return decode_text(content)


def _from_scanner_frame(outlines: Iterable[Outline], slide: Slide) -> Iterator[Outline]:
    """Measure from the corner of the slide's bounds."""
    left, top = slide.offset
    for name, shape in outlines:
        yield Outline(name, affinity.translate(shape, -left, -top))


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
