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
# Up to this many groups, solving for all of them at once is quicker than solving in each round.
_FEW_GROUPS = 800


class UDALSP(Adapter):
    """A kernel classifier that aligns the two sites' class means and is smooth within each site.

    It assumes that both sites have the same mix of classes. Rows are scaled to unit length. The fit takes
    ``O(n^3)`` time once, ``O(n^2)`` a round, and at most two ``n x n`` matrices, for ``n`` source and target rows.
    Probabilities are a softmax of the outputs and are not calibrated.

    Parameters
    ----------
    lam : float
        The weight of the ridge penalty, the paper's lambda.
    alpha : float
        The weight of the alignment of the two sites' means.
    beta : float
        The weight of smoothness over the graphs.
    p : int
        Neighbours of each row within its own site.
    gamma : float
        The kernel is ``exp(-gamma * squared distance)``.
    max_iter : int
        The most rounds.
    early_stop : bool
        Stop as soon as the pseudo-labels repeat.

    Attributes
    ----------
    support_ : (source and target rows, width)
        The rows that the classifier was fitted on, at unit length.
    weights_ : (source and target rows, classes)
        Their weights, the paper's omega.
    n_iter_ : int
        The number of rounds that were run.

    Examples
    --------
    >>> model = UDALSP().fit([[1, 0], [0, 1]], ["benign", "malignant"], X_target=[[1, 0.3], [0.4, 1]])
    >>> model.transduction_.tolist()
    ['benign', 'malignant']
    """

    stored: ClassVar[Schema] = {**Adapter.stored, "support_": "support_", "weights_": "weights_", "n_iter_": "n_iter_"}
    max_rows = 30_000
    bytes_a_pair = 10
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
        source_count = len(source)
        classes = len(self.classes_)

        dtype = np.float64 if source_count + len(target) <= FLOAT64_ROWS else np.float32
        rows = unit_rows(np.concatenate([source, target], dtype=dtype))
        cosines = rows @ rows.T

        # The first pseudo-label of a target row is the label of its nearest source row.
        pseudo_codes = codes[cosines[source_count:, :source_count].argmax(axis=1)]
        labels = one_hot(codes, classes)
        solver = self._solver(rows, cosines, codes)

        for round_number in range(1, self.max_iter + 1):
            self.n_iter_ = round_number
            alignment = unit_frobenius(self._alignment(labels, one_hot(pseudo_codes, classes)))
            self.weights_ = solver.solve(np.sqrt(self.alpha) * alignment)

            previous = pseudo_codes
            target_kernel = solver.group_sums[classes:]
            pseudo_codes = (target_kernel @ self.weights_.astype(dtype)).argmax(axis=1)
            if self.early_stop and np.array_equal(previous, pseudo_codes):
                break

        self.support_ = rows

    def _solver(self, rows: np.ndarray, cosines: np.ndarray, codes: np.ndarray) -> "WeightSolver":
        """Set up the parts of equation 10, the objective, that no round changes. ``cosines`` is overwritten."""
        source_count = len(codes)
        target_count = len(rows) - source_count
        classes = len(self.classes_)

        smoothness = normalised_laplacian(self._graph(cosines, source_count))
        penalty = source_indicator(source_count, len(rows), rows.dtype) + self.beta * smoothness
        kernel = gaussian_from_products(cosines, rows, rows, self.gamma)

        labels = np.vstack([one_hot(codes, classes), np.zeros((target_count, classes))])
        # Each source class is one group. A target row's pseudo-label can change, so it is a group of its own.
        groups = np.r_[codes, classes + np.arange(target_count)]
        return WeightSolver(kernel, penalty, self.lam, labels, groups)

    def _graph(self, cosines: np.ndarray, source_count: int) -> sparse.csr_array:
        """``M = [Ms, 0; 0, Mt]``, from equations 7 and 8: no edge joins the two sites."""
        source_graph = neighbour_graph(cosines[:source_count, :source_count], self.p)
        target_graph = neighbour_graph(cosines[source_count:, source_count:], self.p)
        return sparse.block_diag([source_graph, target_graph], format="csr")

    def _alignment(self, labels: np.ndarray, pseudo_labels: np.ndarray) -> np.ndarray:
        """The factor of ``L``, from equations 4 and 5. A class with no pseudo-label has no term."""
        has_term = np.r_[True, pseudo_labels.any(axis=0)]
        return mean_differences(labels, pseudo_labels)[:, has_term]

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        support = self.support_.astype(np.float64, copy=False)
        return kernel_classifier(unit_rows(rows), support, self.weights_, self.gamma)


