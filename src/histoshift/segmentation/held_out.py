"""Divide an outlined study into the parts to train on and those to validate on."""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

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
from histoshift.runs.provenance import learnt_from, warn_if_seen
from histoshift.segmentation.corrected import CORRECTED
from histoshift.segmentation.training_facts import TrainingFacts

_HELD_OUT = 0.15
_LEAST_FOR_A_BLOCK = 10


class Part(NamedTuple):
    """A region of an outlined image."""

    image: Annotated
    region: BaseGeometry


@dataclass(frozen=True)
class ImagesMet:
    """The short hashes of the images that a model has learnt from, and of those that it was only validated on."""

    learnt_from: list[str]
    held_out: list[str]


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


def hold_out(images: HashedSet, annotated: list[Annotated], seed: int) -> Division:
    """Validate on the rows marked so, else on some cases, else on a block at one end of each image.

    A corrected image is trained on whole, and so its case is never held out.
    """
    groups = _independent_groups(images, annotated)
    corrected = images.column(CORRECTED) == "yes"
    free = ~np.isin(groups, groups[corrected])

    held = (images.column("split") == "val") & free
    if not held.any():
        held = _some_cases(annotated, groups, free, seed)
    if held.any() and not any(image.objects for image in compress(annotated, ~held)):
        raise InputError(f"{images.origin} has no foreground outside its 'val' rows. Mark some as 'train'.")

    training = []
    validation = []
    for image, is_held, is_corrected in zip(annotated, held, corrected, strict=True):
        if is_held:
            block = image.region
        elif held.any() or is_corrected:
            block = shapely.Polygon()
        else:
            block = _end_block(image)
        training.append(Part(image, image.region if block.is_empty else image.region - block))
        validation.append(Part(image, image.region & block))

    trained = np.array([part.region.area > 0 for part in training])
    validated = np.array([part.region.area > 0 for part in validation])
    related = bool(np.isin(groups[validated], groups[trained]).any())
    return Division(
        list(compress(training, trained)), list(compress(validation, validated)), trained, validated, related
    )


def images_met(images: HashedSet, division: Division, start: TrainingFacts | None = None) -> ImagesMet:
    """What a model has met once it is trained on this division. ``start`` is of the model that it started as."""
    learnt = learnt_from(images.subset(division.trained), also=start.learnt_from if start else [])
    validated = set(short_hashes(images.subset(division.validated))).union(start.held_out if start else [])
    return ImagesMet(learnt, sorted(validated - set(learnt)))


def warn_if_known(run: Run, model: TrainingFacts, images: HashedSet) -> str | None:
    """Warn if a model was trained or validated on some of these images, and return the words for later scores."""
    seen = warn_if_seen(run, model.learnt_from, images)
    names = images.column("image")[np.isin(short_hashes(images), model.held_out)]
    if not len(names):
        return seen

    note = (
        f"The model was validated on {counted(len(names), 'image')} of these ({some(names, 3)}), "
        "so a score on them is no independent test."
    )
    run.warn(note)
    return f"{seen} {note}" if seen else note


def _independent_groups(images: HashedSet, annotated: list[Annotated]) -> np.ndarray:
    """A number for each image, shared by those of one case and by turned or mirrored copies."""
    if len(annotated) == 1:
        return np.zeros(1, int)
    return independent_groups(images.column("case"), copy_groups_of_files([image.path for image in annotated]))


def _some_cases(annotated: list[Annotated], groups: np.ndarray, free: np.ndarray, seed: int) -> np.ndarray:
    """Mark a share of the ``free`` cases that have objects. One of them, and every class, stays in training."""
    classes = [{outline.name for outline in image.objects} for image in annotated]
    has_objects = np.array([bool(names) for names in classes])
    candidates = np.unique(groups[free & has_objects])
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


def _end_block(image: Annotated) -> BaseGeometry:
    """The end of an image that has a share of its objects. It is empty if they are few."""
    is_tall = image.height > image.width
    centres = [shape.centroid for _, shape in image.objects if shape.intersects(image.region)]
    if len(centres) < _LEAST_FOR_A_BLOCK:
        return shapely.Polygon()

    edge = np.quantile([centre.y if is_tall else centre.x for centre in centres], _HELD_OUT)
    return shapely.box(0, 0, image.width, edge) if is_tall else shapely.box(0, 0, edge, image.height)
