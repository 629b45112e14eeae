"""The blinded audit of a classification: its sample, its key, and its scores."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from histoshift.errors import InputError, RunError, SettingError, counted, some
from histoshift.evaluation.truth import class_codes
from histoshift.io.files import data_hash, read_json, write_json
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.labels import fold
from histoshift.io.tables.severity import Severity
from histoshift.metrics.audit import draw_sample, labels_to_bound_sensitivity, stratified_counts, weighted_scores
from histoshift.metrics.classification import Score, confusion_matrix
from histoshift.runs.folder import read_run

#: The folder in a run for what people enter. histoshift never replaces or removes it.
LABELS = "labels"
CANNOT_TELL = "cannot tell"
_UNSURE = (CANNOT_TELL, "can't tell", "unsure", "?")
_BLIND = re.compile(r"(audit-[0-9a-f]{8})-\d+(\.\w+)?$")
_USEFUL_WIDTH = 0.25
_SCORE = "{value:.1%} ({low:.1%} to {high:.1%})"
_TITLES = {
    "accuracy": "accuracy: images called rightly",
    "sensitivity": "sensitivity: positives that it finds",
    "specificity": "specificity: negatives that it clears",
    "precision": "positive predictive value",
}


@dataclass(frozen=True)
class Audit:
    """A sample's key: ``images`` in the order shown, each with its stratum and its group, and the strata's sizes.

    ``predictions`` and ``target`` are the hashes of what it was drawn from.
    """

    name: str
    images: list[str]
    strata: list[int]
    groups: list[int]
    sizes: list[int]
    predictions: str = ""
    target: str = ""

    @classmethod
    def draw(cls, record: dict[str, Any], table: pd.DataFrame, groups: np.ndarray, size: int, seed: int) -> Self:
        """From ``predictions.csv``, less the images whose labels the model was given."""
        if size < 1:
            raise SettingError("Give an --audit-size of at least 1.")
        rows = np.flatnonzero(table["known"] == "")
        called = pd.Index(record["classes"]).get_indexer(table["label"].iloc[rows])
        chosen = draw_sample(called, groups[rows], size, seed) if len(rows) else rows
        images, strata = table["image"].iloc[rows[chosen]].tolist(), called[chosen].tolist()
        sizes = np.bincount(called, minlength=len(record["classes"])).tolist()
        stamps = record["outputs"]["predictions.csv"], record["inputs"]["target"]["sha256"]
        return cls(
            f"audit-{data_hash(images, stamps)[:8]}", images, strata, groups[rows[chosen]].tolist(), sizes, *stamps
        )

    @classmethod
    def behind(cls, sheet: ImageSet, run: Path) -> Self | None:
        """The audit whose blind names a sheet has, if it has such names."""
        names = {match and match[1] for match in map(_BLIND.search, sheet.table["image"])}
        if names == {None}:
            return None
        key = run / LABELS / f"{min(names - {None})}.key.json"  # type: ignore[type-var]
        if len(names) > 1 or not key.is_file():
            raise InputError(f"{sheet.origin} is not one audit of {run}. Give the run that it was drawn from.")
        if (audit := cls.load(key)).predictions != _stamp(run):
            raise InputError(
                f"{sheet.origin} audits predictions that {run} no longer holds. Audit it again with 'histoshift view'."
            )
        return audit

    @classmethod
    def load(cls, key: Path) -> Self:
        try:
            return cls(**read_json(key))
        except (ValueError, TypeError) as error:
            raise RunError(f"{key} is damaged. Delete it, and run 'histoshift view' with the same options.") from error

    @property
    def blind_names(self) -> list[str]:
        return [f"{self.name}-{number:03}.jpg" for number in range(1, len(self.images) + 1)]

    def save(self, run: Path) -> None:
        write_json(run / LABELS / f"{self.name}.key.json", asdict(self))

    def answers(self, sheet: ImageSet, classes: list[str], renames: dict[str, str]) -> np.ndarray:
        """Each sampled image's class number; -1 where the reader could not tell, and -2 where there is no answer."""
        numbers = np.array([int(re.findall(r"-(\d+)(?:\.\w+)?$", name)[0]) - 1 for name in sheet.table["image"]])
        if (numbers >= len(self.images)).any() or (numbers < 0).any() or len(set(numbers)) < len(numbers):
            raise InputError(
                f"{sheet.origin} has rows that are not in the audit, or one twice. Restore its 'image' column."
            )
        labels, codes = np.array(list(map(fold, sheet.column("label")))), np.full(len(self.images), -2)
        unsure = np.isin(labels, _UNSURE) & ~np.isin(labels, list(map(fold, classes)))
        told = (labels != "") & ~unsure
        codes[numbers[unsure]] = -1
        codes[numbers[told]] = class_codes(sheet.subset(told), classes, renames) if told.any() else []
        return codes


