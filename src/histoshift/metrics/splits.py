"""Split images into training, validation and test sets without splitting a group."""

import numpy as np
import pandas as pd

SHARES = {"train": 0.64, "val": 0.16, "test": 0.20}


def split_groups(labels: np.ndarray, groups: np.ndarray, given: np.ndarray, seed: int) -> np.ndarray:
    """Each row's part: ``train``, ``val``, ``test``, or ``""`` if it is left out.

    ``given`` holds the user's own parts, which stand; an empty one means ``train``. Parts that it lacks are drawn from
    the training groups, stratified by class. A row is left out if its group also has a row in a later part.
    """
    parts = np.where(given == "", "train", given).astype("U5")
    rank = pd.Series(pd.Index(SHARES).get_indexer(parts))
    parts[rank < rank.groupby(groups).transform("max")] = ""
    wanted = [name for name in SHARES if name == "train" or name not in given]
    free = parts == "train"
    if not free.any():
        return parts
    table = pd.crosstab(groups[free], labels[free])
    counts = table.to_numpy()
    shares = np.array([SHARES[name] for name in wanted])
    goal = shares[:, None] / shares.sum() * counts.sum(axis=0)
    filled, chosen = np.zeros_like(goal), np.empty(len(counts), int)
    order = np.random.default_rng(seed).permutation(len(counts))
    # Only groups too large to place freely go first. Sorting them all would give every seed the same test set.
    for group in order[np.argsort((counts[order] < 0.1 * counts.sum(axis=0)).all(axis=1), kind="stable")]:
        chosen[group] = ((filled / goal) @ counts[group]).argmin()
        filled[chosen[group]] += counts[group]
    parts[free] = np.array(wanted)[chosen[table.index.get_indexer(groups[free])]]
    return parts
