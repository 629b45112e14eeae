"""Any scanner's format, through OpenSlide."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import openslide
import tifffile

from histoshift.errors import ImageError
from histoshift.io.images.causes import TIFF_SIGNATURES, UNSUPPORTED_WORDS, check_file, unrecognised, unsupported
from histoshift.io.images.photos import picture_size
from histoshift.io.images.slide import Slide, square_mpp, true_downsample
from histoshift.io.images.tiff_pixels import FAILURES

_MISSING_DATA = "some of its data is missing; put the folder or files of the same name beside it"
#: How many pixels to each side ``_unblending`` looks.
_REACH = 6


class Scanned(Slide):
    """A slide that OpenSlide reads, cut to the bounds of what was scanned."""

    def __init__(self, path: Path) -> None:
        try:
            file = openslide.OpenSlide(path)
        except openslide.OpenSlideUnsupportedFormatError as error:
            raise _not_a_slide(path) from error
        except openslide.OpenSlideError as error:
            raise _cause(error) from error
        self._file = file

        # A property whose name is not UTF-8 is listed, but cannot be looked up.
        stated = file.properties
        known = {name: value for name in stated if (value := stated.get(name)) is not None}
        x, y, width, height = (
            int(known.get(f"openslide.bounds-{name}", default))
            for name, default in zip(("x", "y", "width", "height"), (0, 0, *file.dimensions), strict=True)
        )

        # OpenSlide gives the mean ratio of the levels' sizes, such as 4.0006, but levels are shrunk by 4 and cropped.
        self._ratios = file.level_downsamples
        downsamples = [
            true_downsample(file.dimensions, size, ratio)
            for size, ratio in zip(file.level_dimensions, self._ratios, strict=True)
        ]

        mpp = square_mpp(float(known.get("openslide.mpp-x", 0)), float(known.get("openslide.mpp-y", 0)))
        super().__init__(width, height, downsamples, mpp, True)
        self.offset = (x, y)
        self.properties = known

    def close(self) -> None:
        self._file.close()

    def _pixels(self, level: int, x0: int, y0: int, x1: int, y1: int) -> np.ndarray:
        """OpenSlide takes a corner in whole pixels of level 0, and blurs if it falls between the level's own."""
        ratio = self._ratios[level]
        margin = 0 if float(ratio).is_integer() else _REACH
        start = np.round(np.divide(self.offset, self.downsamples[level])).astype(int) + np.array([x0, y0])
        left, top = np.minimum(start, margin).clip(0).tolist()
        wanted = start - (left, top)
        corner = np.round(wanted * ratio).astype(int)

        # The margins stop at the level's edges, beyond which all is white.
        size = np.array([x1 - x0, y1 - y0])
        after = np.clip(self._file.level_dimensions[level] - (start + size), 0, margin)
        pixels = self._region(corner.tolist(), level, (size + after + (left, top)).tolist())
        if margin:
            across, down = (_unblending(shift) for shift in corner / ratio - wanted)
            pixels = cv2.sepFilter2D(pixels, -1, across, down, borderType=cv2.BORDER_REPLICATE)
        return pixels[top : top + size[1], left : left + size[0]]

    def _region(self, corner: list[int], level: int, size: list[int]) -> np.ndarray:
        try:
            rgba = np.asarray(self._file.read_region((corner[0], corner[1]), level, (size[0], size[1])))
        except openslide.OpenSlideError as error:
            raise _cause(error) from error
        pixels = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        pixels[rgba[..., 3] == 0] = 255
        return pixels


def _unblending(shift: float) -> np.ndarray:
    """The filter that undoes a linear interpolation by ``shift`` of a pixel.

    Each pixel came out as ``(1 - s) * itself + s * neighbour``, whose inverse is a geometric series. From a downsample
    of 2 on, ``s`` is at most a quarter, and the series has died away within ``_REACH``.
    """
    share = min(abs(shift), 0.25)
    series = (-share / (1 - share)) ** np.arange(_REACH + 1)
    kernel = np.concatenate([np.zeros(_REACH), series / series.sum()])
    return (kernel if shift > 0 else kernel[::-1]).astype(np.float32)


def _cause(error: Exception) -> ImageError:
    if "No such file" in str(error) or "cannot find the" in str(error):
        return ImageError(_MISSING_DATA)
    if "Permission denied" in str(error):
        return ImageError("no permission to read the folder or files of the same name; change their permissions")
    if UNSUPPORTED_WORDS.search(str(error)):
        return unsupported(str(error))
    return ImageError(f"not a readable slide ({error}); copy it again, with any folder or files of the same name")


def _not_a_slide(path: Path) -> ImageError:
    """The cause when OpenSlide takes a file for none of its formats."""
    if path.suffix.lower() == ".mrxs":
        if path.suffix != ".mrxs":
            return ImageError("OpenSlide needs the ending in small letters; rename it to .mrxs")
        try:
            (path.with_suffix("") / "Slidedat.ini").stat()
        except PermissionError as error:
            return _cause(error)
        except OSError:
            return ImageError(_MISSING_DATA)

    is_sound = _is_sound_tiff(path) if check_file(path) in TIFF_SIGNATURES else picture_size(path) is not None
    if is_sound:
        return ImageError(f"not a {path.suffix} slide that OpenSlide knows; if it is a TIFF or a photo, rename it so")
    return unrecognised(path)


def _is_sound_tiff(path: Path) -> bool:
    """Whether all that the pages point to lies within the file."""
    with suppress(*FAILURES), tifffile.TiffFile(path, is_ndpi=False) as file:
        ends = [max(np.add(page.dataoffsets, page.databytecounts)) for page in file.pages]
        return bool(max(ends) <= file.filehandle.size)
    return False
