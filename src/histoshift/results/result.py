"""What a command returns."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from histoshift.io.tables.sheets import plain_cell
from histoshift.notebook import summary_html
from histoshift.runs.folder import Run
from histoshift.runs.verdict_wording import worded

_TEXT_COLUMNS = ("image", "label", "case", "site", "stage", "disease", "class", "flag", "reason", "incomplete")


@dataclass(frozen=True, eq=False)
class Result:
    """What a command made. It serves wherever a run or a path is asked for.

    Each other table of the run is an attribute, such as ``cases`` for ``cases.csv``. ``tables`` lists them.

    Attributes
    ----------
    path : Path
        The folder or file that was written.
    table : DataFrame
        The main table.
    summary : list of str
        What the command line prints, which ``str`` gives too.
    record : dict
        The content of ``run.json``.
    """

    path: Path
    table: pd.DataFrame = field(repr=False)
    summary: list[str]
    record: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def tables(self) -> list[str]:
        """The names of the run's tables."""
        files = self.record.get("outputs", {})
        return [name.removesuffix(".csv") for name in files if name.endswith(".csv") and "/" not in name]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if "record" not in vars(self) or name not in self.tables:
            raise AttributeError(f"This result has no attribute or table '{name}'. Its .tables lists the tables.")
        file = self.path / f"{name}.csv"
        text = dict.fromkeys(_TEXT_COLUMNS, plain_cell)
        return pd.read_csv(file, converters=text, keep_default_na=False, na_values=[""])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return "\n".join(self.summary)

    def _repr_html_(self) -> str:
        return summary_html(self.summary, self.table)


def finished(run: Run, table: pd.DataFrame, *lines: str, measured: str = "") -> Result:
    """The result of a written run. Its summary has the verdict, these ``lines``, the warnings and the report's path.

    ``measured`` is what an audit found, in a sentence.
    """
    record = run.record
    verdict = [*worded(record.verdict, record, run.folder, measured).lines, ""] if record.verdict else []
    summary = [*verdict, *lines, *record.warnings, f"Report: {run.folder / 'report.html'}"]
    return Result(run.folder, table, summary, asdict(record))
