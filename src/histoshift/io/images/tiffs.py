"""Plain, pyramidal, OME and QPTIFF files: which of their images is the tissue, and at what scale."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from histoshift.errors import ImageError
from histoshift.io.images.photos import MAX_PIXELS, ORIENTATION, read_image, whole_tiff
from histoshift.io.images.slide import PHOTO_PIXELS, Picture, Slide, square_mpp, true_downsample
from histoshift.io.images.tiff_colours import not_bright_field
from histoshift.io.images.tiff_pixels import FAILURES, TiffPixels, decoding, obstacle, segment_shape

_WHOLE_PIXELS = 8_000_000
_MICRONS = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400, "inch": 25_400},
}
_TAG_MICRONS = {2: 25_400, 3: 1e4, 4: 1e3, 5: 1}


def open_tiff(path: Path) -> Slide:
    """A TIFF of a few megapixels is decoded whole. Any other is streamed."""
    try:
        # An image is this file's bytes alone, though its OME metadata may name other files.
        file = tifffile.TiffFile(path, _multifile=False)
    except FAILURES:
        return Picture(read_image(path))  # It says what is wrong, or reads a picture that has the wrong ending.

    with ExitStack() as stack, decoding():
        stack.enter_context(file)
        if not file.pages:
            raise ValueError("the file is cut short")

        series = max(file.series, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength)
        page = series.keyframe
        area = page.imagewidth * page.imagelength
        is_photo = area <= PHOTO_PIXELS and len(series.levels) == 1
        levels = _levels(series)
        mpp = square_mpp(*_resolution(file, page))
        _check_complete(file, levels[0])

        if is_photo and obstacle(page) and series is file.series[0] and len(levels[0]) == 1:
            return Picture(read_image(path), mpp)
        if np.prod(segment_shape(page)) > MAX_PIXELS:
            raise ImageError("a large TIFF in one piece cannot be streamed; export it as a tiled pyramid from QuPath")

        # A slide keeps its stored colours and axes, as it does in OpenSlide. Inks have no colour without the profile.
        profiled = is_photo or page.photometric == tifffile.PHOTOMETRIC.SEPARATED
        pixels = TiffPixels(levels, page.iccprofile if profiled else None)
        if is_photo and (area <= _WHOLE_PIXELS or not page.is_tiled or page.tags.valueof(ORIENTATION, 1) != 1):
            return Picture(whole_tiff(pixels, page), mpp)
        if area <= min(_WHOLE_PIXELS, PHOTO_PIXELS):
            # A photo must give the same tiles whether or not it was saved as a pyramid.
            return Picture(pixels.region(0, 0, 0, page.imagewidth, page.imagelength), mpp)

        sizes = [(pages[0].imagewidth, pages[0].imagelength) for pages in levels]
        slide = TiffSlide(file, pixels, sizes, mpp, is_slide=not is_photo)
        stack.pop_all()
        return slide


class TiffSlide(Slide):
    """A TIFF that stays open. ``sizes`` holds each level's width and height."""

    def __init__(
        self,
        file: tifffile.TiffFile,
        pixels: TiffPixels,
        sizes: list[tuple[int, int]],
        mpp: float | None,
        is_slide: bool,
    ) -> None:
        downsamples = [true_downsample(sizes[0], size, sizes[0][0] / size[0]) for size in sizes]
        super().__init__(*sizes[0], downsamples, mpp, is_slide)
        self._file = file
        self._source = pixels

    def close(self) -> None:
        self._source.forget()
        self._file.close()

    def _pixels(self, level: int, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        return self._source.region(level, x0, y0, x1, y1)


def _levels(series: Any) -> list[list[Any]]:
    """Each level's pages, one a channel. Only the first focal plane and time are read."""
    channels = series.sizes.get("channel", 1)
    # Channels are pages only if they come before the rows. Otherwise they are the samples of one page.
    if "C" not in series.axes.partition("Y")[0] or series.keyframe.samplesperpixel == channels:
        channels = 1
    # A bright-field QPTIFF has its colours in one page.
    if channels not in (1, 3) or (channels > 1 and series.kind == "qpi"):
        raise not_bright_field()

    # Pages run through the axes in order.
    later = series.axes.partition("C")[2].rstrip("YXS")
    step = int(np.prod([series.shape[series.axes.index(axis)] for axis in later]))
    return [[level.pages[channel * step].aspage() for channel in range(channels)] for level in series.levels]


def _ome_pixels(file: tifffile.TiffFile) -> Any:
    """The OME description of the widest image, or ``None``."""
    images = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels") if file.is_ome else []
    return max(images, key=lambda image: int(image.get("SizeX", 0)), default=None)


def _check_complete(file: tifffile.TiffFile, pages: list[Any]) -> None:
    """Refuse one colour of an OME image whose other colours are in other files."""
    if (described := _ome_pixels(file)) is None:
        return
    files = {uuid.text for uuid in described.findall(".//{*}UUID")}
    if len(files) > 1 and int(described.get("SizeC", 1)) > len(pages) * pages[0].samplesperpixel:
        raise ImageError("its channels are spread over several files; export them as one RGB OME-TIFF")


def _resolution(file: tifffile.TiffFile, page: Any) -> tuple[float, float]:
    """Microns a pixel across and down, or 0 for one that the file does not give."""
    described = _ome_pixels(file)
    if described is not None and described.get("PhysicalSizeX"):
        return _ome_microns(described, "X"), _ome_microns(described, "Y")

    imagej = file.imagej_metadata or {}
    unit = _MICRONS.get(imagej.get("unit", "")) or _TAG_MICRONS.get(page.resolutionunit, 0)
    y_unit = _MICRONS.get(imagej.get("yunit", ""), unit)
    return unit * _units_a_pixel(page, "XResolution"), y_unit * _units_a_pixel(page, "YResolution")


def _ome_microns(described: Any, axis: str) -> float:
    # Writers that name a unit for X alone mean it for both.
    unit = described.get(f"PhysicalSize{axis}Unit") or described.get("PhysicalSizeXUnit", "µm")
    return float(described.get(f"PhysicalSize{axis}", 0)) * _MICRONS.get(unit, 0)


def _units_a_pixel(page: Any, tag: str) -> float:
    count, units = page.tags.valueof(tag, (0, 1))
    return units / count if count else 0
