"""The ``stage`` and ``disease`` columns of a study. A word in them decides only where it leaves no doubt."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from histoshift.errors import InputError, some
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.labels import fold

StageOrder = str | Sequence[str] | None

#: The days in each unit of time, by its spellings.
_UNITS = {
    "minutes?|mins?": 1 / 1440,
    "hours?|hrs?|h": 1 / 24,
    "days?|d|dpi": 1,
    "weeks?|wks?|w|wpi": 7,
    "months?|mos?|mths?": 30,
    "years?|yrs?|y": 365,
}
_DAYS = {re.compile(rf"(?<![a-z])({unit})(?![a-z])"): days for unit, days in _UNITS.items()}
_HEALTHY = "healthy|normal|controls?|ctrl|sham|baseline|contralateral"
_NEUTRAL = "operated|operation|surgery|negative|age|matched|group|tissue|kidney|side|mouse|mice|rats?|donors?|patients?"
_MISSING = r"n[/.]?[ad]|nan|null|unknown|missing|\?+"
_EARLIER = "pre|before|prior|naive|untreated"

# Where a stage with no number goes: a healthy one, and any other.
_FIRST = (-np.inf,)
_UNKNOWN = (np.inf,)


class _StageKey(NamedTuple):
    """A stage's ``order``, and the ``words`` that it has besides its number and unit. Equal keys are one stage."""

    order: tuple[float, ...]
    words: str


def stage_order(stage: str) -> tuple[float, ...]:
    """A sort key in which day 3 comes before week 1 and day 14. A healthy stage with no number comes first."""
    days = next(iter(_units(stage)), 1)
    numbers = re.findall(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)?", fold(stage))
    if numbers:
        return tuple(days * float(number.replace(",", ".")) for number in numbers)
    return _FIRST if _says_healthy(stage) else _UNKNOWN


def same_stage(first: str, second: str) -> bool:
    """Whether two cells name one stage, as ``Day 7``, ``7`` and ``week 1`` do, but not ``2a`` and ``2b``."""
    return _stage_key(first) == _stage_key(second)


def find_stage(stage: str, order: Sequence[str]) -> int | None:
    """The place in ``order`` of a stage: of its own name if that is there, else of another name for it."""
    exact = (place for place, name in enumerate(order) if fold(name) == fold(stage))
    alike = (place for place, name in enumerate(order) if same_stage(name, stage))
    return next(exact, next(alike, None))


def ordered_stages(images: ImageSet, given: StageOrder = None, known: StageOrder = None) -> list[str]:
    """An order that has every stage of ``images``, spelt as they spell it.

    It is the one that the user has ``given``, else the one ``known`` to a model, else that of the stages' numbers.
    """
    stages = list(dict.fromkeys(filter(None, images.column("stage").tolist())))
    order = _listed(known if given is None else given)
    places = {stage: find_stage(stage, order) for stage in stages}
    lacking = sorted(stage for stage, place in places.items() if place is None)

    if not lacking:
        spelling = {places[stage]: stage for stage in reversed(stages)}
        return [spelling.get(place, name) for place, name in enumerate(order)]
    if given is not None:
        raise InputError(f"--stages lacks {some(lacking)}, found in {images.origin}. List all, healthy first.")

    by_key = {_stage_key(stage): stage for stage in reversed(stages)}
    by_number = [by_key[key] for key in sorted(by_key)]
    known_places = [place for stage in by_number if (place := places[stage]) is not None]
    if not _beyond_doubt(stages) or known_places != sorted(known_places):
        raise InputError(
            f"{images.origin}: cannot tell the order of the stages ({some(stages, 10)}). "
            "Give it as --stages a,b,c with the healthy one first. Mark sham animals in a 'disease' column instead."
        )
    return by_number


def stage_ranks(images: ImageSet, order: StageOrder = None) -> np.ndarray:
    """Each row's stage as a number from 0: by the user's ``order``, else by the numbers in the stages' names."""
    stages = images.column("stage").tolist()
    if not all(stages):
        raise InputError(f"{images.origin}: {images.column('image')[stages.index('')]} has no stage. Fill it in.")

    ordered = ordered_stages(images, order)
    places = {stage: find_stage(stage, ordered) for stage in set(stages)}
    return np.unique(np.array([places[stage] for stage in stages]), return_inverse=True)[1]


