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
_BACKGROUND = "background"
_YES = ("yes", "y", "true", "t", "1", "1.0", "x", "✓", "✔", "complete")
_NO = ("no", "n", "false", "f", "0", "0.0", "-", "", "partial", "incomplete")


@dataclass(frozen=True)
class Annotated:
    """An image with its outlines.

    Attributes
    ----------
    path, width, height, mpp, is_slide
        The image's file, and what ``open_slide`` says of it.
    objects : list of Outline
        What was outlined.
    region : geometry
        Where the outlines apply.
    complete : bool
        Whether every object in ``region`` is outlined.
    from_mask : bool
        Whether the outlines were traced from a mask, so that their classes are its values.
    """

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
    images = _with_pixels(read_images(origin))
    table = images.table.drop(columns="label", errors="ignore")
    if "complete" in table:
        table["complete"] = _yes_or_no(images, "complete")
    images = replace(images, table=table)
    return images if "mask" in table else _with_masks_beside(images)


def read_unannotated(origin: ImagesLike) -> ImageSet:
    """Images to segment. The masks in a folder move to ``skipped``."""
    images = _with_pixels(read_unlabelled(origin))
    return images.skip(mask_rows(images))


def load_annotated(image: Path, mask: Path, mpp: float | None, complete: bool = False) -> Annotated:
    """Regions of class ``Annotated`` bound the rest, and those of ``Ignore*`` are cut out."""
    with open_slide(image, mpp) as slide:
        outlines = read_outlines(mask, slide)

    bounds = [shape for name, shape in outlines if fold(name) == "annotated"]
    ignored = [shape for name, shape in outlines if fold(name).rstrip("*") == "ignore"]
    region = shapely.union_all(bounds or [shapely.box(0, 0, slide.width, slide.height)])
    if ignored:
        region = region - shapely.union_all(ignored)

    from_mask = is_mask_image(mask)
    return Annotated(
        path=image,
        width=slide.width,
        height=slide.height,
        mpp=slide.mpp,
        is_slide=slide.is_slide,
        objects=[outline for outline in outlines if fold(outline.name).rstrip("*") not in ("annotated", "ignore")],
        region=region,
        complete=complete or bool(bounds) or (from_mask and not slide.is_slide),
        from_mask=from_mask,
    )


def load_study(images: AnySet, mpp: float | None, complete: bool = False) -> tuple[AnySet, list[Annotated]]:
    """The rows that have a mask and a readable image, with their outlines. The rest move to ``skipped``.

    ``mpp`` is for rows that give none. ``complete`` says of all rows that every object is outlined.
    """
    if not any(images.column("mask")):
        raise InputError(
            f"{images.origin} has no outlines. Give a sheet with 'image' and 'mask' columns, "
            "or put each image's annotation file beside it under the same name."
        )

    is_complete = complete | (images.column("complete") == "yes")
    mpps = images.mpps(mpp)
    loaded = []
    reasons = {}
    for row, (path, mask) in enumerate(zip(images.paths, images.column("mask"), strict=True)):
        if not mask:
            reasons[row] = "no annotation file or mask"
            continue
        try:
            loaded.append(load_annotated(path, locate(images.root, mask), mpps[row], bool(is_complete[row])))
        except ImageError as error:
            reasons[row] = str(error)
    return images.skip(reasons), loaded


def named_classes(loaded: list[Annotated], renames: dict[str, str]) -> list[Annotated]:
    """Give each class one name across the study. A class renamed to ``background`` is dropped."""
    drawn = _class_names(loaded)
    if strangers := sorted(set(renames) - set(map(fold, drawn))):
        raise InputError(
            f"--classes renames {some(strangers)}, but the outlines' classes are: {some(sorted(set(drawn)), 20)}."
        )

    unnamed = _values_of_one_class(loaded)
    renamed = [renames.get(fold(name), "" if name in unnamed else name) for name in drawn]
    named = {fold(name): name for name in renamed if name and fold(name) != _BACKGROUND}
    if len(named) > 1 and "" in renamed:
        raise InputError(
            f"{renamed.count('')} outlines have no class, and the others have several ({some(named.values())}). "
            "Give them a class, or delete them."
        )

    only_class = next(iter(named.values()), UNNAMED)
    final = one_spelling(name or only_class for name in renamed)
    kept = {old: new for old, new in zip(drawn, final, strict=True) if fold(new) != _BACKGROUND}
    return _renamed(loaded, kept)


def as_model_classes(
    loaded: list[Annotated], classes: list[str], learnt: dict[str, str], renames: dict[str, str], origin: Path
) -> list[Annotated]:
    """Name the outlines as a model names its ``classes``.

    ``learnt`` are the renames that it was trained with, which ``renames`` override. ``origin`` is for messages.
    """
    present = set(map(fold, _class_names(loaded)))
    loaded = named_classes(loaded, {old: new for old, new in learnt.items() if old in present} | renames)

    drawn = set(_class_names(loaded))
    known = {fold(name): name for name in classes}
    if len(known) == len(drawn) == 1 and UNNAMED in (*classes, *drawn):
        known = {fold(name): classes[0] for name in drawn}
    if strangers := sorted(name for name in drawn if fold(name) not in known):
        raise InputError(
            f"{origin} has outlines of {some(strangers)}, but the model's classes are: {some(classes)}. "
            "Rename them, or give 'evaluate' or 'segment train' --classes old=new or old=background."
        )
    return _renamed(loaded, {name: known[fold(name)] for name in drawn})


def _class_names(loaded: list[Annotated]) -> list[str]:
    """The class of every outline."""
    return [name for image in loaded for name, _ in image.objects]


def _renamed(loaded: list[Annotated], new_names: dict[str, str]) -> list[Annotated]:
    """The same images, with only the outlines whose class has a new name."""
    return [
        replace(image, objects=[Outline(new_names[name], shape) for name, shape in image.objects if name in new_names])
        for image in loaded
    ]


def _values_of_one_class(loaded: list[Annotated]) -> set[str]:
    """The masks' values, if they all mean one class, and otherwise none.

    Masks that each have one value mean one class, be it 1, 255 or some other, unless two others or 1 and 2 are used.
    """
    by_mask = [set(_class_names([image])) for image in loaded if image.from_mask]
    values = set().union(*by_mask)

    several_in_a_mask = any(len(names) > 1 for names in by_mask)
    several_unusual = len(values - {"1", "255"}) > 1
    counted_from_one = "1" in values and any(value.isdigit() and 1 < int(value) <= 20 for value in values)
    return set() if several_in_a_mask or several_unusual or counted_from_one else values


def _with_pixels(images: ImageSet) -> ImageSet:
    if not images.has_pixels:
        raise InputError(f"{images.origin} holds features. Segmentation needs the images.")
    return images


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
