"""Joint geometrical and statistical alignment."""

import numpy as np
from scipy.linalg import block_diag

from histoshift.methods.base import group_means, one_hot
from histoshift.methods.kernels import unit_rows
from histoshift.methods.mmd import mean_differences
from histoshift.methods.subspace import NearestSource, centred_scatter, row_space, top_eigenvectors


class JGSA(NearestSource):
    """One projection a site, kept close to each other (Zhang et al. 2017). This is the form with no kernel.

    Each round solves an eigenproblem of twice the features' width.

    Parameters
    ----------
    k : int
        The projections' width.
    alpha, mu, beta : float
        The weights of the projections' closeness, the target's variance and the source's class separation.
    max_iter : int
        The most rounds.
    """

    def __init__(self, k: int = 30, alpha: float = 1.0, mu: float = 1.0, beta: float = 0.1, max_iter: int = 10) -> None:
        self.k = k
        self.alpha = alpha
        self.mu = mu
        self.beta = beta
        self.max_iter = max_iter

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("k", "max_iter")
        rows = unit_rows(np.vstack([source, target], dtype=np.float64))
        basis = row_space(rows)
        source, target = np.split(rows @ basis, [len(source)])
        classes, identity = len(self.classes_), np.eye(basis.shape[1])
        within = centred_scatter(source - group_means(source, codes)[codes])
        gain = block_diag(self.beta * (centred_scatter(source) - within), self.mu * centred_scatter(target))
        coupling = np.array([[self.alpha, -self.alpha], [-self.alpha, self.alpha + self.mu]]) + 1e-9 * np.eye(2)
        fixed = np.kron(coupling, identity)
        fixed[: len(within), : len(within)] += self.beta * within
        pseudo = self._label(source, codes, target)
        for _ in range(self.max_iter):
            factor = mean_differences(one_hot(codes, classes), one_hot(pseudo, classes))
            factor[:, 0] *= np.sqrt(classes)
            factor /= np.linalg.norm(factor[:, 0])  # The authors divide M by the norm of its marginal part alone.
            gaps = np.vstack([source.T @ factor[: len(source)], target.T @ factor[len(source) :]])
            ours, theirs = np.split(top_eigenvectors(gain, fixed + gaps @ gaps.T, self.k), 2)
            previous, pseudo = pseudo, self._label(source @ ours, codes, target @ theirs)
            if np.array_equal(previous, pseudo):
                break
        self.projection_ = basis @ theirs
