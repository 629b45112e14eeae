"""Thumbnails and deep-zoom tiles. Pixels are always encoded anew, so no file's metadata reaches the page."""

import threading
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely

from histoshift.io.annotations.reading import read_outlines
from histoshift.io.annotations.shapes import Outline
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import encode_image
from histoshift.io.images.slide import Slide
from histoshift.metrics.pooling import tile_heat
from histoshift.report.overlays import draw_outlines, tinted
from histoshift.runs.loading import inside
from histoshift.viewer.opened_run import OpenedRun

TILE = 512
THUMBNAIL = 256
_MOST_DRAWN = 5000
_THUMBNAIL_BYTES = 3_000_000
_OUTLINE_COLUMNS = {"outlines": "geojson", "before": "geojson_before"}


class _Held:
    """A slide that closes once neither the cache nor any request holds it."""

    def __init__(self, path: Path) -> None:
        self._stack = ExitStack()
        self.slide: Slide = self._stack.enter_context(open_slide(path))

    def __del__(self) -> None:
        self._stack.close()


class Pictures:
    """The pictures of one run. The last few slides and files of outlines stay open."""

    def __init__(self, opened: OpenedRun) -> None:
        self._opened = opened
        self._held = lru_cache(4)(_Held)
        self._shapes = lru_cache(4)(self._read_shapes)
        self._reading = threading.Lock()

    def size(self, row: int) -> dict[str, float | None]:
        held = self._held(self._opened.path(row))
        return {"width": held.slide.width, "height": held.slide.height, "mpp": self._opened.mpp(row) or held.slide.mpp}

    def thumbnail(self, path: Path, row: int | None = None, side: int = THUMBNAIL) -> bytes:
        """The outlines of ``row``, if it is given and has any, are drawn on it."""
        with open_slide(path) as slide:
            pixels = slide.overview(side)
            if (
                row is not None
                and self._opened.kind == "outlines"
                and self._opened.outline_bytes(row) < _THUMBNAIL_BYTES
            ):
                self._draw(pixels, slide, row, "outlines", (0, 0), slide.width / pixels.shape[1])
        return encode_image(pixels, "JPEG")

    def tile(self, row: int, layer: str, zoom: int, x: int, y: int) -> bytes:
        """A tile at ``2 ** zoom`` of the image's pixels to one."""
        held = self._held(self._opened.path(row))
        slide = held.slide
        shrink = 2 ** min(zoom, 24)

        side = TILE * shrink
        left, top = x * side, y * side
        width = min(side, slide.width - left)
        height = min(side, slide.height - top)
        if min(width, height) <= 0:
            raise IndexError(x, y)

        pixels = slide.read((left, top, width, height), (-(-width // shrink), -(-height // shrink)))
        if layer == "heat":
            pixels = tinted(pixels, *self._heat(row), (left, top), shrink)
        elif layer != "plain":
            self._draw(pixels, slide, row, layer, (left, top), shrink)
        return encode_image(pixels, "JPEG")

    def _heat(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The box and the heat of each of an image's tiles."""
        tiles = self._opened.tiles[row]
        levels = self._opened.severity.levels(self._opened.classes)
        return tiles[:, :4], tile_heat(tiles[:, 4:], levels)

    def _draw(
        self, pixels: np.ndarray, slide: Slide, row: int, layer: str, corner: tuple[int, int], shrink: float
    ) -> None:
        """Draw a ``layer`` of outlines on ``pixels``, which start at ``corner``. Where crowded, draw only some."""
        file = self._outline_file(row, layer)
        with self._reading:
            outlines, tree = self._shapes(file, file.stat().st_mtime_ns, slide.width, slide.height)

        far_corner = np.add(corner, np.multiply(pixels.shape[1::-1], shrink))
        visible = tree.query(shapely.box(*corner, *far_corner))
        drawn = [outlines[index] for index in visible[:: 1 + len(visible) // _MOST_DRAWN]]
        draw_outlines(pixels, drawn, self._opened.classes, corner, shrink)

    def _outline_file(self, row: int, layer: str) -> Path:
        if layer != "corrected":
            column = _OUTLINE_COLUMNS[layer]
            return inside(self._opened.folder, self._opened.table[column].iloc[row])

        correction = self._opened.correction(row)
        if correction is None:
            raise KeyError(layer)
        return correction

    @staticmethod
    def _read_shapes(file: Path, changed: int, width: int, height: int) -> tuple[list[Outline], shapely.STRtree]:
        """``changed`` only keeps the remembered outlines fresh."""
        outlines = read_outlines(file, Slide(width, height, [1], None, False))
        return outlines, shapely.STRtree([shape for _, shape in outlines])
