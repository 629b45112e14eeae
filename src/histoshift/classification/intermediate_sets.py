"""The "medium-level" data of stepwise fine-tuning, made from rough outlines or from no labels at all."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.features.nuclei import nucleus_mpp, steps_in
from histoshift.features.tiles import Tiling, tile_boxes
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.studies import load_study, named_classes
from histoshift.io.files import write_bytes
from histoshift.io.image_sets import HashedSet, ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import encode_image
from histoshift.io.images.slide import Slide
from histoshift.progress import track

SIDE, MOST_PATCHES = 256, 6000
_PATCH_MPP, _MOST_AN_IMAGE = 0.5, 400
_PURE, _GLASS = 0.75, 0.1
_LEAST_NUCLEI, _MOST_COVER, _LEAST_COLOUR = 8, 0.7, 8
_SCALE_SAMPLES = 32
Row = dict[str, Any]


def tissue_patches(study: HashedSet, mpp: float | None, folder: Path) -> ImageSet:
    """Patches that lie mostly within one class of a hashed study's outlines, and ``background`` ones of bare glass."""
    study, loaded = load_study(study, mpp)
    loaded = named_classes(loaded, {})

    def cut(row: int, slide: Slide, most: int) -> Iterable[tuple[np.ndarray, Row]]:
        one, tissue, rng = loaded[row], find_tissue(slide), np.random.default_rng(0)
        side = int(min(SIDE * max(1, _PATCH_MPP / (slide.mpp or 1)), slide.width, slide.height))
        xs, ys = np.meshgrid(*(np.arange(0, n - side + 1, max(1, side // 2)) for n in (slide.width, slide.height)))
        boxes = np.column_stack([xs.ravel(), ys.ravel(), np.full((xs.size, 2), side)])
        squares = shapely.box(*boxes[:, :2].T, *(boxes[:, :2] + side).T)
        inside = shapely.intersects(one.region, shapely.centroid(squares))
        areas = _class_areas(one.objects)
        for label, area in [*areas.items(), ("background", None)]:
            fits = inside & (area is None or shapely.contains_xy(area, *(boxes[:, :2] + side / 2).T))
            wanted = max(1, most // (len(areas) + 1))
            for index in rng.permutation(np.flatnonzero(fits)):
                glass = tissue.share(tuple(boxes[index])) < _GLASS
                if wanted and (
                    glass if area is None else not glass and (area & squares[index]).area >= _PURE * side**2
                ):
                    wanted -= 1
                    yield boxes[index], {"label": label}

    return _patches(study, mpp, folder, cut)


def cell_patches(images: HashedSet, mpp: float | None, folder: Path, seed: int) -> ImageSet:
    """Patches of a hashed set in two clusters by their nuclei. One with a ``reason`` is labelled ``left out``."""
    jobs = [job for job in zip(images.paths, images.mpps(mpp), strict=True) if not job[1]]
    guesses = [guess for guess in imap(_guessed_mpp, jobs[:: -(-len(jobs) // _SCALE_SAMPLES) or 1]) if guess]

    def cut(row: int, slide: Slide, most: int) -> Iterable[tuple[np.ndarray, Row]]:
        # One scale for all that have none: a guess for each would hide how the nuclei's sizes differ.
        own = nucleus_mpp(slide) if slide.mpp or slide.is_slide or not guesses else float(np.median(guesses))
        slide.mpp = own
        for box in tile_boxes(slide, Tiling(microns=SIDE * max(own, _PATCH_MPP)).side(slide), most):
            pixels, steps = steps_in(slide, tuple(map(int, box)), own)  # type: ignore[arg-type]
            count, share = int(steps.labels.max()), float(np.mean(steps.labels > 0))
            failed = share > _MOST_COVER or np.ptp(pixels[::4, ::4], axis=2).mean() < _LEAST_COLOUR
            reason = "failed stain" if failed else "too few nuclei" if count < _LEAST_NUCLEI else ""
            yield (
                box,
                {
                    "count": count,
                    "share": share,
                    "per_mm2": 1e6 * count / (box[2] * box[3] * own**2),
                    "reason": reason,
                    "patch_mpp": own * max(1, box[2] / SIDE),
                },
            )

    patches = _patches(images, mpp, folder, cut)
    table, kept = patches.table.assign(label="left out"), patches.column("reason") == ""
    if len(table[kept].drop_duplicates(["share", "per_mm2"])) < 10:
        raise InputError(
            f"{images.origin} gives only {kept.sum()} patches with stained nuclei. Give more H&E images in colour."
        )
    table.loc[kept, "label"] = two_clusters(table.loc[kept, ["share", "per_mm2"]].to_numpy(float), seed)
    return replace(patches, table=table)


def clustered(cells: ImageSet) -> ImageSet:
    """Those of ``cell_patches`` that were not left out."""
    return cells.subset(cells.column("reason") == "")


def two_clusters(measures: np.ndarray, seed: int) -> np.ndarray:
    """k-means on each patch's (area, count), standardised so that area alone does not decide."""
    model = KMeans(2, n_init=10, random_state=seed).fit(scale(measures))
    return np.where(model.labels_ == model.cluster_centers_[:, 1].argmax(), "more nuclei", "fewer nuclei")


def _class_areas(outlines: list[Outline]) -> dict[str, shapely.Geometry]:
    """Where classes overlap, the smaller outline wins: people draw a tumour inside a rough outline of stroma."""
    tree, parts = shapely.STRtree([shape for _, shape in outlines]), defaultdict(list)
    for name, shape in outlines:
        near = (outlines[index] for index in tree.query(shape))
        parts[name].append(
            shape.difference(
                shapely.union_all([own for other, own in near if other != name and own.area <= shape.area])
            )
        )
    return {name: shapely.union_all(parts[name]) for name in sorted(parts)}


def _guessed_mpp(job: tuple[Path, float | None]) -> float | None:
    try:
        with open_slide(*job) as slide:
            return None if slide.mpp else nucleus_mpp(slide)
    except ImageError:
        return None


def _patches(
    images: HashedSet,
    mpp: float | None,
    folder: Path,
    cut: Callable[[int, Slide, int], Iterable[tuple[np.ndarray, Row]]],
) -> ImageSet:
    """Write what ``cut`` chooses of each image as PNG files. A patch's case is its image's, or else its image."""
    rows = np.argsort(images.hashes, kind="stable")[:MOST_PATCHES].tolist()
    most, paths, mpps = min(_MOST_AN_IMAGE, MOST_PATCHES // len(rows)), images.paths, images.mpps(mpp)
    names, cases = images.column("image"), images.column("case")

    def of_image(row: int) -> list[Row] | ImageError:
        made = []
        try:
            with open_slide(paths[row], mpps[row]) as slide:
                for box, facts in cut(row, slide, most):
                    name, shrink = f"{images.hashes[row][:16]}-{box[0]}-{box[1]}.png", max(1, box[2] / SIDE)
                    size = round(box[2] / shrink), max(1, round(box[3] / shrink))
                    write_bytes(folder / name, encode_image(slide.read(tuple(box), size)))
                    made.append({"image": name, "from": names[row], "case": cases[row] or names[row]} | facts)
        except ImageError as error:
            return error
        return made

    results = list(track(imap(of_image, rows), f"Cutting {images.origin.name}", len(rows)))
    reasons = dict.fromkeys(set(range(len(images))) - set(rows), f"past the limit of {MOST_PATCHES:,} images a step")
    reasons |= {
        row: str(own or "it gives no patch")
        for row, own in zip(rows, results, strict=True)
        if not (isinstance(own, list) and own)
    }
    table = pd.DataFrame([patch for own in results if not isinstance(own, ImageError) for patch in own])
    if table.empty:
        images.skip({row: str(own) for row, own in zip(rows, results, strict=True) if isinstance(own, ImageError)})
        raise InputError(f"{images.origin} gives no patch of {SIDE} pixels within one class. Draw larger outlines.")
    return ImageSet(
        images.origin, folder, table.drop_duplicates("image", ignore_index=True), lost=images.skip(reasons).lost
    )
