"""Where a slide has tissue, whatever its stain."""

from dataclasses import dataclass

import cv2
import numpy as np

from histoshift.errors import ImageError
from histoshift.io.images.slide import Box, Slide

_OVERVIEW_MPP, _OVERVIEW_SIDES = 8, (512, 4096)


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
        part = self.mask[max(0, int(y)) : int(np.ceil(y + height)), max(0, int(x)) : int(np.ceil(x + width))]
        return float(part.mean()) if part.size else 0.0

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of these (x, y) points are on tissue."""
        x, y = (points / self.scale).astype(int).clip(0, np.subtract(self.mask.shape[::-1], 1)).T
        return self.mask[y, x]

    def heart(self) -> np.ndarray:
        """The (x, y) that lies deepest in tissue."""
        depth = cv2.distanceTransform(np.pad(self.mask, 1).view(np.uint8), cv2.DIST_L2, 3)
        return (np.array(cv2.minMaxLoc(depth)[3]) - 0.5) * self.scale


def find_tissue(slide: Slide) -> Tissue:
    longest = max(slide.width, slide.height)
    overview = slide.overview(int(np.clip(longest * (slide.mpp or 1) / _OVERVIEW_MPP, *_OVERVIEW_SIDES)))
    return Tissue(tissue_mask(overview), longest / max(overview.shape[:2]))


def tissue_mask(image: np.ndarray) -> np.ndarray:
    """Tissue has texture and some colour or darkness, or is strongly coloured. Glass of any tint is smooth.

    No threshold adapts to the slide, so pale tissue is not lost beside dark, and an empty slide stays empty.
    """
    red, green, blue = cv2.split(image)
    brightest, darkest = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    if np.mean(brightest < 60) > 0.5 and np.mean(darkest > 100) < 0.01:
        raise ImageError("it is dark, like a fluorescence image; histoshift reads bright-field images only")
    chroma = cv2.blur(brightest - darkest, (3, 3))
    # The median of the detail, so that an edge between two plain areas is not texture.
    detail = cv2.medianBlur(cv2.absdiff(green, cv2.blur(green, (3, 3))), 7)
    found = ((detail >= 1) & ((chroma > 9) | (green < 190))) | (chroma > 50)
    mask = (found & (brightest > 25)).view(np.uint8)
    kernel = np.ones((5, 5), np.uint8)
    return cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, kernel), cv2.MORPH_OPEN, kernel) > 0
