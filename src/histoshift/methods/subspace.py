"""Baselines that project both sites into one space and classify by the nearest source row: TCA, JDA and GFK."""

from typing import ClassVar

import numpy as np
from scipy import linalg

from histoshift.errors import SettingError
from histoshift.methods.base import Adapter, Schema, one_hot
from histoshift.methods.kernels import squared_distances, unit_rows
from histoshift.methods.mmd import joint_factor


class NearestSource(Adapter):
    """Projects a row by ``projection_`` and gives it the class of the nearest of ``anchors_``.

    A class's score is minus the squared distance to its nearest anchor. Probabilities are not calibrated.
    """

    stored: ClassVar[Schema] = {
        **Adapter.stored,
        "anchors_": "anchors_",
        "anchor_codes_": "anchor_codes_",
        "typical_": "typical_",
        "projection_": "projection_",
    }
    _sharpness = 3.0
    _unit_input = True
    _unit_output = False

    def _project(self, rows: np.ndarray, projection: np.ndarray) -> np.ndarray:
        projected = (unit_rows(rows) if self._unit_input else rows) @ projection
        return unit_rows(projected) if self._unit_output else projected

    def _label(self, anchors: np.ndarray, codes: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Keep these anchors, and return the class numbers that they give the projected ``target``."""
        self.anchors_, self.anchor_codes_ = anchors, codes
        distances = squared_distances(target, anchors)
        self.typical_ = np.median(distances.min(axis=1)) + 1e-12
        return codes[distances.argmin(axis=1)]

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return self._nearest(self._project(rows, self.projection_))

    def _nearest(self, projected: np.ndarray) -> np.ndarray:
        distances = squared_distances(projected, self.anchors_)
        nearest = [distances[:, self.anchor_codes_ == code].min(axis=1) for code in range(len(self.classes_))]
        return -np.column_stack(nearest) / self.typical_


class JDA(NearestSource):
    """Joint distribution adaptation (Long et al. 2013): keep variance while aligning overall and class means.

    Time is ``O(n d^2 + d^3)`` once and ``O(n d k)`` a round, for ``n`` rows of width ``d``.

    Parameters
    ----------
    k : int
        The projection's width.
    lam : float
        The ridge.
    linear_kernel : bool
        Use the linear kernel's form, as published for SURF, and not the features themselves, as for digits.
    max_iter : int
        Rounds. The first aligns the overall means only.
    """

    _unit_output = True

    def __init__(self, k: int = 100, lam: float = 1.0, linear_kernel: bool = True, max_iter: int = 10) -> None:
        self.k = k
        self.lam = lam
        self.linear_kernel = linear_kernel
        self.max_iter = max_iter

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("k", "lam", "max_iter")
        rows = unit_rows(np.vstack([source, target], dtype=np.float64))
        basis = row_space(rows)
        if self.linear_kernel:
            # With X = U S V', the kernel is U S^2 U'. Coefficients outside U's span change nothing, so take U's.
            basis = basis * np.linalg.norm(rows @ basis, axis=0)
        coordinates, labels = rows @ basis, one_hot(codes, len(self.classes_))
        scatter, pseudo = centred_scatter(coordinates), None
        for _ in range(self.max_iter):
            factor = joint_factor(
                labels, np.zeros((len(target), 0)) if pseudo is None else one_hot(pseudo, labels.shape[1])
            )
            vectors = low_rank_eigenvectors(scatter, coordinates.T @ factor, self.lam, self.k)
            projected = unit_rows(coordinates @ vectors)
            previous, pseudo = pseudo, self._label(projected[: len(source)], codes, projected[len(source) :])
            if np.array_equal(previous, pseudo):  # type: ignore[arg-type]
                break
        self.projection_ = basis @ vectors


class TCA(JDA):
    """Transfer component analysis (Pan et al. 2011): the first round of :class:`JDA`, with the same parameters."""

    max_iter = 1

    def __init__(self, k: int = 30, lam: float = 1.0, linear_kernel: bool = True) -> None:
        self.k = k
        self.lam = lam
        self.linear_kernel = linear_kernel


class GFK(NearestSource):
    """The geodesic flow kernel (Gong et al. 2012): compare rows in every subspace between the two sites' own.

    Parameters
    ----------
    q : int
        The width of each site's subspace. It is at most half the features' width.
    """

    _unit_input = False

    def __init__(self, q: int = 20) -> None:
        self.q = q

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("q")
        self.projection_ = geodesic_flow(source, target, self.q)
        self._label(source @ self.projection_, codes, target @ self.projection_)


def geodesic_flow(source: np.ndarray, target: np.ndarray, q: int) -> np.ndarray:
    """``R``, of ``2 q`` columns, such that the geodesic flow kernel is ``G = R R'``."""
    q = min(q, source.shape[1] // 2, len(source) - 1, len(target) - 1)
    if q < 1:
        raise SettingError("The geodesic flow needs at least two rows a site. Use --method robust.")
    start, end = (top_eigenvectors(centred_scatter(rows.astype(np.float64)), None, q) for rows in (source, target))
    left, cosines, right = np.linalg.svd(start.T @ end)
    angles = np.arccos(cosines.clip(0, 1)).clip(min=1e-6)
    along, across = start @ left, (end @ right.T - start @ left * cosines) / np.sin(angles)
    s, o = np.sinc(2 * angles / np.pi), np.sin(angles) ** 2 / angles
    # The Cholesky factor of each angle's block, [[1 + s, o], [o, 1 - s]] / 2.
    first = np.sqrt((1 + s) / 2)
    mixed = o / 2 / first
    return np.hstack([along * first + across * mixed, across * np.sqrt(((1 - s) / 2 - mixed**2).clip(min=0))])


def centred_scatter(rows: np.ndarray) -> np.ndarray:
    """``X H X'``: the sum of squares about the mean."""
    centred = rows - rows.mean(axis=0)
    return centred.T @ centred


def row_space(rows: np.ndarray) -> np.ndarray:
    """The right singular vectors that span the rows, as columns, from the smaller of the two Gram matrices."""
    wide = len(rows) < rows.shape[1]
    values, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    kept = values > values[-1] * 1e-12
    return rows.T @ (vectors[:, kept] / np.sqrt(values[kept])) if wide else vectors[:, kept]


def top_eigenvectors(gain: np.ndarray, cost: np.ndarray | None, count: int) -> np.ndarray:
    """The solutions of ``gain @ v = t * cost @ v`` with the largest ``t``, scaled so that ``v' cost v = 1``."""
    size = len(gain)
    return linalg.eigh(gain, cost, subset_by_index=(max(0, size - count), size - 1), check_finite=False)[1]


def low_rank_eigenvectors(gain: np.ndarray, factor: np.ndarray, lam: float, count: int) -> np.ndarray:
    """As ``top_eigenvectors`` for ``cost = lam I + factor @ factor.T``, but of unit length, as JDA needs."""
    axes, lengths, _ = np.linalg.svd(factor, full_matrices=False)
    cut = axes * (1 - np.sqrt(lam / (lam + lengths**2)))

    def whitened(matrix: np.ndarray) -> np.ndarray:
        return matrix - cut @ (axes.T @ matrix)

    return unit_rows(whitened(top_eigenvectors(whitened(whitened(gain).T), None, count)).T).T
