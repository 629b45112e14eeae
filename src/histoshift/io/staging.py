"""The ``stage`` and ``disease`` columns of a study."""

import re
from collections.abc import Sequence

import numpy as np

from histoshift.errors import InputError, some
from histoshift.io.inputs import ImageSet
from histoshift.io.labels import fold

Order = str | Sequence[str] | None
_DAYS = {r"hour|\d ?h$": 1 / 24, r"week|wk|^w ?\d": 7, "month": 30}
_HEALTHY = re.compile("(?<!un)healthy|(?<!ab)normal|control|ctrl|sham|baseline|contralateral|^(none|n/?a|-)$")


def stage_order(stage: str) -> tuple[float, ...]:
    """A sort key in which day 3 comes before week 1 and day 14. A healthy stage with no number comes first."""
    days = next((days for unit, days in _DAYS.items() if re.search(unit, fold(stage))), 1)
    numbers = tuple(days * float(number.replace(",", ".")) for number in re.findall(r"\d+(?:[.,]\d+)?", stage))
    return numbers or (-1 if _HEALTHY.search(fold(stage)) else np.inf,)


def same_stage(first: str, second: str) -> bool:
    """Whether two cells name one stage, as ``Day 7``, ``7`` and ``week 1`` do, but not ``2a`` and ``2b``."""
    return _stage_key(first) == _stage_key(second)


def is_control(disease: str) -> bool:
    """Whether a ``disease`` cell is empty or says that there is none."""
    return not disease or bool(_HEALTHY.search(fold(disease)))


def stage_ranks(images: ImageSet, order: Order = None) -> np.ndarray:
    """Each row's stage as a number from 0: by the user's ``order``, else by the numbers in the stages' names."""
    stages = images.column("stage").tolist()
    if not all(stages):
        raise InputError(f"{images.origin}: {images.column('image')[stages.index('')]} has no stage. Fill it in.")
    keys = {stage: _stage_key(stage) for stage in stages}
    if order is not None:
        ordered = [_stage_key(name) for name in (order.split(",") if isinstance(order, str) else order)]
        if lacking := sorted(stage for stage, key in keys.items() if key not in ordered):
            raise InputError(f"--stages lacks {some(lacking)}, found in {images.origin}. List all, healthy first.")
    else:
        ordered = sorted(set(keys.values()))
        later = [numbers for numbers, _ in ordered if numbers != (-1,)]
        if len(later) > 1 and ((np.inf,) in later or len(set(later)) < len(later)):
            raise InputError(
                f"{images.origin}: cannot tell the order of the stages ({some(keys, 10)}). "
                "Give it as --stages a,b,c with the healthy one first."
            )
    return np.unique([ordered.index(keys[stage]) for stage in stages], return_inverse=True)[1]


def _stage_key(stage: str) -> tuple[tuple[float, ...], str]:
    words = re.sub(
        r"days?|weeks?|wks?|months?|hours?|stage|grade|^[dw](?= ?\d)|(?<=\d) ?[dh]$|[\W\d_]", "", fold(stage)
    )
    return stage_order(stage), "" if stage_order(stage) == (-1,) else words
