"""The "medium-level" data of stepwise fine-tuning, made from rough outlines or from no labels at all."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.features.nuclei import nucleus_mpp, separation_in
from histoshift.features.tiles import Tiling, tile_boxes
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.studies import Annotated, load_study, named_classes
from histoshift.io.files import write_bytes
from histoshift.io.image_sets import HashedSet, ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import encode_image
from histoshift.io.images.slide import Slide
from histoshift.progress import track

SIDE = 256
MOST_PATCHES = 6000
_MOST_AN_IMAGE = 400
_PATCH_MPP = 0.5

# A patch of tissue has at least the first share within its class. Under the second share of tissue, it is glass.
_PURE = 0.75
_GLASS = 0.1

# What a patch needs to be clustered by its nuclei.
_LEAST_NUCLEI = 8
_MOST_COVER = 0.7
_LEAST_COLOUR = 8

_LEAST_CLUSTERED = 10
_SCALE_SAMPLES = 32

Row = dict[str, Any]
#: Patches, each as its box (x, y, width, height) and its cells of the table.
Patches = Iterable[tuple[np.ndarray, Row]]
#: Chooses the patches of an image, given its row, its opened file and the most to choose.
Cutter = Callable[[int, Slide, int], Patches]


def tissue_patches(study: HashedSet, mpp: float | None, folder: Path) -> ImageSet:
    """Patches that lie mostly within one class of a study's outlines, and ``background`` ones of bare glass."""
    study, annotated = load_study(study, mpp)
    annotated = named_classes(annotated, {})
    return _write_patches(study, mpp, folder, lambda row, slide, most: _outlined(annotated[row], slide, most))


