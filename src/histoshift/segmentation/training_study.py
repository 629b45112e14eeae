"""The rows of a study that a segmenter learns from, with their outlines."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from histoshift.errors import InputError, listed
from histoshift.io.annotations.studies import Annotated, as_model_classes, load_study, named_classes
from histoshift.io.contents import hash_images, short_hashes
from histoshift.io.files import file_hash
from histoshift.io.image_sets import HashedSet, ImageSet
from histoshift.io.inputs import without_test_rows
from histoshift.io.tables.paths import locate
from histoshift.io.tables.stages import StageOrder, find_stage, ordered_stages, stage_ranks
from histoshift.segmentation.corrected import CORRECTED
from histoshift.segmentation.held_out import Division, hold_out
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.segmenter import Segmenter
from histoshift.segmentation.training_facts import TrainingFacts
from histoshift.segmentation.windows import Window, cut_windows

log = logging.getLogger(__name__)

_MOST_CLASSES = 32


@dataclass(frozen=True)
class StageChoice:
    """The ``order`` of stages to keep with the model, and the ``lowest`` one if it alone is trained on."""

    order: list[str]
    lowest: str | None

    @classmethod
    def of(cls, study: ImageSet, given: StageOrder, all_stages: bool) -> Self:
        """``given`` is the user's order, if any. Training on ``all_stages`` needs none."""
        images = without_test_rows(study)
        order = [] if all_stages and given is None else ordered_stages(images, given)
        stages = images.column("stage")
        if all_stages or not any(stages):
            return cls(order, None)
        return cls(order, str(stages[stage_ranks(images, order).argmin()]))

    def for_training(self, study: ImageSet) -> ImageSet:
        """Skip the test rows, and those of later stages unless they were corrected."""
        reasons = {}
        rows = zip(study.column("split"), study.column("stage"), study.column(CORRECTED), strict=True)
        for row, (split, stage, corrected) in enumerate(rows):
            if split == "test":
                reasons[row] = "its split is 'test', which no fit uses"
            elif self.lowest and not corrected and find_stage(stage, self.order) != find_stage(self.lowest, self.order):
                reasons[row] = f"its stage is later than '{self.lowest}'; --all-stages trains on all"
        return study.skip(reasons)


@dataclass(frozen=True)
class TrainingStudy:
    """Outlined images, ready to learn from.

    Attributes
    ----------
    images, annotated
        The rows that could be read, and the outlines of each.
    classes, scale
        The model's classes and working resolution.
    division
        The parts to train on, and those to validate on.
    """

    images: HashedSet
    annotated: list[Annotated]
    classes: list[str]
    scale: Scale
    division: Division

    @classmethod
    def load(
        cls,
        study: ImageSet,
        *,
        mpp: float | None,
        working_mpp: float | None,
        complete: bool,
        renames: dict[str, str],
        seed: int,
    ) -> Self:
        """Read a study for a new model. The keywords are those of ``segment_train``."""
        images, annotated = load_study(hash_images(study), mpp, complete)
        annotated = named_classes(annotated, renames)
        classes = _class_names(annotated, images)
        return cls(images, annotated, classes, Scale.choose(annotated, working_mpp), hold_out(images, annotated, seed))

    @classmethod
    def as_trained(cls, source: HashedSet, mpp: float | None, model: Segmenter, trained: TrainingFacts) -> Self:
        """Read a ``source`` as the ``model``'s training did, holding the same cases out."""
        images, annotated = load_study(_without_old_masks(source, trained), mpp, trained.complete)
        annotated = as_model_classes(annotated, model.classes, trained.renames, {}, images.origin)
        if not any(image.objects for image in annotated):
            raise InputError(f"{images.origin} has no foreground in its lowest stage. Outline some objects there.")

        held = np.isin(short_hashes(images), trained.held_out)
        if held.any() and not held.all():
            images = replace(images, table=images.table.assign(split=np.where(held, "val", "train")))
        return cls(images, annotated, model.classes, model.scale, hold_out(images, annotated, trained.seed))

    def windows(self, patch_side: int, seed: int) -> tuple[list[Window], list[Window]]:
        """The windows to train on, and those to validate on."""
        context = patch_side // 2
        return (
            cut_windows(self.division.training, self.classes, self.scale, context, seed),
            cut_windows(self.division.validation, self.classes, self.scale, context, seed),
        )


def _class_names(annotated: list[Annotated], images: ImageSet) -> list[str]:
    counts = Counter(name for image in annotated for name, shape in image.objects if shape.intersects(image.region))
    if not counts:
        raise InputError(f"{images.origin} has no foreground. Outline some objects, inside any 'Annotated' region.")
    if len(counts) > _MOST_CLASSES:
        raise InputError(f"{images.origin} has {len(counts)} classes, over {_MOST_CLASSES}. Merge them by --classes.")

    log.info("Objects: %s.", listed(dict(sorted(counts.items()))))
    return sorted({name for image in annotated for name, _ in image.objects})


def _without_old_masks(source: HashedSet, trained: TrainingFacts) -> HashedSet:
    """Skip the masks that a correction replaced in training, so that the model does not unlearn it."""
    reasons = {}
    for row, (image, mask) in enumerate(zip(short_hashes(source), source.column("mask"), strict=True)):
        if image in trained.corrected and trained.corrected[image] != file_hash(locate(source.root, mask)):
            reasons[row] = "the model learnt from a correction of its outlines; give that file as its mask"
    return source.skip(reasons)
