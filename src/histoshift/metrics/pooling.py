"""From tiles' probabilities to an image's."""

import numpy as np

#: No tile is believed beyond these odds, so one sure tile carries an image of up to this many.
MOST_ODDS = 100


def pool_tiles(probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """One image's class probabilities from its ``(tiles, classes)``. ``levels`` ranks the classes from 0, the mildest.

    The image's odds of reaching a level are the mean of its tiles' odds, which is the evidence that one of them,
    anywhere, does. Unlike a maximum, a mean does not grow with the number of tiles. Unlike a mean of probabilities,
    it lets a few sure tiles outweigh many healthy ones.
    """
    if len(probabilities) == 1 or not levels.any():
        return probabilities.mean(axis=0)

    steps = range(int(levels.max()) + 1)
    reached = [1.0, *(_chance_of_any(probabilities[:, levels >= step].sum(axis=1)) for step in steps[1:]), 0.0]

    pooled = np.zeros(len(levels))
    for step in steps:
        own = probabilities[:, levels == step]
        # The classes of one level share out its probability as the tiles at that level do.
        mix = own.sum(axis=1) @ own + 1e-300
        pooled[levels == step] = (reached[step] - reached[step + 1]) * mix / mix.sum()
    return pooled


def tile_heat(probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What a heat map shows: each tile's chance of disease or, if no class is one, how sure its class is."""
    return probabilities[:, levels > 0].sum(axis=1) if levels.any() else probabilities.max(axis=1)


def _chance_of_any(chances: np.ndarray) -> float:
    capped = chances.clip(0, MOST_ODDS / (MOST_ODDS + 1))
    odds = np.mean(capped / (1 - capped))
    return odds / (1 + odds)
