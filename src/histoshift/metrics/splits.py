"""Split images into training, validation and test sets without splitting a group."""

import numpy as np
import pandas as pd

SHARES = {"train": 0.64, "val": 0.16, "test": 0.20}
#: A group with this share of a class is too large to place freely.
_LARGE_GROUP = 0.1


def split_groups(labels: np.ndarray, groups: np.ndarray, given: np.ndarray, seed: int) -> np.ndarray:
    """Each row's part: ``train``, ``val``, ``test``, or ``""`` if it is left out.

    ``given`` holds the user's own parts, which stand; an empty one means ``train``. Parts that it lacks are drawn from
    the training groups, stratified by class. A row is left out if its group also has a row in a later part.
    """
    parts = np.where(given == "", "train", given).astype("U5")
    rank = pd.Series(pd.Index(SHARES).get_indexer(parts))
    latest_in_group = rank.groupby(groups).transform("max")
    parts[rank < latest_in_group] = ""

    free = parts == "train"
    if not free.any():
        return parts

    wanted = [name for name in SHARES if name == "train" or name not in given]
    shares = np.array([SHARES[name] for name in wanted])
    table = pd.crosstab(groups[free], labels[free])
    part_of_group = _deal_groups(table.to_numpy(), shares, seed)

    group_of_row = table.index.get_indexer(groups[free])
    parts[free] = np.array(wanted)[part_of_group[group_of_row]]
    return parts


def _deal_groups(counts: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Give each group to the part that is least full of its classes, and return the parts' numbers.

    ``counts`` is ``(groups, classes)`` rows, and ``shares`` has the relative size of each part.
    """
    class_sizes = counts.sum(axis=0)
    goal = shares[:, None] / shares.sum() * class_sizes

    # Only groups too large to place freely go first. Sorting them all would give every seed the same test set.
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    is_small = (counts[shuffled] < _LARGE_GROUP * class_sizes).all(axis=1)
    order = shuffled[np.argsort(is_small, kind="stable")]

    filled = np.zeros_like(goal)
    part_of_group = np.empty(len(counts), int)
    for group in order:
        fullness = (filled / goal) @ counts[group]
        part = fullness.argmin()
        part_of_group[group] = part
        filled[part] += counts[group]
    return part_of_group
