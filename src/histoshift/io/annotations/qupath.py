"""Write outlines as GeoJSON that QuPath imports, and as masks."""

import json
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tifffile
from PIL import Image
from shapely.geometry.base import BaseGeometry

from histoshift.io.annotations.shapes import Outline, paint, polygons_of
from histoshift.io.files import atomic

#: Okabe and Ito's colours, which colour-blind readers can tell apart; first those that stand out most on tissue.
PALETTE = [(240, 228, 66), (86, 180, 233), (213, 94, 0), (0, 158, 115), (255, 255, 255), (0, 114, 178), (0, 0, 0)]
_TILE = 512

#: Shapes, each after the number of its class. Later ones are painted over earlier ones.
_Numbered = list[tuple[int, BaseGeometry]]


def colour_of(index: int) -> tuple[int, int, int]:
    """The colour of the class at ``index``."""
    return PALETTE[index % len(PALETTE)]


def snapped(shape: BaseGeometry) -> BaseGeometry:
    """On QuPath's grid of 0.01 px and valid there. From 0.6 it snaps on import, and fails on what that breaks."""
    parts = polygons_of(shapely.set_precision(shapely.MultiPolygon(polygons_of(shape)), 0.01))
    return shapely.transform(parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts), lambda xy: xy.round(2))


def feature(outline: Outline, colour: Sequence[int], kind: str, measurements: dict[str, float]) -> dict[str, Any]:
    """``kind`` is QuPath's object type. The id follows from the shape, so it is the same on every run."""
    properties = {
        "objectType": kind,
        "classification": {"name": outline.name, "color": list(colour)},
        "measurements": {name: round(float(value), 4) for name, value in measurements.items() if np.isfinite(value)},
    }
    identifier = str(uuid.uuid5(uuid.NAMESPACE_OID, outline.shape.wkb_hex))
    return {
        "type": "Feature",
        "id": identifier,
        "geometry": shapely.geometry.mapping(outline.shape),
        "properties": properties,
    }


def write_geojson(path: Path, features: Iterable[dict[str, Any]]) -> None:
    """Write what ``feature`` gives, one a line."""
    _write_collection(path, (json.dumps(item, separators=(",", ":"), allow_nan=False) for item in features))


def write_detections(path: Path, shapes: Iterable[np.ndarray], name: str) -> None:
    """Any number of objects of one class, which come as arrays of valid polygons on whole pixels."""
    properties = json.dumps({"objectType": "detection", "classification": {"name": name, "color": colour_of(0)}})
    geometries = (text for chunk in shapes for text in shapely.to_geojson(chunk))
    features = (f'{{"type":"Feature","geometry":{text},"properties":{properties}}}' for text in geometries)
    _write_collection(path, features)


def _write_collection(path: Path, features: Iterable[str]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.write('{"type":"FeatureCollection","features":[')
        file.writelines(f"{',' if index else ''}\n{text}" for index, text in enumerate(features))
        file.write("\n]}\n")


def write_mask(
    path: Path, outlines: list[Outline], classes: list[str], size: tuple[int, int], mpp: float | None
) -> None:
    """Class numbers from 1, at the image's full ``size``: a PNG with a palette, or for ``.tif`` a tiled pyramid."""
    numbered = [(classes.index(name) + 1, shape) for name, shape in outlines]
    palette = np.array([(0, 0, 0), *map(colour_of, range(255))], np.uint8)

    with atomic(path) as temporary:
        if path.suffix == ".png":
            image = Image.fromarray(_painted(numbered, corner=(0, 0), shape=size[::-1], scale=1))
            image.putpalette(palette.tobytes())
            image.save(temporary, "PNG", compress_level=1)
        else:
            _write_pyramid(temporary, numbered, palette, size, mpp)


def _write_pyramid(
    path: Path, numbered: _Numbered, palette: np.ndarray, size: tuple[int, int], mpp: float | None
) -> None:
    width, height = size
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        scale = 1
        while scale == 1 or max(size) // scale >= _TILE // 4:
            shape = max(1, height // scale), max(1, width // scale)
            units: dict = {"resolution": (1e4 / mpp / scale,) * 2, "resolutionunit": "centimeter"} if mpp else {}
            file.write(
                _compressed_tiles(numbered, shape, scale),
                shape=shape,
                dtype=np.uint8,
                photometric="palette",
                colormap=257 * palette.T.astype(np.uint16),
                tile=(_TILE, _TILE),
                compression="zlib",
                subfiletype=int(scale > 1),
                metadata=None,
                **units,
            )
            scale *= 4


def _compressed_tiles(numbered: _Numbered, shape: tuple[int, int], scale: int) -> Iterator[bytes]:
    """Row by row, the tiles of a level that has ``shape`` and is shrunk by ``scale``."""
    tree = shapely.STRtree([outline for _, outline in numbered])
    empty = zlib.compress(bytes(_TILE**2))
    side = _TILE * scale

    for y in range(0, shape[0] * scale, side):
        for x in range(0, shape[1] * scale, side):
            near = [numbered[index] for index in sorted(tree.query(shapely.box(x, y, x + side, y + side)))]
            yield zlib.compress(_painted(near, (x, y), (_TILE, _TILE), scale).data, 1) if near else empty


def _painted(numbered: _Numbered, corner: tuple[int, int], shape: tuple[int, int], scale: int) -> np.ndarray:
    canvas = np.zeros(shape, np.uint8)
    for number, outline in numbered:
        paint(canvas, [outline], number, corner, scale)
    return canvas
