"""The files, the record and the pictures of each earlier step of ``finetune``."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histoshift.classification.intermediate_sets import clustered
from histoshift.classification.stepwise import TrainedStep
from histoshift.io.files import write_json
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import class_counts
from histoshift.io.tables.sheets import write_table
from histoshift.networks.weights import write_timm_folder
from histoshift.report.figures import learning_curves
from histoshift.report.nuclei import cluster_scatter
from histoshift.report.page import thumbnail
from histoshift.results.nuclei import separation_pictures
from histoshift.runs.provenance import SEEN, learnt_from
from histoshift.runs.records import EarlierStep

_EXAMPLES_A_CLASS = 6
_MOST_GALLERIES = 6


@dataclass(frozen=True)
class ClusterPictures:
    """The ``separation`` of one patch's nuclei, a ``scatter`` of all patches, and how many were ``left_out`` why."""

    separation: list[tuple[str, str]]
    scatter: str
    left_out: dict[str, int]


@dataclass(frozen=True)
class StepPictures:
    """``examples`` of each class, the learning ``curves`` and, for a step by nuclei, its ``clusters``."""

    examples: dict[str, list[str]]
    curves: str
    clusters: ClusterPictures | None


def write_steps(draft: Path, steps: list[TrainedStep], seen: list[str]) -> list[EarlierStep]:
    """Save each step as ``steps/N``, which serves as an encoder. The starting weights had ``seen`` these images."""
    for number, step in enumerate(steps, 1):
        folder = draft / "steps" / str(number)
        seen = learnt_from(step.data.source, also=seen)

        write_timm_folder(folder, step.trained.encoder)
        write_json(folder / SEEN, seen)
        write_table(folder / "history.csv", step.trained.history)
        if step.data.cells is not None:
            write_table(folder / "patches.csv", step.data.cells.table)

    return [_described(step) for step in steps]


def _described(step: TrainedStep) -> EarlierStep:
    history = step.trained.history
    return EarlierStep(
        kind=step.data.kind,
        classes=class_counts(step.data.images),
        shared=step.data.shared,
        val_accuracy=float(history["val_accuracy"][history["kept"]].item()),
    )


def step_pictures(step: TrainedStep) -> StepPictures:
    """What the report shows of one step."""
    clusters = None if step.data.cells is None else _cluster_pictures(step.data.cells)
    return StepPictures(_examples(step.data.images), learning_curves(step.trained.history), clusters)


def _examples(images: ImageSet) -> dict[str, list[str]]:
    """Evenly spaced thumbnails of the first few classes."""
    paths = np.array(images.paths)
    labels = images.column("label")

    galleries = {}
    for name, count in list(class_counts(images).items())[:_MOST_GALLERIES]:
        stride = -(-count // _EXAMPLES_A_CLASS)
        galleries[name] = [thumbnail(path) for path in paths[labels == name][::stride]]
    return galleries


def _cluster_pictures(cells: ImageSet) -> ClusterPictures:
    kept = clustered(cells)
    reasons = cells.table["reason"]
    return ClusterPictures(
        separation=separation_pictures(kept.paths[0], kept.table["patch_mpp"].iloc[0]),
        scatter=cluster_scatter(cells.table),
        left_out=reasons[reasons != ""].value_counts().to_dict(),
    )
