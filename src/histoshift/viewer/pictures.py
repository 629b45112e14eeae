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

TILE, THUMBNAIL = 512, 256
_MOST_DRAWN, _THUMBNAIL_BYTES = 5000, 3_000_000


class _Held:
    """A slide that closes once neither the cache nor any request holds it."""

    def __init__(self, path: Path) -> None:
        self._stack = ExitStack()
        self.slide: Slide = self._stack.enter_context(open_slide(path))

    def __del__(self) -> None:
        self._stack.close()


class Pictures:
    def __init__(self, results: OpenedRun) -> None:
        self._results, self._held, self._shapes = results, lru_cache(4)(_Held), lru_cache(4)(self._read_shapes)
        self._reading = threading.Lock()

    def size(self, row: int) -> dict[str, float | None]:
        held = self._held(self._results.path(row))
        return {"width": held.slide.width, "height": held.slide.height, "mpp": self._results.mpp(row) or held.slide.mpp}

    def thumbnail(self, path: Path, row: int | None = None, side: int = THUMBNAIL) -> bytes:
        """The outlines of ``row``, if it is given and has any, are drawn on it."""
        with open_slide(path) as slide:
            pixels = slide.overview(side)
            if (
                row is not None
                and self._results.kind == "outlines"
                and self._results.outline_bytes(row) < _THUMBNAIL_BYTES
            ):
                self._draw(pixels, slide, row, "outlines", (0, 0), slide.width / pixels.shape[1])
        return encode_image(pixels, "JPEG")

    def tile(self, row: int, layer: str, zoom: int, x: int, y: int) -> bytes:
        """A tile at ``2 ** zoom`` of the image's pixels to one."""
        held, step = self._held(self._results.path(row)), 2 ** min(zoom, 24)
        slide, left, top = held.slide, x * TILE * step, y * TILE * step
        width, height = min(TILE * step, slide.width - left), min(TILE * step, slide.height - top)
        if min(width, height) <= 0:
            raise IndexError(x, y)
        pixels = slide.read((left, top, width, height), (-(-width // step), -(-height // step)))
        if layer == "heat":
            pixels = tinted(pixels, *self._heat(row), (left, top), step)
        elif layer != "plain":
            self._draw(pixels, slide, row, layer, (left, top), step)
        return encode_image(pixels, "JPEG")

    def _heat(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        tiles, classes = self._results.tiles[row], self._results.classes
        levels = self._results.severity.levels(classes)
        return tiles[:, :4], tile_heat(tiles[:, 4:], levels)

    def _draw(
        self, pixels: np.ndarray, slide: Slide, row: int, layer: str, corner: tuple[int, int], step: float
    ) -> None:
        results, column = self._results, {"outlines": "geojson", "before": "geojson_before", "corrected": ""}[layer]
        file = inside(results.folder, results.table[column].iloc[row]) if column else results.correction(row)
        if file is None:
            raise KeyError(layer)
        with self._reading:
            outlines, tree = self._shapes(file, file.stat().st_mtime_ns, slide.width, slide.height)
        near = tree.query(shapely.box(*corner, *np.add(corner, np.multiply(pixels.shape[1::-1], step))))
        draw_outlines(
            pixels, [outlines[i] for i in near[:: 1 + len(near) // _MOST_DRAWN]], results.classes, corner, step
        )

    @staticmethod
    def _read_shapes(file: Path, changed: int, width: int, height: int) -> tuple[list[Outline], shapely.STRtree]:
        outlines = read_outlines(file, Slide(width, height, [1], None, False))
        return outlines, shapely.STRtree([shape for _, shape in outlines])
