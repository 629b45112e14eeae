"""95% intervals."""

from collections.abc import Iterator

import numpy as np

Z95 = 1.959963984540054


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's score interval for a share observed among ``count`` independent trials."""
    shrinkage = 1 + Z95**2 / count
    centre = (share + Z95**2 / (2 * count)) / shrinkage
    half_width = Z95 * np.sqrt(share * (1 - share) / count + Z95**2 / (4 * count**2)) / shrinkage

    low = np.clip(centre - half_width, 0, share)
    high = np.clip(centre + half_width, share, 1)
    return float(low), float(high)


def resampled_weights(groups: np.ndarray, seed: int = 0) -> Iterator[np.ndarray]:
    """Bootstrap by group. Yields blocks of ``(replicates, rows)``: how often each row's group was drawn.

    ``groups`` numbers each row's group from 0. More rows get fewer replicates, from 2,000 down to 200.
    """
    rng = np.random.default_rng(seed)
    group_count = groups.max() + 1
    replicates = int(np.clip(20_000_000 // len(groups), 200, 2000))
    replicates_a_block = max(1, 1_000_000 // len(groups))

    for done in range(0, replicates, replicates_a_block):
        in_block = min(replicates_a_block, replicates - done)
        draws = rng.integers(group_count, size=(in_block, group_count))
        times_drawn = np.stack([np.bincount(draw, minlength=group_count) for draw in draws])
        yield times_drawn[:, groups]


def observed_then_resampled(groups: np.ndarray, seed: int = 0) -> Iterator[np.ndarray]:
    """As ``resampled_weights``, after a first block of one weighting that counts every row once."""
    yield np.ones((1, len(groups)))
    yield from resampled_weights(groups, seed)


def percentiles(replicates: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the replicates in which the statistic is defined."""
    defined = replicates[np.isfinite(replicates)]
    if not len(defined):
        return 0.0, 1.0

    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
