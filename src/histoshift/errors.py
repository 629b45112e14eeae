"""Named errors. Each message is one line that names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class HistoshiftError(Exception):
    """A problem that the user can put right."""


class InputError(HistoshiftError):
    """A file, folder or sheet cannot be used as it is."""


class ImageError(InputError):
    """One image cannot be read. Commands list it in ``skipped.csv`` and go on."""


class SettingError(HistoshiftError, ValueError):
    """An option has a value that cannot work."""


class WeightsError(HistoshiftError):
    """An encoder's weights are missing or do not fit its network."""


class RunError(HistoshiftError):
    """An output cannot be written where it was asked for, or a saved run cannot be opened."""


class LimitError(HistoshiftError):
    """The job is past a stated limit."""


class ClusterError(HistoshiftError):
    """The cluster cannot be reached, or has lost the work."""


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names and count the rest, for a one-line message."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def counted(number: int, noun: str) -> str:
    """``1 image``, ``1,200 images``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unknown(kind: str, name: str, choices: Iterable[str]) -> SettingError:
    """The error for a mistyped name, with the nearest real one."""
    options = list(choices)
    near = get_close_matches(name, options, n=1)
    hint = f"Did you mean '{near[0]}'? " if near else ""
    return SettingError(f"Unknown {kind} '{name}'. {hint}Choose from: {some(options, 20)}.")


def listed(counts: dict[str, int]) -> str:
    """``713 benign, 708 malignant``."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
