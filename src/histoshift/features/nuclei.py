"""From an image file to its nuclei, a tile at a time."""

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import shapely

from histoshift.errors import ImageError
from histoshift.executor import imap
from histoshift.histology.nuclei import Separation, contours, estimate_mpp, separate
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import polygons_of
from histoshift.io.arrays import Arrays
from histoshift.io.images.opening import is_small, open_slide
from histoshift.io.images.slide import Slide, no_resolution
from histoshift.progress import track

_WORKING_MPP, _COARSEST_MPP = 0.5, 4.0
_TILE, _HALO_MICRONS = 1024, 60
_SEEN = 512
_AT_ONCE = 50_000


def nucleus_mpp(slide: Slide) -> float:
    """The image's scale or, for a tile or a photo that has none, the one that the size of its nuclei suggests."""
    if slide.mpp and slide.mpp > _COARSEST_MPP:
        raise ImageError(f"at {slide.mpp:.3g} microns a pixel, nuclei are too small to see; check its scale")
    if slide.mpp:
        return slide.mpp
    if slide.is_slide:
        raise no_resolution()
    shrink = max(1, min(slide.width, slide.height) // (2 * _SEEN))
    width, height = (min(length // shrink, _SEEN) for length in (slide.width, slide.height))
    box = (slide.width - width * shrink) // 2, (slide.height - height * shrink) // 2, width * shrink, height * shrink
    return estimate_mpp(slide.read(box, (width, height))) / shrink


def steps_in(slide: Slide, box: tuple[int, int, int, int], mpp: float) -> tuple[np.ndarray, Separation]:
    """A box's pixels at the working resolution, and the steps that find its nuclei."""
    shrink = _shrink(mpp)
    width, height = (max(1, length // shrink) for length in box[2:])
    pixels = slide.read((*box[:2], width * shrink, height * shrink), (width, height))
    return pixels, separate(pixels, mpp * shrink)


def count_nuclei(job: tuple[Path, float | None], tile: int = _TILE) -> Arrays | ImageError:
    """For a (path, mpp): every outline's ``points`` in the image's pixels, and the ``lengths`` of the outlines.

    A nucleus belongs to the tile that holds its first point. Each tile is read with a border wider than any step sees.
    """
    try:
        with open_slide(*job) as slide:
            mpp, tissue = nucleus_mpp(slide), find_tissue(slide)
            shrink = _shrink(mpp)
            side, halo = tile * shrink, round(_HALO_MICRONS / mpp / shrink) * shrink
            corners = [(x, y) for y in range(0, slide.height, side) for x in range(0, slide.width, side)]
            corners = [(x, y) for x, y in corners if not slide.is_slide or tissue.share((x, y, side, side))]

            def of_tile(corner: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
                left, top = (max(0, edge - halo) for edge in corner)
                right, bottom = min(slide.width, corner[0] + side + halo), min(slide.height, corner[1] + side + halo)
                rings = contours(steps_in(slide, (left, top, right - left, bottom - top), mpp)[1].labels)
                starts = np.array([ring[0] for ring in rings]).reshape(-1, 2) * shrink + (left, top)
                own = ((starts >= corner) & (starts < np.add(corner, side))).all(axis=1)
                if slide.is_slide:
                    own &= tissue.holds(starts)
                rings = [rings[index] for index in np.flatnonzero(own)]
                points = np.vstack([np.zeros((0, 2), np.int32), *rings]) * shrink + np.array([left, top], np.int32)
                return points, np.array(list(map(len, rings)), np.int32)

            tiles = imap(of_tile, corners)
            found = [(np.zeros((0, 2), np.int32), np.zeros(0, np.int32)), *track(tiles, job[0].name, len(corners))]
    except ImageError as error:
        return error
    points, lengths = map(np.concatenate, zip(*found, strict=True))
    return {"points": points, "lengths": lengths, "image": np.array([mpp, bool(slide.mpp), tissue.area])}


def nucleus_counter() -> Callable[[list], Iterator[Arrays | ImageError]]:
    """Small images are counted side by side. A large one's tiles already keep every core busy."""

    def count(jobs: list) -> Iterator[Arrays | ImageError]:
        for small, run in groupby(jobs, is_small):
            yield from (imap if small else map)(count_nuclei, run)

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
