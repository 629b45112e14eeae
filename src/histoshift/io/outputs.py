"""Recognise a folder that histoshift wrote, so that its results are not read as input."""

from pathlib import Path
from typing import Any

from histoshift.io.files import read_json

WORK = ".histoshift-work"


def is_output(folder: Path) -> bool:
    """Whether histoshift wrote this folder."""
    return (folder / WORK).is_dir() or stored_record(folder) is not None


def by_products(folder: Path) -> set[str]:
    """The files in an output folder that are results about images, and not images that someone may want read."""
    record = stored_record(folder) or {}
    return set() if record.get("command") in ("normalize", "demo") else set(record.get("outputs") or ())


def stored_record(folder: Path) -> dict[str, Any] | None:
    """The folder's ``run.json`` as it is stored, if histoshift wrote one there."""
    try:
        record = read_json(folder / "run.json")
    except (OSError, ValueError, RecursionError):
        return None
    ours = isinstance(record, dict) and record.get("tool") == "histoshift" and isinstance(record.get("format"), int)
    return record if ours else None
