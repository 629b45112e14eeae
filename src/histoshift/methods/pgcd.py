"""Probability-based graph embedding with cross-domain and class-discriminative terms."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from histoshift.methods.base import one_hot
from histoshift.methods.eigen import centred_scatter, row_space, top_eigenvectors, unit_columns
from histoshift.methods.kernels import graph_of, largest, unit_rows
from histoshift.methods.mmd import joint_factor
from histoshift.methods.nearest import NearestSource


class Term(NamedTuple):
    """One term of the cost, for an ``n x n`` matrix ``L`` that is never formed."""

    #: ``X' L X``.
    matrix: np.ndarray
    #: The Frobenius norm of ``L``.
    norm: float

    def weighted(self, weight: float) -> np.ndarray:
        """The matrix, with ``L`` scaled to have the norm ``weight``."""
        return weight * self.matrix / max(self.norm, 1e-12)

    def beside(self, other: "Term") -> "Term":
        """The term whose ``L`` has these two as its diagonal blocks."""
        return Term(self.matrix + other.matrix, np.hypot(self.norm, other.norm))


class PGCD(NearestSource):
    """A projection that draws each source class and its likely target rows together (Wang et al. 2023).

    It follows the authors' code, but returns the last round, where theirs picks the best by target labels.

    Parameters
    ----------
    k : int
        The projection's width.
    lam : float
        The weight of the ridge penalty.
    alpha : float
        The weight of each of the two graphs that join the sites.
    beta : float
        The weight of the within-class scatter.
    gamma : float
        The weight of the aligned means.
    p : int
        Neighbours, both for soft labels and for the local graph.
    max_iter : int
        The most rounds.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = PGCD(p=1).fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    max_rows = 60_000
    bytes_a_pair = 3
    _unit_output = True

    def __init__(
        self,
        k: int = 30,
        lam: float = 0.1,
        alpha: float = 0.1,
        beta: float = 1.0,
        gamma: float = 5.0,
        p: int = 5,
        max_iter: int = 25,
    ) -> None:
        self.k = k
        self.lam = lam
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma
        self.p = p
        self.max_iter = max_iter

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("k", "lam", "p", "max_iter")
        source_count = len(source)

        rows = unit_rows(np.vstack([source, target], dtype=np.float64))
        basis = row_space(rows)
        rows = rows @ basis
        source, target = np.split(rows, [source_count])

        labels = one_hot(codes, len(self.classes_))
        scatter = centred_scatter(rows)
        source_scatter = class_scatter(source, labels, squared=False)
        cosines = source @ target.T

        # The first round has no labels for the target, and so none of the terms that need them.
        pseudo_codes = None
        soft_labels = np.zeros((len(target), 0))
        for _ in range(self.max_iter):
            mean_gaps = rows.T @ joint_factor(labels, soft_labels)
            cost = self.lam * np.eye(len(scatter)) + self.gamma * mean_gaps @ mean_gaps.T
            within = source_scatter
            if pseudo_codes is not None:
                within = within.beside(class_scatter(target, soft_labels, squared=True))
                cost += local_graph(rows, cosines, codes, pseudo_codes, self.p).weighted(self.alpha)
                cost += global_graph(rows, labels, soft_labels).weighted(self.alpha)
            cost += within.weighted(self.beta)

            vectors = unit_columns(top_eigenvectors(scatter, cost, self.k))
            anchors, projected_target = np.split(unit_rows(rows @ vectors), [source_count])
            pseudo_codes = self._set_anchors(anchors, codes, projected_target)

            previous = soft_labels
            soft_labels = neighbours_vote(projected_target, anchors, labels, self.p)
            if np.array_equal(previous, soft_labels):
                break

        self.projection_ = basis @ vectors


def neighbours_vote(target: np.ndarray, source: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The soft labels ``P``: each class's share of a target row's ``count`` nearest source rows, by cosine."""
    nearest = largest(target @ source.T, min(count, len(source)))
    return labels[nearest].mean(axis=1)


def class_scatter(rows: np.ndarray, members: np.ndarray, *, squared: bool) -> Term:
    """The within-class scatter, ``L = I - Pbar P'`` or its square, for the ``(rows, classes)`` ``members`` ``P``."""
    shares = _column_shares(members)
    residuals = rows - shares @ (members.T @ rows)
    matrix = (residuals if squared else rows).T @ residuals

    # L has the eigenvalue 1, but for one a class.
    eigenvalues = 1 - np.linalg.eigvals(members.T @ shares).real
    unit_eigenvalues = len(rows) - len(eigenvalues)
    power = 4 if squared else 2
    squared_norm = unit_eigenvalues + (eigenvalues**power).sum()
    return Term(matrix, np.sqrt(max(squared_norm, 0)))


def local_graph(rows: np.ndarray, cosines: np.ndarray, codes: np.ndarray, pseudo_codes: np.ndarray, count: int) -> Term:
    """The Laplacian that links each source row to its ``count`` nearest target rows of the same class.

    ``rows`` are the source's and then the target's. ``cosines`` is ``(source rows, target rows)``.
    """
    target_count = len(pseudo_codes)
    same_class_cosines = np.where(codes[:, None] == pseudo_codes, cosines, -np.inf)
    nearest = largest(same_class_cosines, min(count, target_count))
    weights = np.exp(np.take_along_axis(same_class_cosines, nearest, axis=1) - 1)

    links = graph_of(nearest, weights, target_count)
    graph = sparse.block_array([[None, links], [links.T, None]], format="csr")
    laplacian = sparse.diags_array(graph.sum(axis=1)) - graph

    norm = float(np.sqrt((laplacian * laplacian).sum()))
    return Term(rows.T @ (laplacian @ rows), norm)


def global_graph(rows: np.ndarray, labels: np.ndarray, soft_labels: np.ndarray) -> Term:
    """The square of the Laplacian ``D - left @ right.T``, whose source-to-target weights are ``Y Pbar'``."""
    source_side = np.vstack([labels, np.zeros_like(soft_labels)])
    target_side = np.vstack([np.zeros_like(labels), _column_shares(soft_labels)])
    left = np.hstack([source_side, target_side])
    right = np.hstack([target_side, source_side])
    degree = left @ right.sum(axis=0)

    laplacian_times_rows = degree[:, None] * rows - left @ (right.T @ rows)
    matrix = laplacian_times_rows.T @ laplacian_times_rows
    return Term(matrix, _norm_of_square(degree, left, right))


def _norm_of_square(degree: np.ndarray, left: np.ndarray, right: np.ndarray) -> float:
    """The Frobenius norm of the square of ``diag(degree) - left @ right.T``, from narrow matrices alone."""
    # The square is diag(degree)^2 + first @ second.T.
    first = np.hstack([left @ (right.T @ left) - degree[:, None] * left, -left])
    second = np.hstack([right, degree[:, None] * right])

    diagonal_part = (degree**4).sum()
    cross_part = 2 * degree**2 @ (first * second).sum(axis=1)
    low_rank_part = ((first.T @ first) * (second.T @ second)).sum()
    return np.sqrt(diagonal_part + cross_part + low_rank_part)


def _column_shares(members: np.ndarray) -> np.ndarray:
    """``Pbar``: each class's memberships, scaled to sum to 1."""
    return members / np.maximum(members.sum(axis=0), 1e-12)
