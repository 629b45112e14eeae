"""Whether a target varies in the ways that the source does, as the same tissue would wherever its mean has moved.

The measure is centred kernel alignment (Kornblith et al. 2019) between the two sites' covariances. Nothing that
adaptation does can change it.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from histoshift.methods.kernels import unit_rows

#: Under this resemblance the target may be other tissue.
DOUBTFUL = 0.51
#: Under this it is not what the model knows.
FOREIGN = 0.3
#: This many labels of the source's classes, if they bear the model out, vouch for a doubtful target.
ENOUGH_TO_VOUCH = 10
#: Fewer rows than this say nothing, and more than the most say no more.
LEAST_ROWS = 8
MOST_ROWS = 1000

_AXES = 64
#: So many of the target's main axes are searched for the source's class directions.
_TARGET_AXES = 10


def pattern(rows: np.ndarray) -> np.ndarray:
    """The main axes along which these rows vary, ``(axes, width)``, scaled so that their covariance has norm 1."""
    axes = np.zeros((min(_AXES, rows.shape[1]), rows.shape[1]), np.float32)
    centred = rows - rows.mean(axis=0)
    if centred.any():
        _, lengths, directions = randomized_svd(centred, min(len(axes), len(rows)), n_iter=2, random_state=0)
        axes[: len(lengths)] = lengths[:, None] * directions / np.sqrt(len(rows) * _covariance_norm(centred))
    return axes


def resemblance(rows: np.ndarray, patterns: np.ndarray, class_directions: np.ndarray) -> float:
    """From 0 to 1: how well the variation of ``rows`` matches the closest of some ``patterns``.

    It gains if they also vary along one of the ``class_directions``.
    It is NaN if the rows are too few or all alike.
    """
    directions = unit_rows(rows - rows.mean(axis=0))
    if len(rows) < LEAST_ROWS or not directions.any():
        return np.nan

    shared = max(((directions @ axes.T) ** 2).sum(axis=1).mean() for axes in patterns)
    main_axes = randomized_svd(directions, min(_TARGET_AXES, rows.shape[1]), random_state=0)[2]
    along_classes = ((unit_rows(class_directions) @ main_axes.T) ** 2).sum(axis=1).max()
    # Any tissue varies a little along those directions. To vary much along them is a strong sign.
    bonus = along_classes**1.5 / 2

    # Centring a few rows on their own mean makes them look less alike than they are.
    allowance = 2 / len(rows)
    return float(min(shared / _covariance_norm(directions) + bonus + allowance, 1))


def is_unlike(value: float, vouching_labels: int) -> bool:
    """Whether a target of this resemblance may be other tissue, given so many labels of the source's classes."""
    return bool(value < (FOREIGN if vouching_labels >= ENOUGH_TO_VOUCH else DOUBTFUL))


def _covariance_norm(centred: np.ndarray) -> float:
    """The covariance's Frobenius norm, from pairs of different rows, so that a small sample does not inflate it."""
    products = (centred @ centred.T).astype(np.float64)
    np.fill_diagonal(products, 0)
    return np.sqrt((products**2).sum() / (len(centred) * (len(centred) - 1))) + 1e-30
