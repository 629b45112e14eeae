"""All that ``robust`` needs of a source: its classes' means and spread, and no row of a single image."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_X_y

from histoshift.errors import SettingError
from histoshift.methods.base import FLOATS, content_order, even_sample, group_means, one_hot, source_classes
from histoshift.methods.resemblance import MOST_ROWS, pattern, resemblance

DEFAULT_C = 0.01

_STORED = ("centre", "basis", "variances", "means", "patterns", "size", "accuracy")
_FOLDS = 3
_MOST_SITE_FOLDS = 30
_MOST_VALIDATED = 3000
#: What differs between the source's sites counts as this much more noise than it is.
_SITE_WEIGHT = 2.0
#: Imagined rows that keep a small site's chance differences from counting as the site's.
_SITE_PRIOR_ROWS = 3


def ridge(C: float, size: float) -> float:
    """What is added to each standardised feature's variance, for a source of ``size`` distinct rows."""
    return 0.45 / (C * np.sqrt(size))


@dataclass(frozen=True)
class _Source:
    """Labelled rows. Copies share a weight of 1, and ``sites`` are numbers."""

    rows: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    cases: np.ndarray
    sites: np.ndarray

    def subset(self, chosen: np.ndarray) -> "_Source":
        return _Source(*(column[chosen] for column in vars(self).values()))

    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The classes' means, each feature's spread, and the noise's covariance in units of that spread.

        Every class counts the same.
        """
        members = one_hot(self.codes, self.codes.max() + 1) * self.weights[:, None]
        members /= members.sum(axis=0)
        means = members.T.astype(self.rows.dtype) @ self.rows
        residuals = self.rows - means[self.codes]

        weighted = residuals * np.sqrt(members.mean(axis=1)).astype(self.rows.dtype)[:, None]
        noise = (weighted.T @ weighted).astype(np.float64)
        total = np.diag(noise) + means.var(axis=0)
        # The floor keeps a feature that is nearly silent in the source from drowning the rest in the target.
        spread = np.sqrt(total + 0.01 * total.mean() + 1e-30)

        if np.ptp(self.sites):
            noise += _SITE_WEIGHT * self._between_sites(residuals)
        return means.astype(np.float64), spread, noise / spread / spread[:, None]

    def _between_sites(self, residuals: np.ndarray) -> np.ndarray:
        """The covariance of each class's mean from site to site."""
        groups = self.sites * (self.codes.max() + 1) + self.codes
        sizes = np.unique(groups, return_counts=True)[1][:, None]
        shifts = group_means(residuals, groups) * sizes / (sizes + _SITE_PRIOR_ROWS)
        return shifts.T @ shifts / len(shifts)

    def held_out(self, folds: np.ndarray) -> np.ndarray:
        """Whether each row is called rightly by a model of the other ``folds``. NaN if those lack a class."""
        right = np.full(len(folds), np.nan)
        for fold in np.unique(folds):
            held = folds == fold
            rest = self.subset(~held)
            if len(np.unique(rest.codes)) <= self.codes.max():
                continue

            means, spread, noise = rest.moments()
            centre = means.mean(axis=0)
            scaled = (means - centre) / spread
            axes = np.linalg.solve(noise + ridge(DEFAULT_C, rest.weights.sum()) * np.eye(len(noise)), scaled.T)
            scores = (self.rows[held] - centre) / spread @ axes - np.diag(scaled @ axes) / 2
            right[held] = scores.argmax(axis=1) == self.codes[held]
        return right

    def balanced_accuracy(self, right: np.ndarray) -> tuple[float, float]:
        """The mean over classes of ``right`` where it is a number, and how many distinct rows that rests on."""
        tried = ~np.isnan(right)
        counts = np.bincount(self.codes[tried], self.weights[tried])
        hits = np.bincount(self.codes[tried], (self.weights * right)[tried])
        return (float(np.mean(hits[counts > 0] / counts[counts > 0])), counts.sum()) if tried.any() else (0.5, 0.0)


