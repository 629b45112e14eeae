"""The report of ``compare``."""

from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.report.figures import COLOURS, confusion_grid, learning_curves, panels, rendered
from histoshift.report.page import write_report
from histoshift.runs.records import CompareRecord

_SCORES = {
    "accuracy": "Accuracy",
    "low": "95% interval, from",
    "high": "to",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
_BAR = 0.27
_SYMBOLS = {"lam": "lambda"}


def write_comparison_report(
    folder: Path,
    record: CompareRecord,
    answer: list[str],
    table: pd.DataFrame,
    agreement: pd.DataFrame,
    matrices: dict[str, np.ndarray],
    sweep: pd.DataFrame,
    histories: dict[str, pd.DataFrame],
) -> None:
    """Write ``folder/report.html``.

    Parameters
    ----------
    answer : list of str
        The sentences at the top.
    table : DataFrame
        The scores, indexed by each row's name.
    agreement : DataFrame
        For each pair of rows, the share of images that they give the same class.
    matrices : dict
        Each row's confusion matrix. Without true labels there are none.
    sweep : DataFrame
        UDALSP's score for each value of each parameter, or nothing.
    histories : dict
        The epochs of fine-tuning on the source, by stain.
    """
    figures = {}
    if matrices:
        done = table[table["status"] == "ok"]
        figures["Scores"] = _bars(done), "Lines are 95% intervals of accuracy. Overlapping methods cannot be ranked."
        figures["Confusion matrices"] = confusion_grid(matrices, record.classes), "Deep methods: the first repeat."
    figures["Agreement"] = _agreement(agreement), "The percentage of images given the same class. It is not accuracy."

    if len(sweep):
        measure = "accuracy" if matrices else "agreement"
        note = "One parameter is varied at a time. Do not choose settings by the target's labels: that inflates scores."
        figures["Sensitivity of UDALSP to its parameters"] = _sweep(sweep, measure), note
    for name, history in histories.items():
        figures[f"Fine-tuning on the source, stain: {name}"] = learning_curves(history), "The last epoch was kept."

    columns = (_SCORES if matrices else {}) | {"agreement": "Agreement with the others"}
    rows = table.assign(name=table.index).to_dict("records")
    write_report(folder, "compare", run=record, answer=answer, rows=rows, columns=columns, figures=figures)


def _bars(table: pd.DataFrame) -> str:
    figure, (panel,) = panels(1, min(11, 3 + 0.7 * len(table)), 4)
    places = np.arange(len(table))
    offsets = {"accuracy": -_BAR, "sensitivity": 0, "specificity": _BAR}
    for (name, offset), colour in zip(offsets.items(), COLOURS, strict=False):
        panel.bar(places + offset, 100 * table[name].astype(float), _BAR, color=colour, label=name)
    panel.vlines(places - _BAR, 100 * table["low"], 100 * table["high"], color="k", linewidth=1)

    panel.set_xticks(places, table.index, rotation=45, ha="right")
    panel.set(ylabel="%", ylim=(0, 100))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return rendered(figure)


def _agreement(shares: pd.DataFrame) -> str:
    side = 2.5 + 0.33 * len(shares)
    figure, (panel,) = panels(1, side, side)
    panel.imshow(shares, cmap="Blues", vmin=0.5, vmax=1)
    panel.set_xticks(range(len(shares)), shares.index, rotation=90)
    panel.set_yticks(range(len(shares)), shares.index)

    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        ink = "w" if share > 0.8 else "k"
        panel.text(column, row, f"{100 * share:.0f}", ha="center", va="center", size=8, color=ink)
    return rendered(figure)


def _sweep(sweep: pd.DataFrame, measure: str) -> str:
    figure, axes = panels(sweep["parameter"].nunique(), 2.7, 2.9)
    for panel, (name, rows) in zip(axes, sweep.groupby("parameter", sort=False), strict=True):
        for (stain, line), colour in zip(rows.groupby("stain", sort=False), COLOURS, strict=False):
            panel.semilogx(line["value"], 100 * line[measure], "o-", color=colour, label=f"stain: {stain}")
        panel.set(xlabel=_SYMBOLS.get(str(name), name), ylim=(max(0, 100 * sweep[measure].min() - 5), 101))

    axes[0].set(ylabel="accuracy, %" if measure == "accuracy" else "agreement with defaults, %")
    axes[0].legend(frameon=False)
    return rendered(figure)
