"""What stands for an input that was given in Python, and so has no path."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # Before Python 3.12, Path itself cannot be subclassed.


class InMemory(_SystemPath):
    """A name such as ``<DataFrame>``. Messages and records show the name, but it lies in no folder."""

    def __fspath__(self) -> str:
        return os.devnull

    def resolve(self, strict: bool = False) -> Self:
        return self


def row_word(origin: Path) -> str:
    """What a message calls a place in this input. A file's lines count from 1, and Python's rows from 0."""
    return "row" if isinstance(origin, InMemory) else "line"
