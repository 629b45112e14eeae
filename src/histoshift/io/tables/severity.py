"""Which class is the disease, and which of several is worse. It comes from the user, or is beyond doubt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from histoshift.errors import SettingError, some
from histoshift.io.tables.labels import find_class, fold

#: Classes from the mildest to the worst, as ``--order`` takes them or as a list.
ClassOrder = str | Sequence[str] | None
NO_ORDER = "none"

_NORMAL, _BENIGN, _DISEASED = range(3)
_DISEASE = (
    r"(malignan(t|cy)|cancer(ous)?|tumou?r(ous|al)?|\w*(carcinoma|sarcoma)|lymphoma|melanoma|aca|scc"
    r"|metasta(sis|ses|tic)|dysplas(ia|tic)|neoplas(m|ia|tic)|diseased?|abnormal)"
)
_MEANINGS = {
    _NORMAL: rf"normal|healthy|control|negative|neg|n|(non?|not) ?{_DISEASE}|{_DISEASE} free",
    _BENIGN: r"benign",
    _DISEASED: rf"((invasive|malignant|metastatic|squamous|cell|ductal|lobular) )*{_DISEASE}|positive|pos",
}
_GRADE = re.compile(r"(grade|g|gleason|gleason pattern|isup|isup grade|grade group|gg|stage|score|cin|) ?(\d+|[iv]+)")
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5}


@dataclass(frozen=True)
class Severity:
    """What is known of how a model's classes compare.

    Attributes
    ----------
    ranks : list of int, or None
        For each class, 0 if it is among the mildest, 1 if it is next, and so on. Subtypes all have 0.
        It is ``None`` if the order is not known.
    positive : str or None
        The one class that sensitivity and prevalence are about, if there is one.
    """

    ranks: list[int] | None = None
    positive: str | None = None

    @classmethod
    def of(cls, classes: Sequence[str], positive: str | None = None, order: ClassOrder = None) -> Self:
        """From ``--positive`` and ``--order`` or, failing those, from names that leave no doubt."""
        ranks = _plain_ranks(classes) if order is None else _given_ranks(classes, order)
        if positive is None:
            return cls(ranks, _only_disease(classes, ranks))

        positive = find_class(positive, classes, "--positive")
        if order is None and not (ranks and ranks[list(classes).index(positive)]):
            ranks = [int(name == positive) for name in classes]
        return cls(ranks, positive)

    def changed(self, classes: Sequence[str], positive: str | None, order: ClassOrder) -> Self:
        """A saved severity, with whatever a later command was given in its place."""
        if positive is None and order is None:
            return self
        given = self.of(classes, positive, order)
        if order is None and self.is_graded:
            return type(self)(self.ranks, given.positive)
        return type(self)(given.ranks, given.positive or self.positive)

    @property
    def is_graded(self) -> bool:
        """Whether there are over two ranks from the mildest class to the worst."""
        return max(self.ranks or [0]) > 1

    def levels(self, classes: Sequence[str]) -> np.ndarray:
        """The ranks as an array. With no known order, only a plain disease stands above a plainly healthy class."""
        if self.ranks is not None:
            return np.array(self.ranks)
        meanings = _meanings(classes)
        if None in meanings or set(meanings) == {_DISEASED}:
            return np.zeros(len(classes), int)
        return np.array([int(meaning == _DISEASED) for meaning in meanings])

    def scored_class(self, classes: Sequence[str]) -> str | None:
        """The class that scores are stated for, where either of two will do. No call may rest on this choice."""
        return self.positive or (classes[-1] if len(classes) == 2 else None)

    def require_order(self, classes: Sequence[str], cases: np.ndarray) -> None:
        """Refuse to go on if a case has several images, and nothing says which of their classes it would take."""
        names, sizes = np.unique(cases[cases != ""], return_counts=True)
        if self.ranks is None and (sizes > 1).any():
            raise SettingError(
                f"Case {names[sizes > 1][0]} has several images, and it is not certain which class is worst "
                f"({some(classes, 20)}). Give --positive CLASS, or --order with the classes from mildest to worst, "
                f"or --order {NO_ORDER} for subtypes."
            )


@dataclass(frozen=True)
class _Grade:
    """``grade II`` is number 2 on the scale ``grade``."""

    scale: str
    number: int


def _given_ranks(classes: Sequence[str], order: str | Sequence[str]) -> list[int]:
    """Read ``a,b,c``. Classes that are joined by ``=`` are equally bad."""
    typed = order.split(",") if isinstance(order, str) else list(map(str, order))
    entries = [entry for entry in typed if entry.strip()]
    if list(map(fold, entries)) == [NO_ORDER]:
        return [0] * len(classes)

    ranks: dict[str, int] = {}
    for rank, entry in enumerate(entries):
        for name in [entry] if fold(entry) in map(fold, classes) else entry.split("="):
            found = find_class(name, classes, "--order")
            if found in ranks:
                raise SettingError(f"--order names {found} twice. List each class once, from mildest to worst.")
            ranks[found] = rank

    if lacking := [name for name in classes if name not in ranks]:
        raise SettingError(f"--order lacks {some(lacking)}. List every class, from mildest to worst.")
    return [ranks[name] for name in classes]


def _plain_ranks(classes: Sequence[str]) -> list[int] | None:
    """Numbered grades, or one disease, after any class that is normal or benign. Nothing else is beyond doubt."""
    meanings = _meanings(classes)
    grades = [_grade(name) for name in classes]
    scales = {grade.scale for grade in grades if grade}

    if None not in meanings and meanings.count(_DISEASED) == 1:
        keys = [(meaning or 0, 0) for meaning in meanings]
    elif len(scales) == 1 and _grades_cover(grades, meanings):
        keys = [
            (_DISEASED, grade.number) if grade else (meaning or 0, 0)
            for grade, meaning in zip(grades, meanings, strict=True)
        ]
    else:
        return None

    ordered = sorted(set(keys))
    return [ordered.index(key) for key in keys]


def _grades_cover(grades: list[_Grade | None], meanings: list[int | None]) -> bool:
    """Whether every class is a grade or is plainly healthy."""
    return all(grade or meaning in (_NORMAL, _BENIGN) for grade, meaning in zip(grades, meanings, strict=True))


def _only_disease(classes: Sequence[str], ranks: list[int] | None) -> str | None:
    """The worst class, if it is the worse of two ranks or the only class that is named as a disease."""
    if not ranks or ranks.count(max(ranks)) > 1:
        return None

    worst = ranks.index(max(ranks))
    meanings = _meanings(classes)
    plain = None not in meanings and meanings.count(_DISEASED) == 1 and meanings[worst] == _DISEASED
    return classes[worst] if max(ranks) == 1 or plain else None


def _meanings(classes: Sequence[str]) -> list[int | None]:
    """What each whole name plainly says, with or without the words that all share, such as an organ."""
    names = [_words(name) for name in classes]
    shared = set.intersection(*map(set, names)) | {"tissue"}
    if shared & {"no", "non", "not", "free", "without", "response", "responder"}:
        shared = set()

    def meaning(words: list[str]) -> int | None:
        for text in (" ".join(words), " ".join(word for word in words if word not in shared)):
            for code, pattern in _MEANINGS.items():
                if re.fullmatch(pattern, text):
                    return code
        return None

    return [meaning(words) for words in names]


def _grade(name: str) -> _Grade | None:
    """The scale and the number of a name such as ``2``, ``G3`` or ``grade II``."""
    match = _GRADE.fullmatch(re.sub(r"(?<=[a-z])[_-]", " ", fold(name)))
    if match is None:
        return None
    scale, number = match.groups()
    if number.isdecimal():
        return _Grade(scale, int(number))
    return _Grade(scale, _ROMAN[number]) if scale and number in _ROMAN else None


def _words(name: str) -> list[str]:
    return re.split(r"[\s_-]+", fold(name))
