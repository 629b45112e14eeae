"""Optimal transport with a group-lasso penalty."""

import warnings
from typing import ClassVar

import numpy as np

from histoshift.methods.base import Adapter, Schema
from histoshift.methods.kernels import squared_distances, unit_rows
from histoshift.methods.nearest import NearestSource


class OTGL(NearestSource):
    """Carry the source onto the target, keeping classes together, then use the nearest row (Courty et al. 2017).

    Rows are scaled to unit length and the cost is divided by its median, so that ``eps`` means the same on any
    features. Memory is that of several source-by-target matrices.

    Parameters
    ----------
    eps : float
        The weight of the entropy.
    eta : float
        The weight of the group lasso.
    max_iter : int
        Iterations of the generalised conditional gradient.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = OTGL().fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    stored: ClassVar[Schema] = {
        **Adapter.stored,
        "anchors_": "anchors_",
        "anchor_codes_": "anchor_codes_",
        "typical_": "typical_",
    }
    max_rows = 15_000
    bytes_a_pair = 16

    def __init__(self, eps: float = 0.1, eta: float = 0.1, max_iter: int = 10) -> None:
        self.eps = eps
        self.eta = eta
        self.max_iter = max_iter

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        import ot

        self._require_positive("eps", "max_iter")
        source = unit_rows(source.astype(np.float64))
        target = unit_rows(target.astype(np.float64))

        cost = transport_cost(source, target)
        source_mass = np.full(len(source), 1 / len(source))
        target_mass = np.full(len(target), 1 / len(target))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sinkhorn did not converge")
            plan = ot.da.sinkhorn_l1l2_gl(source_mass, codes, target_mass, cost, self.eps, self.eta, self.max_iter)

        self._set_anchors(barycentres(plan, target), codes, target)

    def _project(self, rows: np.ndarray) -> np.ndarray:
        """The source has moved onto the target, so target rows need only their scaling."""
        return unit_rows(rows)


def transport_cost(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The cost of carrying each source row to each target row: their squared distance, over its median."""
    cost = squared_distances(source, target)
    cost /= np.median(cost) + 1e-12

    # A constant a row or column leaves the plan as it is, and keeps Sinkhorn's kernel from underflowing.
    cost -= cost.min(axis=1, keepdims=True)
    cost -= cost.min(axis=0)
    return cost


def barycentres(plan: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Where each source row lands: the mean of the target rows, weighted by the mass that ``plan`` sends them."""
    return plan @ target / plan.sum(axis=1, keepdims=True)
