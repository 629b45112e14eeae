"""From tiles' probabilities to an image's."""

import numpy as np

#: The share of a healthy image's tiles that are expected to look diseased all the same.
_STRAY = 0.002
_SHARES, _WEIGHTS = (0.05, 0.2, 0.5, 0.95), np.array([0.5, 0.125, 0.125, 0.125, 0.125])


def pool_tiles(probabilities: np.ndarray, diseased: np.ndarray) -> np.ndarray:
    """One image's class probabilities from its ``(tiles, classes)``. ``diseased`` marks the classes of a focus.

    The image's odds compare "some share of the tiles is diseased, from one tile to nearly all" with "only strays are".
    Each healthy tile is evidence against every share, so the odds do not grow with the number of tiles as a maximum
    would, and one sure tile among dozens is not averaged away.
    """
    if len(probabilities) == 1 or not diseased.any() or diseased.all():
        return probabilities.mean(axis=0)
    sick = probabilities[:, diseased].sum(axis=1).clip(1e-6, 1 - 1e-6)
    shares = np.array([_STRAY, *np.maximum((0, *_SHARES), 1 / len(sick) + _STRAY).clip(max=0.95)])
    logs = np.log(shares[:, None] * sick + (1 - shares[:, None]) * (1 - sick)).sum(axis=1)
    chance = np.exp(-np.logaddexp(0, logs[0] - np.logaddexp.reduce(logs[1:] + np.log(_WEIGHTS))))
    # Within each side, the classes share out its probability as the tiles on that side do.
    mix = np.where(diseased, sick @ probabilities, (1 - sick) @ probabilities) + 1e-300
    return np.where(diseased, chance * mix / mix[diseased].sum(), (1 - chance) * mix / mix[~diseased].sum())
