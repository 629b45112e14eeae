"""Class names as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from histoshift.errors import SettingError, some

Renames = str | Mapping[str, str] | None

_DISEASE = re.compile(
    r"malign|cancer|tumou?r|(?<!str)oma|metasta|dysplas|disease|abnormal|positiv|_(aca|scc)$|^(pos|yes|true|1)$"
)
_HEALTH = re.compile(r"benign|(?<!ab)normal|healthy|negativ|control|^non|^not?\b|^not?_|free$|_n$|^(neg|false|0)$")


def fold(name: str) -> str:
    """The form in which two spellings of one name are equal."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def one_spelling(names: Iterable[str]) -> list[str]:
    """Replace names that differ only in letter case or spacing by the commonest of them."""
    names = list(names)
    counts = Counter(names)
    best = {fold(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    chosen = {name: best[fold(name)] for name in counts}
    return [chosen[name] for name in names]


def parse_renames(renames: Renames) -> dict[str, str]:
    """Turn ``old=new,old=new`` into a dictionary from folded old names to new ones."""
    if not isinstance(renames, str):
        return {fold(old): new for old, new in (renames or {}).items()}
    pairs = [[side.strip() for side in pair.split("=")] for pair in renames.split(",") if pair.strip()]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise SettingError(f"Cannot read --classes '{renames}'. Write it as old=new,old=new.")
    return {fold(old): new for old, new in pairs}


def find_class(name: str, classes: Sequence[str], option: str) -> str:
    """The class that ``name``, given to ``option``, means."""
    for candidate in classes:
        if fold(candidate) == fold(name):
            return candidate
    raise SettingError(f"{option} names '{name}', which is not a class. The classes are: {some(classes, 20)}.")


def healthy_classes(classes: Sequence[str]) -> list[str]:
    """The classes that are named like the absence of disease."""
    return [name for name in classes if _HEALTH.search(fold(name))]


def disease_classes(classes: Sequence[str], positive: str | None) -> list[str]:
    """The classes of which a little counts for the whole: the positive one, else all but the healthy, if any is."""
    healthy = healthy_classes(classes)
    return [positive] if positive else [name for name in classes if healthy and name not in healthy]


def positive_class(classes: Sequence[str], chosen: str | None = None) -> str | None:
    """The class to count as positive: the chosen one, else the one that its name shows to be the disease."""
    if chosen is not None:
        return find_class(chosen, classes, "--positive")
    unwell = [name for name in classes if name not in healthy_classes(classes)]
    for candidates in ([name for name in unwell if _DISEASE.search(fold(name))], unwell):
        if len(candidates) == 1:
            return candidates[0]
    return None


def scored_class(classes: Sequence[str], positive: str | None) -> str | None:
    """The positive class for scoring alone, where the last of two will do. No prediction may rest on this guess."""
    return positive or (classes[-1] if len(classes) == 2 else None)
