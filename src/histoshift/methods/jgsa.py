"""Joint geometrical and statistical alignment."""

import numpy as np
from scipy.linalg import block_diag

from histoshift.methods.base import group_means, one_hot
from histoshift.methods.eigen import centred_scatter, row_space, top_eigenvectors
from histoshift.methods.kernels import unit_rows
from histoshift.methods.mmd import mean_differences
from histoshift.methods.nearest import NearestSource


class JGSA(NearestSource):
    """One projection a site, kept close to each other (Zhang et al. 2017). This is the form with no kernel.

    Each round solves an eigenproblem of twice the features' width.

    Parameters
    ----------
    k : int
        The projections' width.
    alpha : float
        The weight of the two projections' closeness.
    mu : float
        The weight of the target's variance.
    beta : float
        The weight of the separation of the source's classes.
    max_iter : int
        The most rounds.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = JGSA().fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    def __init__(self, k: int = 30, alpha: float = 1.0, mu: float = 1.0, beta: float = 0.1, max_iter: int = 10) -> None:
        self.k = k
        self.alpha = alpha
        self.mu = mu
        self.beta = beta
        self.max_iter = max_iter

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("k", "max_iter")
        classes = len(self.classes_)

        rows = unit_rows(np.vstack([source, target], dtype=np.float64))
        basis = row_space(rows)
        source, target = np.split(rows @ basis, [len(source)])

        within = centred_scatter(source - group_means(source, codes)[codes])
        between = centred_scatter(source) - within
        gain = block_diag(self.beta * between, self.mu * centred_scatter(target))
        fixed_cost = self._fixed_cost(within)

        labels = one_hot(codes, classes)
        pseudo_codes = self._set_anchors(source, codes, target)
        for _ in range(self.max_iter):
            divergence = distribution_divergence(source, target, labels, one_hot(pseudo_codes, classes))
            vectors = top_eigenvectors(gain, fixed_cost + divergence, self.k)
            source_projection, target_projection = np.split(vectors, 2)

            previous = pseudo_codes
            pseudo_codes = self._set_anchors(source @ source_projection, codes, target @ target_projection)
            if np.array_equal(previous, pseudo_codes):
                break

        self.projection_ = basis @ target_projection

    def _fixed_cost(self, within: np.ndarray) -> np.ndarray:
        """What no round changes: the gap between the two projections, and the source's ``within``-class scatter."""
        width = len(within)
        coupling = np.array([[self.alpha, -self.alpha], [-self.alpha, self.alpha + self.mu]])
        cost = np.kron(coupling + 1e-9 * np.eye(2), np.eye(width))
        cost[:width, :width] += self.beta * within
        return cost


def distribution_divergence(
    source: np.ndarray, target: np.ndarray, labels: np.ndarray, pseudo_labels: np.ndarray
) -> np.ndarray:
    """``R M R'`` for ``R = blockdiag(Xs, Xt)``: the cost of the gaps between the sites' overall and class means.

    ``labels`` and ``pseudo_labels`` are the two sites' ``(rows, classes)`` memberships.
    """
    factor = mean_differences(labels, pseudo_labels)
    factor[:, 0] *= np.sqrt(labels.shape[1])
    factor /= np.linalg.norm(factor[:, 0])  # The authors divide M by the norm of its marginal part alone.

    source_factor, target_factor = np.split(factor, [len(source)])
    gaps = np.vstack([source.T @ source_factor, target.T @ target_factor])
    return gaps @ gaps.T
