"""Tile a target at the source's physical scale, estimating that scale where no file states it."""

import logging
import os
from pathlib import Path

import numpy as np

from histoshift.errors import ImageError
from histoshift.executor import imap
from histoshift.features.embedding import Embedder
from histoshift.features.tiles import LARGEST_TILE, Tiling, network_input, read_tile
from histoshift.histology.tissue import find_tissue
from histoshift.io.feature_files import Features
from histoshift.io.files import read_json
from histoshift.io.image_sets import HashedSet
from histoshift.io.images.opening import measure_slide, open_slide
from histoshift.io.outputs import is_output
from histoshift.methods.kernels import unit_rows
from histoshift.progress import track
from histoshift.runs.model_folder import DESCRIPTION, opened_model

log = logging.getLogger(__name__)

#: Tiles of a labelled slide or photo take its label, which is true of only some. No image gives more than this many.
SOURCE_TILES = 64
_IMAGES, _PLACES, _NEAREST = 8, 32, 5
# Half-octave steps from half of the encoder's input to eight times it.
_STEPS = 2.0 ** (np.arange(-2, 7) / 2)


def tiling_of(tiles: Features, mpp: float | None) -> Tiling:
    """The size of tiles that have been cut. ``mpp`` is for those that carry no scale."""
    if "box" not in tiles.extras:
        return Tiling()
    sides = np.sqrt(tiles.extras["box"][:, 2:].prod(axis=1, dtype=float))
    scales = tiles.extras.get("mpp", np.full(len(sides), np.nan))
    microns = sides * np.where(np.isnan(scales), mpp or np.nan, scales)
    return Tiling(float(np.nanmedian(microns)) if np.isfinite(microns).any() else None, float(np.median(sides)))


def target_tiling(
    source: Features, source_mpp: float | None, target: HashedSet, mpp: float | None, embedder: Embedder
) -> tuple[Tiling, bool]:
    """How to cut a target that has been hashed, and whether that rests on an estimate."""
    microns, jobs = tiling_of(source, source_mpp).microns, list(zip(target.paths, target.mpps(mpp), strict=True))
    jobs = [jobs[row] for row in np.argsort(target.hashes, kind="stable")]
    unscaled = []
    for job, size in zip(jobs, imap(_size, jobs), strict=True):
        if size and size[0] > LARGEST_TILE and not (microns and size[1]):
            unscaled.append((job, size[1]))
        if len(unscaled) == _IMAGES:
            break
    if not unscaled:
        return Tiling(microns, None, mpp), False
    # Where the images have scales, the estimate is made in microns, so that their objectives may differ.
    scales = [own for _, own in unscaled if own]
    unit = float(np.median(scales)) if len(scales) == len(unscaled) else None
    side = estimate_side(source.values, [(job, unit / own if unit and own else 1) for job, own in unscaled], embedder)
    log.info("The sites' scales are not both known. Tiles of %.0f pixels look most like the source's.", side)
    return Tiling(side * unit if unit else microns, side, mpp), True


def estimate_side(source: np.ndarray, images: list[tuple[tuple, float]], embedder: Embedder) -> float:
    """The side at which crops of these ((path, mpp), factor) images are most like their nearest source rows."""
    spec, rng, crops = embedder.encoder.spec, np.random.default_rng(0), []
    sides = spec.size * _STEPS
    for job, factor in images:
        try:
            with open_slide(*job) as slide:
                tissue, extent = find_tissue(slide), np.array([slide.width, slide.height])
                places = np.argwhere(tissue.mask)[:, ::-1] * tissue.scale
                for centre in rng.choice(places, -(-_PLACES // len(images))) if len(places) else []:
                    boxes = [
                        np.r_[(centre - side / 2).clip(0, extent - side), side, side]
                        for side in np.minimum(sides * factor, extent.min())
                    ]
                    crops += [network_input(read_tile(slide, box, spec.size), spec) for box in boxes]
        except ImageError:
            continue  # It is reported when its turn comes to be embedded.
    if not crops:
        return float(spec.size)
    features = np.stack(list(track(embedder.network.map(crops), "Estimating the scale", len(crops))))
    centre, spread = source.mean(axis=0), source.std(axis=0) + 1e-6
    cosines = unit_rows((features - centre) / spread) @ unit_rows((source - centre) / spread).T
    likeness = (
        np.sort(cosines, axis=1)[:, -_NEAREST:].reshape(-1, len(sides), min(_NEAREST, len(source))).mean(axis=(0, 2))
    )
    return float(sides[likeness.argmax()])


def _size(job: tuple) -> tuple[int, float | None] | None:
    try:
        return measure_slide(*job)
    except ImageError:
        return None


def saved_tiling(encoder: object) -> Tiling | None:
    """How a model cuts images, if ``encoder`` is a run."""
    if not isinstance(encoder, str | os.PathLike) or not is_output(Path(encoder).expanduser()):
        return None
    with opened_model(encoder) as folder:
        return Tiling.from_stored(read_json(folder / DESCRIPTION)["tiling"])
