"""Joint distribution adaptation, and transfer component analysis, which is its first round."""

import numpy as np

from histoshift.methods.base import one_hot
from histoshift.methods.eigen import centred_scatter, low_rank_eigenvectors, row_space
from histoshift.methods.kernels import unit_rows
from histoshift.methods.mmd import joint_factor
from histoshift.methods.nearest import NearestSource


class JDA(NearestSource):
    """Joint distribution adaptation (Long et al. 2013): keep variance while aligning overall and class means.

    Time is ``O(n d^2 + d^3)`` once and ``O(n d k)`` a round, for ``n`` rows of width ``d``.

    Parameters
    ----------
    k : int
        The projection's width.
    lam : float
        The weight of the ridge penalty.
    linear_kernel : bool
        Use the linear kernel's form, as published for SURF, and not the features themselves, as for digits.
    max_iter : int
        The most rounds. The first aligns the overall means only.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = JDA().fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    _unit_output = True

    def __init__(self, k: int = 100, lam: float = 1.0, linear_kernel: bool = True, max_iter: int = 10) -> None:
        self.k = k
        self.lam = lam
        self.linear_kernel = linear_kernel
        self.max_iter = max_iter

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("k", "lam", "max_iter")
        classes = len(self.classes_)

        rows = unit_rows(np.vstack([source, target], dtype=np.float64))
        basis = self._basis(rows)
        coordinates = rows @ basis
        scatter = centred_scatter(coordinates)

        labels = one_hot(codes, classes)
        pseudo_labels = np.zeros((len(target), 0))
        for _ in range(self.max_iter):
            mean_gaps = coordinates.T @ joint_factor(labels, pseudo_labels)
            vectors = low_rank_eigenvectors(scatter, mean_gaps, self.lam, self.k)
            anchors, projected_target = np.split(unit_rows(coordinates @ vectors), [len(source)])

            previous = pseudo_labels
            pseudo_labels = one_hot(self._set_anchors(anchors, codes, projected_target), classes)
            if np.array_equal(previous, pseudo_labels):
                break

        self.projection_ = basis @ vectors

    def _basis(self, rows: np.ndarray) -> np.ndarray:
        """The columns that give each row the coordinates in which the eigenproblem is solved."""
        basis = row_space(rows)
        if not self.linear_kernel:
            return basis

        # With X = U S V', the kernel is U S^2 U'. Coefficients outside U's span change nothing, so take U's.
        singular_values = np.linalg.norm(rows @ basis, axis=0)
        return basis * singular_values


class TCA(JDA):
    """Transfer component analysis (Pan et al. 2011): keep variance while aligning the overall means.

    It is the first round of :class:`JDA`.

    Parameters
    ----------
    k : int
        The projection's width.
    lam : float
        The weight of the ridge penalty.
    linear_kernel : bool
        Use the linear kernel's form, and not the features themselves.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = TCA().fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    max_iter = 1

    def __init__(self, k: int = 30, lam: float = 1.0, linear_kernel: bool = True) -> None:
        self.k = k
        self.lam = lam
        self.linear_kernel = linear_kernel
