"""UDALSP's forerunners, ARTL and MEDA. They share its solver, but have one graph over both sites."""

from typing import ClassVar

import numpy as np
from scipy import sparse
from sklearn.svm import LinearSVC

from histoshift.methods.base import Schema
from histoshift.methods.gfk import geodesic_flow
from histoshift.methods.kernels import neighbour_graph
from histoshift.methods.mmd import joint_factor
from histoshift.methods.udalsp import UDALSP

#: MEDA's authors take a balance up to this as 0.
_LEAST_BALANCE = 0.001


class ARTL(UDALSP):
    """Adaptation regularisation (Long et al. 2014), in its iterated form with a Gaussian kernel.

    Time and memory are those of :class:`UDALSP`.

    Parameters
    ----------
    lam : float
        The weight of the ridge penalty.
    alpha : float
        The weight of the alignment of the two sites' means.
    beta : float
        The weight of smoothness over the graph.
    p : int
        Neighbours of each row, from either site.
    gamma : float
        The kernel is ``exp(-gamma * squared distance)``.
    max_iter : int
        The most rounds.
    early_stop : bool
        Stop as soon as the pseudo-labels repeat.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = ARTL(p=2).fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    def _graph(self, cosines: np.ndarray, source_count: int) -> sparse.csr_array:
        return neighbour_graph(cosines, self.p, self_loops=True)

    def _alignment(self, labels: np.ndarray, pseudo_labels: np.ndarray) -> np.ndarray:
        return joint_factor(labels, pseudo_labels)


class MEDA(ARTL):
    """Manifold embedded distribution alignment, also called MDDA (Wang et al. 2018).

    It is :class:`ARTL` on geodesic flow features of width ``2 q``, weighing the class means against the overall means
    by how easily each tells the sites apart.

    Parameters
    ----------
    lam : float
        The weight of the ridge penalty.
    alpha : float
        The weight of the alignment of the two sites' means.
    beta : float
        The weight of smoothness over the graph.
    p : int
        Neighbours of each row, from either site.
    gamma : float
        The kernel is ``exp(-gamma * squared distance)``.
    max_iter : int
        The most rounds.
    early_stop : bool
        Stop as soon as the pseudo-labels repeat.
    q : int
        The width of each site's subspace, as in :class:`GFK`.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = MEDA(p=2).fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    stored: ClassVar[Schema] = {**ARTL.stored, "projection_": "projection_"}

    def __init__(
        self,
        lam: float = 0.1,
        alpha: float = 10.0,
        beta: float = 1.0,
        p: int = 10,
        gamma: float = 0.5,
        max_iter: int = 10,
        early_stop: bool = True,
        q: int = 20,
    ) -> None:
        super().__init__(lam, alpha, beta, p, gamma, max_iter, early_stop)
        self.q = q

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("q")
        self.projection_ = geodesic_flow(source, target, self.q)
        source = source @ self.projection_
        target = target @ self.projection_

        # Each round's alignment needs the rows, which a fitted model should not keep twice.
        self._sites = source, target
        super()._fit(source, codes, target)
        del self._sites

    def _alignment(self, labels: np.ndarray, pseudo_labels: np.ndarray) -> np.ndarray:
        source, target = self._sites
        balance = adaptive_balance(source, target, labels, pseudo_labels)
        return joint_factor(labels, pseudo_labels, balance)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return super()._scores(rows @ self.projection_)


def adaptive_balance(source: np.ndarray, target: np.ndarray, labels: np.ndarray, pseudo_labels: np.ndarray) -> float:
    """MEDA's mu, from 0 to 1: how much of the gap between the sites lies within the classes.

    ``labels`` and ``pseudo_labels`` are the two sites' ``(rows, classes)`` memberships.
    """
    class_distances = [
        a_distance(source[in_source > 0], target[in_target > 0])
        for in_source, in_target in zip(labels.T, pseudo_labels.T, strict=True)
    ]
    within_classes = float(np.mean(class_distances))
    overall = a_distance(source, target)

    balance = within_classes / max(within_classes + overall, 1e-12)
    return min(balance, 1) if balance > _LEAST_BALANCE else 0


def a_distance(source: np.ndarray, target: np.ndarray) -> float:
    """``2 (1 - 2 err)``, from the training error of a linear SVM that tells two sets of rows apart."""
    if not len(target):
        return 0.0

    rows = np.vstack([source, target])
    is_source = np.arange(len(rows)) < len(source)
    accuracy = LinearSVC(dual=False).fit(rows, is_source).score(rows, is_source)
    return 2 * (2 * accuracy - 1)