def _outlined(annotated: Annotated, slide: Slide, most: int) -> Patches:
    """Random patches from a grid that overlaps by half, as many for each class as for the background."""
    tissue = find_tissue(slide)
    rng = np.random.default_rng(0)

    side = int(min(SIDE * max(1, _PATCH_MPP / (slide.mpp or 1)), slide.width, slide.height))
    stride = max(1, side // 2)
    xs, ys = np.meshgrid(np.arange(0, slide.width - side + 1, stride), np.arange(0, slide.height - side + 1, stride))
    corners = np.column_stack([xs.ravel(), ys.ravel()])
    boxes = np.column_stack([corners, np.full_like(corners, side)])
    squares = shapely.box(*corners.T, *(corners + side).T)
    in_region = shapely.intersects(annotated.region, shapely.centroid(squares))

    def is_glass(index: int) -> bool:
        return tissue.share(tuple(boxes[index])) < _GLASS

    areas = _class_areas(annotated.objects)
    wanted = max(1, most // (len(areas) + 1))
    for label, area in areas.items():
        centred = in_region & shapely.contains_xy(area, *(corners + side / 2).T)
        shuffled = rng.permutation(np.flatnonzero(centred))
        pure = (index for index in shuffled if not is_glass(index) and (area & squares[index]).area >= _PURE * side**2)
        yield from ((boxes[index], {"label": label}) for index in islice(pure, wanted))

    glass = filter(is_glass, rng.permutation(np.flatnonzero(in_region)))
    yield from ((boxes[index], {"label": "background"}) for index in islice(glass, wanted))


def cell_patches(images: HashedSet, mpp: float | None, folder: Path, seed: int) -> ImageSet:
    """Patches in two clusters by their nuclei. One with a ``reason`` is labelled ``left out``."""
    common_mpp = _common_mpp(images, mpp)

    def cut(row: int, slide: Slide, most: int) -> Patches:
        image_mpp = nucleus_mpp(slide) if slide.mpp or slide.is_slide or common_mpp is None else common_mpp
        slide.mpp = image_mpp
        side = Tiling(microns=SIDE * max(image_mpp, _PATCH_MPP)).side(slide)
        return ((box, _measured(slide, box, image_mpp)) for box in tile_boxes(slide, side, most))

    patches = _write_patches(images, mpp, folder, cut)
    kept = patches.column("reason") == ""
    measures = patches.table.loc[kept, ["share", "per_mm2"]]
    if len(measures.drop_duplicates()) < _LEAST_CLUSTERED:
        raise InputError(
            f"{images.origin} gives only {kept.sum()} patches with stained nuclei. Give more H&E images in colour."
        )

    table = patches.table.assign(label="left out")
    table.loc[kept, "label"] = two_clusters(measures.to_numpy(float), seed)
    return replace(patches, table=table)


def _common_mpp(images: ImageSet, mpp: float | None) -> float | None:
    """One scale for all the images that have none: a guess for each would hide how the nuclei's sizes differ."""
    unscaled = [path for path, given in zip(images.paths, images.mpps(mpp), strict=True) if not given]
    stride = max(1, -(-len(unscaled) // _SCALE_SAMPLES))
    guesses = [guess for guess in imap(_guessed_mpp, unscaled[::stride]) if guess]
    return float(np.median(guesses)) if guesses else None


def _guessed_mpp(path: Path) -> float | None:
    try:
        with open_slide(path) as slide:
            return None if slide.mpp else nucleus_mpp(slide)
    except ImageError:
        return None


def _measured(slide: Slide, box: np.ndarray, mpp: float) -> Row:
    """The nuclei of one patch, and any ``reason`` to leave it out."""
    left, top, width, height = map(int, box)
    pixels, separation = separation_in(slide, (left, top, width, height), mpp)
    count = int(separation.labels.max())
    share = float(np.mean(separation.labels > 0))
    colour = np.ptp(pixels[::4, ::4], axis=2).mean()

    reason = ""
    if share > _MOST_COVER or colour < _LEAST_COLOUR:
        reason = "failed stain"
    elif count < _LEAST_NUCLEI:
        reason = "too few nuclei"

    return {
        "count": count,
        "share": share,
        "per_mm2": 1e6 * count / (width * height * mpp**2),
        "reason": reason,
        "patch_mpp": mpp * max(1, width / SIDE),
    }


def clustered(cells: ImageSet) -> ImageSet:
    """Those of ``cell_patches`` that were not left out."""
    return cells.subset(cells.column("reason") == "")


def two_clusters(measures: np.ndarray, seed: int) -> np.ndarray:
    """k-means on each patch's (area, count), standardised so that area alone does not decide."""
    model = KMeans(2, n_init=10, random_state=seed).fit(scale(measures))
    return np.where(model.labels_ == model.cluster_centers_[:, 1].argmax(), "more nuclei", "fewer nuclei")


def _class_areas(outlines: list[Outline]) -> dict[str, shapely.Geometry]:
    """Where classes overlap, the smaller outline wins: people draw a tumour inside a rough outline of stroma."""
    tree = shapely.STRtree([shape for _, shape in outlines])
    parts = defaultdict(list)
    for name, shape in outlines:
        near = (outlines[index] for index in tree.query(shape))
        winners = [other for other_name, other in near if other_name != name and other.area <= shape.area]
        parts[name].append(shape.difference(shapely.union_all(winners)))
    return {name: shapely.union_all(parts[name]) for name in sorted(parts)}


def _write_patches(images: HashedSet, mpp: float | None, folder: Path, cut: Cutter) -> ImageSet:
    """Write what ``cut`` chooses of each image as PNG files. A patch's case is its image's, or else its image."""
    rows = np.argsort(images.hashes, kind="stable")[:MOST_PATCHES].tolist()
    most = min(_MOST_AN_IMAGE, MOST_PATCHES // len(rows))
    paths = images.paths
    mpps = images.mpps(mpp)
    names = images.column("image")
    cases = images.column("case")

    def of_image(row: int) -> list[Row] | ImageError:
        origin = {"from": names[row], "case": cases[row] or names[row]}
        try:
            with open_slide(paths[row], mpps[row]) as slide:
                return [
                    {"image": _write_patch(slide, box, folder, images.hashes[row])} | origin | cells
                    for box, cells in cut(row, slide, most)
                ]
        except ImageError as error:
            return error

    patches: list[Row] = []
    unreadable = {}
    unused = dict.fromkeys(set(range(len(images))) - set(rows), f"past the limit of {MOST_PATCHES:,} images a step")
    for result, row in zip(track(imap(of_image, rows), f"Cutting {images.origin.name}", len(rows)), rows, strict=True):
        if isinstance(result, ImageError):
            unreadable[row] = str(result)
        elif result:
            patches += result
        else:
            unused[row] = "it gives no patch"

    if not patches:
        images.skip(unreadable)  # If no image could be read, this says why.
        raise InputError(f"{images.origin} gives no patch of {SIDE} pixels within one class. Draw larger outlines.")
    table = pd.DataFrame(patches).drop_duplicates("image", ignore_index=True)
    return ImageSet(images.origin, folder, table, lost=images.skip(unused | unreadable).lost)


def _write_patch(slide: Slide, box: np.ndarray, folder: Path, digest: str) -> str:
    """Save a box at most ``SIDE`` wide, and return its file's name. ``digest`` is the image's hash."""
    left, top, width, height = box
    shrink = max(1, width / SIDE)
    size = round(width / shrink), max(1, round(height / shrink))

    name = f"{digest[:16]}-{left}-{top}.png"
    write_bytes(folder / name, encode_image(slide.read(tuple(box), size)))
    return name
