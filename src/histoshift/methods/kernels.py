"""Similarities, nearest neighbours and graphs."""

import numpy as np
from scipy import sparse

_BLOCK = 8_000_000


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows / np.where(lengths > 0, lengths, 1)


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between each row of ``left`` and each row of ``right``."""
    return np.maximum((left**2).sum(axis=1)[:, None] - 2 * left @ right.T + (right**2).sum(axis=1), 0)


def gaussian_from_products(products: np.ndarray, left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    """Turn ``left @ right.T`` into ``exp(-gamma * squared distance)``, in place."""
    products *= 2 * gamma
    products -= gamma * np.einsum("ij,ij->i", left, left)[:, None]
    products -= gamma * np.einsum("ij,ij->i", right, right)
    return np.exp(products, out=products)


def largest(similarity: np.ndarray, count: int, *, skip_diagonal: bool = False) -> np.ndarray:
    """The columns of each row's ``count`` largest entries, in no order."""
    found = np.empty((len(similarity), count), dtype=np.intp)
    step = max(1, _BLOCK // similarity.shape[1])
    for start in range(0, len(similarity) if count else 0, step):
        block = -similarity[start : start + step]
        if skip_diagonal:
            np.fill_diagonal(block[:, start:], np.inf)
        found[start : start + step] = np.argpartition(block, count - 1, axis=1)[:, :count]
    return found


def neighbour_graph(cosines: np.ndarray, count: int, *, self_loops: bool = False) -> sparse.csr_array:
    """Link two rows, by their cosine clipped at 0, if either is among the other's ``count`` nearest.

    These are equations 7 and 8 of UDALSP. With ``self_loops``, as in ARTL, each row is also its own neighbour.
    """
    size = len(cosines)
    columns = largest(cosines, min(count, size - 1) + self_loops, skip_diagonal=not self_loops)
    weights = np.take_along_axis(cosines, columns, axis=1).clip(min=0)
    directed = graph_of(columns, weights, size)
    return directed.maximum(directed.T)


def graph_of(columns: np.ndarray, weights: np.ndarray, width: int) -> sparse.csr_array:
    """The sparse matrix whose row ``i`` holds ``weights[i]`` at ``columns[i]``."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(columns), width), copy=True)


def normalised_laplacian(graph: sparse.csr_array) -> sparse.csr_array:
    """``I - S^(-1/2) M S^(-1/2)``, equation 9 of UDALSP. An isolated node's row is zero."""
    degree = graph.sum(axis=1)
    linked = degree > 0
    scale = sparse.diags_array(linked / np.sqrt(np.where(linked, degree, 1)))
    return sparse.csr_array(sparse.diags_array(linked.astype(graph.dtype)) - scale @ graph @ scale)
