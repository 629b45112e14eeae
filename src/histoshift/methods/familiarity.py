"""Whether an image is like those that a model was adapted to."""

from dataclasses import dataclass, replace
from typing import Any, Self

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
    def fit(
        cls, source: np.ndarray, target: np.ndarray, groups: np.ndarray, ridge: float, deviations: float
    ) -> "Familiarity":
        """Target rows of one of the ``groups`` are held out together.

        ``ridge`` times the mean variance is added to the covariance. The limit lies ``deviations`` above the median
        log distance, in units of the spread below the median, which strays cannot inflate.
        """
        return SourceReference.of(source, ridge).judge_for(target, groups, deviations)

    @classmethod
    def of_bulk(cls, rows: np.ndarray, groups: np.ndarray, ridge: float) -> tuple[Self, np.ndarray]:
        """The Gaussian of the bulk of these rows, with no limit, and their distances when their group is held out."""
        order = even_sample(rows, _MOST_ROWS)
        rows = rows[order].astype(np.float64)
        folds = pd.factorize(groups[order])[0] % _FOLDS

        distances = np.sort(squared_distances(rows, rows), axis=1)[:, len(rows) // 8]
        for _ in range(2):
            core = distances <= np.quantile(distances, _CORE)
            for held in (folds == fold for fold in np.unique(folds)):
                rest = core & ~held if (core & ~held).any() else core
                distances[held] = cls._gaussian(rows[rest], ridge).distances(rows[held])
        return cls._gaussian(rows[core], ridge), distances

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

    def draw(self, count: int) -> np.ndarray:
        """Synthetic rows from the Gaussian, along its main axes."""
        explained = (self.axes**2).sum(axis=1)
        lengths = np.sqrt(self.floor / (1 - explained))
        return self.centre + np.random.default_rng(0).normal(size=(count, len(self.axes))) * lengths @ self.axes


@dataclass(frozen=True)
class SourceReference:
    """All that ``Familiarity.fit`` needs of a source.

    Attributes
    ----------
    judge : Familiarity
        The source's own Gaussian, which stands in for that of a small target.
    log_distances : (2,)
        The 16th and 50th percentiles of its held-out rows' log distances.
    outline : (2, width)
        Synthetic rows about the source's centre, as far from it as its farthest row.
    ridge : float
        As in ``Familiarity.fit``.
    """

    judge: Familiarity
    log_distances: np.ndarray
    outline: np.ndarray
    ridge: float

    @classmethod
    def of(cls, source: np.ndarray, ridge: float) -> Self:
        refuse_beyond(source, LARGEST_FITTED, "the source")
        judge, distances = Familiarity.of_bulk(source, np.arange(len(source)), ridge)

        centre = source.mean(axis=0, dtype=np.float64)
        blocks = (source[start : start + _BLOCK] - centre for start in range(0, len(source), _BLOCK))
        step = np.zeros(len(centre))
        step[0] = max(np.linalg.norm(block, axis=1).max() for block in blocks)
        return cls(judge, _log_percentiles(distances), np.array([centre - step, centre + step]), ridge)

    def judge_for(self, target: np.ndarray, groups: np.ndarray, deviations: float) -> Familiarity:
        """See ``Familiarity.fit``."""
        ordinary = ordinary_rows(self.outline, target)
        if not ordinary.all():
            target = target[ordinary]
            groups = groups[ordinary]

        if len(np.unique(groups)) < MIN_REFERENCE:
            usual = max(_limit(self.log_distances, deviations), float(np.median(self.judge.distances(target))))
            return replace(self.judge, limit=1.5 * usual, usual=usual)

        judge, distances = Familiarity.of_bulk(target, groups, self.ridge)
        limit = _limit(_log_percentiles(distances), deviations)
        return replace(judge, limit=limit, usual=float(np.quantile(distances, 0.9)))

    def to_stored(self) -> dict[str, np.ndarray]:
        return {
            "centre": self.judge.centre,
            "axes": self.judge.axes,
            "floor": np.asarray(self.judge.floor),
            "log_distances": self.log_distances,
            "outline": self.outline,
            "ridge": np.asarray(self.ridge),
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        judge = Familiarity(stored["centre"], stored["axes"], float(stored["floor"]))
        return cls(judge, stored["log_distances"], stored["outline"], float(stored["ridge"]))


def _log_percentiles(distances: np.ndarray) -> np.ndarray:
    return np.quantile(np.log(distances + 1e-12), [0.16, 0.5])


def _limit(log_percentiles: np.ndarray, deviations: float) -> float:
    low, middle = log_percentiles
    return float(np.exp(middle + deviations * (middle - low)))
