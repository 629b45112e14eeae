"""Score a run's calls against true labels."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import InputError, RunError, counted
from histoshift.evaluation.case_scores import CaseScores, TrueLabels, score_cases
from histoshift.evaluation.truth import match_truth, run_images
from histoshift.io.files import file_hash
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import class_codes
from histoshift.io.tables.severity import Severity
from histoshift.io.tables.sheets import read_sheet
from histoshift.metrics.calibration import brier_score, calibration_error
from histoshift.metrics.classification import Score, class_scores, classification_scores, confusion_matrix
from histoshift.metrics.groups import group_codes, independent_groups
from histoshift.notebook import summary_html
from histoshift.runs.loading import inside
from histoshift.runs.provenance import calls_hash
from histoshift.runs.records import ClassifierRecord
from histoshift.runs.verdict_wording import Wording


@dataclass(frozen=True)
class Evaluation:
    """Scores as fractions. ``confusion`` has a row for each true class and a column for each predicted one.

    ``cases`` has the scores by case, if cases are known. ``verdict`` is the run's, which these scores do not change.
    """

    n: int
    positive: str | None
    classes: list[str]
    confusion: list[list[int]]
    metrics: dict[str, Score]
    unadapted_accuracy: float | None
    brier: float
    calibration_error: float
    referral: list[dict[str, Any]]
    resampled_by: str
    notes: list[str]
    cases: CaseScores | None = None
    verdict: Wording | None = None

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return asdict(self) | {"verdict": self.verdict and self.verdict.to_stored()}

    def __str__(self) -> str:
        taken = "Each class in turn is positive; scores are means."
        if self.positive:
            taken = f"Positive class: {self.positive}."
        lines = [*self.verdict.findings, ""] if self.verdict else []
        lines += [f"Scored {counted(self.n, 'image')}. {taken}", ""]
        lines += self._tables(self.metrics, self.confusion, self.resampled_by)

        lines += [
            "Referring {rule} ({referred:.1%}) leaves {accuracy:.1%} accuracy.".format(**row) for row in self.referral
        ]
        lines.append(f"Calibration error {self.calibration_error:.3f}; Brier score {self.brier:.3f}.")
        if self.unadapted_accuracy is not None:
            lines.append(f"The unadapted model's accuracy is {self.unadapted_accuracy:.1%}.")

        if self.cases:
            lines += ["", f"Scored {counted(self.cases.n, 'case')}.", ""]
            lines += self._tables(self.cases.metrics, self.cases.confusion, "case")
        return "\n".join([*lines, *self.notes])

    def _tables(self, metrics: dict[str, Score], confusion: list[list[int]], resampled_by: str) -> list[str]:
        heading = f"{'':18}{'value':>7}   95% interval, by {resampled_by}"
        scores = [_score_line(name, score) for name, score in metrics.items()]

        truly = [f"truly {name}" for name in self.classes]
        called = [f"called {name}" for name in self.classes]
        return [heading, *scores, "", pd.DataFrame(confusion, index=truly, columns=called).to_string(), ""]

    def _repr_html_(self) -> str:
        return summary_html([str(self)])


def score_calls(run: Path, record: ClassifierRecord, truth: ImageSet, severity: Severity, seed: int) -> Evaluation:
    """Score the images of ``run`` that ``truth`` labels, but for those whose labels the model was given."""
    classes = record.classes
    table, probabilities = read_predictions(run, record)
    true_codes = class_codes(truth, classes, record.renames)
    found, notes = match_truth(run_images(run, table["image"].tolist()), truth)

    given = (table["known"] != "").to_numpy() & (found >= 0)
    if given.any():
        count = counted(int(given.sum()), "image")
        notes.append(f"Left out {count} whose label, or that of a copy, was given to the model.")
    scored = (found >= 0) & ~given
    if not scored.any():
        raise InputError(f"Every label in {truth.origin} was given to the model by --known. Score on other images.")

    numbers = dict(zip([f"p_{name}" for name in classes], probabilities.T, strict=True))
    labels = TrueLabels(true_codes, truth.column("case"), found)
    by_case, case_notes = score_cases(run, record, table.assign(**numbers), labels, severity, seed)
    notes += case_notes

    table = table[scored]
    probabilities = probabilities[scored]
    codes = true_codes[found[scored]]
    called = pd.Index(classes).get_indexer(table["label"])
    if any(cases := truth.column("case")[found[scored]]):
        table = table.assign(case=cases)
    groups = image_groups(run, table)

    positive = severity.scored_class(classes)
    index = None if positive is None else classes.index(positive)
    metrics = classification_scores(codes, called, probabilities, index, groups, seed)
    unadapted = table["unadapted"].to_numpy(dtype=str)
    return Evaluation(
        n=len(table),
        positive=positive,
        classes=classes,
        confusion=confusion_matrix(codes, called, len(classes)).tolist(),
        metrics=metrics | class_scores(codes, called, classes, severity.ranks, groups, seed),
        unadapted_accuracy=float(np.mean(unadapted == np.array(classes)[codes])) if any(unadapted) else None,
        brier=brier_score(codes, probabilities),
        calibration_error=calibration_error(codes, probabilities),
        referral=_referral(codes == called, table["flag"].to_numpy(dtype=str), probabilities.max(axis=1)),
        resampled_by="case" if any(table.get("case", [])) else "image",
        notes=[*notes, record.seen] if record.seen else notes,
        cases=by_case,
    )


def image_groups(run: Path, table: pd.DataFrame) -> np.ndarray:
    """Numbers shared by those rows of a run's predictions that are of one case, or are copies."""
    duplicates = read_sheet(inside(run, "duplicates.csv")).query("input == 'target'")
    group_of = dict(zip(duplicates["image"], duplicates["group"], strict=True))
    copies = group_codes(np.array([group_of.get(name, "") for name in table["image"]]))

    cases = table["case"].to_numpy(dtype=str) if "case" in table else np.full(len(table), "")
    return independent_groups(cases, copies)


