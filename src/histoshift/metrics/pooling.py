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

    level_count = int(levels.max()) + 1

    # Every image reaches the mildest level, and none goes past the worst.
    reached = [1.0]
    for level in range(1, level_count):
        tile_chances = probabilities[:, levels >= level].sum(axis=1)
        reached.append(_chance_of_any(tile_chances))
    reached.append(0.0)

    pooled = np.zeros(len(levels))
    for level in range(level_count):
        chance_of_level = reached[level] - reached[level + 1]
        # The classes of one level share out its probability as the tiles at that level do.
        own = probabilities[:, levels == level]
        mix = own.sum(axis=1) @ own + 1e-300
        pooled[levels == level] = chance_of_level * mix / mix.sum()
    return pooled


def tile_heat(probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What a heat map shows: each tile's chance of disease or, if no class is one, how sure its class is."""
    if not levels.any():
        return probabilities.max(axis=1)
    return probabilities[:, levels > 0].sum(axis=1)


def _chance_of_any(chances: np.ndarray) -> float:
    """The chance whose odds are the mean of the tiles' odds."""
    capped = chances.clip(0, MOST_ODDS / (MOST_ODDS + 1))
    odds = np.mean(capped / (1 - capped))
    return odds / (1 + odds)
