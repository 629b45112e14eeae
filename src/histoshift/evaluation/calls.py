"""Score a run's calls against true labels."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from histoshift.errors import RunError, counted
from histoshift.io.files import file_hash
from histoshift.io.tables.sheets import read_sheet
from histoshift.metrics.classification import Score
from histoshift.metrics.groups import group_codes, independent_groups
from histoshift.runs.folder import read_run
from histoshift.runs.loading import inside
from histoshift.runs.provenance import calls_hash

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Evaluation:
    """Scores as fractions. ``confusion`` has a row for each true class and a column for each predicted one."""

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

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return asdict(self)

    def __str__(self) -> str:
        taken = (
            f"Positive class: {self.positive}."
            if self.positive
            else "Each class in turn is positive; scores are means."
        )
        lines = [
            f"Scored {counted(self.n, 'image')}. {taken}",
            "",
            f"{'':18}{'value':>7}   95% interval, by {self.resampled_by}",
        ]
        for name, score in self.metrics.items():
            form = ".3f" if name in ("auc", "weighted_kappa") else ".1%"
            value, low, high = ("n/a" if number is None else format(number, form) for number in score.values())
            title = "AUC" if name == "auc" else name.replace("_", " ", 1)
            lines.append(f"{title:18}{value:>7}" + (f"   {low} to {high}" if value != "n/a" else ""))
        rows, columns = ([f"{word} {name}" for name in self.classes] for word in ("truly", "called"))
        lines += ["", pd.DataFrame(self.confusion, index=rows, columns=columns).to_string(), ""]
        lines += [
            f"Referring {r['rule']} ({r['referred']:.1%}) leaves {r['accuracy']:.1%} accuracy." for r in self.referral
        ]
        lines.append(f"Calibration error {self.calibration_error:.3f}; Brier score {self.brier:.3f}.")
        if self.unadapted_accuracy is not None:
            lines.append(f"The unadapted model's accuracy is {self.unadapted_accuracy:.1%}.")
        return "\n".join([*lines, *self.notes])


def _referral(right: np.ndarray, flags: np.ndarray, confidence: np.ndarray) -> list[dict[str, Any]]:
    """Accuracy on the images that are left when some go to a pathologist."""
    rank = confidence.argsort(kind="stable").argsort() + 1
    rules = {"flagged images": flags != ""}
    rules |= {f"the least sure {name}": rank <= len(rank) / part for name, part in (("tenth", 10), ("fifth", 5))}
    return [
        {"rule": rule, "referred": float(sent.mean()), "accuracy": float(right[~sent].mean())}
        for rule, sent in rules.items()
        if 0 < sent.sum() < len(sent)
    ]


def image_groups(run: Path, table: pd.DataFrame) -> np.ndarray:
    """Numbers shared by those rows of a run's predictions that are of one case, or are copies."""
    copies = read_sheet(inside(run, "duplicates.csv")).query("input == 'target'").set_index("image")["group"].to_dict()
    cases = table["case"].to_numpy(dtype=str) if "case" in table else np.full(len(table), "")
    return independent_groups(cases, group_codes(np.array([copies.get(name, "") for name in table["image"]])))


def read_predictions(run: Path, classes: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """``predictions.csv`` as text, and its probabilities, in the order of the images' names.

    It may have been sorted, or saved again by a spreadsheet, but its calls must be the model's own.
    """
    table, record = read_sheet(path := inside(run, "predictions.csv")), read_run(run)
    table, columns = table.sort_values("image", ignore_index=True), [f"p_{name}" for name in classes]
    if {"label", "unadapted", "flag", "known", *columns} <= set(table) and table["label"].isin(classes).all():
        numbers = [pd.to_numeric(table[name].str.replace(",", "."), errors="coerce") for name in columns]
        probabilities = np.column_stack(numbers).astype(float)
        same = file_hash(path) == record["outputs"].get(path.name) or calls_hash(table) == record.get("calls")
        if same and ((probabilities >= 0) & (probabilities <= 1)).all():
            return table, probabilities
    raise RunError(
        f"{path} was changed after the run: it has other images, labels, probabilities or columns. "
        "Restore it, or run 'predict' again."
    )
