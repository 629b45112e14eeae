"""95% intervals."""

from collections.abc import Iterator

import numpy as np

Z95 = 1.959963984540054


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's score interval for a share observed among ``count`` independent trials."""
    centre = (share + Z95**2 / (2 * count)) / (1 + Z95**2 / count)
    half = Z95 * np.sqrt(share * (1 - share) / count + Z95**2 / (4 * count**2)) / (1 + Z95**2 / count)
    return float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))


def resampled_weights(groups: np.ndarray, seed: int = 0) -> Iterator[np.ndarray]:
    """Bootstrap by group. Yields blocks of ``(replicates, rows)``: how often each row's group was drawn."""
    rng, count = np.random.default_rng(seed), groups.max() + 1
    replicates = int(np.clip(20_000_000 // len(groups), 200, 2000))
    step = max(1, 1_000_000 // len(groups))
    for start in range(0, replicates, step):
        draws = rng.integers(count, size=(min(step, replicates - start), count))
        yield np.stack([np.bincount(draw, minlength=count) for draw in draws])[:, groups]


def percentiles(replicates: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the replicates in which the statistic is defined."""
    defined = replicates[np.isfinite(replicates)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (0.0, 1.0)
    return float(low), float(high)
