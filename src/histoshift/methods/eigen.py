"""Scatter matrices, and the eigenproblems that the projecting methods solve on them."""

import numpy as np
from scipy import linalg

from histoshift.methods.kernels import unit_rows

#: An eigenvalue under this share of the largest is rounding error.
_NEGLIGIBLE = 1e-12


def centred_scatter(rows: np.ndarray) -> np.ndarray:
    """``X H X'``: the sum of squares about the mean."""
    centred = rows - rows.mean(axis=0)
    return centred.T @ centred


def row_space(rows: np.ndarray) -> np.ndarray:
    """The right singular vectors that span the rows, as columns, from the smaller of the two Gram matrices."""
    is_wide = len(rows) < rows.shape[1]
    gram = rows @ rows.T if is_wide else rows.T @ rows
    values, vectors = np.linalg.eigh(gram)
    kept = values > values[-1] * _NEGLIGIBLE

    if is_wide:
        return rows.T @ (vectors[:, kept] / np.sqrt(values[kept]))
    return vectors[:, kept]


def top_eigenvectors(gain: np.ndarray, cost: np.ndarray | None, count: int) -> np.ndarray:
    """The ``count`` solutions of ``gain @ v = t * cost @ v`` with the largest ``t``, as columns.

    They are scaled so that ``v' cost v = 1``. A ``cost`` of ``None`` is the identity.
    """
    size = len(gain)
    first = max(0, size - count)
    _, vectors = linalg.eigh(gain, cost, subset_by_index=(first, size - 1), check_finite=False)
    return vectors


def low_rank_eigenvectors(gain: np.ndarray, factor: np.ndarray, lam: float, count: int) -> np.ndarray:
    """As ``top_eigenvectors`` for ``cost = lam I + factor @ factor.T``, but of unit length, as JDA needs."""
    axes, lengths, _ = np.linalg.svd(factor, full_matrices=False)
    shrinkage = axes * (1 - np.sqrt(lam / (lam + lengths**2)))

    def whiten(matrix: np.ndarray) -> np.ndarray:
        """Multiply by the inverse square root of ``cost / lam``."""
        return matrix - shrinkage @ (axes.T @ matrix)

    whitened_gain = whiten(whiten(gain).T)
    vectors = top_eigenvectors(whitened_gain, None, count)
    return unit_columns(whiten(vectors))


def unit_columns(matrix: np.ndarray) -> np.ndarray:
    """Scale each column to length 1."""
    return unit_rows(matrix.T).T
