"""Groups of rows that are not independent of each other: cases, and copies of one image."""

import numpy as np
import pandas as pd


def group_codes(cases: np.ndarray) -> np.ndarray:
    """Number the cases from 0. An image with an empty case is a case of its own."""
    codes = pd.factorize(cases, sort=True)[0]
    alone = cases == ""
    codes[alone] = len(cases) + np.arange(alone.sum())
    return np.unique(codes, return_inverse=True)[1]


def independent_groups(cases: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Number from 0 the smallest groups that split neither a case nor a set of copies."""
    case_codes = group_codes(cases)
    groups = pd.Series(case_codes)

    # The lowest number spreads through copies and then through cases, until it has nowhere left to go.
    while True:
        through_copies = groups.groupby(copies).transform("min")
        merged = through_copies.groupby(case_codes).transform("min")
        if merged.equals(groups):
            return np.unique(groups, return_inverse=True)[1]
        groups = merged
