"""Linear scores for classes that share one covariance, from their means alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from histoshift.methods.base import one_hot

#: A class's shift between the sites is believed by half if this many rows show it.
_EVIDENCE_ROWS = 50


@dataclass(frozen=True)
class Discriminant:
    """The scores ``rows @ coef.T + intercept``.

    ``gaps[j, k]`` is the margin of class ``j`` over ``k`` at the mean of ``j``. On average it is 1.
    """

    coef: np.ndarray
    intercept: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, means: np.ndarray, variances: np.ndarray, shifts: np.ndarray) -> Self:
        """Fisher's discriminant, for noise of covariance ``diag(variances) + shifts.T @ shifts``.

        The second term is UDALSP's equation 4 without its ``c = 0`` term: it makes the scores blind to the shifts.
        """
        centred = means - means.mean(axis=0)
        damped = shifts / variances
        # Woodbury's identity, since the shifts are few.
        along = np.linalg.solve(np.eye(len(shifts)) + damped @ shifts.T, damped @ centred.T)
        coef = centred / variances - along.T @ damped

        products = coef @ centred.T
        own = np.diag(products)
        gaps = (own[:, None] + own) / 2 - products
        unit = gaps.sum() / (len(means) * (len(means) - 1)) + 1e-12
        intercept = -own / 2 - coef @ means.mean(axis=0)
        return cls(coef / unit, (intercept - intercept.mean()) / unit, (gaps / unit).clip(min=1e-6))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.coef.T + self.intercept


def class_shifts(target: np.ndarray, called: np.ndarray, means: np.ndarray) -> np.ndarray:
    """How far each class has moved from its source mean, shrunk towards zero where few rows show it."""
    members = one_hot(called, len(means))
    counts = members.sum(axis=0)[:, None]
    return (members.T @ target - counts * means) / (counts + _EVIDENCE_ROWS)