def read_predictions(run: Path, record: ClassifierRecord) -> tuple[pd.DataFrame, np.ndarray]:
    """``predictions.csv`` as text, and its probabilities, in the order of the images' names.

    It may have been sorted, or saved again by a spreadsheet, but its calls must be the model's own.
    """
    path = inside(run, "predictions.csv")
    table = read_sheet(path).sort_values("image", ignore_index=True)
    columns = [f"p_{name}" for name in record.classes]
    changed = RunError(
        f"{path} was changed after the run: it has other images, labels, probabilities or columns. "
        "Restore it, or run 'predict' again."
    )
    if {"label", "unadapted", "flag", "known", *columns} - set(table) or not table["label"].isin(record.classes).all():
        raise changed
    if file_hash(path) != record.outputs.get(path.name) and calls_hash(table) != record.calls:
        raise changed

    numbers = [pd.to_numeric(table[name].str.replace(",", "."), errors="coerce") for name in columns]
    probabilities = np.column_stack(numbers).astype(float)
    if not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise changed
    return table, probabilities


def _score_line(name: str, score: Score) -> str:
    title = "AUC" if name == "auc" else name.replace("_", " ", 1)
    if score["value"] is None:
        return f"{title:18}{'n/a':>7}"
    form = ".3f" if name in ("auc", "weighted_kappa") else ".1%"
    value, low, high = (format(number, form) for number in score.values())
    return f"{title:18}{value:>7}   {low} to {high}"


def _referral(right: np.ndarray, flags: np.ndarray, confidence: np.ndarray) -> list[dict[str, Any]]:
    """Accuracy on the images that are left when some go to a pathologist."""
    rank = confidence.argsort(kind="stable").argsort() + 1
    rules = {
        "flagged images": flags != "",
        "the least sure tenth": rank <= len(rank) / 10,
        "the least sure fifth": rank <= len(rank) / 5,
    }
    return [
        {"rule": rule, "referred": float(sent.mean()), "accuracy": float(right[~sent].mean())}
        for rule, sent in rules.items()
        if 0 < sent.sum() < len(sent)
    ]
