"""Similarities, nearest neighbours and graphs."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from histoshift.executor import imap

#: So many entries of a matrix fit the processor's cache.
_BLOCK = 500_000


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows / np.where(lengths > 0, lengths, 1)


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between each row of ``left`` and each row of ``right``."""
    left_squares = (left**2).sum(axis=1)
    right_squares = (right**2).sum(axis=1)
    return np.maximum(left_squares[:, None] - 2 * left @ right.T + right_squares, 0)


def gaussian_from_products(products: np.ndarray, left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    """Turn ``left @ right.T`` into ``exp(-gamma * squared distance)``, in place."""
    left_terms = gamma * np.einsum("ij,ij->i", left, left)
    right_terms = gamma * np.einsum("ij,ij->i", right, right)

    def convert(rows: slice) -> None:
        block = products[rows]
        block *= 2 * gamma
        block -= left_terms[rows, None]
        block -= right_terms
        np.exp(block, out=block)

    by_blocks(convert, products.shape)
    return products


def by_blocks(work: Callable[[slice], None], shape: tuple[int, ...]) -> None:
    """Call ``work`` on slices of a matrix's rows, each small enough for the processor's cache, on every core."""
    height = max(1, _BLOCK // max(1, shape[1]))
    blocks = [slice(start, start + height) for start in range(0, shape[0], height)]
    list(imap(work, blocks))


def largest(similarity: np.ndarray, count: int, *, skip_diagonal: bool = False) -> np.ndarray:
    """The columns of each row's ``count`` largest entries, in no order.

    With ``skip_diagonal``, a row is never found as its own neighbour.
    """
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
    links_a_row = min(count, size - 1) + self_loops
    columns = largest(cosines, links_a_row, skip_diagonal=not self_loops)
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
    identity = sparse.diags_array(linked.astype(graph.dtype))
    return sparse.csr_array(identity - scale @ graph @ scale)
