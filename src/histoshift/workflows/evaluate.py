"""``evaluate``: score a run's predictions against true labels."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import InputError, RunError, counted, some
from histoshift.io.files import StrPath
from histoshift.io.inputs import ImageSet, read_labelled
from histoshift.io.labels import Renames, fold, positive_class
from histoshift.io.matching import match_images
from histoshift.io.runs import read_run
from histoshift.io.sheets import read_sheet
from histoshift.metrics.classification import Score, classification_scores, confusion_matrix
from histoshift.metrics.intervals import group_codes


@dataclass(frozen=True)
class Evaluation:
    """Scores as fractions. ``confusion`` has a row for each true class and a column for each predicted one."""

    n: int
    positive: str | None
    classes: list[str]
    confusion: list[list[int]]
    metrics: dict[str, Score]
    unadapted_accuracy: float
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
            form = ".3f" if name == "auc" else ".1%"
            value, low, high = ("n/a" if number is None else format(number, form) for number in score.values())
            title = "AUC" if name == "auc" else name.replace("_", " ")
            lines.append(f"{title:18}{value:>7}" + (f"   {low} to {high}" if value != "n/a" else ""))
        rows, columns = ([f"{word} {name}" for name in self.classes] for word in ("truly", "called"))
        lines += ["", pd.DataFrame(self.confusion, index=rows, columns=columns).to_string(), ""]
        return "\n".join([*lines, f"The unadapted model's accuracy is {self.unadapted_accuracy:.1%}.", *self.notes])


def evaluate(
    run: StrPath, truth: StrPath, *, positive: str | None = None, classes: Renames = None, seed: int = 0
) -> Evaluation:
    """Score ``run`` against ``truth``, a labelled folder, sheet or ``.npz``. The run is not changed."""
    record = read_run(run)
    if "predictions.csv" not in record.get("outputs", {}):
        raise RunError(f"{run} was written by '{record['command']}' and has no predictions. Give a run of 'adapt'.")
    names: list[str] = record["classes"]
    chosen = positive_class(names, positive)
    table, probabilities = _read_predictions(Path(run).expanduser() / "predictions.csv", names)
    labelled = read_labelled(truth, classes)
    codes = class_codes(labelled, names, record.get("renames", {}))
    found, notes = match_truth(table["image"].tolist(), Path(record["inputs"]["target"]["root"]), labelled)
    scored = found >= 0
    table, found, codes = table[scored], found[scored], codes[found[scored]]
    cases = labelled.column("case")[found]
    if not any(cases) and "case" in table:
        cases = table["case"].to_numpy(dtype=str)
    called = pd.Index(names).get_indexer(table["label"])
    index = names.index(chosen) if chosen is not None else None
    return Evaluation(
        n=len(table),
        positive=chosen,
        classes=names,
        confusion=confusion_matrix(codes, called, len(names)).tolist(),
        metrics=classification_scores(codes, called, probabilities[scored], index, group_codes(cases), seed),
        unadapted_accuracy=float(np.mean(table["unadapted"].to_numpy(dtype=str) == np.array(names)[codes])),
        resampled_by="case" if any(cases) else "image",
        notes=notes,
    )


def class_codes(labelled: ImageSet, classes: list[str], renames: dict[str, str]) -> np.ndarray:
    """Each label's number among ``classes``. A label that is no class is renamed as the source's was."""
    numbers = {fold(name): number for number, name in enumerate(classes)}
    numbers = {old: numbers[fold(new)] for old, new in renames.items() if fold(new) in numbers} | numbers
    labels, rows = np.unique(labelled.column("label"), return_inverse=True)
    if strangers := [label for label in labels if fold(label) not in numbers]:
        raise InputError(
            f"{labelled.origin} has labels that match no class ({some(strangers)}). Its labels are: {some(labels, 30)}. "
            f"The model's classes are: {some(classes, 30)}. Map them with --classes old=new."
        )
    return np.array([numbers[fold(label)] for label in labels])[rows]


def match_truth(names: list[str], root: Path, labelled: ImageSet) -> tuple[np.ndarray, list[str]]:
    """Each image's row in ``labelled`` or -1, and notes that name whatever did not match."""
    others = labelled.column("image")
    found = match_images(names, root, others.tolist(), labelled.root)
    if (found < 0).all():
        raise InputError(
            f"No image in {labelled.origin} (such as {others[0]}) matches exactly one of the run's (such as {names[0]}). "
            "Name them as the run does."
        )
    left_out = {
        "with no true label": [name for name, row in zip(names, found, strict=True) if row < 0],
        f"in {labelled.origin.name} with no prediction": np.delete(others, found[found >= 0]).tolist(),
        f"in {labelled.origin.name} with an empty label": [name for name, _ in labelled.skipped],
    }
    return found, [f"Left out {counted(len(v), 'image')} {why}: {some(v, 3)}." for why, v in left_out.items() if v]


def _read_predictions(path: Path, classes: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    table = read_sheet(path)
    try:
        cells = table[[f"p_{name}" for name in classes]].to_numpy(dtype=str)
        if not table[["label", "unadapted"]].isin(classes).all(axis=None):
            raise ValueError("a label is not one of the classes")
        return table, np.char.replace(cells, ",", ".").astype(float)
    except (KeyError, ValueError) as error:
        raise RunError(f"{path} was changed after the run ({error}). Restore it, or run 'predict' again.") from error