@dataclass(frozen=True)
class AuditResult:
    """Scores of the whole run, weighted back from ``n`` labels. ``confusion`` counts those labels, unweighted."""

    n: int
    positive: str | None
    classes: list[str]
    confusion: list[list[int]]
    metrics: dict[str, Score]
    images: int
    labels_for_sensitivity: int | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def rows(self) -> list[tuple[str, str]]:
        """Each score's title, and its value and interval in words."""
        return [
            (
                _TITLES.get(name, name.replace("_", " ")),
                "not defined" if score["value"] is None else _SCORE.format(**score),
            )
            for name, score in self.metrics.items()
        ]

    @property
    def heading(self) -> str:
        value, low, _ = self.metrics["accuracy"].values()
        answer = (
            ""
            if value is None
            else f"The model is right on about {value:.0%} of these images, and very likely on {low:.0%} or more. "
        )
        taken = f" The positive class is {self.positive}." if self.positive else ""
        sample = f"{self.n} of the {counted(self.images, 'image')}"
        return f"{answer}A blinded audit of {sample} gives these scores and 95% intervals.{taken}"

    def __str__(self) -> str:
        return "\n".join([self.heading, "", *(f"{title:40}{text}" for title, text in self.rows), "", *self.notes])


def score_audit(
    audit: Audit, codes: np.ndarray, record: dict[str, Any], severity: Severity, seed: int = 0
) -> AuditResult:
    """``codes`` are as ``Audit.answers`` gives them, and ``record`` is the run's ``run.json``."""
    classes, told = record["classes"], codes >= 0
    positive = severity.scored_class(classes)
    # Each stratum shrinks to the share of it that can be told.
    sure, unsure = (np.bincount(audit.strata, own, len(classes)) for own in (told, codes == -1))
    sizes = np.round(np.multiply(audit.sizes, 1 - unsure / np.maximum(sure + unsure, 1))).astype(int)
    strata, index = np.array(audit.strata, int)[told], classes.index(positive) if positive else None
    counts = stratified_counts(codes[told], strata, np.array(audit.groups, int)[told], len(classes))
    scores, needed = weighted_scores(counts, sizes, index, seed), None
    notes = [
        text.format(counted(int((codes == code).sum()), "image"))
        for code, text in (
            (-1, "Left out {} marked 'cannot tell'. The scores hold only for images that can be told."),
            (-2, "Left out {} with no answer. Skipping the hard ones would flatter the scores."),
        )
        if code in codes
    ]
    notes += ["The model learnt from some of these images, which flatters the scores."] * ("seen" in record)
    if empty := [name for name, size, own in zip(classes, sizes, counts, strict=True) if size and not own.any()]:
        notes.append(f"No image called {some(empty)} has a label, so nothing can be said of the whole.")
    elif index is not None:
        value, low, high = scores["sensitivity"].values()
        if value is None or high - low > _USEFUL_WIDTH:  # type: ignore[operator]
            needed = labels_to_bound_sensitivity(counts, sizes, index, _USEFUL_WIDTH)
            remedy = (
                f"About {needed} labels (--audit-size {needed}) would narrow it to 25 points, if these rates hold."
                if needed
                else "Even labelling every image would not narrow it to 25 points: gather more, and more positives."
            )
            notes.append(f"So few labels cannot bound sensitivity: rare missed {positive} images escape them. {remedy}")
    confusion = confusion_matrix(codes[told], strata, len(classes)).tolist()
    return AuditResult(int(told.sum()), positive, classes, confusion, scores, sum(audit.sizes), needed, notes)


def publish(result: AuditResult, run: Path) -> bool:
    """Keep the scores for ``export`` and the report, unless a larger audit is there. Say if the report took them."""
    from histoshift.report.page import add_to_report

    if (earlier := published(run)) and earlier.n > result.n:
        return False
    with suppress(OSError):  # The run is read-only.
        write_json(run / LABELS / "audit-scores.json", result.to_dict() | {"run": _stamp(run)})
    return add_to_report(run, "audit", audit=result)


def published(run: Path) -> AuditResult | None:
    """The latest audit of the predictions that the run now holds."""
    file = run / LABELS / "audit-scores.json"
    saved = read_json(file) if file.is_file() else {}
    return AuditResult(**saved) if saved.pop("run", None) == _stamp(run) else None


def _stamp(run: Path) -> str:
    return read_run(run)["outputs"].get("predictions.csv", "")
