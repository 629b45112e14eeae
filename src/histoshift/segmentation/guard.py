"""Notice a collapse of self-training without the target's labels."""

import numpy as np

from histoshift.runs.records import Signs
from histoshift.segmentation.pseudo_labels import Guess
from histoshift.segmentation.windows import CLASS, LEFT_OUT, STATUS

_DICE_DROP, _AREA_LOSS, _AREA_FACTOR, _COUNT_FACTOR = 0.05, 0.1, 2.0, 3.0
_FEW_OBJECTS = 5


def source_dice(guesses: list[Guess], truth: np.ndarray) -> float | None:
    """Pooled over the pixels that count. It is undefined with no object there."""
    known = truth[..., STATUS] != LEFT_OUT
    found, wanted = np.stack([one.classes for one in guesses])[known], truth[..., CLASS][known]
    total = np.count_nonzero(found) + np.count_nonzero(wanted)
    return 2 * np.count_nonzero(wanted[found == wanted]) / total if wanted.any() else None


def signs(dice: float | None, guesses: list[Guess]) -> Signs:
    area = np.mean([np.count_nonzero(one.classes) / one.classes.size for one in guesses])
    return Signs(dice, float(area), sum(len(one.centres) for one in guesses))


def alarm(now: Signs, kept: list[Signs], original_dice: float | None) -> str:
    """Why a round must be rolled back, or ``""``. ``kept`` has the stage's start and its earlier rounds.

    A model that misses diseased objects should come to find more, so growth is limited a round, and loss a stage.
    """
    first, last = kept[0], kept[-1]
    if original_dice is not None and (now.source_dice or 0) < original_dice - _DICE_DROP:
        return "Dice on the source fell"
    if now.foreground < (1 - _AREA_LOSS) * max(one.foreground for one in kept):
        return "a tenth of the objects' area was lost"
    counts = sorted(one.objects + _FEW_OBJECTS for one in (now, last))
    if counts[1] > _COUNT_FACTOR * counts[0]:
        return "the number of objects changed threefold"
    if now.foreground > _AREA_FACTOR * last.foreground > 0:
        return "the objects' area doubled"
    return "nearly all became foreground" if 1 - now.foreground < (1 - first.foreground) / 10 else ""
