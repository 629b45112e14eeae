"""Probability-based graph embedding with cross-domain and class-discriminative terms."""

import numpy as np
from scipy import sparse

from histoshift.methods.base import one_hot
from histoshift.methods.kernels import graph_of, largest, unit_rows
from histoshift.methods.mmd import joint_factor
from histoshift.methods.subspace import NearestSource, centred_scatter, row_space, top_eigenvectors

#: ``X' L X`` and the Frobenius norm of ``L``, for an ``n x n`` matrix ``L`` that is never formed.
Term = tuple[np.ndarray, float]


class PGCD(NearestSource):
    """A projection that draws each source class and its likely target rows together (Wang et al. 2023).

    It follows the authors' code, but returns the last round, where theirs picks the best by target labels.

    Parameters
    ----------
    k : int
        The projection's width.
    lam, alpha, beta, gamma : float
        The weights of the ridge, the two cross-site graphs, the within-class scatter and the aligned means.
    p : int
        Neighbours, both for soft labels and for the local graph.
    max_iter : int
        The most rounds.
    """

    _unit_output = True

    max_rows, bytes_a_pair = 60_000, 3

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
        rows = unit_rows(np.vstack([source, target], dtype=np.float64))
        basis, split = row_space(rows), len(source)
        rows, labels = rows @ basis, one_hot(codes, len(self.classes_))
        scatter, cosines, soft = centred_scatter(rows), rows[:split] @ rows[split:].T, np.zeros((len(target), 0))
        source_scatter, pseudo = class_scatter(rows[:split], labels, squared=False), None
        for _ in range(self.max_iter):
            gaps = rows.T @ joint_factor(labels, soft)
            cost, (within, norm) = self.lam * np.eye(len(scatter)) + self.gamma * gaps @ gaps.T, source_scatter
            if pseudo is not None:
                target_scatter = class_scatter(rows[split:], soft, squared=True)
                within, norm = within + target_scatter[0], np.hypot(norm, target_scatter[1])
                for term, size in (local_graph(rows, cosines, codes, pseudo, self.p), global_graph(rows, labels, soft)):
                    cost += self.alpha * term / max(size, 1e-12)
            vectors = unit_rows(top_eigenvectors(scatter, cost + self.beta * within / max(norm, 1e-12), self.k).T).T
            anchors, projected = np.split(unit_rows(rows @ vectors), [split])
            pseudo = self._label(anchors, codes, projected)
            previous, soft = soft, labels[largest(projected @ anchors.T, min(self.p, split))].mean(axis=1)
            if np.array_equal(previous, soft):
                break
        self.projection_ = basis @ vectors


def class_scatter(rows: np.ndarray, members: np.ndarray, *, squared: bool) -> Term:
    """For ``L = I - Pbar P'``, or its square."""
    shares = _shares(members)
    residuals = rows - shares @ (members.T @ rows)
    # L has the eigenvalue 1, but for one a class.
    eigenvalues = 1 - np.linalg.eigvals(members.T @ shares).real
    norm = np.sqrt(max(len(rows) - len(eigenvalues) + (eigenvalues ** (4 if squared else 2)).sum(), 0))
    return (residuals if squared else rows).T @ residuals, norm


def local_graph(rows: np.ndarray, cosines: np.ndarray, codes: np.ndarray, pseudo: np.ndarray, count: int) -> Term:
    """For the Laplacian that links each source row to its nearest target rows of the same class."""
    allowed = np.where(codes[:, None] == pseudo, cosines, -np.inf)
    near = largest(allowed, min(count, len(pseudo)))
    links = graph_of(near, np.exp(np.take_along_axis(allowed, near, axis=1) - 1), len(pseudo))
    graph = sparse.block_array([[None, links], [links.T, None]], format="csr")
    laplacian = sparse.diags_array(graph.sum(axis=1)) - graph
    return rows.T @ (laplacian @ rows), float(np.sqrt((laplacian * laplacian).sum()))


def global_graph(rows: np.ndarray, labels: np.ndarray, soft: np.ndarray) -> Term:
    """For the square of the Laplacian ``D - A B'`` whose source-to-target weights are ``Y Pbar'``."""
    ours = np.vstack([labels, np.zeros_like(soft)])
    theirs = np.vstack([np.zeros_like(labels), _shares(soft)])
    left, right = np.hstack([ours, theirs]), np.hstack([theirs, ours])
    degree = left @ right.sum(axis=0)
    flow = degree[:, None] * rows - left @ (right.T @ rows)
    # The square is D^2 + F G', which gives its norm from small matrices.
    f = np.hstack([left @ (right.T @ left) - degree[:, None] * left, -left])
    g = np.hstack([right, degree[:, None] * right])
    squared = (degree**4).sum() + 2 * degree**2 @ (f * g).sum(axis=1) + ((f.T @ f) * (g.T @ g)).sum()
    return flow.T @ flow, np.sqrt(squared)


def _shares(members: np.ndarray) -> np.ndarray:
    return members / np.maximum(members.sum(axis=0), 1e-12)