def controls(images: ImageSet, diseases: Iterable[str] = ()) -> np.ndarray:
    """Which rows have a ``disease`` that is empty or says that there is none. ``diseases`` are known not to."""
    cells = images.column("disease").tolist()
    known = set(map(fold, diseases)) - {""}
    named = known | {fold(cell) for cell in set(cells) if not _has_word(_HEALTHY, cell)}

    answers = {cell: False if fold(cell) in known else _is_control(cell, named) for cell in set(cells)}
    if unclear := sorted(f"'{cell}'" for cell, answer in answers.items() if answer is None):
        raise InputError(
            f"{images.origin}: cannot tell whether {some(unclear)} in the 'disease' column marks a control. "
            "Write 'control' there, or the name of a disease without such words as normal, healthy or control."
        )
    return np.array([answers[cell] for cell in cells], dtype=bool)


def _is_control(disease: str, named: set[str]) -> bool | None:
    """``None`` if it is in doubt. ``IR control`` is a control where ``IR`` is among the ``named`` diseases."""
    text = fold(disease)
    if text in ("", "-", "none", "no disease") or _says_healthy(text):
        return True

    paired = re.fullmatch(r"(.+?)[\s_-]+(?:controls?|ctrl|sham|contralateral)|sham[\s_-]+(.+)", text)
    if paired and (paired[1] or paired[2]) in named:
        return True
    return None if _may_be_healthy(text) else False


def _has_word(words: str, cell: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", fold(cell)))


def _says_healthy(cell: str) -> bool:
    """Whether a cell says so and nothing else, as ``sham operated`` does, but not ``normal diet``."""
    rest = re.sub(rf"(?<![a-z])({_HEALTHY}|{_NEUTRAL})(?![a-z])", "", fold(cell))
    return _has_word(_HEALTHY, cell) and not re.search(r"[^\s\d_,/()-]", rest)


def _may_be_healthy(cell: str) -> bool:
    """Whether a cell has a word for health that it does not deny, or stands for a missing value."""
    denied = re.fullmatch(r"(non|not)[\s_-]*(healthy|normal)", fold(cell))
    return bool(re.fullmatch(_MISSING, fold(cell))) or (_has_word(_HEALTHY, cell) and not denied)


def _listed(order: StageOrder) -> list[str]:
    names = order.split(",") if isinstance(order, str) else order or []
    return [name for name in (str(name).strip() for name in names) if name]


def _beyond_doubt(stages: list[str]) -> bool:
    """Whether ``stage_order`` is the only way to order these stages."""
    keys = {stage: _stage_key(stage) for stage in stages}
    orders = sorted(key.order for key in set(keys.values()))
    if len(orders) == 1:
        return True

    has_ties = len(set(orders)) < len(orders)
    may_be_earlier = any(_has_word(_EARLIER, stage) for stage in stages if keys[stage].order != (0,))
    if has_ties or may_be_earlier:
        return False

    if _UNKNOWN in orders:
        unnumbered = next(stage for stage in stages if keys[stage].order == _UNKNOWN)
        return orders == [_FIRST, _UNKNOWN] and not _may_be_healthy(unnumbered)
    if orders[0] == _FIRST and orders[1][0] < 0:
        return False
    if all(re.fullmatch(r"\d{4}-\d\d-\d\d", stage) for stage in stages):
        return True

    # Of several numbers, as in 3+5 and 4+3, the first need not count most.
    rising = all(a <= b for lower, higher in pairwise(orders) for a, b in zip(lower, higher, strict=False))
    return rising and _one_scale(keys)


def _stage_key(stage: str) -> _StageKey:
    """``Day 14`` is ``week 2``, but ``sham day 14`` is not."""
    order = stage_order(stage)
    if order == _UNKNOWN:
        return _StageKey(order, fold(stage))

    plain_words = [*_UNITS, "stage|grade"]
    if order[0] <= 0:
        plain_words.append(_HEALTHY)
    plain = rf"(?<![a-z])({'|'.join(plain_words)})(?![a-z])|[\s\d_.,-]"
    return _StageKey(order, re.sub(plain, "", fold(stage)))


def _units(stage: str) -> list[float]:
    """The days in each unit of time that a stage names."""
    return [days for unit, days in _DAYS.items() if unit.search(fold(stage))]


def _one_scale(keys: dict[str, _StageKey]) -> bool:
    """Whether the stages' numbers compare. A word beside a number may be a unit that is not known here."""
    numbered = {stage: key for stage, key in keys.items() if 0 < abs(key.order[0]) < np.inf}
    if any(map(_units, numbered)):
        return all(len(_units(stage)) == 1 or not (_units(stage) or key.words) for stage, key in numbered.items())

    numbers = sorted({key.order[0] for key in numbered.values()})
    same_words = len({key.words for key in numbered.values()}) < 2
    return same_words or numbers == list(range(1, len(numbers) + 1))
