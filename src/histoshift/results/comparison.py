"""The tables, the report and the summary of ``compare``."""

from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import some
from histoshift.evaluation.comparison import Comparison
from histoshift.evaluation.trials import Trial
from histoshift.evaluation.truth import Truth
from histoshift.io.tables.sheets import write_table
from histoshift.report.comparison import write_comparison_report
from histoshift.runs.folder import Run
from histoshift.runs.records import CompareRecord

_SCORES = ("accuracy", "low", "high", "sd", "sensitivity", "specificity")


def write_comparison(
    run: Run, record: CompareRecord, comparison: Comparison, truth: Truth | None
) -> tuple[pd.DataFrame, list[str]]:
    """Write every table and the report. Return ``compare.csv`` and the lines of the summary."""
    pair = comparison.first.pair
    for note in truth.align(pair.target, pair.copies[1]) if truth else []:
        run.warn(note)

    trials = {_title(trial, len(comparison.sites)): trial for trial in comparison.trials}
    calls = pd.DataFrame({title: trial.calls[0].labels for title, trial in trials.items() if trial.calls})
    agreement = pd.DataFrame({title: calls.eq(calls[title], axis=0).mean() for title in calls})
    table = pd.DataFrame({title: _row(trial, truth) for title, trial in trials.items()}).T.infer_objects()
    table.insert(table.columns.get_loc("seconds"), "agreement", (agreement.sum() - 1) / (len(agreement) - 1))
    sweep = _sweep_table(comparison.swept, truth)

    write_table(run.draft / "compare.csv", table)
    write_table(run.draft / "labels.csv", pd.concat([pair.target.table["image"], calls], axis=1))
    write_table(run.draft / "agreement.csv", agreement.reset_index(names="method"))
    if len(sweep):
        write_table(run.draft / "sweep.csv", sweep)
    if failed := table.index[table["status"] != "ok"].tolist():
        run.warn(f"Failed: {some(failed)}. compare.csv says why.")

    answer = _answer(table, record, scored=truth is not None)
    matrices = {title: truth.confusion(calls[title].to_numpy(dtype=str)) for title in calls} if truth else {}
    histories = {stain: sites.trained.history for stain, sites in comparison.sites.items() if sites.trained}
    write_comparison_report(run.draft, record, answer, table, agreement, matrices, sweep, histories)
    return table.reset_index(drop=True), [_as_text(table, scored=truth is not None), *answer]


def _title(trial: Trial, stains: int) -> str:
    return f"{trial.method} + macenko" if stains > 1 and trial.stain != "none" else trial.method


def _row(trial: Trial, truth: Truth | None) -> dict[str, Any]:
    return {
        "method": trial.method,
        "stain": trial.stain,
        "status": "ok" if trial.calls else "failed",
        **dict.fromkeys(_SCORES, np.nan),
        **(_mean_scores(trial, truth) if truth and trial.calls else {}),
        "seconds": trial.seconds,
        "memory_mb": trial.memory_mb,
        "repeats": len(trial.calls),
        "message": trial.message,
    }


def _mean_scores(trial: Trial, truth: Truth) -> dict[str, float]:
    """Over the repeats. ``low`` and ``high`` bound the accuracy, and ``sd`` is its spread."""
    rows = []
    for calls in trial.calls:
        scores = truth.scores(calls.labels, calls.probabilities)
        rows.append({name: score["value"] for name, score in scores.items()} | scores["accuracy"])
    repeats = pd.DataFrame(rows, dtype=float)
    return repeats.mean().filter(_SCORES).to_dict() | {"sd": repeats["accuracy"].std()}


def _sweep_table(swept: list[Trial], truth: Truth | None) -> pd.DataFrame:
    defaults = {trial.stain: trial.calls[0].labels for trial in swept if trial.calls and not trial.params}
    return pd.DataFrame(
        {
            "stain": trial.stain,
            "parameter": name,
            "value": value,
            "accuracy": truth.accuracy(calls.labels) if truth else np.nan,
            "agreement": np.mean(calls.labels == defaults.get(trial.stain)),
        }
        for trial in swept
        for calls in trial.calls
        for name, value in trial.params.items()
    )


def _answer(table: pd.DataFrame, record: CompareRecord, *, scored: bool) -> list[str]:
    lines = [
        f"On the source's own test images the fine-tuned network (stain: {stain}) scores {accuracy:.1%}. "
        "'none' is that network's own head."
        for stain, accuracy in record.source_test_accuracy.items()
    ]
    if not scored:
        return [*lines, "No true labels were given, so no accuracy is claimed. Methods can agree and all be wrong."]

    best = table.loc[table["accuracy"].idxmax()]
    interval = f"95% interval {best['low']:.1%} to {best['high']:.1%}"
    lines.append(f"The highest accuracy is {best['accuracy']:.1%} ({interval}), by {best.name}.")
    if record.positive:
        lines.append(f"The positive class is {record.positive}.")
    return lines


def _as_text(table: pd.DataFrame, *, scored: bool) -> str:
    shares = table[["accuracy", "sensitivity", "specificity"] if scored else ["agreement"]]
    shown = (100 * shares.astype(float)).add_suffix(" %").join(table[["seconds", "memory_mb", "status"]])
    return shown.to_string(float_format="%.1f", na_rep="")
