"""The one tiler: from an image file to what a network takes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from histoshift.errors import ImageError
from histoshift.executor import batched, imap
from histoshift.features.crops import crop_side, field_crops, standard_colour, without_glass
from histoshift.histology.copies import fingerprint
from histoshift.histology.quality import appearance
from histoshift.histology.stain import Stains, macenko
from histoshift.histology.tissue import find_tissue
from histoshift.io.arrays import Arrays
from histoshift.io.image_sets import ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import picture_size, resize
from histoshift.io.images.slide import PHOTO_PIXELS, Picture, Slide, no_resolution
from histoshift.io.images.suffixes import SLIDE_SUFFIXES, TIFF_SUFFIXES
from histoshift.networks.encoder_spec import EncoderSpec

#: With no scale to go by, an image with no side over this many pixels is one tile.
LARGEST_TILE = 1024
#: The same for a photo, if the encoder views it as several crops.
LARGEST_PHOTO = 2600
#: The side of a tile where nothing else sets it.
DEFAULT_MICRONS = 256.0
DEFAULT_PIXELS = 448.0
MAX_TILES = 200_000

#: An image is cut only if it is this many times as long as a tile.
_WORTH_CUTTING = 1.5
_SMALLEST_TILE = 16
_LEAST_TISSUE = 0.25
_AT_ONCE = 16
#: The resolution at which a tile is read when no encoder will see it.
_SURVEY_SIDE = 224


class ImageFile(NamedTuple):
    """An image's file, and the microns a pixel that the user gave for it."""

    path: Path
    mpp: float | None

    def measured(self) -> Slide:
        """Its size and scale, with no pixels to read. A JPEG or PNG is not decoded for this."""
        is_plain = self.path.suffix.lower() not in SLIDE_SUFFIXES + TIFF_SUFFIXES
        if is_plain and (size := picture_size(self.path)):
            slide = Slide(*size, [1.0], None, is_slide=math.prod(size) > PHOTO_PIXELS)
            slide.mpp = self.mpp
            return slide
        with open_slide(self.path, self.mpp) as slide:
            return slide


def image_files(images: ImageSet, mpp: float | None) -> list[ImageFile]:
    """``mpp`` is for the images that have none in their sheet."""
    return [ImageFile(path, scale) for path, scale in zip(images.paths, images.mpps(mpp), strict=True)]


@dataclass(frozen=True)
class Tiling:
    """How images are cut into tiles. Models and records store these fields by name.

    Attributes
    ----------
    microns, pixels
        A tile's side in images that have a scale, and in those that have none.
    mpp
        The user's scale, for images that have none in their sheet.
    most
        The most tiles an image.
    whole
        Every image is one tile, as in the UDALSP paper.
    usual_mpp
        The scale of images whose files have none either.
    assumed
        ``pixels`` is only the size of some small images, and so is no guide to a slide.
    photo_pixels
        A photo with no side over this is left whole, whatever ``microns`` and ``pixels`` say.
        It is set only for an encoder that views a photo as several crops.
    photo_microns
        The side of the source's fields. A photo that has a scale is judged by this instead of ``photo_pixels``.
    """

    microns: float | None = None
    pixels: float | None = None
    mpp: float | None = None
    most: int | None = None
    whole: bool = False
    usual_mpp: float | None = None
    assumed: bool = False
    photo_pixels: int | None = None
    photo_microns: float | None = None

    def to_stored(self) -> dict[str, Any]:
        """As a model and a record hold it."""
        stored = asdict(self)
        if self.photo_pixels is None:
            del stored["photo_pixels"], stored["photo_microns"]
        return stored

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Tiling":
        return cls(**stored)

    def for_new_images(self, mpp: float | None) -> "Tiling":
        """A saved tiling for later images. The scale given at the time now counts only for files that have none."""
        return replace(self, mpp=mpp, usual_mpp=self.mpp)

    def for_encoder(self, spec: EncoderSpec) -> "Tiling":
        """Where no size is asked for, an encoder that views a photo as several crops leaves photos whole."""
        if spec.recipe and not (self.microns or self.pixels or self.photo_pixels):
            return replace(self, photo_pixels=LARGEST_PHOTO)
        return self

    def describe(self, file: ImageFile) -> list:
        """All that decides a file's tiles, so that tilings which cut it alike share one cache entry."""
        try:
            slide = file.measured()
            slide.mpp = slide.mpp or self.usual_mpp
            side = self.side(slide)
        except ImageError:
            return []
        return [slide.mpp] if side is None else [slide.mpp, side, self.most]

    def side(self, slide: Slide) -> float | None:
        """A tile's side in this image's pixels, or ``None`` if the image is one tile."""
        if self.whole and slide.is_slide:
            raise ImageError("a whole slide cannot be squeezed into one tile; cut it into tiles, or train no network")
        if self.keeps_photo(slide):
            return None

        longest = max(slide.width, slide.height)
        if self.microns and slide.mpp:
            side = self.microns / slide.mpp
        elif self.whole or longest <= LARGEST_TILE:
            return None
        else:
            side = self._unmatched_side(slide)

        if longest <= _WORTH_CUTTING * side:
            return None
        return min(max(side, _SMALLEST_TILE), slide.width, slide.height)

    def keeps_photo(self, slide: Slide) -> bool:
        """Whether this is a photo that is left whole."""
        if slide.is_slide or self.photo_pixels is None:
            return False
        longest = max(slide.width, slide.height)
        if self.photo_microns and slide.mpp:
            return longest * slide.mpp <= _WORTH_CUTTING * self.photo_microns
        return longest <= self.photo_pixels

    def _unmatched_side(self, slide: Slide) -> float:
        """A tile's side in a large image, where the image or this tiling has no scale."""
        if self.assumed and slide.is_slide:
            if self.microns:
                raise no_resolution()
            raise ImageError("the model has no scale for a slide; adapt to slides, or give --source-mpp")

        if self.pixels:
            return self.pixels
        if slide.mpp:
            return DEFAULT_MICRONS / slide.mpp
        if slide.is_slide:
            raise no_resolution()
        return DEFAULT_PIXELS


