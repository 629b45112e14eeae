"""Score a run's outlines against a person's."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import InputError, counted, some
from histoshift.evaluation.truth import match_truth, run_images
from histoshift.io.annotations.pairing import stem
from histoshift.io.annotations.reading import OUTLINE_SUFFIXES, read_outlines
from histoshift.io.annotations.studies import Annotated, as_model_classes, load_study, read_study
from histoshift.io.image_sets import ImageSet
from histoshift.io.images.slide import Slide
from histoshift.io.inputs import with_cases
from histoshift.io.tables.labels import Renames, parse_renames
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import read_sheet
from histoshift.metrics.groups import group_codes
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from histoshift.notebook import summary_html
from histoshift.options import ImagesLike
from histoshift.runs.corrections import edited
from histoshift.runs.loading import inside
from histoshift.runs.records import OutlinesRecord, Score, SegmentAdaptRecord, SegmentRecord
from histoshift.segmentation.chains import staged
from histoshift.segmentation.corrected import check_same_images

_PRINTED_BY_STAGE = ["disease", "stage", "cases", "dice", "dice_before", "all_foreground_dice"]


@dataclass(frozen=True)
class OutlineEvaluation:
    """How well a run's outlines agree with a person's.

    Attributes
    ----------
    n : int
        How many images were scored.
    metrics : dict
        Each score, pooled over the images, as a ``value`` with the ``low`` and ``high`` of its 95% interval.
    objects : dict
        The numbers of objects ``matched``, ``missed`` and ``false``.
    stages : list of dict
        The ``disease``, ``stage``, number of ``cases`` and scores of each stage.
    notes : list of str
        What was left out, and what else bears on the scores.
    """

    n: int
    metrics: dict[str, Score]
    objects: dict[str, int]
    stages: list[dict[str, Any]]
    notes: list[str]
    positive: None = None
    confusion: None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return "\n".join(self._paragraphs())

    def _repr_html_(self) -> str:
        return summary_html(self._paragraphs())

    def _paragraphs(self) -> list[str]:
        paragraphs = [
            f"Scored {counted(self.n, 'image')}. Intervals, by case, need at least five cases.",
            "",
            "\n".join(_score_line(name, score) for name, score in self.metrics.items()),
        ]
        if self.stages:
            paragraphs += ["", _stage_table(self.stages)]
        counts = ", ".join(f"{count} {name}" for name, count in self.objects.items())
        return [*paragraphs, "", f"Objects, matched at an IoU over 0.5: {counts}.", *self.notes]


def evaluate_outlines(
    folder: Path, record: OutlinesRecord, truth: ImagesLike, classes: Renames, case_pattern: str | None, seed: int
) -> tuple[OutlineEvaluation, list[str]]:
    """The scores, and the names of the stages that were scored, in order. Nothing is written.

    ``truth`` is a study or, for one of the run's images, its annotation file.
    """
    table = read_sheet(folder / ("slides.csv" if isinstance(record, SegmentRecord) else "nuclei.csv"))
    study = with_cases(_read_truth(truth, table, Path(record.inputs["target"].root)), case_pattern)
    table, study, notes = _paired(folder, record, table, study)
    annotated = _load_truth(folder, record, table, study, classes)

    counts = _overlaps(folder, table["geojson"], annotated)
    before = _overlaps(folder, table["geojson_before"], annotated) if "geojson_before" in table else None
    groupings = {name: study.column(name) for name in ("stage", "disease", "case") if any(study.column(name))}
    table = table.assign(**groupings).reset_index(drop=True)
    cases = table["case"].to_numpy(dtype=str) if "case" in table else np.full(len(table), "")

    def scores(rows: pd.Index) -> dict[str, Score]:
        counts_before = None if before is None else before[rows]
        return segmentation_scores(counts[rows], group_codes(cases[rows]), seed, counts_before)

    stages = []
    order = []
    if "stage" in table and any(table["stage"]):
        keys = staged(table, record.stage_order)
        order = keys["stage"].cat.categories.tolist()
        for (disease, stage), rows in keys.groupby(["disease", "stage"], observed=True):
            stages.append({"disease": disease, "stage": stage, "cases": rows["case"].nunique()} | scores(rows.index))

    notes += _caveats(record, annotated)
    return OutlineEvaluation(len(annotated), scores(table.index), _object_counts(counts), stages, notes), order


def _read_truth(truth: ImagesLike, table: pd.DataFrame, root: Path) -> ImageSet:
    """The truth as a study. If any row has a mask, those that have none are skipped."""
    if isinstance(truth, str | os.PathLike) and Path(truth).name.lower().endswith(OUTLINE_SUFFIXES):
        return _study_of_file(Path(truth).expanduser(), table, root)

    study = read_study(truth).without_lost()
    masks = study.column("mask")
    return study.skip({row: "no mask" for row, mask in enumerate(masks) if not mask}) if any(masks) else study


def _study_of_file(file: Path, table: pd.DataFrame, root: Path) -> ImageSet:
    names = [name for name in table["image"] if len(table) == 1 or stem(locate(root, name)) == stem(file)]
    if len(names) != 1:
        raise InputError(f"{file} is not named like one of the run's images. Give a sheet with 'image' and 'mask'.")
    return ImageSet(file, root, pd.DataFrame({"image": names, "mask": [str(file.resolve())]}, dtype=object))


def _paired(
    folder: Path, record: OutlinesRecord, table: pd.DataFrame, study: ImageSet
) -> tuple[pd.DataFrame, ImageSet, list[str]]:
    """The rows of the run's ``table`` and of the truth that can be scored, in one order, and notes on the rest."""
    truth_rows, notes = match_truth(run_images(folder, table["image"].tolist()), study)
    scored = truth_rows >= 0

    if isinstance(record, SegmentAdaptRecord):
        learnt = (table["outlined"] != "").to_numpy() & scored
        scored &= ~learnt
        if learnt.any() and not scored.any():
            raise InputError(
                f"The model was trained or validated on every mask in {study.origin}. Score on other images."
            )
        if learnt.any():
            notes.append(
                f"Left out {counted(int(learnt.sum()), 'image')} whose masks the model learnt from or was validated on."
            )

    changed = np.array(edited(folder, table["geojson"].tolist())) & scored
    if changed.any():
        raise InputError(
            f"{some(table['geojson'][changed], 3)} in {folder} changed after the run, so it no longer shows the "
            "model's outlines. Run 'segment run' again to another folder, and score that."
        )

    table = table[scored].iloc[np.argsort(truth_rows[scored])]
    study = study.subset(np.isin(np.arange(len(study)), truth_rows[scored])).without_lost()
    return table, study, notes


