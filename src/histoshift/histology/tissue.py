"""Where a slide has tissue, whatever its stain."""

from dataclasses import dataclass

import cv2
import numpy as np

from histoshift.errors import ImageError
from histoshift.io.images.slide import Box, Slide

#: Tissue is sought at this many microns a pixel, as far as the limits on the overview's longer side allow.
_OVERVIEW_MPP = 8
_LEAST_SIDE = 512
_MOST_SIDE = 4096


@dataclass(frozen=True)
class Tissue:
    """A coarse boolean ``mask`` of a slide, each of whose pixels is ``scale`` of the slide's."""

    mask: np.ndarray
    scale: float

    @property
    def area(self) -> float:
        """In the slide's pixels."""
        return float(self.mask.sum()) * self.scale**2

    def share(self, box: Box) -> float:
        """How much of the part of a box that is on the slide is tissue."""
        x, y, width, height = np.array(box) / self.scale
        rows = slice(max(0, int(y)), int(np.ceil(y + height)))
        columns = slice(max(0, int(x)), int(np.ceil(x + width)))

        part = self.mask[rows, columns]
        return float(part.mean()) if part.size else 0.0

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of these (x, y) points are on tissue."""
        height, width = self.mask.shape
        x, y = (points / self.scale).astype(int).clip(0, (width - 1, height - 1)).T
        return self.mask[y, x]

    def heart(self) -> np.ndarray:
        """The (x, y) that lies deepest in tissue."""
        depth = cv2.distanceTransform(np.pad(self.mask, 1).view(np.uint8), cv2.DIST_L2, 3)
        *_, deepest = cv2.minMaxLoc(depth)

        # One pixel back for the padding, and half a pixel on to the centre.
        return (np.array(deepest) - 0.5) * self.scale


def find_tissue(slide: Slide) -> Tissue:
    """Find a slide's tissue in its overview. A slide with no resolution is taken to have 1 micron a pixel."""
    longest = max(slide.width, slide.height)
    side = longest * (slide.mpp or 1) / _OVERVIEW_MPP
    overview = slide.overview(int(np.clip(side, _LEAST_SIDE, _MOST_SIDE)))
    return Tissue(tissue_mask(overview), longest / max(overview.shape[:2]))


def tissue_mask(image: np.ndarray) -> np.ndarray:
    """Tissue has texture and some colour or darkness, or is strongly coloured. Glass of any tint is smooth.

    No threshold adapts to the slide, so pale tissue is not lost beside dark, and an empty slide stays empty.
    """
    red, green, blue = cv2.split(image)
    brightest = cv2.max(cv2.max(red, green), blue)
    darkest = cv2.min(cv2.min(red, green), blue)
    if np.mean(brightest < 60) > 0.5 and np.mean(darkest > 100) < 0.01:
        raise ImageError("it is dark, like a fluorescence image; histoshift reads bright-field images only")

    chroma = cv2.blur(brightest - darkest, (3, 3))
    # The median of the detail, so that an edge between two plain areas is not texture.
    detail = cv2.medianBlur(cv2.absdiff(green, cv2.blur(green, (3, 3))), 7)

    textured = detail >= 1
    tinted_or_dark = (chroma > 9) | (green < 190)
    strongly_coloured = chroma > 50
    not_black = brightest > 25
    return _tidied(((textured & tinted_or_dark) | strongly_coloured) & not_black)


def _tidied(mask: np.ndarray) -> np.ndarray:
    """Fill small holes, and then remove specks."""
    kernel = np.ones((5, 5), np.uint8)
    filled = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, kernel)
    return cv2.morphologyEx(filled, cv2.MORPH_OPEN, kernel) > 0
