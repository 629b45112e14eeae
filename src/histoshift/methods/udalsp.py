"""Unsupervised domain adaptation with local structure preservation: Algorithm 1 of the paper."""

from typing import ClassVar

import numpy as np
from scipy import linalg, sparse

from histoshift.methods.base import Adapter, Schema, one_hot
from histoshift.methods.kernels import (
    by_blocks,
    gaussian_from_products,
    neighbour_graph,
    normalised_laplacian,
    unit_rows,
)
from histoshift.methods.mmd import mean_differences, unit_frobenius

# Above this many rows, float32 halves the time and the memory, and moves the outputs by about 1e-4.
FLOAT64_ROWS = 4000
_FEW_GROUPS = 800


class UDALSP(Adapter):
    """A kernel classifier that aligns the two sites' class means and is smooth within each site.

    It assumes that both sites have the same mix of classes. Rows are scaled to unit length. The fit takes
    ``O(n^3)`` time once, ``O(n^2)`` a round, and at most two ``n x n`` matrices, for ``n`` source and target rows.
    Probabilities are a softmax of the outputs and are not calibrated.

    Parameters
    ----------
    lam, alpha, beta : float
        The weights of the ridge penalty (the paper's lambda), the alignment and the graphs.
    p : int
        Neighbours of each row within its own site.
    gamma : float
        The kernel is ``exp(-gamma * squared distance)``.
    max_iter : int
        The most rounds. The fit stops sooner when the pseudo-labels repeat, unless ``early_stop`` is false.

    Examples
    --------
    >>> model = UDALSP().fit([[1, 0], [0, 1]], ["benign", "malignant"], X_target=[[1, 0.3], [0.4, 1]])
    >>> model.transduction_.tolist()
    ['benign', 'malignant']
    """

    stored: ClassVar[Schema] = {**Adapter.stored, "support_": "support_", "weights_": "weights_", "n_iter_": "n_iter_"}
    max_rows, bytes_a_pair = 30_000, 10
    _sharpness = 5.0

    def __init__(
        self,
        lam: float = 0.1,
        alpha: float = 10.0,
        beta: float = 1.0,
        p: int = 10,
        gamma: float = 0.5,
        max_iter: int = 10,
        early_stop: bool = True,
    ) -> None:
        self.lam = lam
        self.alpha = alpha
        self.beta = beta
        self.p = p
        self.gamma = gamma
        self.max_iter = max_iter
        self.early_stop = early_stop

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("lam", "gamma", "max_iter")
        split, size, classes = len(source), len(source) + len(target), len(self.classes_)
        dtype = np.float64 if size <= FLOAT64_ROWS else np.float32
        rows = unit_rows(np.concatenate([source, target], dtype=dtype))
        cosines = rows @ rows.T
        pseudo = codes[cosines[split:, :split].argmax(axis=1)]
        labelled = sparse.diags_array((np.arange(size) < split).astype(dtype))
        penalty = labelled + self.beta * normalised_laplacian(self._graph(cosines, split))
        kernel = gaussian_from_products(cosines, rows, rows, self.gamma)
        labels = one_hot(codes, classes)
        wanted = np.vstack([labels, np.zeros((len(target), classes))])
        solver = WeightSolver(kernel, penalty, self.lam, wanted, np.r_[codes, classes + np.arange(len(target))])
        for rounds in range(1, self.max_iter + 1):
            self.n_iter_ = rounds
            alignment = unit_frobenius(self._alignment(labels, one_hot(pseudo, classes)))
            self.weights_ = solver.solve(np.sqrt(self.alpha) * alignment)
            previous, pseudo = pseudo, (solver.sums[classes:] @ self.weights_.astype(dtype)).argmax(axis=1)
            if self.early_stop and np.array_equal(previous, pseudo):
                break
        self.support_ = rows

    def _graph(self, cosines: np.ndarray, split: int) -> sparse.csr_array:
        """``M = [Ms, 0; 0, Mt]``, from equations 7 and 8: no edge joins the two sites."""
        blocks = [neighbour_graph(cosines[site, site], self.p) for site in (slice(split), slice(split, None))]
        return sparse.block_diag(blocks, format="csr")

    def _alignment(self, labels: np.ndarray, pseudo: np.ndarray) -> np.ndarray:
        """The factor of ``L``, from equation 5. A class with no pseudo-label has no term."""
        return mean_differences(labels, pseudo)[:, np.r_[True, pseudo.any(axis=0)]]

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        """The classifier ``f`` of equation 2."""
        rows, support = unit_rows(rows), self.support_.astype(np.float64, copy=False)
        return gaussian_from_products(rows @ support.T, rows, support, self.gamma) @ self.weights_


class WeightSolver:
    """Equation 11, ``w = (lam I + (B + U U') K)^-1 E Y``, for a fixed sparse ``B = E + beta P`` and changing ``U``.

    ``lam I + B K`` is factored once. Each ``U`` has a column a class, and enters by the Woodbury identity.
    Rows of one of the ``groups`` are equal in every ``U``. Where groups are few, all are solved for in one pass.
    The kernel is overwritten. All that the rounds need of it is ``sums``, the sum of each group's rows.
    """

    def __init__(
        self, kernel: np.ndarray, penalty: sparse.csr_array, lam: float, labels: np.ndarray, groups: np.ndarray
    ) -> None:
        members = sparse.csr_array((np.ones(len(groups), kernel.dtype), (groups, np.arange(len(groups)))))
        self.sums, penalty = members @ kernel, sparse.csr_array(penalty, dtype=kernel.dtype)
        # K is symmetric, so this leaves the transpose of B K, which is the order that LAPACK factors in place.
        by_blocks(lambda rows: np.copyto(kernel[rows], (penalty @ kernel[rows].T).T), kernel.shape)
        kernel[np.diag_indices_from(kernel)] += lam
        self._factors = linalg.lu_factor(kernel.T, overwrite_a=True, check_finite=False)
        self._unaligned, self._first = self._inverse(labels), np.unique(groups, return_index=True)[1]
        self._solved = self._inverse(members.T.toarray()) if len(self._first) <= _FEW_GROUPS else None

    def solve(self, factor: np.ndarray) -> np.ndarray:
        """The weights ``w``, ``(rows, classes)``, for ``U = factor``."""
        spread = self._inverse(factor) if self._solved is None else self._solved @ factor[self._first]
        gather = (factor[self._first].T.astype(self.sums.dtype) @ self.sums).astype(np.float64)
        capacitance = np.eye(factor.shape[1]) + gather @ spread
        return self._unaligned - spread @ np.linalg.solve(capacitance, gather @ self._unaligned)

    def _inverse(self, columns: np.ndarray) -> np.ndarray:
        solved = linalg.lu_solve(self._factors, columns.astype(self.sums.dtype), check_finite=False)
        return solved.astype(np.float64)