WHOLE = Tiling(whole=True)


def tile_boxes(slide: Slide, side: float | None, most: int | None) -> np.ndarray:
    """``(tiles, 4)`` x, y, width and height: an even grid over the image, less the tiles with little tissue."""
    if side is None:
        return np.array([[0, 0, slide.width, slide.height]])

    tissue = find_tissue(slide)
    boxes = _even_grid(slide, round(side))
    shares = np.array([tissue.share(tuple(box)) for box in boxes])
    boxes = boxes[shares >= min(_LEAST_TISSUE, shares.max())] if shares.any() else boxes[:1]
    if len(boxes) > MAX_TILES and not most:
        raise ImageError(f"it has over the limit of {MAX_TILES:,} tiles of tissue; check its scale")

    chosen = np.random.default_rng(0).permutation(len(boxes))[:most]
    return boxes[np.sort(chosen)]


def _even_grid(slide: Slide, side: int) -> np.ndarray:
    def starts(length: int) -> np.ndarray:
        count = math.ceil(length / side - 0.02)  # A sliver at the edge is not worth another tile.
        return np.linspace(0, length - side, count).round().astype(int)

    xs, ys = starts(slide.width), starts(slide.height)
    if len(xs) * len(ys) > 10 * MAX_TILES:
        raise ImageError(f"tiles of {side} pixels would be over the limit of {MAX_TILES:,} an image; check its scale")
    return np.array([(x, y, side, side) for y in ys for x in xs])


def network_input(image: np.ndarray, spec: EncoderSpec) -> np.ndarray:
    """An image as one input of the encoder: at its size, and in its colours."""
    pixels = resize(image, spec.size, spec.size, spec.interpolation)
    if spec.stain:
        pixels = macenko(pixels, Stains.from_list(spec.stain))
    return standard_colour(pixels) if spec.recipe else pixels


def read_tile(slide: Slide, box: np.ndarray, least: int) -> np.ndarray:
    """A photo's own pixels in a box. From a slide, a level with at least ``least`` pixels a side."""
    x, y, width, height = map(int, box)
    if isinstance(slide, Picture):
        return slide.pixels[y : y + height, x : x + width]
    shrink = max(1, min(width, height) / least)
    return slide.read((x, y, width, height), (round(width / shrink), round(height / shrink)))


def load_tiles(file: ImageFile, tiling: Tiling, spec: EncoderSpec | None) -> Iterator[Arrays | ImageError]:
    """Yield each tile's measures and, given an encoder, its stack of ``inputs``; or end with an error.

    The first tile is ready when this returns, and so are all of a photo's. A slide's are read as they are asked for.
    """
    chunks = _chunks_of_tiles(file, tiling, spec)
    ready = next(chunks)

    def tiles() -> Iterator[Arrays | ImageError]:
        yield from ready
        for chunk in chunks:
            yield from chunk

    return tiles()


def _chunks_of_tiles(file: ImageFile, tiling: Tiling, spec: EncoderSpec | None) -> Iterator[list]:
    try:
        with open_slide(file.path, file.mpp) as slide:
            slide.mpp = slide.mpp or tiling.usual_mpp
            side = tiling.side(slide)
            boxes = tile_boxes(slide, side, tiling.most)

            overview = slide.pixels if isinstance(slide, Picture) else slide.overview(1024)
            of_image = fingerprint(overview) | {"mpp": np.array(slide.mpp or np.nan)}

            def load(chunk: Any) -> list[Arrays]:
                return [of_image | _tile(slide, box, spec, is_whole=side is None) for box in chunk]

            if len(boxes) > 4 * _AT_ONCE:
                yield from imap(load, batched(boxes, _AT_ONCE))
                return
            ready = load(boxes)
        yield ready
    except ImageError as error:
        yield [error]


def _tile(slide: Slide, box: np.ndarray, spec: EncoderSpec | None, *, is_whole: bool) -> Arrays:
    """With a recipe, the arrays include ``crop``: the side, in the image's pixels, that one input covers."""
    if spec and spec.recipe and is_whole:
        image = read_tile(slide, box, LARGEST_PHOTO)
        crops = without_glass(field_crops(image, spec.size, spec.interpolation))
        side = crop_side(slide.width, slide.height)
    else:
        image = read_tile(slide, box, spec.size if spec else _SURVEY_SIDE)
        crops = [image]
        side = box[2]

    arrays = {"appearance": appearance(image), "box": box}
    if spec:
        arrays["inputs"] = np.stack([network_input(crop, spec) for crop in crops])
    if spec and spec.recipe:
        arrays["crop"] = np.array(side, np.float64)
    return arrays
