"""Optimal transport with a group-lasso penalty."""

import warnings
from typing import ClassVar

import numpy as np

from histoshift.methods.base import Adapter, Schema
from histoshift.methods.kernels import squared_distances, unit_rows
from histoshift.methods.subspace import NearestSource


class OTGL(NearestSource):
    """Carry the source onto the target, keeping classes together, then use the nearest row (Courty et al. 2017).

    Rows are scaled to unit length and the cost is divided by its median, so that ``eps`` means the same on any
    features. Memory is that of several source-by-target matrices.

    Parameters
    ----------
    eps, eta : float
        The weights of the entropy and of the group lasso.
    max_iter : int
        Steps of the generalised conditional gradient.
    """

    stored: ClassVar[Schema] = {
        **Adapter.stored,
        "anchors_": "anchors_",
        "anchor_codes_": "anchor_codes_",
        "typical_": "typical_",
    }
    max_rows, bytes_a_pair = 15_000, 16

    def __init__(self, eps: float = 0.1, eta: float = 0.1, max_iter: int = 10) -> None:
        self.eps = eps
        self.eta = eta
        self.max_iter = max_iter

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        import ot

        self._require_positive("eps", "max_iter")
        source, target = (unit_rows(rows.astype(np.float64)) for rows in (source, target))
        cost = squared_distances(source, target)
        cost /= np.median(cost) + 1e-12
        # A constant a row or column leaves the plan as it is, and keeps Sinkhorn's kernel from underflowing.
        cost -= cost.min(axis=1, keepdims=True)
        cost -= cost.min(axis=0)
        masses = (np.full(len(rows), 1 / len(rows)) for rows in (source, target))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sinkhorn did not converge")
            plan = ot.da.sinkhorn_l1l2_gl(next(masses), codes, next(masses), cost, self.eps, self.eta, self.max_iter)
        self._label(plan @ target / plan.sum(axis=1, keepdims=True), codes, target)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return self._nearest(unit_rows(rows))
