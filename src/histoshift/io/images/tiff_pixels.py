"""The pixels of one TIFF image, decoded a tile or a strip at a time. Small and large images share this path."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, PLANARCONFIG, TIFF

from histoshift.io.images.causes import unreadable, unsupported
from histoshift.io.images.tiff_colours import TiffColours

#: What tifffile and its codecs raise on a damaged file.
FAILURES = (
    OSError,
    ValueError,
    RuntimeError,
    LookupError,
    SyntaxError,
    ArithmeticError,
    TypeError,
    AttributeError,
    struct.error,
)
_CACHE_BYTES = 128 << 20
_SURVEYED_PIXELS = 16_000_000
_SURVEYED_SEGMENTS = 64
_OLD_JPEG = 6
_JPEG = (7, 33007, 34892)
_APERIO_YCBCR = 33003
_JPEG_2000 = (_APERIO_YCBCR, 33004, 33005, 34712)


@contextmanager
def decoding() -> Iterator[None]:
    """Turn a decoder's failure into an ``ImageError``."""
    try:
        yield
    except FAILURES as error:
        raise unreadable(error) from error


def obstacle(page: Any) -> str | None:
    """What keeps tifffile from decoding a page, if anything does."""
    if page.compression == _OLD_JPEG or page.compression not in TIFF.DECOMPRESSORS:
        return f"compression {getattr(page.compression, 'name', page.compression)}"
    by_codec = page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    if page.photometric == PHOTOMETRIC.YCBCR and page.is_subsampled and not by_codec:
        return "subsampled YCbCr"
    return None


def segment_shape(page: Any) -> tuple[int, int]:
    """The height and width of a page's tiles or strips."""
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


class TiffPixels:
    """One image of a TIFF, at each of its levels. Reading is safe from threads.

    ``levels`` holds each level's pages, one a channel, from the finest down. ``profile`` is an ICC profile to apply.
    """

    def __init__(self, levels: list[list[Any]], profile: bytes | None) -> None:
        page = levels[0][0]
        if what := obstacle(page):
            raise unsupported(what)

        self._levels = levels
        self._lock = threading.RLock()
        self._colours = TiffColours(page, len(levels[0]), profile)
        pixels = int(np.prod(segment_shape(page)))
        self._segment = lru_cache(max(2, _CACHE_BYTES // (3 * pixels)))(self._decode)

        count = int(np.prod(_grid(page)))
        step = max(1, count // max(_SURVEYED_SEGMENTS, _SURVEYED_PIXELS // pixels))
        self._colours.survey(self._samples(0, index)[0] for index in range(0, count, step))

    def forget(self) -> None:
        """Free the decoded segments."""
        self._segment.cache_clear()

    def region(self, level: int, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        """A rectangle in one level's own pixels, as RGB."""
        page = self._levels[level][0]
        tall, wide = segment_shape(page)
        across = _grid(page)[1]

        result = np.full((y1 - y0, x1 - x0, 3), 255, np.uint8)
        for row in range(y0 // tall, -(-min(y1, page.imagelength) // tall)):
            for column in range(x0 // wide, -(-min(x1, page.imagewidth) // wide)):
                segment = self._segment(level, row * across + column)
                x = column * wide
                y = row * tall
                left = max(x0, x)
                top = max(y0, y)
                part = segment[top - y : y1 - y, left - x : x1 - x]
                result[top - y0 :, left - x0 :][: part.shape[0], : part.shape[1]] = part
        return result

    def _decode(self, level: int, index: int) -> np.ndarray:
        with decoding():
            samples, is_ycbcr = self._samples(level, index)
            if not samples.size:
                return np.zeros((0, 0, 3), np.uint8)  # A tile that was never written is glass.
            return self._colours.to_rgb(samples, is_ycbcr=is_ycbcr)

    def _samples(self, level: int, index: int) -> tuple[np.ndarray, bool]:
        """One segment's samples, gathered from all planes and channels, and whether they are still YCbCr."""
        planes = []
        for page in self._levels[level]:
            separate = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
            for stored in index + np.prod(_grid(page)) * np.arange(separate):
                data, decode = self._stored(page, int(stored))
                if not data:
                    return np.zeros((0, 0, 1), page.dtype), False
                planes.append(decode(data, int(stored), jpegtables=page.jpegtables)[0][0])
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2), _stays_ycbcr(page, data)

    def _stored(self, page: Any, index: int) -> tuple[bytes, Any]:
        """A segment's bytes, and the function that decodes them."""
        with self._lock:
            page.parent.filehandle.seek(page.dataoffsets[index])
            data = page.parent.filehandle.read(page.databytecounts[index])
            decode = page.decode
        if len(data) < page.databytecounts[index]:
            raise ValueError("the file is cut short")
        return data, decode


def _grid(page: Any) -> tuple[int, int]:
    """How many segments a plane has, down and across."""
    tall, wide = segment_shape(page)
    return -(-page.imagelength // tall), -(-page.imagewidth // wide)


def _stays_ycbcr(page: Any, data: bytes) -> bool:
    """Whether the codec returns YCbCr for a segment's ``data``. JPEG's and JPEG 2000's may have made RGB of it."""
    if page.photometric != PHOTOMETRIC.YCBCR and page.compression != _APERIO_YCBCR:
        return False
    if page.planarconfig == PLANARCONFIG.SEPARATE:
        return True
    if page.compression in _JPEG_2000:
        # A codestream says in its SIZ marker if chroma is subsampled, and in its COD marker if it has a transform.
        subsampled = data[data.index(b"\xff\x4f\xff\x51") + 46] > 1
        transformed = data[data.index(b"\xff\x52\x00") + 8] == 1
        return not (subsampled or transformed or b"colr\x01\0\0\0\0\0\x12" in data[:128])
    return page.compression not in _JPEG
