"""Labels that are no class of the source: a slip to refuse, or a class to add, and where that ranks."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from histoshift.errors import InputError, some
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.labels import fold
from histoshift.io.tables.severity import Severity

NOT_USABLE = "not usable"

#: The names that each of these patterns matches are often used for one class.
_SYNONYMS = (
    r"(?!non?\b|not\b)(\w+ )*(malignan(t|cy)|cancer(ous)?|tumou?r(ous|al)?|(adeno)?carcinoma)"
    r"|neoplas(m|tic)|diseased?|abnormal|pos(itive)?",
    r"benign|normal|healthy|control|neg(ative)?|(non?|not)[ _-]?(malignant|cancer(ous)?|tumou?r|neoplastic)",
)
_NO_ANSWER = (
    r"\?+|-+|n/?a|nan|un(known|sure|clear|certain)|not sure|(cannot|can't) tell|don't know|0|skip(ped)?|later|todo"
)
_UNUSABLE = r"x|blank|empty|blurr?(y|ed)|out of focus|bad|art[ie]fact|exclude(d)?|reject(ed)?"
_LIKENESS = 0.8


def resolved_labels(sheet: ImageSet, classes: list[str], renames: dict[str, str]) -> list[str]:
    """Each row's label: one of the ``classes``, ``NOT_USABLE``, or a new class.

    A label that is no class is renamed as the source's was. A rename also confirms a new class that looks like a slip.
    """
    meanings = {NOT_USABLE: NOT_USABLE} | {fold(name): name for name in classes}
    meanings = {old: meanings.get(fold(new), new) for old, new in renames.items()} | meanings

    labels = sheet.column("label").tolist()
    strangers = sorted({label for label in labels if fold(label) not in meanings})
    for label in strangers:
        _refuse_slip(label, classes, sheet)

    resolved = [meanings.get(fold(label), label) for label in labels]
    if strangers and not set(resolved) & set(classes):
        first = strangers[0]
        raise InputError(
            f"The labels in {sheet.origin} are: {some(sorted(set(labels)), 30)}. {some(strangers)} matches no class. "
            f"The model's classes are: {some(classes, 30)}. Map them with --classes old=new, "
            f"or confirm a new class with --classes {_quoted(f'{first}={first}')}."
        )
    return resolved


def severity_for(classes: Sequence[str], severity: Severity, ranked: Sequence[str]) -> Severity:
    """The ``severity`` of the classes ``ranked``, for these ``classes``.

    A new class goes where its name plainly puts it. Otherwise it comes just after the mildest, so that in a case or a
    slide it is not hidden by those, and hides no disease.
    """
    positive = severity.positive if severity.positive in classes else None
    if severity.ranks is None:
        return Severity(None, positive)

    given = {name: rank for name, rank in zip(ranked, severity.ranks, strict=True) if name in classes}
    plain = Severity.of(classes).ranks
    if plain and _dense([plain[classes.index(name)] for name in given]) == _dense(list(given.values())):
        return Severity(plain, positive)

    unplaced = min(given.values()) + 0.5 if any(severity.ranks) else 0
    return Severity(_dense([given.get(name, unplaced) for name in classes]), positive)


def new_classes_warning(added: list[str], classes: list[str], severity: Severity) -> str:
    """Announce the ``added`` classes, and where they rank among all ``classes``."""
    warning = f"The source has no {some(added)}: the model knows that class only from the labels supplied."
    if not severity.ranks or not any(severity.ranks):
        return warning

    ranks = dict(zip(classes, severity.ranks, strict=True))
    order = ["=".join(name for name in classes if ranks[name] == rank) for rank in sorted(set(severity.ranks))]
    return f"{warning} From mildest to worst the classes are {','.join(order)}; --order changes that."


def _refuse_slip(label: str, classes: list[str], sheet: ImageSet) -> None:
    confirm = f"If it is a new class, confirm it with --classes {_quoted(f'{label}={label}')}."
    if re.fullmatch(_NO_ANSWER, fold(label)):
        raise InputError(f"'{label}' in {sheet.origin} matches no class. Leave such a cell empty. {confirm}")

    if meant := _likely_meant(label, classes):
        raise InputError(
            f"'{label}' in {sheet.origin} matches no class, but looks like '{meant}'. "
            f"Correct it, or rename it with --classes {_quoted(f'{label}={meant}')}. {confirm}"
        )


def _likely_meant(label: str, classes: list[str]) -> str | None:
    """The class of which ``label`` is a misspelling, the beginning, or another name."""
    typed = fold(label)
    names = {fold(name): name for name in classes}

    if re.fullmatch(_UNUSABLE, typed):
        return NOT_USABLE

    spellings = {NOT_USABLE: NOT_USABLE, "unusable": NOT_USABLE} | names
    if near := get_close_matches(typed, spellings, n=1, cutoff=_LIKENESS):
        return spellings[near[0]]

    for folded, name in names.items():
        synonyms = any(re.fullmatch(words, typed) and re.fullmatch(words, folded) for words in _SYNONYMS)
        if synonyms or folded.startswith(typed):
            return name
    return None


def _dense(ranks: Sequence[float]) -> list[int]:
    """The same order, numbered from 0 with no gap."""
    distinct = sorted(set(ranks))
    return [distinct.index(rank) for rank in ranks]


def _quoted(argument: str) -> str:
    return argument if re.fullmatch(r"[\w=.-]+", argument) else f'"{argument}"'
