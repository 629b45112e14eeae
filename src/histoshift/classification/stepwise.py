"""The earlier steps of ``finetune``: prepare each intermediate set, keep held-out images out of it, and train on it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import pandas as pd

from histoshift.classification.finetuning import Trained, Trainer, split_images
from histoshift.classification.intermediate_sets import cell_patches, clustered, tissue_patches
from histoshift.errors import InputError, counted, listed
from histoshift.features.copies import copy_groups
from histoshift.features.embedding import survey_images
from histoshift.io.annotations.studies import read_study, read_unannotated
from histoshift.io.contents import hash_images
from histoshift.io.image_sets import EmbeddedSet, HashedSet, ImageSet
from histoshift.io.inputs import class_counts, labelled_rows, read_images, with_cases, without_test_rows
from histoshift.io.tables.labels import fold
from histoshift.options import ImagesLike
from histoshift.runs.folder import Run

log = logging.getLogger(__name__)

_LEAST_CASES = 5
_Hashed = TypeVar("_Hashed", bound=HashedSet)
Kind = Literal["labelled", "outlined", "nuclei"]


@dataclass(frozen=True)
class Via:
    """An intermediate set. Its ``kind`` says where its labels come from."""

    kind: Kind
    images: ImageSet


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """An intermediate set that is ready to train on.

    Attributes
    ----------
    images : EmbeddedSet
        Surveyed and split.
    source : HashedSet
        The user's images that these are, or were cut from.
    shared : int
        How many were left out for being in the held-out data.
    cells : ImageSet or None
        For a step by nuclei, every patch that was measured, with those that were left out.
    """

    kind: Kind
    images: EmbeddedSet
    source: HashedSet
    shared: int
    cells: ImageSet | None


@dataclass(frozen=True)
class TrainedStep:
    """An earlier step's data, and the network at its end."""

    data: Prepared
    trained: Trained


def read_chain(
    via: ImagesLike | Sequence[ImagesLike] | None, via_nuclei: ImagesLike | None, case_pattern: str | None
) -> list[Via]:
    """The intermediate sets in order. ``via`` is one input, or a list that has one for each step."""
    chain = []
    if via is not None:
        origins = via if isinstance(via, Sequence) and not isinstance(via, str) else [via]
        chain += [_read_via(origin) for origin in origins]
    if via_nuclei is not None:
        chain.append(Via("nuclei", read_unannotated(via_nuclei)))

    return [Via(step.kind, with_cases(without_test_rows(step.images), case_pattern, strict=False)) for step in chain]


def _read_via(origin: ImagesLike) -> Via:
    """An input with masks is cut into patches by them, unless a sheet labels it, or folders do and few have one."""
    study = read_study(origin)
    images = read_images(origin)
    masked = study.column("mask") != ""

    if study.origin.is_dir():
        subfolders = {name.partition("/")[0] for name in study.table["image"] if "/" in name}
        labelled = len(subfolders) > 1 and masked.mean() < 0.5
    else:
        labelled = any(images.column("label"))

    if masked.any() and not labelled:
        return Via("outlined", study)
    return Via("labelled", labelled_rows(images))


def prepare(run: Run, number: int, step: Via, held_out: EmbeddedSet, mpp: float | None, seed: int) -> Prepared:
    """Label and split the images of step ``number``. ``held_out`` is the last step's validation and test data."""
    hashed = hash_images(step.images)
    source = _unshared(hashed, held_out)
    shared = len(hashed) - len(source)

    folder = run.scratch / f"patches-{number}"
    cells = cell_patches(source, mpp, folder, seed) if step.kind == "nuclei" else None
    if step.kind == "labelled":
        images = survey_images(source)
    else:
        patches = survey_images(tissue_patches(source, mpp, folder) if cells is None else clustered(cells))
        images = _unshared(patches, held_out)
        shared += len(patches) - len(images)

    if shared:
        run.warn(
            f"Left {counted(shared, 'image')} out of {source.origin.name}: "
            "the validation or test data has the same image, a turned copy, or the same case."
        )
    log.info("Step %d, %s: %s.", number, source.origin.name, listed(class_counts(images)))

    if _too_few_cases(images.table):
        images = replace(images, table=images.table.drop(columns="case"))
    images, _ = split_images(images, seed, test=False)
    return Prepared(kind=step.kind, images=images, source=replace(source, lost=images.lost), shared=shared, cells=cells)


def train_steps(sets: list[Prepared], trainer: Trainer, *, paper: bool) -> list[TrainedStep]:
    """Train on each set in turn, with a new head on the weights that the one before left."""
    steps = []
    for number, data in enumerate(sets, 1):
        log.info("Step %d of %d.", number, len(sets) + 1)
        trained = trainer.finetune(data.images, paper=paper, best=True)
        steps.append(TrainedStep(data, trained))
        trainer = replace(trainer, encoder=trained.encoder)
    return steps


def _too_few_cases(table: pd.DataFrame) -> bool:
    """A step is then split by image. Its validation only chooses an epoch, and gives no score."""
    if "case" not in table or (table["case"] == "").any():
        return False
    return table["case"].nunique() < _LEAST_CASES or table.groupby("label")["case"].nunique().max() < 2


def _unshared(images: _Hashed, held_out: EmbeddedSet) -> _Hashed:
    """Skip whatever equals, is a copy of, or has the case of a held-out image. Slides are compared by hash alone."""
    held_out_cases = set(map(fold, held_out.column("case"))) - {""}
    shared = np.isin(images.hashes, held_out.hashes)
    shared |= [fold(case) in held_out_cases for case in images.column("case")]

    with suppress(InputError):  # There is nothing but slides.
        surveyed = images if isinstance(images, EmbeddedSet) else survey_images(images)
        ours, theirs = copy_groups(surveyed, held_out)
        copies = np.array(surveyed.hashes)[np.isin(ours, theirs)]
        shared |= np.isin(images.hashes, copies)

    if shared.all():
        raise InputError(
            f"All of {images.origin} is in the validation or test data. Give other images to train on first."
        )
    return images.skip(dict.fromkeys(np.flatnonzero(shared).tolist(), "shared with the validation or test data"))
