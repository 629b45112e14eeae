"""One reader for slides, TIFFs of any size and photos. Label and macro images are never read."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from histoshift.errors import ImageError
from histoshift.io.images import read_image, unreadable
from histoshift.io.suffixes import SLIDE_SUFFIXES, TIFF_SUFFIXES

#: A file's own resolution counts only within these microns a pixel. A 72 dpi tag would give 353.
PLAUSIBLE_MPP = (0.05, 10.0)
#: An image with more pixels than this is a slide, whatever its format.
PHOTO_PIXELS = 50_000_000
_SMALL_SIDE = 2048
_BAND_PIXELS = 16_000_000

Box = tuple[float, float, float, float]


class Slide:
    """An image that can be read in parts. Coordinates are full-resolution pixels from the corner of its bounds.

    ``is_slide`` is false for tiles and photos. ``offset`` is where the bounds start in the scanner's own frame.
    """

    def __init__(self, width: int, height: int, downsamples: list[float], mpp: float | None, is_slide: bool) -> None:
        self.width, self.height, self.downsamples, self.is_slide = width, height, downsamples, is_slide
        self.mpp = mpp if mpp and PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1] else None
        self.offset = (0, 0)
        self.properties: Mapping[str, str] = {}

    def read(self, box: Box, size: tuple[int, int], *, mirror: bool = False) -> np.ndarray:
        """The RGB pixels of ``box`` (x, y, width, height) at ``size`` (width, height).

        What lies outside the slide is white or, with ``mirror``, a reflection of what lies inside.
        """
        x, y, width, height = box
        across, down = width / size[0], height / size[1]
        left, right = (min(max(round((edge - x) / across), 0), size[0]) for edge in (0, self.width))
        top, bottom = (min(max(round((edge - y) / down), 0), size[1]) for edge in (0, self.height))
        if right <= left or bottom <= top:
            return np.full((size[1], size[0], 3), 255, np.uint8)
        level = max((i for i, own in enumerate(self.downsamples) if own <= 1.02 * min(across, down)), default=0)
        scale = self.downsamples[level]
        rows = max(1, int(_BAND_PIXELS * scale**2 / ((right - left) * across * down)))
        bands = []
        for start in range(top, bottom, rows):
            stop = min(start + rows, bottom)
            x0, x1 = _span(x + left * across, x + right * across, scale, self.width)
            y0, y1 = _span(y + start * down, y + stop * down, scale, self.height)
            method = cv2.INTER_AREA if across >= scale else cv2.INTER_LINEAR
            bands.append(
                cv2.resize(self._pixels(level, x0, y0, x1, y1), (right - left, stop - start), interpolation=method)
            )
        border = cv2.BORDER_REFLECT if mirror else cv2.BORDER_CONSTANT
        margins = top, size[1] - bottom, left, size[0] - right
        return cv2.copyMakeBorder(np.vstack(bands), *margins, border, value=(255, 255, 255))

    def overview(self, longest: int) -> np.ndarray:
        """The whole image, with no side over ``longest``."""
        shrink = max(1, max(self.width, self.height) / longest)
        size = max(1, round(self.width / shrink)), max(1, round(self.height / shrink))
        return self.read((0, 0, self.width, self.height), size)

    def close(self) -> None:
        """Release the file."""

    def _pixels(self, level: int, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        """A rectangle in one level's own pixels."""
        raise NotImplementedError


class Picture(Slide):
    """A tile or a photo, decoded whole."""

    def __init__(self, pixels: np.ndarray, mpp: float | None = None) -> None:
        height, width = pixels.shape[:2]
        super().__init__(width, height, [1.0], mpp, width * height > PHOTO_PIXELS)
        self.pixels = pixels

    def _pixels(self, level: int, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        return self.pixels[y0:y1, x0:x1]


class Scanned(Slide):
    """Any scanner's format, through OpenSlide."""

    def __init__(self, path: Path) -> None:
        import openslide

        try:
            self._file = file = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise _damaged(error) from error
        known = dict(file.properties)
        x, y, width, height = (
            int(known.get(f"openslide.bounds-{name}", default))
            for name, default in zip(("x", "y", "width", "height"), (0, 0, *file.dimensions), strict=True)
        )
        super().__init__(width, height, list(file.level_downsamples), float(known.get("openslide.mpp-x", 0)), True)
        self.offset, self.properties = (x, y), known

    def close(self) -> None:
        self._file.close()

    def _pixels(self, level: int, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        import openslide

        scale = self.downsamples[level]
        corner = self.offset[0] + math.ceil(x0 * scale), self.offset[1] + math.ceil(y0 * scale)
        try:
            rgba = np.asarray(self._file.read_region(corner, level, (x1 - x0, y1 - y0)))
        except openslide.OpenSlideError as error:
            raise _damaged(error) from error
        pixels = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        pixels[rgba[..., 3] == 0] = 255
        return pixels


@contextmanager
def open_slide(path: Path, mpp: float | None = None) -> Iterator[Slide]:
    """Open any image. ``mpp``, the user's microns a pixel, wins over the file's. Reading is safe from threads."""
    try:
        slide = _open(path)
    except OSError as error:
        raise unreadable(error) from error
    slide.mpp = mpp or slide.mpp
    try:
        yield slide
    finally:
        slide.close()


def measure_slide(path: Path, mpp: float | None) -> tuple[int, float | None]:
    """An image's longer side and its scale. A JPEG or PNG is not decoded for this."""
    if path.suffix.lower() not in SLIDE_SUFFIXES + TIFF_SUFFIXES:
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
            return max(image.size), mpp
    with open_slide(path, mpp) as slide:
        return max(slide.width, slide.height), slide.mpp


def is_small(job: tuple) -> bool:
    """Whether the image at ``job[0]`` is too small to be worth cutting up between cores."""
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(job[0]) as image:
        return max(image.size) <= _SMALL_SIDE and job[0].suffix.lower() not in SLIDE_SUFFIXES
    return False


def series_of(path: Path) -> str:
    """An id that the files of one DICOM slide share."""
    try:
        with open_slide(path) as slide:
            return slide.properties.get("openslide.quickhash-1", str(path))
    except ImageError:
        return str(path)


def no_resolution() -> ImageError:
    return ImageError("the slide does not say its resolution; give microns a pixel by --mpp or an 'mpp' column")


def _open(path: Path) -> Slide:
    suffix = path.suffix.lower()
    if suffix in SLIDE_SUFFIXES:
        path.stat()
        return Scanned(path)
    if suffix not in TIFF_SUFFIXES:
        return Picture(read_image(path))
    import openslide

    from histoshift.io.tiffs import open_tiff

    # A scanner's TIFF must not be opened as a plain one: its first page may be a label or a thumbnail.
    return open_tiff(path) if openslide.OpenSlide.detect_format(path) in (None, "generic-tiff") else Scanned(path)


def _span(start: float, stop: float, scale: float, length: int) -> tuple[int, int]:
    last = max(1, int(length / scale + 0.01))
    first = min(max(round(start / scale), 0), last - 1)
    return first, min(max(round(stop / scale), first + 1), last)


def _damaged(error: Exception) -> ImageError:
    return ImageError(f"not a readable slide ({error}); copy it again, with any folder or files of the same name")
