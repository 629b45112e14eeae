"""A study: images, each with a file of outlines or a mask."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.errors import ImageError, InputError, counted, some
from histoshift.io.annotations.pairing import mask_rows, masks_beside
from histoshift.io.annotations.reading import is_mask_image, read_outlines
from histoshift.io.annotations.shapes import Outline
from histoshift.io.image_sets import AnySet, ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.inputs import read_images, read_unlabelled
from histoshift.io.origins import InMemory
from histoshift.io.tables.labels import fold, one_spelling
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import read_sheet
from histoshift.options import ImagesLike

log = logging.getLogger(__name__)

UNNAMED = "Object"
_YES = ("yes", "y", "true", "t", "1", "1.0", "x", "✓", "✔", "complete")
_NO = ("no", "n", "false", "f", "0", "0.0", "-", "", "partial", "incomplete")


@dataclass(frozen=True)
class Annotated:
    """An image with its outlines. ``region`` is where they apply. If ``complete``, every object there is outlined."""

    path: Path
    width: int
    height: int
    mpp: float | None
    is_slide: bool
    objects: list[Outline]
    region: BaseGeometry
    complete: bool
    from_mask: bool


def read_study(origin: ImagesLike) -> ImageSet:
    """Images with a ``mask`` column, empty where there is none. Masks that lie in a folder are not taken as images."""
    images = read_images(origin)
    if not images.has_pixels:
        raise InputError(f"{images.origin} holds features. Segmentation needs the images.")
    table = images.table.drop(columns="label", errors="ignore")
    if "complete" in table:
        table["complete"] = _yes_or_no(images, "complete")
    images = replace(images, table=table)
    return images if "mask" in table else _with_masks_beside(images)


def read_unannotated(origin: ImagesLike) -> ImageSet:
    """Images to segment. The masks in a folder move to ``skipped``."""
    images = read_unlabelled(origin)
    if not images.has_pixels:
        raise InputError(f"{images.origin} holds features. Segmentation needs the images.")
    return images.skip(mask_rows(images))


def load_annotated(image: Path, mask: Path, mpp: float | None, complete: bool = False) -> Annotated:
    """Regions of class ``Annotated`` bound the rest, and those of ``Ignore*`` are cut out."""
    with open_slide(image, mpp) as slide:
        outlines = read_outlines(mask, slide)
    bounds = [shape for name, shape in outlines if fold(name) == "annotated"]
    ignored = [shape for name, shape in outlines if fold(name).rstrip("*") == "ignore"]
    region = shapely.union_all(bounds or [shapely.box(0, 0, slide.width, slide.height)])
    region = region - shapely.union_all(ignored) if ignored else region
    objects = [one for one in outlines if fold(one.name).rstrip("*") not in ("annotated", "ignore")]
    whole = complete or bool(bounds) or (is_mask_image(mask) and not slide.is_slide)
    return Annotated(
        image, slide.width, slide.height, slide.mpp, slide.is_slide, objects, region, whole, is_mask_image(mask)
    )


def load_study(images: AnySet, mpp: float | None, complete: bool = False) -> tuple[AnySet, list[Annotated]]:
    """The rows that have a mask and a readable image, with their outlines. The rest move to ``skipped``."""
    if not any(images.column("mask")):
        raise InputError(
            f"{images.origin} has no outlines. Give a sheet with 'image' and 'mask' columns, "
            "or put each image's annotation file beside it under the same name."
        )
    loaded, reasons, whole = [], {}, complete | (images.column("complete") == "yes")
    for row, (path, mask, own) in enumerate(zip(images.paths, images.column("mask"), images.mpps(mpp), strict=True)):
        try:
            if not mask:
                raise ImageError("no annotation file or mask")
            loaded.append(load_annotated(path, locate(images.root, mask), own, bool(whole[row])))
        except ImageError as error:
            reasons[row] = str(error)
    return images.skip(reasons), loaded


def named_classes(loaded: list[Annotated], renames: dict[str, str]) -> list[Annotated]:
    """Give each class one name across the study. A class renamed to ``background`` is dropped."""
    names = {name for one in loaded for name, _ in one.objects}
    if strangers := sorted(set(renames) - set(map(fold, names))):
        raise InputError(
            f"--classes renames {some(strangers)}, but the outlines' classes are: {some(sorted(names), 20)}."
        )
    # Masks that each have one value mean one class, be it 1, 255 or some other, unless two others or 1 and 2 are used.
    values = [{name for name, _ in one.objects} for one in loaded if one.from_mask]
    found = set().union(*values)
    several = len(found - {"1", "255"}) > 1 or ("1" in found and any(n.isdigit() and 1 < int(n) <= 20 for n in found))
    unnamed = {""} | (found if all(len(own) <= 1 for own in values) and not several else set())
    drawn = [name for one in loaded for name, _ in one.objects]
    renamed = [renames.get(fold(name), "" if name in unnamed else name) for name in drawn]
    others = {fold(name): name for name in renamed if name and fold(name) != "background"}
    if len(others) > 1 and "" in renamed:
        raise InputError(
            f"{renamed.count('')} outlines have no class, and the others have several ({some(others.values())}). "
            "Give them a class, or delete them."
        )
    spelt = iter(one_spelling(name or next(iter(others.values()), UNNAMED) for name in renamed))
    loaded = [replace(one, objects=[Outline(next(spelt), shape) for _, shape in one.objects]) for one in loaded]
    return [replace(one, objects=[o for o in one.objects if fold(o.name) != "background"]) for one in loaded]


def as_model_classes(
    loaded: list[Annotated], classes: list[str], learnt: dict[str, str], renames: dict[str, str], origin: Path
) -> list[Annotated]:
    """Name the outlines as a model names its ``classes``. ``learnt`` are the renames that it was trained with."""
    present = {fold(name) for one in loaded for name, _ in one.objects}
    loaded = named_classes(loaded, {old: new for old, new in learnt.items() if old in present} | renames)
    ours, theirs = {fold(name): name for name in classes}, {name for one in loaded for name, _ in one.objects}
    if len(ours) == len(theirs) == 1 and UNNAMED in (*classes, *theirs):
        ours = {fold(name): classes[0] for name in theirs}
    if strangers := sorted(name for name in theirs if fold(name) not in ours):
        raise InputError(
            f"{origin} has outlines of {some(strangers)}, but the model's classes are: {some(classes)}. "
            "Rename them, or give 'evaluate' or 'segment train' --classes old=new or old=background."
        )
    return [replace(one, objects=[Outline(ours[fold(name)], shape) for name, shape in one.objects]) for one in loaded]


def _yes_or_no(images: ImageSet, column: str) -> list[str]:
    """A column of answers as people type them, spelt ``yes`` or ``no``. An empty cell says no."""
    answers = dict.fromkeys(_YES, "yes") | dict.fromkeys(_NO, "no")
    cells = images.table[column].map(fold)
    if not cells.isin(answers).all():
        typed = _cells_by_place(images, column)
        unclear = [f"'{cell}' {place}" for place, cell in typed.items() if fold(cell) not in answers]
        raise InputError(f"{images.origin}: the '{column}' column has {some(unclear, 3)}. Write yes or no.")
    return [answers[cell] for cell in cells]


def _cells_by_place(images: ImageSet, column: str) -> dict[str, str]:
    """A column's cells, each under the words that lead its author to it."""
    if isinstance(images.origin, InMemory):
        return {f"for {name}": cell for name, cell in zip(images.table["image"], images.table[column], strict=True)}
    return {f"on line {line}": cell for line, cell in read_sheet(images.origin)[column].items()}


def _with_masks_beside(images: ImageSet) -> ImageSet:
    """Fill the ``mask`` column with the files that lie beside the images. Masks of no image move to ``skipped``."""
    reasons = mask_rows(images)
    is_image = ~np.isin(np.arange(len(images)), list(reasons))
    masks = np.full(len(images), "", dtype=object)
    masks[is_image] = [str(mask or "") for mask in masks_beside(images.subset(is_image))]
    images = replace(images, table=images.table.assign(mask=masks))

    in_use = set(masks)
    paths = images.paths
    images = images.skip({row: f"{why}, but not used" for row, why in reasons.items() if str(paths[row]) not in in_use})
    taken = np.array([str(path) in in_use for path in images.paths])
    if taken.any():
        log.info("Taking %s in %s as masks.", counted(int(taken.sum()), "file"), images.origin)
    return images.subset(~taken)
