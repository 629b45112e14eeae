"""Tile a target at the source's physical scale, estimating that scale where no file states it."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from histoshift.errors import ImageError
from histoshift.executor import imap
from histoshift.features.embedding import Embedder
from histoshift.features.tiles import (
    LARGEST_PHOTO,
    LARGEST_TILE,
    ImageFile,
    Tiling,
    image_files,
    network_input,
    read_tile,
)
from histoshift.histology.tissue import find_tissue
from histoshift.io.feature_files import Features
from histoshift.io.files import read_json
from histoshift.io.image_sets import HashedSet
from histoshift.io.images.opening import open_slide
from histoshift.io.images.slide import Slide
from histoshift.io.outputs import is_output
from histoshift.methods.kernels import unit_rows
from histoshift.networks.encoder_spec import EncoderSpec
from histoshift.progress import track
from histoshift.runs.model_folder import DESCRIPTION, opened_model

log = logging.getLogger(__name__)

#: Tiles of a labelled slide or photo take its label, which is true of only some. No image gives more than this many.
SOURCE_TILES = 64

# A scale is estimated from this many places in this many images, each compared with this many of the source's rows.
_PLACES = 32
_IMAGES = 8
_NEAREST = 5
#: The sides that are tried: half-octave steps from half of the encoder's input to eight times it.
_STEPS = 2.0 ** (np.arange(-2, 7) / 2)


def tiling_of(tiles: Features, mpp: float | None) -> Tiling:
    """The tiles that the network would see at the magnification of these. ``mpp`` is for those that carry no scale."""
    if "box" not in tiles.extras:
        return Tiling()
    sides = tiles.extras.get("crop", _field_sides(tiles))
    return Tiling(_median_microns(sides, tiles, mpp), float(np.median(sides)))


def target_tiling(
    source: Features, source_mpp: float | None, target: HashedSet, mpp: float | None, embedder: Embedder
) -> tuple[Tiling, bool]:
    """How to cut a target that has been hashed, and whether that rests on an estimate."""
    tiling = Tiling(microns=tiling_of(source, source_mpp).microns, mpp=mpp)
    if embedder.encoder.spec.recipe:
        tiling = replace(
            tiling,
            photo_pixels=LARGEST_PHOTO if _are_photos(source) else LARGEST_TILE,
            photo_microns=_median_microns(_field_sides(source), source, source_mpp) if tiling.microns else None,
        )

    unmatched = _unmatched_images(target, tiling)
    if not unmatched:
        return tiling, False

    # Where the images have scales, the estimate is made in microns, so that their objectives may differ.
    scales = [file.mpp for file in unmatched if file.mpp]
    usual_mpp = float(np.median(scales)) if len(scales) == len(unmatched) else None
    side = _estimated_side(source.values, unmatched, usual_mpp, embedder)
    log.info("The sites' scales are not both known. Tiles of %.0f pixels look most like the source's.", side)
    return replace(tiling, microns=side * usual_mpp if usual_mpp else tiling.microns, pixels=side), True


def lasting_tiling(
    used: Tiling | None, source: Features, target: Features, mpp: float | None, *, estimated: bool
) -> Tiling:
    """A tiling that will cut tomorrow's images as today's ``target`` was cut.

    ``used`` is ``None`` if the target came as features. ``mpp`` is the scale that the user gave for it.
    """
    found = tiling_of(target, mpp)
    was_cut = len(target.first) < len(target.owner)

    if used is None:
        used = Tiling()
        if "crop" in target.extras and not was_cut:
            longest = target.extras["box"][:, 2:].max()
            takes_photos = _are_photos(source) or _are_photos(target) or longest > LARGEST_TILE
            used = Tiling(photo_pixels=LARGEST_PHOTO if takes_photos else LARGEST_TILE)

    return replace(
        used,
        microns=used.microns or found.microns,
        pixels=used.pixels or found.pixels,
        mpp=mpp,
        assumed=not was_cut and not estimated,
    )


def saved_tiling(encoder: object) -> Tiling | None:
    """How a model cuts images, if ``encoder`` is a run."""
    if not isinstance(encoder, str | os.PathLike) or not is_output(Path(encoder).expanduser()):
        return None
    with opened_model(encoder) as folder:
        return Tiling.from_stored(read_json(folder / DESCRIPTION)["tiling"])


def _field_sides(tiles: Features) -> np.ndarray:
    """The side, in pixels, of a square as large as each row's field."""
    return np.sqrt(tiles.extras["box"][:, 2:].prod(axis=1, dtype=float))


