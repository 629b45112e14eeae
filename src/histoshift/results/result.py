"""Steps that several workflows share."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from histoshift.runs.folder import Run


@dataclass(frozen=True)
class Result:
    """What a workflow made: where it is, its main table, its ``run.json``, and a summary that ``str`` gives."""

    path: Path
    table: pd.DataFrame = field(repr=False)
    summary: list[str]
    record: dict[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return "\n".join(self.summary)


def plain_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """A workflow's arguments as JSON data."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return value if value is None or (isinstance(value, int | float) and math.isfinite(value)) else str(value)

    return plain({name: value for name, value in arguments.items() if name not in ("out", "overwrite")})


def finished(run: Run, table: pd.DataFrame, *lines: str) -> Result:
    """The result of a run, its summary ending with the warnings and the report's path."""
    summary = [*lines, *run.record["warnings"], f"Report: {run.folder / 'report.html'}"]
    return Result(run.folder, table, summary, run.record)
