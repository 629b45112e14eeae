"""The tables and the curves of a network's training."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from histoshift.errors import counted, some
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.sheets import write_table
from histoshift.report.figures import learning_curves
from histoshift.runs.folder import Run

if TYPE_CHECKING:
    from histoshift.classification.finetuning import Trained


@dataclass(frozen=True)
class Training:
    """The ``schedule`` and the size of each part of the ``split`` for the record, and ``curves`` for the report."""

    schedule: dict[str, Any]
    split: dict[str, int] | None
    curves: str


def write_training(run: Run, trained: "Trained", split: ImageSet | None) -> Training:
    """Write ``history.csv`` and, for a set that was split, ``split.csv``."""
    write_table(run.draft / "history.csv", trained.history)
    sizes = None if split is None else _write_split(run, split)
    return Training(asdict(trained.schedule), sizes, learning_curves(trained.history))


def _write_split(run: Run, split: ImageSet) -> dict[str, int]:
    write_table(run.draft / "split.csv", split.table.filter(["image", "label", "case", "split"]))

    parts = split.column("split")
    left_out = split.column("image")[parts == ""]
    if len(left_out):
        count = counted(len(left_out), "image")
        run.warn(f"Left out {count} that would leak between training and scoring: {some(left_out, 3)}.")
    return {part: int((parts == part).sum()) for part in ("train", "val", "test")}
