"""Similarities, nearest neighbours and graphs."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from histoshift.executor import imap

_BLOCK = 500_000


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows / np.where(lengths > 0, lengths, 1)


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between each row of ``left`` and each row of ``right``."""
    return np.maximum((left**2).sum(axis=1)[:, None] - 2 * left @ right.T + (right**2).sum(axis=1), 0)


def gaussian_from_products(products: np.ndarray, left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    """Turn ``left @ right.T`` into ``exp(-gamma * squared distance)``, in place."""
    down, across = (gamma * np.einsum("ij,ij->i", rows, rows) for rows in (left, right))

    def convert(rows: slice) -> None:
        block = products[rows]
        block *= 2 * gamma
        block -= down[rows, None]
        block -= across
        np.exp(block, out=block)

    by_blocks(convert, products.shape)
    return products


def by_blocks(work: Callable[[slice], None], shape: tuple[int, ...]) -> None:
    """Call ``work`` on slices of a matrix's rows, each small enough for the processor's cache, on every core."""
    step = max(1, _BLOCK // max(1, shape[1]))
    list(imap(work, [slice(start, start + step) for start in range(0, shape[0], step)]))


def largest(similarity: np.ndarray, count: int, *, skip_diagonal: bool = False) -> np.ndarray:
    """The columns of each row's ``count`` largest entries, in no order."""
    found = np.empty((len(similarity), count), dtype=np.intp)

    def search(rows: slice) -> None:
        block = -similarity[rows]
        if skip_diagonal:
            np.fill_diagonal(block[:, rows.start :], np.inf)
        found[rows] = np.argpartition(block, count - 1, axis=1)[:, :count]

    if count:
        by_blocks(search, similarity.shape)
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