def _load_truth(
    folder: Path, record: OutlinesRecord, table: pd.DataFrame, study: ImageSet, classes: Renames
) -> list[Annotated]:
    """The true outlines of each row of ``table``, named as the run names its classes."""
    # The run's own images are opened, since a truth sheet may have been moved without them.
    originals = [locate(Path(record.inputs["target"].root), name) for name in table["image"]]
    paths = [original if original.exists() else named for original, named in zip(originals, study.paths, strict=True)]
    check_same_images(folder, record, 2 * table["geojson"].tolist(), paths + study.paths)

    study, annotated = load_study(replace(study, table=study.table.assign(image=list(map(str, paths)))), None)
    if study.skipped:
        name, reason = study.skipped[0]
        raise InputError(f"{name}: {reason}.")
    return as_model_classes(annotated, record.classes, record.renames, parse_renames(classes), study.origin)


def _overlaps(folder: Path, files: pd.Series, annotated: list[Annotated]) -> np.ndarray:
    """A row of ``overlap_counts`` for each of a run's outline ``files``."""
    counts = []
    for file, image in zip(files, annotated, strict=True):
        found = read_outlines(inside(folder, file), Slide(image.width, image.height, [1], None, False))
        counts.append(overlap_counts(found, image.objects, image.region))
    return np.array(counts)


def _object_counts(counts: np.ndarray) -> dict[str, int]:
    matched, called, wanted = counts.sum(axis=0)[4:].astype(int).tolist()
    return {"matched": matched, "missed": wanted - matched, "false": called - matched}


def _caveats(record: OutlinesRecord, annotated: list[Annotated]) -> list[str]:
    notes = []
    if partial := sum(not image.complete for image in annotated):
        notes.append(
            f"{counted(partial, 'image')} had no 'Annotated' region, so unmarked objects anywhere count as false."
        )
    if record.seen:
        notes.append(record.seen)
    return notes


def _score_line(name: str, score: Score) -> str:
    title = name.replace("_", " ").replace("dice", "Dice")
    value, low, high = ("n/a" if number is None else f"{number:.3f}" for number in score.values())
    interval = "" if low == "n/a" else f"   {low} to {high}"
    return f"{title:21}{value:>6}{interval}"


def _stage_table(stages: list[dict[str, Any]]) -> str:
    """The main scores of each stage, without their intervals or any empty column."""
    rows = [{name: cell["value"] if isinstance(cell, dict) else cell for name, cell in row.items()} for row in stages]
    shown = pd.DataFrame(rows).filter(_PRINTED_BY_STAGE)
    return shown.loc[:, shown.astype(bool).any()].to_string(index=False, float_format="%.3f")
