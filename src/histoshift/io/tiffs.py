"""Plain, pyramidal and OME TIFF, read a tile or a strip at a time."""

import struct
import threading
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from histoshift.errors import ImageError
from histoshift.io.images import MAX_PIXELS, read_image, to_8bit, unreadable
from histoshift.io.slides import PHOTO_PIXELS, Picture, Slide

_CACHE_BYTES = 128 << 20
_WHOLE_PIXELS = 8_000_000
_MICRONS = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "micron": 1, "\\u00B5m": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
_TAG_MICRONS = {2: 25_400, 3: 1e4, 4: 1e3, 5: 1}
_FAILURES = (
    ValueError,
    RuntimeError,
    LookupError,
    SyntaxError,
    ArithmeticError,
    TypeError,
    AttributeError,
    struct.error,
)


def open_tiff(path: Path) -> Slide:
    """A flat TIFF of a photo's size goes to the picture decoder. Any other is streamed."""
    try:
        file = tifffile.TiffFile(path)
    except _FAILURES:
        return Picture(read_image(path))  # It says what is wrong, or reads a picture that has the wrong ending.
    try:
        series = max(file.series, key=lambda own: own.keyframe.imagewidth * own.keyframe.imagelength)
        page, mpp = series.keyframe, _resolution(file, series)
        small = page.imagewidth * page.imagelength <= PHOTO_PIXELS and len(series.levels) == 1
        # Only the picture decoder applies alpha, palettes, profiles and turns.
        dressed = (
            page.extrasamples or page.photometric in (0, 3, 5) or page.iccprofile or page.tags.valueof(274, 1) != 1
        )
        streamed = (file.is_ome or page.is_tiled or page.planarconfig == 2 or page.sampleformat == 3) and not dressed
        if streamed or not small or "C" in series.axes or series is not file.series[0]:
            slide = TiffSlide(file, series, mpp, not small)
            if slide.width * slide.height > min(_WHOLE_PIXELS, PHOTO_PIXELS):
                return slide
            # A photo must give the same tiles whichever form it was saved in.
            with closing(slide):
                return Picture(slide.overview(_WHOLE_PIXELS), mpp)
    except BaseException as error:
        file.close()
        if isinstance(error, _FAILURES):
            raise unreadable(error) from error
        raise
    file.close()
    return Picture(read_image(path), mpp)


class TiffSlide(Slide):
    def __init__(self, file: tifffile.TiffFile, series: Any, mpp: float | None, is_slide: bool) -> None:
        page, channels = series.keyframe, series.sizes.get("channel", 1)
        if channels not in (1, 3) or (channels == 3 and page.dtype != np.uint8) or page.photometric not in (1, 2, 6):
            raise ImageError("not a bright-field RGB image; export it as RGB")
        # Pages run through the axes in order. Only the first focal plane and time are read.
        later = series.axes.partition("C")[2].rstrip("YXS")
        step = int(np.prod([series.shape[series.axes.index(axis)] for axis in later]))
        self._file, self._lock = file, threading.RLock()
        self._levels = [[level.pages[c * step].aspage() for c in range(channels)] for level in series.levels]
        downsamples = [_downsample(page.imagewidth, pages[0].imagewidth) for pages in self._levels]
        super().__init__(page.imagewidth, page.imagelength, downsamples, mpp, is_slide)
        pixels = int(np.prod(_segment_shape(page)))
        if pixels > MAX_PIXELS:
            raise ImageError("a large TIFF in one piece cannot be streamed; export it as a tiled pyramid from QuPath")
        self._segment = lru_cache(max(2, _CACHE_BYTES // (3 * pixels)))(self._decode)
        self._peak = None
        if page.dtype != np.uint8:
            count = len(page.dataoffsets)
            self._peak = max(float(self._raw(page, i).max(initial=0)) for i in range(0, count, max(1, count // 64)))

    def close(self) -> None:
        self._segment.cache_clear()
        self._file.close()

    def _pixels(self, level: int, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        page = self._levels[level][0]
        tall, wide = _segment_shape(page)
        result = np.full((y1 - y0, x1 - x0, 3), 255, np.uint8)
        for row in range(y0 // tall, -(-min(y1, page.imagelength) // tall)):
            for column in range(x0 // wide, -(-min(x1, page.imagewidth) // wide)):
                top, left = max(y0, row * tall), max(x0, column * wide)
                part = self._segment(level, row, column)[
                    top - row * tall : y1 - row * tall, left - column * wide : x1 - column * wide
                ]
                result[top - y0 :, left - x0 :][: part.shape[0], : part.shape[1]] = part
        return result

    def _decode(self, level: int, row: int, column: int) -> np.ndarray:
        planes = []
        for page in self._levels[level]:
            tall, wide = _segment_shape(page)
            across, down = -(-page.imagewidth // wide), -(-page.imagelength // tall)
            planes += [self._raw(page, i) for i in range(row * across + column, len(page.dataoffsets), across * down)]
        if not all(plane.size for plane in planes):
            return np.zeros((0, 0, 3), np.uint8)  # A tile that was never written is glass.
        pixels = to_8bit(planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2), self._peak)
        colour = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
        if page.extrasamples[:1] in ((1,), (2,)) and (alpha := pixels[..., -1:]).min() < 255:
            weight = alpha / np.float32(255) if page.extrasamples[0] == 2 else 1
            return (colour * weight + (255.5 - alpha)).clip(0, 255).astype(np.uint8)
        return colour

    def _raw(self, page: Any, index: int) -> np.ndarray:
        if not page.databytecounts[index]:
            return np.zeros((0, 0, 1), page.dtype)
        try:
            with self._lock:
                self._file.filehandle.seek(page.dataoffsets[index])
                data = self._file.filehandle.read(page.databytecounts[index])
                decode = page.decode
            if len(data) < page.databytecounts[index]:
                raise ValueError("the file is cut short")
            return decode(data, index, jpegtables=page.jpegtables)[0][0]
        except (OSError, *_FAILURES) as error:
            raise unreadable(error) from error


def _segment_shape(page: Any) -> tuple[int, int]:
    return (
        (page.tilelength, page.tilewidth)
        if page.is_tiled
        else (min(page.rowsperstrip, page.imagelength), page.imagewidth)
    )


def _downsample(full: int, own: int) -> float:
    """A whole factor, where the level's width is just that rounded; else the ratio."""
    whole = round(full / own)
    return float(whole) if abs(full / whole - own) < 1 else full / own


def _resolution(file: tifffile.TiffFile, series: Any) -> float | None:
    if file.is_ome:
        images = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels")
        for pixels in sorted(images, key=lambda own: -int(own.get("SizeX", 0)))[:1]:
            if pixels.get("PhysicalSizeX"):
                return float(pixels.get("PhysicalSizeX")) * _MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
    page = series.keyframe
    count, units = page.tags.valueof("XResolution", (0, 1))
    unit = _MICRONS.get((file.imagej_metadata or {}).get("unit", "")) or _TAG_MICRONS.get(page.resolutionunit, 0)
    return unit * units / count if count else None
