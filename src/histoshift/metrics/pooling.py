"""From tiles' probabilities to an image's."""

import numpy as np

#: No tile is believed beyond these odds, so one sure tile carries an image of up to this many.
MOST_ODDS = 100


def pool_tiles(probabilities: np.ndarray, diseased: np.ndarray) -> np.ndarray:
    """One image's class probabilities from its ``(tiles, classes)``. ``diseased`` marks the classes of a focus.

    The image's odds are the mean of its tiles' odds, which is the evidence that one of them, anywhere, is diseased.
    Unlike a maximum, a mean does not grow with the number of tiles. Unlike a mean of probabilities, it lets a few sure
    tiles outweigh many healthy ones.
    """
    if len(probabilities) == 1 or not diseased.any() or diseased.all():
        return probabilities.mean(axis=0)
    sick = probabilities[:, diseased].sum(axis=1).clip(0, MOST_ODDS / (MOST_ODDS + 1))
    odds = np.mean(sick / (1 - sick))
    # Within each side, the classes share out its probability as the tiles on that side do.
    mix = np.where(diseased, sick @ probabilities, (1 - sick) @ probabilities) + 1e-300
    return np.where(diseased, odds * mix / mix[diseased].sum(), mix / mix[~diseased].sum()) / (1 + odds)


def tile_heat(probabilities: np.ndarray, diseased: np.ndarray) -> np.ndarray:
    """What a heat map shows: each tile's chance of disease or, if no class is one, how sure its class is."""
    return probabilities[:, diseased].sum(axis=1) if diseased.any() else probabilities.max(axis=1)
