"""Notice a collapse of self-training without the target's labels."""

import numpy as np

from histoshift.runs.records import Signs
from histoshift.segmentation.pseudo_labels import Guess
from histoshift.segmentation.windows import CLASS, LEFT_OUT, STATUS

_DICE_DROP = 0.05
_AREA_LOSS = 0.1
_AREA_FACTOR = 2.0
_COUNT_FACTOR = 3.0
_FEW_OBJECTS = 5


def source_dice(guesses: list[Guess], truth: np.ndarray) -> float | None:
    """Pooled over the pixels that count. It is undefined with no object there."""
    known = truth[..., STATUS] != LEFT_OUT
    found = np.stack([guess.classes for guess in guesses])[known]
    wanted = truth[..., CLASS][known]
    total = np.count_nonzero(found) + np.count_nonzero(wanted)
    return 2 * np.count_nonzero(wanted[found == wanted]) / total if wanted.any() else None


def signs(dice: float | None, guesses: list[Guess]) -> Signs:
    area = np.mean([np.count_nonzero(guess.classes) / guess.classes.size for guess in guesses])
    return Signs(dice, float(area), sum(len(guess.centres) for guess in guesses))


def alarm(now: Signs, kept: list[Signs], original_dice: float | None) -> str:
    """Why a round must be rolled back, or ``""``. ``kept`` has the stage's start and its earlier rounds.

    A model that misses diseased objects should come to find more, so growth is limited a round, and loss a stage.
    """
    first = kept[0]
    last = kept[-1]
    fewer, more = sorted([now.objects + _FEW_OBJECTS, last.objects + _FEW_OBJECTS])

    if original_dice is not None and (now.source_dice or 0) < original_dice - _DICE_DROP:
        return "Dice on the source fell"
    if now.foreground < (1 - _AREA_LOSS) * max(earlier.foreground for earlier in kept):
        return "a tenth of the objects' area was lost"
    if more > _COUNT_FACTOR * fewer:
        return "the number of objects changed threefold"
    if now.foreground > _AREA_FACTOR * last.foreground > 0:
        return "the objects' area doubled"
    if 1 - now.foreground < (1 - first.foreground) / 10:
        return "nearly all became foreground"
    return ""
