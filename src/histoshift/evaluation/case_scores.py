"""Score a run's calls case by case."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.classification.cases import case_table
from histoshift.errors import counted, some
from histoshift.io.files import file_hash
from histoshift.io.image_sets import no_lost_rows
from histoshift.io.tables.severity import NO_ORDER, Severity
from histoshift.io.tables.sheets import read_sheet
from histoshift.metrics.classification import Score, class_scores, classification_scores, confusion_matrix
from histoshift.runs.records import ClassifierRecord

_CASES = "cases.csv"


@dataclass(frozen=True)
class CaseScores:
    """The scores of ``n`` cases. ``confusion`` has a row for each true class and a column for each predicted one."""

    n: int
    confusion: list[list[int]]
    metrics: dict[str, Score]


@dataclass(frozen=True)
class TrueLabels:
    """A sheet's ``codes`` and ``cases``, and for each of a run's predictions its row in the sheet, or -1."""

    codes: np.ndarray
    cases: np.ndarray
    found: np.ndarray


def score_cases(
    run: Path, record: ClassifierRecord, predictions: pd.DataFrame, truth: TrueLabels, severity: Severity, seed: int
) -> tuple[CaseScores | None, list[str]]:
    """The scores, if there are cases that can be scored, and notes on what was left out.

    The cases are the run's or, if it has none, the truth's. ``predictions`` has its probabilities as numbers.
    """
    classes = record.classes
    own_cases = _CASES in record.outputs or any(predictions.get("case", []))
    if not own_cases and not any(truth.cases):
        return None, []
    if severity.ranks is None:
        remedy = f"Give --positive, or --order from mildest to worst, or --order {NO_ORDER} for subtypes."
        return None, [f"Cases are not scored, as it is not known which class is worst. {remedy}"]
    if _CASES in record.outputs and not _is_as_written(run, record):
        return None, [f"Cases are not scored, as {run / _CASES} was changed or removed after the run. Restore it."]

    true_cases = np.where(truth.found >= 0, truth.cases[truth.found], "")
    cases = predictions.get("case", "") if own_cases else true_cases
    predictions = predictions.assign(case=cases)
    calls = _case_calls(run, record, predictions, severity)
    labels = _labels_by_case(predictions, truth)
    if own_cases:
        labels = labels[labels["case"].isin(calls.index)]

    true_classes = _true_classes(labels, np.array(severity.ranks))
    scored, notes = _scorable(predictions, calls, labels, true_classes)
    if own_cases and ((true_cases != "") & (true_cases != predictions["case"])).any():
        notes.append("The truth names other cases than the run does. Scores by case are of the run's.")
    if not scored:
        return None, notes

    notes += _partly_labelled(predictions, calls.loc[scored], labels)
    return _scores(true_classes[scored].to_numpy(int), calls.loc[scored], classes, severity, seed), notes


def _is_as_written(run: Path, record: ClassifierRecord) -> bool:
    return (run / _CASES).is_file() and file_hash(run / _CASES) == record.outputs[_CASES]


def _case_calls(run: Path, record: ClassifierRecord, predictions: pd.DataFrame, severity: Severity) -> pd.DataFrame:
    """Each case's ``label`` and probabilities, indexed by its name."""
    if _CASES in record.outputs:
        return read_sheet(run / _CASES).set_index("case")
    if not any(predictions["case"]):
        return pd.DataFrame(columns=["label"])
    return case_table(predictions, no_lost_rows(), record.classes, severity.levels(record.classes)).set_index("case")


def _labels_by_case(predictions: pd.DataFrame, truth: TrueLabels) -> pd.DataFrame:
    """Each true ``code`` with its ``case``. An image that the run skipped counts too, if the truth has its case."""
    matched = truth.found >= 0
    unmatched = np.setdiff1d(np.arange(len(truth.codes)), truth.found)

    cases = [*predictions["case"][matched], *truth.cases[unmatched].tolist()]
    codes = np.concatenate([truth.codes[truth.found[matched]], truth.codes[unmatched]])
    labels = pd.DataFrame({"case": cases, "code": codes})
    return labels[labels["case"] != ""]


def _true_classes(labels: pd.DataFrame, ranks: np.ndarray) -> pd.Series:
    """Each case's worst class; among classes of one rank, the commonest. A case in which those tie is absent."""
    votes = labels.value_counts(["case", "code"]).rename("votes").reset_index()
    votes["rank"] = ranks[votes["code"]]
    for key in ("rank", "votes"):
        votes = votes[votes[key] == votes.groupby("case")[key].transform("max")]
    return votes.drop_duplicates("case", keep=False).set_index("case")["code"]


def _scorable(
    predictions: pd.DataFrame, calls: pd.DataFrame, labels: pd.DataFrame, true_classes: pd.Series
) -> tuple[list[str], list[str]]:
    """The cases that can be scored, and notes that name the others."""
    labelled = set(labels["case"])
    left = set(calls.index) | labelled
    unfit = {
        "of which a label was given to the model": set(predictions["case"][predictions["known"] != ""]),
        "with no call": left - set(calls.index[calls["label"] != ""]),
        "with no true label": left - labelled,
        "whose commonest true classes tie": labelled - set(true_classes.index),
    }

    notes = []
    for why, cases in unfit.items():
        if names := sorted(left & cases):
            notes.append(f"Left out {counted(len(names), 'case')} {why}: {some(names)}.")
        left -= cases
    return sorted(left), notes


def _partly_labelled(predictions: pd.DataFrame, calls: pd.DataFrame, labels: pd.DataFrame) -> list[str]:
    """A note on those of the cases in ``calls`` that have more images than true labels."""
    images = predictions["case"].value_counts().reindex(calls.index) + pd.to_numeric(calls.get("n_skipped", 0))
    names = calls.index[images > labels["case"].value_counts().reindex(calls.index)]
    if names.empty:
        return []
    return [f"Only some images have a true label in {counted(len(names), 'case')}, which may be worse: {some(names)}."]


def _scores(codes: np.ndarray, calls: pd.DataFrame, classes: list[str], severity: Severity, seed: int) -> CaseScores:
    called = pd.Index(classes).get_indexer(calls["label"])
    probabilities = calls[[f"p_{name}" for name in classes]].to_numpy(float)
    groups = np.arange(len(codes))

    positive = severity.scored_class(classes)
    index = None if positive is None else classes.index(positive)
    metrics = classification_scores(codes, called, probabilities, index, groups, seed)
    metrics |= class_scores(codes, called, classes, severity.ranks, groups, seed)
    return CaseScores(len(codes), confusion_matrix(codes, called, len(classes)).tolist(), metrics)
