"""From the name of an image in a table to its file."""

import os
import unicodedata
from functools import lru_cache
from pathlib import Path

from histoshift.io.tables.sheets import as_cell


def locate(root: Path, name: str) -> Path:
    """The file that a cell of the ``image`` column names, with either kind of slash.

    A table cannot hold every name exactly: it loses spaces at the ends, and bytes that are not text.
    """
    forms = dict.fromkeys([name, name.replace("\\", "/")])
    for form in forms:
        if os.path.lexists(root / form):
            return root / form
    found = (_respelt(root, form) for form in forms)
    return next(filter(None, found), root / name.replace("\\", "/"))


def _respelt(root: Path, name: str) -> Path | None:
    path = root
    for part in Path(name).parts:
        if not os.path.lexists(path / part):
            try:
                part = _entries(path, path.stat().st_mtime_ns)[_spelling(part)]
            except (OSError, ValueError, KeyError):
                return None
        path /= part
    return path


@lru_cache(maxsize=64)
def _entries(folder: Path, modified: int) -> dict[str, str]:
    """A folder's entries by their spelling. ``modified`` only keeps the remembered listing fresh."""
    return {_spelling(entry.name): entry.name for entry in folder.iterdir()}


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", as_cell(name))
