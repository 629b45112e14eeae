"""UDALSP's forerunners, ARTL and MEDA. They share its solver, but have one graph over both sites."""

from typing import ClassVar

import numpy as np
from scipy import sparse
from sklearn.svm import LinearSVC

from histoshift.methods.base import Schema
from histoshift.methods.kernels import neighbour_graph
from histoshift.methods.mmd import joint_factor
from histoshift.methods.subspace import geodesic_flow
from histoshift.methods.udalsp import UDALSP


class ARTL(UDALSP):
    """Adaptation regularisation (Long et al. 2014), in its iterated form with a Gaussian kernel.

    The parameters and the cost are those of :class:`UDALSP`.
    """

    def _graph(self, cosines: np.ndarray, split: int) -> sparse.csr_array:
        return neighbour_graph(cosines, self.p, self_loops=True)

    def _alignment(self, labels: np.ndarray, pseudo: np.ndarray) -> np.ndarray:
        return joint_factor(labels, pseudo)


class MEDA(ARTL):
    """Manifold embedded distribution alignment, also called MDDA (Wang et al. 2018).

    It is :class:`ARTL` on geodesic flow features of width ``2 q``, weighing the class means against the overall means
    by how easily each tells the sites apart.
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
        self._sites = source @ self.projection_, target @ self.projection_
        super()._fit(self._sites[0], codes, self._sites[1])
        del self._sites

    def _alignment(self, labels: np.ndarray, pseudo: np.ndarray) -> np.ndarray:
        source, target = self._sites
        by_class = np.mean(
            [a_distance(source[ours > 0], target[theirs > 0]) for ours, theirs in zip(labels.T, pseudo.T, strict=True)]
        )
        balance = by_class / max(by_class + a_distance(source, target), 1e-12)
        return joint_factor(labels, pseudo, min(balance, 1) if balance > 0.001 else 0)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return super()._scores(rows @ self.projection_)


def a_distance(source: np.ndarray, target: np.ndarray) -> float:
    """``2 (1 - 2 err)``, from the training error of a linear SVM that tells two sets of rows apart."""
    if not len(target):
        return 0.0
    rows, site = np.vstack([source, target]), np.arange(len(source) + len(target)) < len(source)
    return 2 * (2 * LinearSVC(dual=False).fit(rows, site).score(rows, site) - 1)
