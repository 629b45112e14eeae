"""Divide an outlined study into the parts to train on and those to validate on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.errors import InputError, counted, some
from histoshift.features.copies import copy_groups_of_files
from histoshift.io.annotations.studies import Annotated
from histoshift.io.contents import short_hashes
from histoshift.io.image_sets import HashedSet
from histoshift.metrics.groups import independent_groups
from histoshift.runs.folder import Run
from histoshift.runs.provenance import check_unseen, record_learnt
from histoshift.segmentation.corrected import CORRECTED

Part = tuple[Annotated, BaseGeometry]
_HELD_OUT = 0.15
_LEAST_FOR_A_BLOCK = 10


@dataclass(frozen=True)
class Division:
    """The parts of a study. ``trained`` and ``validated`` mark the images that have one of each kind.

    ``related`` says that a validated image, or its case, or a copy of it, is also trained on.
    """

    training: list[Part]
    validation: list[Part]
    trained: np.ndarray
    validated: np.ndarray
    related: bool


def hold_out(images: HashedSet, loaded: list[Annotated], seed: int) -> Division:
    """Validate on the rows marked so, else on some cases, else on a block at one end of each image.

    A corrected image is trained on whole, and so its case is never held out.
    """
    groups = independent_groups(images.column("case"), _copies(loaded)) if len(loaded) > 1 else np.zeros(1, int)
    corrected = images.column(CORRECTED) == "yes"
    free = ~np.isin(groups, groups[corrected])
    held = (images.column("split") == "val") & free
    if not held.any():
        held = _some_cases(loaded, groups, free, seed)
    if held.any() and not any(one.objects for one, own in zip(loaded, held, strict=True) if not own):
        raise InputError(f"{images.origin} has no foreground outside its 'val' rows. Mark some as 'train'.")

    training, validation = [], []
    for one, is_held, is_corrected in zip(loaded, held, corrected, strict=True):
        if is_held:
            block = one.region
        elif held.any() or is_corrected:
            block = shapely.Polygon()
        else:
            block = _end_block(one)
        training.append((one, one.region if block.is_empty else one.region - block))
        validation.append((one, one.region & block))

    trained = np.array([region.area > 0 for _, region in training])
    validated = np.array([region.area > 0 for _, region in validation])
    return Division(
        [part for part in training if part[1].area > 0],
        [part for part in validation if part[1].area > 0],
        trained,
        validated,
        related=bool(np.isin(groups[validated], groups[trained]).any()),
    )


def record_division(run: Run, images: HashedSet, division: Division, earlier: dict[str, Any]) -> None:
    """Note the images that a model learnt from, and those that it was only validated on.

    ``earlier`` is the record of the model that it started from, or empty.
    """
    record_learnt(run, images.subset(division.trained), also=_trained_on(earlier))
    validated = {*earlier.get("held_out", []), *short_hashes(images.subset(division.validated))}
    run.record["held_out"] = sorted(validated - set(run.record["learnt_from"]))


def check_new_to_model(run: Run, model: dict[str, Any], images: HashedSet) -> None:
    """Say so, here and in any later score, if the model with this record was trained or validated on these images."""
    check_unseen(run, _trained_on(model), images)
    names = images.column("image")[np.isin(short_hashes(images), model.get("held_out", []))]
    if len(names):
        note = (
            f"The model was validated on {counted(len(names), 'image')} of these ({some(names, 3)}), "
            "so a score on them is no independent test."
        )
        run.warn(note)
        run.record["seen"] = f"{run.record.get('seen', '')} {note}".strip()


def _trained_on(record: dict[str, Any]) -> set[str]:
    return set(record.get("learnt_from", [])) - set(record.get("held_out", []))


def _some_cases(loaded: list[Annotated], groups: np.ndarray, free: np.ndarray, seed: int) -> np.ndarray:
    """Mark a share of the ``free`` cases that have objects. One of them, and every class, stays in training."""
    classes = [{name for name, _ in one.objects} for one in loaded]
    candidates = np.unique(groups[free & np.array([bool(own) for own in classes])])
    wanted = min(max(1, round(_HELD_OUT * len(candidates))), len(candidates) - 1)
    every_class = set().union(*classes)

    chosen: list[int] = []
    for case in np.random.default_rng(seed).permutation(candidates):
        if len(chosen) == wanted:
            break
        rest = np.flatnonzero(~np.isin(groups, [*chosen, case]))
        if set().union(*(classes[row] for row in rest)) == every_class:
            chosen.append(case)
    return np.isin(groups, chosen)


def _end_block(one: Annotated) -> BaseGeometry:
    """The end of an image that has a share of its objects. It is empty if they are few."""
    axis = int(one.height > one.width)
    places = [shape.centroid.coords[0][axis] for _, shape in one.objects if shape.intersects(one.region)]
    if len(places) < _LEAST_FOR_A_BLOCK:
        return shapely.Polygon()
    edge = np.quantile(places, _HELD_OUT)
    return shapely.box(0, 0, *((one.width, edge) if axis else (edge, one.height)))


def _copies(loaded: list[Annotated]) -> np.ndarray:
    """A number for each image, shared by turned or mirrored copies."""
    return copy_groups_of_files([one.path for one in loaded])
