"""Windows of a study at the working resolution, with what is known of each pixel. Patches are drawn from these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.errors import ImageError, InputError
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import Outline, paint
from histoshift.io.annotations.studies import Annotated
from histoshift.io.images.opening import open_slide
from histoshift.io.images.slide import Slide
from histoshift.progress import track
from histoshift.segmentation.scale import Scale

#: The planes of ``Window.truth``, and the values of its ``STATUS`` plane.
CLASS, CORE, STATUS = range(3)
LEFT_OUT, UNSURE, KNOWN = range(3)
_SIDE = 768
_MOST_PIXELS = 150_000_000
_CORE_INSET = 0.15
_KNOWN_RING = 0.2


@dataclass(frozen=True)
class Window:
    """``truth`` has each pixel's class (0 is background), whether it is in an object's core, and its status.

    A pixel is ``UNSURE`` where an object may have gone unmarked. ``objects`` and ``tissue`` are (x, y) points to
    centre patches on.
    """

    pixels: np.ndarray
    truth: np.ndarray
    objects: np.ndarray
    tissue: np.ndarray


def cut_windows(
    parts: Sequence[tuple[Annotated, BaseGeometry]], classes: list[str], scale: Scale, context: int, seed: int
) -> list[Window]:
    """Windows over each image's given region, overlapping by ``context``. Large studies are sampled, objects first."""
    if not parts:
        return []

    most = max(2, _MOST_PIXELS // len(parts) // (_SIDE + 2 * context) ** 2)
    rng = np.random.default_rng(seed)
    windows = []
    for image, region in track(parts, "Cutting windows", len(parts)):
        try:
            with open_slide(image.path, image.mpp) as slide:
                cutter = _Cutter(slide, image, region, classes, scale)
                windows += [cutter.window(cell, context, rng) for cell in cutter.cells(most, rng)]
        except ImageError as error:
            raise InputError(f"{image.path}: {error}.") from error
    return windows


class _Cutter:
    """Cuts windows from the ``region`` of one open image."""

    def __init__(self, slide: Slide, image: Annotated, region: BaseGeometry, classes: list[str], scale: Scale) -> None:
        self._slide = slide
        self._image = image
        self._region = region
        self._classes = classes
        self._diameter = scale.diameter
        self._shrink = scale.of_image(image.mpp, image.is_slide)
        self._tissue = find_tissue(slide)
        self._tree = shapely.STRtree([outline.shape for outline in image.objects])

    def cells(self, most: int, rng: np.random.Generator) -> list[shapely.Polygon]:
        """Squares of a grid over the region: those with objects, and a quarter or more of plain tissue."""
        reach = _SIDE * self._shrink
        grid = [
            shapely.box(x, y, x + reach, y + reach)
            for y in np.arange(0, self._image.height, reach)
            for x in np.arange(0, self._image.width, reach)
        ]
        cells = [cell for cell in grid if cell.intersection(self._region).area > 0]
        if not cells:
            return []

        def has_tissue(cell: shapely.Polygon) -> bool:
            return len(cells) == 1 or self._tissue.share((cell.bounds[0], cell.bounds[1], reach, reach)) > 0.02

        marked = np.array([len(self._tree.query(cell)) > 0 for cell in cells])
        filled = np.array([has_tissue(cell) for cell in cells])
        plain = rng.permutation(np.flatnonzero(filled & ~marked))
        with_objects = rng.permutation(np.flatnonzero(marked))[: max(most * 3 // 4, most - len(plain))]
        return [cells[index] for index in [*with_objects, *plain][:most]]

    def window(self, cell: shapely.Polygon, context: int, rng: np.random.Generator) -> Window:
        """A cell with ``context`` working pixels around it. Its points all lie in the cell itself."""
        shrink = self._shrink
        left, top, right, bottom = cell.buffer(context * shrink, join_style="mitre").bounds
        left = max(left, 0)
        top = max(top, 0)
        width = max(1, round((min(right, self._image.width) - left) / shrink))
        height = max(1, round((min(bottom, self._image.height) - top) / shrink))

        nearby = sorted(self._tree.query(shapely.box(left, top, right, bottom)))
        outlines = [self._image.objects[index] for index in nearby]
        pixels = self._slide.read((left, top, width * shrink, height * shrink), (width, height))
        truth = self._truth(outlines, (left, top), width, height)

        def in_window(points: np.ndarray) -> np.ndarray:
            inside = shapely.intersects_xy(cell & self._region, *points.T)
            return (points[inside] - (left, top)) / shrink

        centres = shapely.get_coordinates([outline.shape.point_on_surface() for outline in outlines])
        on_tissue = self._tissue_points(cell, max(8, width * height // 4000), rng)
        return Window(pixels, truth, in_window(centres), in_window(on_tissue))

    def _truth(self, outlines: list[Outline], corner: tuple[float, float], width: int, height: int) -> np.ndarray:
        """Small objects are painted last, so that they show within large ones."""
        shrink = self._shrink
        planes = np.zeros((3, height, width), np.uint8)
        planes[STATUS] = KNOWN if self._image.complete else UNSURE

        for name, shape in sorted(outlines, key=lambda outline: -outline.shape.area):
            inset = min(_CORE_INSET * self._diameter * shrink, shape.area / shape.length)
            paint(planes[CLASS], [shape], self._classes.index(name) + 1, corner, shrink)
            paint(planes[CORE], [shape.buffer(-inset, 2)], 1, corner, shrink)
            if not self._image.complete:
                with_ring = shape.buffer(_KNOWN_RING * self._diameter * shrink, 2)
                paint(planes[STATUS], [with_ring], KNOWN, corner, shrink)

        in_region = np.zeros((height, width), np.uint8)
        paint(in_region, [self._region], 1, corner, shrink)
        planes[STATUS] *= in_region
        return np.dstack(list(planes))

    def _tissue_points(self, cell: shapely.Polygon, tries: int, rng: np.random.Generator) -> np.ndarray:
        """Of some random points in a cell, those on tissue and a tenth of those on glass."""
        far_corner = np.minimum(cell.bounds[2:], (self._image.width, self._image.height))
        points = rng.uniform(cell.bounds[:2], far_corner, (tries, 2))
        return points[[self._tissue.share((x, y, 1, 1)) > 0 or rng.random() < 0.1 for x, y in points]]
