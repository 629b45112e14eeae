"""One reader for slides, TIFFs of any size and photos. Label and macro images are never read."""

from collections.abc import Mapping

import cv2
import numpy as np

from histoshift.errors import ImageError

#: A file's own resolution counts only within these microns a pixel. A 72 dpi tag would give 353.
PLAUSIBLE_MPP = (0.05, 10.0)
#: An image with more pixels than this is a slide, whatever its format.
PHOTO_PIXELS = 50_000_000
#: Scanners report widths and heights of a pixel that differ by up to about 1%.
_SQUARE_WITHIN = 1.02
_BAND_PIXELS = 16_000_000

Box = tuple[float, float, float, float]


class Slide:
    """An image that can be read in parts. Coordinates are full-resolution pixels from the corner of its bounds.

    ``downsamples`` says how much each level is shrunk. ``mpp`` is microns a pixel, or ``None`` if that is not known.
    ``is_slide`` is false for tiles and photos. ``offset`` is where the bounds start in the scanner's own frame.
    """

    def __init__(self, width: int, height: int, downsamples: list[float], mpp: float | None, is_slide: bool) -> None:
        self.width = width
        self.height = height
        self.downsamples = downsamples
        self.is_slide = is_slide
        self.mpp = mpp if mpp and PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1] else None
        self.offset = (0, 0)
        self.properties: Mapping[str, str] = {}

    def read(self, box: Box, size: tuple[int, int], *, mirror: bool = False) -> np.ndarray:
        """The RGB pixels of ``box`` (x, y, width, height) at ``size`` (width, height).

        What lies outside the slide is white or, with ``mirror``, a reflection of what lies inside.
        """
        x, y, width, height = box
        across = width / size[0]
        down = height / size[1]

        # The part of the result that lies on the slide.
        left, right = (min(max(round((edge - x) / across), 0), size[0]) for edge in (0, self.width))
        top, bottom = (min(max(round((edge - y) / down), 0), size[1]) for edge in (0, self.height))
        if right <= left or bottom <= top:
            return np.full((size[1], size[0], 3), 255, np.uint8)

        level = self._coarsest_level(min(across, down))
        scale = self.downsamples[level]
        method = cv2.INTER_AREA if across >= scale else cv2.INTER_LINEAR
        rows = max(1, int(_BAND_PIXELS * scale**2 / ((right - left) * across * down)))
        bands = []
        for start in range(top, bottom, rows):
            stop = min(start + rows, bottom)
            x0, x1 = _span(x + left * across, x + right * across, scale, self.width, right - left)
            y0, y1 = _span(y + start * down, y + stop * down, scale, self.height, stop - start)
            band = self._pixels(level, x0, y0, x1, y1)
            bands.append(cv2.resize(band, (right - left, stop - start), interpolation=method))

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

    def _coarsest_level(self, shrink: float) -> int:
        """The smallest level that is fine enough for a picture which is shrunk by ``shrink``."""
        fine_enough = (level for level, downsample in enumerate(self.downsamples) if downsample <= 1.02 * shrink)
        return max(fine_enough, default=0)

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


def no_resolution() -> ImageError:
    return ImageError("the slide does not say its resolution; give microns a pixel by --mpp or an 'mpp' column")


def square_mpp(across: float, down: float) -> float:
    """A file's microns a pixel from those of its two axes, of which 0 means unknown. Oblong pixels are refused."""
    short, long = sorted((across, down))
    plausible = any(PLAUSIBLE_MPP[0] <= side <= PLAUSIBLE_MPP[1] for side in (across, down))
    if plausible and 0 < short * _SQUARE_WITHIN < long:
        raise ImageError(
            f"its pixels are not square ({across:.3g} by {down:.3g} microns), which --mpp cannot mend; "
            "resample it to square pixels, or correct its resolution if that is wrong"
        )
    return across


def true_downsample(full: tuple[int, int], level: tuple[int, int], ratio: float) -> float:
    """A whole factor, where the size of a ``level`` is just ``full`` divided by it and rounded; else ``ratio``."""
    whole = max(1, round(ratio))
    return float(whole) if all(abs(a / whole - b) < 1 for a, b in zip(full, level, strict=True)) else ratio


def _span(start: float, stop: float, scale: float, length: int, wanted: int) -> tuple[int, int]:
    """The pixels of a level at ``scale`` that cover ``start`` to ``stop`` of an axis of ``length``.

    They will be resized to ``wanted`` pixels.
    """
    last = max(1, int(length / scale + 0.01))
    first = min(max(round(start / scale), 0), last - 1)

    # Rounding each end could give one pixel more or fewer, and resizing by one pixel blurs them all.
    if abs((stop - start) / scale - wanted) < 0.5 and wanted <= last:
        first = min(first, last - wanted)
        return first, first + wanted
    return first, min(max(round(stop / scale), first + 1), last)