def _median_microns(sides: np.ndarray, tiles: Features, mpp: float | None) -> float | None:
    scales = tiles.extras.get("mpp", np.full(len(sides), np.nan))
    microns = sides * np.where(np.isnan(scales), mpp or np.nan, scales)
    return float(np.nanmedian(microns)) if np.isfinite(microns).any() else None


def _are_photos(tiles: Features) -> bool:
    """Whether at least half of the rows are fields of two rows of crops."""
    if "crop" not in tiles.extras:
        return False
    shorter_sides = tiles.extras["box"][:, 2:].min(axis=1)
    return bool(np.mean(shorter_sides >= 2 * tiles.extras["crop"]) >= 0.5)


def _unmatched_images(target: HashedSet, tiling: Tiling) -> list[ImageFile]:
    """A few of the images that must be cut, but whose scale cannot be set against the source's.

    They are chosen by content, not by name or order, and carry their files' own scales.
    """
    files = image_files(target, tiling.mpp)
    files = [files[row] for row in np.argsort(target.hashes, kind="stable")]

    unmatched = []
    for file, slide in zip(files, imap(_measured, files), strict=True):
        if slide is None or tiling.keeps_photo(slide) or (tiling.microns and slide.mpp):
            continue
        if max(slide.width, slide.height) > LARGEST_TILE:
            unmatched.append(ImageFile(file.path, slide.mpp))
        if len(unmatched) == _IMAGES:
            break
    return unmatched


def _measured(file: ImageFile) -> Slide | None:
    try:
        return file.measured()
    except ImageError:
        return None


def _estimated_side(source: np.ndarray, files: list[ImageFile], usual_mpp: float | None, embedder: Embedder) -> float:
    """The side at which tiles of these images are most like their nearest source rows, in pixels of ``usual_mpp``."""
    spec = embedder.encoder.spec
    sides = spec.size * _STEPS
    places = -(-_PLACES // len(files))
    rng = np.random.default_rng(0)

    inputs = []
    for file in files:
        factor = usual_mpp / file.mpp if usual_mpp and file.mpp else 1
        try:
            inputs += _nested_inputs(file, sides * factor, places, spec, rng)
        except ImageError:
            continue  # It is reported when its turn comes to be embedded.
    if not inputs:
        return float(spec.size)

    outputs = np.stack(list(track(embedder.network.map(inputs), "Estimating the scale", len(inputs))))
    features = spec.mapped(outputs)

    centre = source.mean(axis=0)
    spread = source.std(axis=0) + 1e-6
    cosines = unit_rows((features - centre) / spread) @ unit_rows((source - centre) / spread).T
    nearest = np.sort(cosines, axis=1)[:, -_NEAREST:]
    likeness = nearest.reshape(-1, len(sides), nearest.shape[1]).mean(axis=(0, 2))
    return float(sides[likeness.argmax()])


def _nested_inputs(
    file: ImageFile, sides: np.ndarray, places: int, spec: EncoderSpec, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each of some random ``places`` on an image's tissue, a tile of each of these ``sides`` around it."""
    with open_slide(file.path, file.mpp) as slide:
        tissue = find_tissue(slide)
        on_tissue = np.argwhere(tissue.mask)[:, ::-1] * tissue.scale
        if not len(on_tissue):
            return []

        extent = np.array([slide.width, slide.height])
        inputs = []
        for centre in rng.choice(on_tissue, places):
            for side in np.minimum(sides, extent.min()):
                corner = (centre - side / 2).clip(0, extent - side)
                inputs.append(network_input(read_tile(slide, np.r_[corner, side, side], spec.size), spec))
        return inputs
