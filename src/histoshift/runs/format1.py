"""Bring what format 1 stored up to date, in memory."""

import re
from typing import Any

from histoshift.io.tables.labels import fold
from histoshift.io.tables.severity import Severity

# Format 1 stored a positive class without saying whether it was the user's, or this guess.
_GUESSED_DISEASE = re.compile(
    r"malign|cancer|tumou?r|(?<!str)oma|metasta|dysplas|disease|abnormal|positiv|_(aca|scc)$|^(pos|yes|true|1)$"
)
_GUESSED_HEALTH = re.compile(
    r"benign|(?<!ab)normal|healthy|negativ|control|^non|^not?\b|^not?_|free$|_n$|^(neg|false|0)$"
)


def stored_severity(classes: list[str], positive: str | None, settings: dict[str, Any]) -> Severity:
    """The user's positive class stands. One that was guessed gives way to what is beyond doubt."""
    chosen = settings.get("positive") is not None or positive != _guessed_positive(classes)
    return Severity.of(classes, positive if chosen else None)


def _guessed_positive(classes: list[str]) -> str | None:
    unwell = [name for name in classes if not _GUESSED_HEALTH.search(fold(name))]
    diseased = [name for name in unwell if _GUESSED_DISEASE.search(fold(name))]
    return next((names[0] for names in (diseased, unwell) if len(names) == 1), None)
