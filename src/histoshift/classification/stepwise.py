"""The earlier steps of ``finetune``: prepare each intermediate set, keep held-out images out of it, and train on it."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from histoshift.classification.finetuning import Trainer, split_images
from histoshift.classification.intermediate_sets import cell_patches, tissue_patches
from histoshift.commands.nuclei import example_steps
from histoshift.errors import InputError, counted, listed
from histoshift.features.copies import copy_groups
from histoshift.features.embedding import survey_images
from histoshift.io.annotations.studies import read_study, read_unannotated
from histoshift.io.contents import hash_images, short_hashes
from histoshift.io.files import StrPath, write_json
from histoshift.io.image_sets import EmbeddedSet, ImageSet
from histoshift.io.inputs import class_counts, read_images, read_labelled, with_cases, without_test_rows
from histoshift.io.tables.labels import fold
from histoshift.io.tables.sheets import write_table
from histoshift.networks.weights import Encoder, write_timm_folder
from histoshift.report.figures import learning_curves
from histoshift.report.nuclei import cluster_scatter
from histoshift.report.page import thumbnail
from histoshift.runs.folder import Run
from histoshift.runs.provenance import SEEN

log = logging.getLogger(__name__)

_EXAMPLES, _MOST_GALLERIES, _LEAST_CASES = 6, 6, 5


@dataclass(frozen=True)
class Via:
    """An intermediate set. Its ``kind`` is ``labelled``, ``outlined`` or ``nuclei``."""

    kind: str
    images: ImageSet


@dataclass(frozen=True)
class Prepared:
    """A step's surveyed and split ``images``, and the ``source`` that they are, or were cut from."""

    source: ImageSet
    images: ImageSet
    record: dict[str, Any]
    pictures: dict[str, Any]


def read_chain(via: list[StrPath], via_nuclei: StrPath | None, case_pattern: str | None) -> list[Via]:
    """An input with masks is cut into patches by them, unless a sheet labels it, or folders do and few have one."""
    chain = []
    for origin in via:
        study = read_study(origin)
        masked = study.column("mask") != ""
        if study.origin.is_dir():
            classes = {name.partition("/")[0] for name in study.table["image"] if "/" in name}
            labelled = len(classes) > 1 and masked.mean() < 0.5
        else:
            labelled = any(read_images(origin).column("label"))
        outlined = masked.any() and not labelled
        chain.append(Via("outlined", study) if outlined else Via("labelled", read_labelled(origin)))
    chain += [Via("nuclei", read_unannotated(via_nuclei))] if via_nuclei else []
    return [
        replace(step, images=with_cases(without_test_rows(step.images), case_pattern, strict=False)) for step in chain
    ]


def prepare(run: Run, number: int, step: Via, held_out: ImageSet, mpp: float | None, seed: int) -> Prepared:
    """``held_out`` is the surveyed validation and test data of the last step."""
    hashed, folder = hash_images(step.images), run.scratch / f"patches-{number}"
    images = source = _unshared(hashed, held_out)
    shared = len(hashed) - len(source)
    pictures: dict[str, Any] = {}
    if step.kind == "outlined":
        images = tissue_patches(source, mpp, folder)
    elif step.kind == "nuclei":
        images, table = cell_patches(source, mpp, folder, seed)
        write_table(run.draft / f"steps/{number}/patches.csv", table)
        first = images.table.iloc[0]
        pictures = {"scatter": cluster_scatter(table), "steps": example_steps(images.paths[0], first["patch_mpp"])}
        pictures["left_out"] = table["reason"][table["reason"] != ""].value_counts().to_dict()
    images = survey_images(images)
    if step.kind != "labelled":
        shared += len(images) - len(images := _unshared(images, held_out))
    if "case" in images.table and _too_few_cases(images.table):
        images = replace(images, table=images.table.drop(columns="case"))
    if shared:
        run.warn(
            f"Left {counted(shared, 'image')} out of {source.origin.name}: "
            "the validation or test data has the same image, a turned copy, or the same case."
        )
    counts = class_counts(images)
    log.info("Step %d, %s: %s.", number, source.origin.name, listed(counts))
    images, _ = split_images(images, seed, test=False)
    paths, labels = np.array(images.paths), images.column("label")
    pictures["examples"] = {
        name: [thumbnail(path) for path in paths[labels == name][:: -(-counts[name] // _EXAMPLES)]]
        for name in list(counts)[:_MOST_GALLERIES]
    }
    record = {"kind": step.kind, "classes": counts, "shared": shared}
    return Prepared(replace(source, lost=images.lost), images, record, pictures)


def train_steps(run: Run, steps: list[Prepared], trainer: Trainer, paper: bool, seen: list[str]) -> Encoder:
    """Train on each set in turn with a new head, saving each step's encoder as ``steps/N``. Return the last."""
    for number, step in enumerate(steps, 1):
        log.info("Step %d of %d.", number, len(steps) + 1)
        trained, folder = trainer.finetune(step.images, paper=paper, best=True), run.draft / "steps" / str(number)
        trainer, seen = replace(trainer, encoder=trained.encoder), sorted({*seen, *short_hashes(step.source)})
        write_timm_folder(folder, trained.encoder)
        write_json(folder / SEEN, seen)
        write_table(folder / "history.csv", trained.history)
        step.record["val_accuracy"] = float(trained.history["val_accuracy"][trained.history["kept"]].item())
        step.pictures["curves"] = learning_curves(trained.history)
    return trainer.encoder


def _too_few_cases(table: pd.DataFrame) -> bool:
    """A step is then split by image. Its validation only chooses an epoch, and gives no score."""
    named = table[table["case"] != ""]
    return len(named) == len(table) and (
        named["case"].nunique() < _LEAST_CASES or named.groupby("label")["case"].nunique().max() < 2
    )


def _unshared(images: ImageSet, held_out: ImageSet) -> ImageSet:
    """Skip whatever equals, is a copy of, or has the case of a held-out image. Slides are compared by hash alone."""
    cases = set(map(fold, held_out.column("case"))) - {""}
    shared = np.isin(images.hashes, held_out.hashes) | [fold(case) in cases for case in images.column("case")]
    with suppress(InputError):  # There is nothing but slides.
        surveyed = images if isinstance(images, EmbeddedSet) else survey_images(images)
        ours, theirs = copy_groups(surveyed, held_out)
        shared |= np.isin(images.hashes, np.array(surveyed.hashes)[np.isin(ours, theirs)])
    if shared.all():
        raise InputError(
            f"All of {images.origin} is in the validation or test data. Give other images to train on first."
        )
    return images.skip(dict.fromkeys(np.flatnonzero(shared).tolist(), "shared with the validation or test data"))
