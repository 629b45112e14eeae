"""Windows of a study at the working resolution, with what is known of each pixel. Patches are drawn from these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.errors import ImageError, InputError
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import paint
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
_CORE_INSET, _KNOWN_RING = 0.15, 0.2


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
    rng, windows = np.random.default_rng(seed), []
    allowed = max(2, _MOST_PIXELS // len(parts) // (_SIDE + 2 * context) ** 2) if parts else 0
    for one, region in track(parts, "Cutting windows", len(parts)):
        try:
            with open_slide(one.path, one.mpp) as slide:
                windows += _of_image(slide, one, region, classes, scale, context, allowed, rng)
        except ImageError as error:
            raise InputError(f"{one.path}: {error}.") from error
    return windows


def _of_image(
    slide: Slide,
    one: Annotated,
    region: BaseGeometry,
    classes: list[str],
    scale: Scale,
    context: int,
    allowed: int,
    rng: np.random.Generator,
) -> list[Window]:
    step, tissue = scale.of_image(one.mpp, one.is_slide), find_tissue(slide)
    tree, reach = shapely.STRtree([shape for _, shape in one.objects]), _SIDE * step
    cells = [
        shapely.box(x, y, x + reach, y + reach)
        for y in np.arange(0, one.height, reach)
        for x in np.arange(0, one.width, reach)
    ]
    cells = [cell for cell in cells if cell.intersection(region).area > 0]
    if not cells:
        return []
    marked = np.array([len(tree.query(cell)) > 0 for cell in cells])
    filled = np.array(
        [len(cells) == 1 or tissue.share((cell.bounds[0], cell.bounds[1], reach, reach)) > 0.02 for cell in cells]
    )
    plain = rng.permutation(np.flatnonzero(filled & ~marked))
    chosen = rng.permutation(np.flatnonzero(marked))[: max(allowed * 3 // 4, allowed - len(plain))]
    windows = []
    for index in [*chosen, *plain][:allowed]:
        x0, y0, x1, y1 = cells[index].buffer(context * step, join_style="mitre").bounds
        x0, y0 = max(x0, 0), max(y0, 0)
        width, height = (max(1, round(length / step)) for length in (min(x1, one.width) - x0, min(y1, one.height) - y0))
        near = [one.objects[i] for i in sorted(tree.query(shapely.box(x0, y0, x1, y1)))]
        planes = np.zeros((4, height, width), np.uint8)
        planes[STATUS] = KNOWN if one.complete else UNSURE
        for name, shape in sorted(near, key=lambda outline: -outline.shape.area):
            inset = min(_CORE_INSET * scale.diameter * step, shape.area / shape.length)
            paint(planes[CLASS], [shape], classes.index(name) + 1, (x0, y0), step)
            paint(planes[CORE], [shape.buffer(-inset, 2)], 1, (x0, y0), step)
            paint(
                planes[STATUS],
                [] if one.complete else [shape.buffer(_KNOWN_RING * scale.diameter * step, 2)],
                KNOWN,
                (x0, y0),
                step,
            )
        paint(planes[3], [region], 1, (x0, y0), step)
        planes[STATUS] *= planes[3]
        centres = shapely.get_coordinates([shape.point_on_surface() for _, shape in near])
        anywhere = rng.uniform(
            cells[index].bounds[:2],
            np.minimum(cells[index].bounds[2:], (one.width, one.height)),
            (max(8, width * height // 4000), 2),
        )
        on_tissue = [tissue.share((x, y, 1, 1)) > 0 or rng.random() < 0.1 for x, y in anywhere]
        own = cells[index] & region
        points = ((xy[shapely.intersects_xy(own, *xy.T)] - (x0, y0)) / step for xy in (centres, anywhere[on_tissue]))
        pixels = slide.read((x0, y0, width * step, height * step), (width, height))
        windows.append(Window(pixels, np.dstack(list(planes[:3])), *points))
    return windows
