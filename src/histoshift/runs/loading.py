"""Read a finished run: the one loader of ``run.json``, and safe paths to the files that it names."""

from pathlib import Path
from typing import Any

import msgspec

from histoshift.errors import RunError
from histoshift.io.files import StrPath, real_path
from histoshift.io.outputs import WORK, stored_record
from histoshift.runs import format1
from histoshift.runs.records import FORMAT, RECORDS, Record


def load_record(run: StrPath) -> Record:
    """The record of a finished run, of the class for its command. An older format is migrated in memory."""
    folder = Path(run).expanduser()
    stored = stored_record(folder)
    if stored is None and not (folder / WORK).is_dir():
        raise RunError(f"{folder} is not a run folder: it has no readable run.json. Give a folder that --out named.")
    if stored is None or not stored.get("complete"):
        raise RunError(f"{folder} holds a run that did not finish. Run the same command again to complete it.")
    if stored["format"] > FORMAT:
        raise RunError(f"{folder} was written by a newer histoshift (format {stored['format']}). Upgrade histoshift.")
    return typed_record(stored, folder)


def typed_record(stored: dict[str, Any], folder: Path) -> Record:
    """The content of the ``run.json`` in ``folder``, checked against its schema."""
    try:
        if stored["format"] == 1:
            stored = format1.migrated_record(stored)
        return msgspec.convert(stored, RECORDS.get(stored["command"], Record))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"{folder / 'run.json'} is damaged ({error}). Copy the whole run folder again.") from error


def inside(folder: Path, name: str) -> Path:
    """A file that a run names. A run from someone else must not be able to name one elsewhere."""
    file = folder / name
    if not (real_path(file).is_relative_to(folder.resolve()) and file.is_file()):
        raise RunError(f"{folder} is damaged: {name} is missing, or lies outside it. Copy the whole run folder again.")
    return file
