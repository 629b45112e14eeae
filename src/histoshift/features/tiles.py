"""The one tiler: from an image file to what a network takes."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from histoshift.errors import ImageError
from histoshift.executor import batched, imap
from histoshift.histology.copies import fingerprint
from histoshift.histology.quality import appearance
from histoshift.histology.stain import Stains, macenko
from histoshift.histology.tissue import find_tissue
from histoshift.io.arrays import Arrays
from histoshift.io.images.opening import measure_slide, open_slide
from histoshift.io.images.photos import resize
from histoshift.io.images.slide import Picture, Slide, no_resolution
from histoshift.networks.weights import EncoderSpec

#: With no scale to go by, an image with no side over this many pixels is one tile.
LARGEST_TILE = 1024
#: The side of a tile where nothing else sets it.
DEFAULT_MICRONS, DEFAULT_PIXELS = 256.0, 448.0
MAX_TILES = 200_000
_LEAST_TISSUE = 0.25
_AT_ONCE = 16
_STORED = ("microns", "pixels", "mpp", "most", "whole", "usual_mpp", "assumed")


@dataclass(frozen=True)
class Tiling:
    """A tile's side in ``microns`` for images that have a scale, and in ``pixels`` for those that have none.

    ``mpp`` is the user's scale for images with none of their own in the sheet. ``usual_mpp`` is taken only where the
    file has none either. ``most`` caps the tiles an image.
    If ``pixels`` is only ``assumed`` from the size of small images, it is no guide to a slide.
    With ``whole``, every image is squeezed into one tile, as the UDALSP paper does.
    """

    microns: float | None = None
    pixels: float | None = None
    mpp: float | None = None
    most: int | None = None
    whole: bool = False
    usual_mpp: float | None = None
    assumed: bool = False

    def to_stored(self) -> dict[str, Any]:
        """As a model and a record hold it."""
        return dict(zip(_STORED, astuple(self), strict=True))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Tiling":
        return cls(*(stored[key] for key in _STORED))

    def for_new_images(self, mpp: float | None) -> "Tiling":
        """A saved tiling for later images. The scale given at the time now counts only for files that have none."""
        return replace(self, mpp=mpp, usual_mpp=self.mpp)

    def describe(self, job: tuple[Path, float | None]) -> list:
        """All that decides the tiles of a (path, mpp), so that a small image has one cache entry for every tiling."""
        try:
            longest, mpp = measure_slide(*job)
        except ImageError:
            return []
        mpp = mpp or self.usual_mpp
        small = longest <= LARGEST_TILE and not (self.microns and mpp)
        return [mpp] if small else [mpp, self.microns, self.pixels, self.most, self.whole, self.assumed]

    def side(self, slide: Slide) -> float | None:
        """A tile's side in this image's pixels, or ``None`` if the image is one tile."""
        longest = max(slide.width, slide.height)
        if self.whole and slide.is_slide:
            raise ImageError("a whole slide cannot be squeezed into one tile; cut it into tiles, or train no network")
        if self.microns and slide.mpp:
            side = self.microns / slide.mpp
        elif self.whole or longest <= LARGEST_TILE:
            return None
        elif self.assumed and slide.is_slide:
            raise (
                no_resolution()
                if self.microns
                else ImageError("the model has no scale for a slide; adapt to slides, or give --source-mpp")
            )
        elif self.pixels or slide.mpp:
            side = self.pixels or DEFAULT_MICRONS / (slide.mpp or 1)
        elif slide.is_slide:
            raise no_resolution()
        else:
            side = DEFAULT_PIXELS
        return min(max(side, 16), slide.width, slide.height) if longest > 1.5 * side else None


WHOLE = Tiling(whole=True)


def tile_boxes(slide: Slide, side: float | None, most: int | None) -> np.ndarray:
    """``(tiles, 4)`` x, y, width and height: an even grid over the image, less the tiles with little tissue."""
    if side is None:
        return np.array([[0, 0, slide.width, slide.height]])
    tissue, side = find_tissue(slide), round(side)
    xs, ys = (
        np.linspace(0, n - side, math.ceil(n / side - 0.02)).round().astype(int) for n in (slide.width, slide.height)
    )
    if len(xs) * len(ys) > 10 * MAX_TILES:
        raise ImageError(f"tiles of {side} pixels would be over the limit of {MAX_TILES:,} an image; check its scale")
    boxes = np.array([(x, y, side, side) for y in ys for x in xs])
    shares = np.array([tissue.share(tuple(box)) for box in boxes])
    boxes = boxes[shares >= min(_LEAST_TISSUE, shares.max())] if shares.any() else boxes[:1]
    if len(boxes) > MAX_TILES and not most:
        raise ImageError(f"it has over the limit of {MAX_TILES:,} tiles of tissue; check its scale")
    return boxes[np.sort(np.random.default_rng(0).permutation(len(boxes))[:most])]


def network_input(image: np.ndarray, spec: EncoderSpec) -> np.ndarray:
    """An image at the encoder's size, and in its reference stain if it has one."""
    pixels = resize(image, spec.size, spec.size, spec.interpolation)
    return macenko(pixels, Stains.from_list(spec.stain)) if spec.stain else pixels


def read_tile(slide: Slide, box: np.ndarray, least: int) -> np.ndarray:
    """A photo's own pixels in a box. From a slide, a level with at least ``least`` pixels a side."""
    x, y, width, height = map(int, box)
    if isinstance(slide, Picture):
        return slide.pixels[y : y + height, x : x + width]
    shrink = max(1, min(width, height) / least)
    return slide.read((x, y, width, height), (round(width / shrink), round(height / shrink)))


def load_tiles(
    job: tuple[Path, float | None], tiling: Tiling, spec: EncoderSpec | None
) -> Iterator[Arrays | ImageError]:
    """For a (path, mpp), yield each tile's measures and, given an encoder, its ``pixels``; or end with an error.

    The first tile is ready when this returns, and so are all of a photo's. A slide's are read as they are asked for.
    """
    tiles = _tiles(*job, tiling, spec)
    ready = next(tiles)

    def rest() -> Iterator[Arrays | ImageError]:
        yield from ready
        for chunk in tiles:
            yield from chunk

    return rest()


def _tiles(path: Path, mpp: float | None, tiling: Tiling, spec: EncoderSpec | None) -> Iterator[list]:
    def tile(box: np.ndarray) -> Arrays:
        image = read_tile(slide, box, spec.size if spec else 224)
        measures = shared | {"appearance": appearance(image), "box": box}
        return measures | ({"pixels": network_input(image, spec)} if spec else {})

    try:
        with open_slide(path, mpp) as slide:
            slide.mpp = slide.mpp or tiling.usual_mpp
            boxes = tile_boxes(slide, tiling.side(slide), tiling.most)
            whole = slide.pixels if isinstance(slide, Picture) else slide.overview(1024)
            shared = fingerprint(whole) | {"mpp": np.array(slide.mpp or np.nan)}
            if len(boxes) > 4 * _AT_ONCE:
                yield from imap(lambda chunk: list(map(tile, chunk)), batched(boxes, _AT_ONCE))
                return
            ready = list(map(tile, boxes))
        yield ready
    except ImageError as error:
        yield [error]