@dataclass(frozen=True)
class SourceSummary:
    """A source, as far as adapting needs it.

    Attributes
    ----------
    classes : (classes,)
        The labels, sorted.
    centre, basis : (width,) and (width, width)
        ``(rows - centre) @ basis`` are standardised coordinates in which the noise is uncorrelated.
    variances : (width,)
        The noise along each coordinate: what varies within a class and, counted more, between sites.
    means : (classes, width)
        Each class's mean row.
    patterns : (classes + 1, axes, width)
        The main ways in which each class varies, and the whole source.
    size : float
        The number of distinct rows.
    accuracy : float
        Balanced accuracy on held-out cases or, if that is lower, on held-out sites.
    site_accuracies : dict
        Each site's balanced accuracy, by a model of the other sites. It is not stored, as it names them.
    """

    classes: np.ndarray
    centre: np.ndarray
    basis: np.ndarray
    variances: np.ndarray
    means: np.ndarray
    patterns: np.ndarray
    size: float
    accuracy: float
    site_accuracies: dict[Any, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        *,
        cases: ArrayLike | None = None,
        copies: ArrayLike | None = None,
        sites: ArrayLike | None = None,
    ) -> Self:
        """Summarise rows ``X`` with labels ``y``. The other arguments are those of ``RobustUDALSP.fit``."""
        rows, labels = check_X_y(X, y, dtype=FLOATS, ensure_all_finite=False)
        classes, codes = source_classes(rows, labels)

        copy_codes, _ = _numbered(copies, np.arange(len(rows)), "copies")
        case_codes, _ = _numbered(cases, copy_codes, "cases")
        site_codes, site_names = _numbered(sites, np.zeros(len(rows), int), "sites")
        weights = 1 / np.bincount(copy_codes)[copy_codes]
        source = _Source(rows, codes, weights, case_codes, site_codes).subset(content_order(rows))

        means, spread, noise = source.moments()
        variances, directions = np.linalg.eigh(noise)
        centre = means.mean(axis=0)
        basis = (directions / spread[:, None]).astype(rows.dtype)

        # The same number of rows of each class, as far as they go.
        by_class = [np.flatnonzero(source.codes == code) for code in range(len(classes))]
        samples = [source.rows[_spread(members, MOST_ROWS)].astype(np.float64) for members in by_class]
        whole = np.vstack([_spread(sample, MOST_ROWS // len(classes) + 1) for sample in samples])
        validated = np.concatenate([_spread(members, _MOST_VALIDATED // len(classes) + _FOLDS) for members in by_class])
        accuracy, by_site = _validated(source.subset(validated))

        return cls(
            classes=classes,
            centre=centre,
            basis=basis,
            variances=variances.clip(min=0),
            means=means,
            patterns=np.stack([pattern(sample) for sample in [*samples, whole]]),
            size=float(weights.sum()),
            accuracy=accuracy,
            site_accuracies={site_names[site]: value for site, value in by_site.items()},
        )

    def resemblance(self, rows: np.ndarray) -> float:
        """How like the source's tissue these rows are, from 0 to about 1. NaN if they are too few to say."""
        sample = rows[even_sample(rows, MOST_ROWS)]
        return resemblance(sample.astype(np.float64), self.patterns, self.means - self.centre)

    def outline(self) -> np.ndarray:
        """Two synthetic rows, about the source's centre and as far from it as its farthest rows would be."""
        squares = self.variances + (((self.means - self.centre) @ self.basis) ** 2).max(axis=0)
        reach = 2 * np.sqrt(self.basis**2 @ squares) / (self.basis.astype(np.float64) ** 2).sum(axis=1)
        return self.centre + np.array([-reach, reach])

    def to_stored(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(getattr(self, name)) for name in _STORED}

    @classmethod
    def from_stored(cls, stored: dict[str, Any], classes: ArrayLike) -> Self:
        values = {name: stored[name] if stored[name].ndim else stored[name].item() for name in _STORED}
        return cls(classes=np.asarray(classes), **values)


def _validated(source: _Source) -> tuple[float, dict[int, float]]:
    """The accuracy that caps the confidence, and that of each site when it is left out. The rows are by class."""
    splits = [pd.factorize(source.cases)[0] % _FOLDS]
    if np.ptp(source.sites):
        splits.append(source.sites % _MOST_SITE_FOLDS)
    trials = [source.held_out(folds) for folds in splits]

    scores = [source.balanced_accuracy(right) for right in trials]
    accuracy = min(((value * count + 1) / (count + 2) for value, count in scores if count), default=0.5)

    by_site = {}
    if np.ptp(source.sites):
        for site in np.unique(source.sites[~np.isnan(trials[-1])]):
            by_site[site], _ = source.balanced_accuracy(np.where(source.sites == site, trials[-1], np.nan))
    return float(accuracy), by_site


def _numbered(ids: ArrayLike | None, default: np.ndarray, name: str) -> tuple[np.ndarray, list]:
    """A number for each row's id, and the ids in that order. ``name`` is the argument that gave them."""
    given = default if ids is None else np.asarray(ids)
    if given.shape != default.shape:
        raise SettingError(f"{name} must have one id for each of the source's {len(default)} rows.")
    names, codes = np.unique(given, return_inverse=True)
    return codes, names.tolist()


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """At most this many of the items, evenly spread."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]
