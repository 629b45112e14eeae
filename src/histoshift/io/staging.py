"""The ``stage`` and ``disease`` columns of a study."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from histoshift.errors import InputError, some
from histoshift.io.inputs import ImageSet
from histoshift.io.labels import fold

Order = str | Sequence[str] | None
_UNITS = {"minutes?|mins?": 1 / 1440, "hours?|hrs?|h": 1 / 24, "days?|d|dpi": 1, "weeks?|wks?|w|wpi": 7}
_UNITS |= {"months?|mos?|mths?": 30, "years?|yrs?|y": 365}
_DAYS = {re.compile(rf"(?<![a-z])({unit})(?![a-z])"): days for unit, days in _UNITS.items()}
_HEALTHY = "healthy|normal|controls?|ctrl|sham|baseline|contralateral"
_FIRST, _UNKNOWN = (-np.inf,), (np.inf,)


def stage_order(stage: str) -> tuple[float, ...]:
    """A sort key in which day 3 comes before week 1 and day 14. A healthy stage with no number comes first."""
    text = fold(stage)
    days = next(iter(_units(stage)), 1)
    numbers = re.findall(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)?", text)
    healthy = re.search(rf"(?<![a-z])({_HEALTHY})(?![a-z])", text)
    return tuple(days * float(number.replace(",", ".")) for number in numbers) or (_FIRST if healthy else _UNKNOWN)


def same_stage(first: str, second: str) -> bool:
    """Whether two cells name one stage, as ``Day 7``, ``7`` and ``week 1`` do, but not ``2a`` and ``2b``."""
    return _stage_key(first) == _stage_key(second)


def is_control(disease: str) -> bool:
    """Whether a ``disease`` cell is empty or says that there is none."""
    whole, word = rf"({_HEALTHY}|none|n/?a|-|)( \w+)?", r"(?<![a-z])(controls?|ctrl|sham|contralateral)(?![a-z])"
    return bool(re.fullmatch(whole, fold(disease)) or re.search(word, fold(disease)))


def stage_ranks(images: ImageSet, order: Order = None) -> np.ndarray:
    """Each row's stage as a number from 0: by the user's ``order``, else by the numbers in the stages' names."""
    stages = images.column("stage").tolist()
    if not all(stages):
        raise InputError(f"{images.origin}: {images.column('image')[stages.index('')]} has no stage. Fill it in.")
    keys: dict[str, Any] = {stage: _stage_key(stage) for stage in stages}
    if order is not None:
        ordered = order.split(",") if isinstance(order, str) else list(order)
        for stage in keys:
            alike = [name for name in ordered if fold(name) == fold(stage)] or [
                n for n in ordered if same_stage(n, stage)
            ]
            keys[stage] = alike[0] if alike else None
        if lacking := sorted(stage for stage, key in keys.items() if key is None):
            raise InputError(f"--stages lacks {some(lacking)}, found in {images.origin}. List all, healthy first.")
    else:
        ordered = sorted(set(keys.values()))
        orders = [key[0] for key in set(keys.values())]
        unnumbered = _UNKNOWN in orders and len(set(orders) - {_FIRST}) > 1
        if len(set(orders)) < len(orders) or unnumbered or not _one_scale(keys):
            raise InputError(
                f"{images.origin}: cannot tell the order of the stages ({some(keys, 10)}). "
                "Give it as --stages a,b,c with the healthy one first. Mark sham animals in a 'disease' column instead."
            )
    return np.unique([ordered.index(keys[stage]) for stage in stages], return_inverse=True)[1]


def _stage_key(stage: str) -> tuple[tuple[float, ...], str]:
    """Its order, and whatever else it says besides its number and unit. ``sham day 14`` is not ``day 14``."""
    order = stage_order(stage)
    plain = [*_UNITS, "stage|grade", *[_HEALTHY] * (order[0] <= 0)]
    words = rf"(?<![a-z])({'|'.join(plain)})(?![a-z])|[\s\d_.,-]"
    return order, re.sub(words, "", fold(stage)) if order != _UNKNOWN else fold(stage)


def _units(stage: str) -> list[float]:
    return [days for unit, days in _DAYS.items() if unit.search(fold(stage))]


def _one_scale(keys: dict[str, tuple[tuple[float, ...], str]]) -> bool:
    """Whether the stages' numbers compare. A word beside a number may be a unit that is not known here."""
    numbered = {stage: key for stage, key in keys.items() if 0 < abs(key[0][0]) < np.inf}
    if any(map(_units, numbered)):
        return all(len(_units(stage)) == 1 or not (_units(stage) or words) for stage, (_, words) in numbered.items())
    numbers = sorted({order[0] for order, _ in numbered.values()})
    return len({words for _, words in numbered.values()}) < 2 or numbers == list(range(1, len(numbers) + 1))
