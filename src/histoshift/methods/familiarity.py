"""Whether an image is like those that a model was adapted to."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from histoshift.methods.base import even_sample
from histoshift.methods.extremes import LARGEST_FITTED, LARGEST_SCORED, magnitudes, ordinary_rows, refuse_beyond
from histoshift.methods.kernels import squared_distances

#: With fewer distinct target images than this, the source stands in as the reference.
MIN_REFERENCE = 30
_MOST_ROWS = 1500
_AXES, _BLOCK = 96, 4096
_CORE = 0.85
_FOLDS = 4


@dataclass(frozen=True)
class Familiarity:
    """A Gaussian fitted to the bulk of the target, so that strays within the target do not vouch for each other.

    ``limit`` is the distance past which a row is unfamiliar. Nine in ten held-out target rows lay within ``usual``.
    """

    centre: np.ndarray
    axes: np.ndarray
    floor: float
    limit: float = np.inf
    usual: float = np.inf

    @classmethod
    def fit(cls, source: np.ndarray, target: np.ndarray, groups: np.ndarray, ridge: float, deviations: float) -> Self:
        """Target rows of one of the ``groups`` are held out together.

        ``ridge`` times the mean variance is added to the covariance. The limit lies ``deviations`` above the median
        log distance, in units of the spread below the median, which strays cannot inflate.
        """
        refuse_beyond(source, LARGEST_FITTED, "the source")
        ordinary = ordinary_rows(source, target)
        if not ordinary.all():
            target = target[ordinary]
            groups = groups[ordinary]

        small = len(np.unique(groups)) < MIN_REFERENCE
        rows, groups = (source, np.arange(len(source))) if small else (target, groups)
        order = even_sample(rows, _MOST_ROWS)
        rows, folds = rows[order].astype(np.float64), pd.factorize(groups[order])[0] % _FOLDS
        distances = np.sort(squared_distances(rows, rows), axis=1)[:, len(rows) // 8]
        for _ in range(2):
            core = distances <= np.quantile(distances, _CORE)
            for held in (folds == fold for fold in np.unique(folds)):
                rest = core & ~held if (core & ~held).any() else core
                distances[held] = cls._gaussian(rows[rest], ridge).distances(rows[held])
        model = cls._gaussian(rows[core], ridge)
        low, middle = np.quantile(np.log(distances + 1e-12), [0.16, 0.5])
        limit, usual = np.exp(middle + deviations * (middle - low)), np.quantile(distances, 0.9)
        if small:
            usual = max(limit, np.median(model.distances(target)))
            limit = 1.5 * usual
        return cls(model.centre, model.axes, model.floor, float(limit), float(usual))

    @classmethod
    def _gaussian(cls, rows: np.ndarray, ridge: float) -> Self:
        centre = rows.mean(axis=0)
        spread = (rows - centre) / np.sqrt(len(rows))
        floor = ridge * (spread**2).sum() / spread.shape[1] + 1e-12
        probe = np.random.default_rng(0).normal(size=(spread.shape[1], min(_AXES, *spread.shape)))
        basis = np.linalg.qr(spread @ (spread.T @ (spread @ probe)))[0]
        _, lengths, axes = np.linalg.svd(basis.T @ spread, full_matrices=False)
        return cls(centre, axes * np.sqrt(lengths**2 / (lengths**2 + floor))[:, None], floor)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Each row's Mahalanobis distance. It is infinite for a row whose values cannot be computed with."""
        if len(rows) > _BLOCK:
            return np.concatenate([self.distances(rows[at : at + _BLOCK]) for at in range(0, len(rows), _BLOCK)])

        usable = magnitudes(rows) <= LARGEST_SCORED
        centred = np.where(usable[:, None], rows - self.centre, 0)
        unexplained = (centred**2).sum(axis=1) - ((centred @ self.axes.T) ** 2).sum(axis=1)
        return np.where(usable, np.sqrt(unexplained.clip(min=0) / self.floor), np.inf)
