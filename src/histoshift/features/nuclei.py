"""From an image file to its nuclei, a tile at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import shapely

from histoshift.errors import ImageError
from histoshift.executor import imap
from histoshift.histology.nuclei import Separation, contours, estimate_mpp, separate
from histoshift.histology.tissue import Tissue, find_tissue
from histoshift.io.annotations.shapes import polygons_of
from histoshift.io.arrays import Arrays
from histoshift.io.images.opening import is_small, open_slide
from histoshift.io.images.slide import Slide, no_resolution
from histoshift.progress import track

_WORKING_MPP = 0.5
_COARSEST_MPP = 4.0
_TILE = 1024
_HALO_MICRONS = 60
_SAMPLE_SIDE = 512
_AT_ONCE = 50_000


def nucleus_mpp(slide: Slide) -> float:
    """The image's scale or, for a tile or a photo that has none, the one that the size of its nuclei suggests."""
    if slide.mpp and slide.mpp > _COARSEST_MPP:
        raise ImageError(f"at {slide.mpp:.3g} microns a pixel, nuclei are too small to see; check its scale")
    if slide.mpp:
        return slide.mpp
    if slide.is_slide:
        raise no_resolution()

    shrink = max(1, min(slide.width, slide.height) // (2 * _SAMPLE_SIDE))
    width, height = (min(length // shrink, _SAMPLE_SIDE) for length in (slide.width, slide.height))
    left = (slide.width - width * shrink) // 2
    top = (slide.height - height * shrink) // 2
    middle = slide.read((left, top, width * shrink, height * shrink), (width, height))
    return estimate_mpp(middle) / shrink


def separation_in(slide: Slide, box: tuple[int, int, int, int], mpp: float) -> tuple[np.ndarray, Separation]:
    """A box's pixels at the working resolution, and the separation of its nuclei."""
    shrink = _shrink(mpp)
    width, height = (max(1, length // shrink) for length in box[2:])
    pixels = slide.read((*box[:2], width * shrink, height * shrink), (width, height))
    return pixels, separate(pixels, mpp * shrink)


def count_nuclei(job: tuple[Path, float | None], tile: int = _TILE) -> Arrays | ImageError:
    """For a (path, mpp): every outline's ``points`` in the image's pixels, and the ``lengths`` of the outlines.

    ``image`` holds the scale that was used, whether it was known and not guessed, and the tissue's area.
    """
    try:
        with open_slide(*job) as slide:
            mpp = nucleus_mpp(slide)
            tissue = find_tissue(slide)

            side = tile * _shrink(mpp)
            corners = [(x, y) for y in range(0, slide.height, side) for x in range(0, slide.width, side)]
            if slide.is_slide:
                corners = [(x, y) for x, y in corners if tissue.share((x, y, side, side))]

            tiles = imap(partial(_tile_nuclei, slide, tissue, mpp, side), corners)
            found = list(track(tiles, job[0].name, len(corners)))
    except ImageError as error:
        return error

    return {
        "points": np.concatenate([np.zeros((0, 2), np.int32), *(nuclei["points"] for nuclei in found)]),
        "lengths": np.concatenate([np.zeros(0, np.int32), *(nuclei["lengths"] for nuclei in found)]),
        "image": np.array([mpp, bool(slide.mpp), tissue.area]),
    }


def _tile_nuclei(slide: Slide, tissue: Tissue, mpp: float, side: int, corner: tuple[int, int]) -> Arrays:
    """The nuclei whose first point lies in one tile. It is read with a border wider than any filter sees."""
    shrink = _shrink(mpp)
    halo = round(_HALO_MICRONS / mpp / shrink) * shrink
    left, top = (max(0, edge - halo) for edge in corner)
    right = min(slide.width, corner[0] + side + halo)
    bottom = min(slide.height, corner[1] + side + halo)

    _, separation = separation_in(slide, (left, top, right - left, bottom - top), mpp)
    rings = contours(separation.labels)

    starts = np.array([ring[0] for ring in rings]).reshape(-1, 2) * shrink + (left, top)
    in_tile = ((starts >= corner) & (starts < np.add(corner, side))).all(axis=1)
    if slide.is_slide:
        in_tile &= tissue.holds(starts)
    rings = [rings[index] for index in np.flatnonzero(in_tile)]

    points = np.vstack([np.zeros((0, 2), np.int32), *rings]) * shrink + np.array([left, top], np.int32)
    return {"points": points, "lengths": np.array([len(ring) for ring in rings], np.int32)}


def nucleus_counter() -> Callable[[list], Iterator[Arrays | ImageError]]:
    """Small images are counted side by side. A large one's tiles already keep every core busy."""

    def count(jobs: list) -> Iterator[Arrays | ImageError]:
        for small, alike in groupby(jobs, is_small):
            yield from (imap if small else map)(count_nuclei, alike)

    return count


def nucleus_shapes(found: Arrays) -> Iterator[np.ndarray]:
    """The outlines as valid polygons, in arrays of bounded length."""
    ends = np.r_[0, np.cumsum(found["lengths"])]
    for first in range(0, len(ends) - 1, _AT_ONCE):
        lengths = found["lengths"][first : first + _AT_ONCE]
        points = found["points"][ends[first] : ends[first + len(lengths)]]
        shapes = shapely.polygons(shapely.linearrings(points, indices=np.repeat(np.arange(len(lengths)), lengths)))

        for index in np.flatnonzero(~shapely.is_valid(shapes)):
            shapes[index] = max(polygons_of(shapes[index]), key=lambda part: part.area)
        yield shapes


def _shrink(mpp: float) -> int:
    """A whole factor, so that no tile's pixels are resampled differently from its neighbour's."""
    return max(1, round(_WORKING_MPP / mpp))
