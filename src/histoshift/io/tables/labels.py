"""Class names as people type them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from histoshift.errors import SettingError, some

Renames = str | Mapping[str, str] | None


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