def kernel_classifier(rows: np.ndarray, support: np.ndarray, weights: np.ndarray, gamma: float) -> np.ndarray:
    """Equation 2, the classifier ``f``: each row's kernel with the ``support`` rows, times their ``weights``."""
    kernel = gaussian_from_products(rows @ support.T, rows, support, gamma)
    return kernel @ weights


def source_indicator(source_count: int, size: int, dtype: np.dtype) -> sparse.dia_array:
    """``E`` of equation 3, the diagonal matrix that counts the loss on the first ``source_count`` rows alone."""
    is_source = np.arange(size) < source_count
    return sparse.diags_array(is_source.astype(dtype))


class WeightSolver:
    """Equation 11, ``w = (lam I + (B + U U') K)^-1 E Y``, for a fixed sparse ``B = E + beta P`` and changing ``U``.

    ``lam I + B K`` is factored once. Each ``U`` has a column a class, and enters by the Woodbury identity.

    Parameters
    ----------
    kernel : (rows, rows)
        ``K``. It is overwritten.
    penalty : (rows, rows)
        ``B``.
    lam : float
        The weight of the ridge penalty.
    labels : (rows, classes)
        ``E Y``.
    groups : (rows,)
        Numbers from 0. The rows of one group are equal in every ``U``.

    Attributes
    ----------
    group_sums : (groups, rows)
        The sum of each group's rows of ``K``, which is all that the rounds need of it.
    """

    def __init__(
        self, kernel: np.ndarray, penalty: sparse.csr_array, lam: float, labels: np.ndarray, groups: np.ndarray
    ) -> None:
        ones = np.ones(len(groups), kernel.dtype)
        members = sparse.csr_array((ones, (groups, np.arange(len(groups)))))
        self.group_sums = members @ kernel
        self._first_of_group = np.unique(groups, return_index=True)[1]

        self._factors = _factor_in_place(kernel, penalty, lam)
        self._unaligned_weights = self._inverse_times(labels)

        groups_are_few = len(self._first_of_group) <= _FEW_GROUPS
        self._solved_groups = self._inverse_times(members.T.toarray()) if groups_are_few else None

    def solve(self, factor: np.ndarray) -> np.ndarray:
        """The weights ``w``, ``(rows, classes)``, for ``U = factor``."""
        by_group = factor[self._first_of_group]
        solved_factor = self._inverse_times(factor) if self._solved_groups is None else self._solved_groups @ by_group
        factor_times_kernel = (by_group.T.astype(self.group_sums.dtype) @ self.group_sums).astype(np.float64)

        capacitance = np.eye(factor.shape[1]) + factor_times_kernel @ solved_factor
        correction = np.linalg.solve(capacitance, factor_times_kernel @ self._unaligned_weights)
        return self._unaligned_weights - solved_factor @ correction

    def _inverse_times(self, columns: np.ndarray) -> np.ndarray:
        """``(lam I + B K)^-1 @ columns``."""
        solved = linalg.lu_solve(self._factors, columns.astype(self.group_sums.dtype), check_finite=False)
        return solved.astype(np.float64)


def _factor_in_place(kernel: np.ndarray, penalty: sparse.csr_array, lam: float) -> tuple[np.ndarray, np.ndarray]:
    """The LU factors of ``lam I + penalty @ kernel``, in the kernel's own memory."""
    penalty = sparse.csr_array(penalty, dtype=kernel.dtype)

    # K is symmetric, so this leaves the transpose of B K, which is the order that LAPACK factors in place.
    def multiply(rows: slice) -> None:
        kernel[rows] = (penalty @ kernel[rows].T).T

    by_blocks(multiply, kernel.shape)
    kernel[np.diag_indices_from(kernel)] += lam
    return linalg.lu_factor(kernel.T, overwrite_a=True, check_finite=False)
