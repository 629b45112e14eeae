"""The graph of a target's rows, and scores smoothed over it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import cg

from histoshift.methods.base import even_sample, group_means
from histoshift.methods.kernels import graph_of, largest

_SAMPLED_A_NODE = 10
#: The part of the contrast lost to smoothing that is given back, on a log scale. The rest was noise.
_REGAINED = 0.4


def choose_nodes(
    target: np.ndarray, ordinary: np.ndarray, copies: ArrayLike | None, most: int
) -> tuple[np.ndarray, bool]:
    """Each group of copies among the ``ordinary`` rows as one row, and whether these are only a sample."""
    candidates = target if ordinary.all() else target[ordinary]
    rows = np.flatnonzero(ordinary)[even_sample(candidates, _SAMPLED_A_NODE * most)]
    distinct = target[rows] if copies is None else group_means(target[rows], np.asarray(copies)[rows])
    return distinct[even_sample(distinct, most)], len(distinct) > most or len(rows) < len(candidates)


def mutual_graph(unit: np.ndarray, count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Links between rows that are among each other's ``count`` nearest, and the cosine that each row reaches to."""
    cosines = unit @ unit.T
    near = largest(cosines, count, skip_diagonal=True)
    directed = graph_of(near, np.ones(near.shape), len(unit))
    return directed.minimum(directed.T), np.take_along_axis(cosines, near, axis=1).min(axis=1, initial=1)


def squared_gaps(graph: sparse.csr_array, row_scores: np.ndarray, node_scores: np.ndarray) -> np.ndarray:
    """How far the scores at the two ends of each link differ."""
    links = graph.tocoo()
    return ((row_scores[links.row] - node_scores[links.col]) ** 2).sum(axis=1)


def weakened(graph: sparse.csr_array, row_scores: np.ndarray, node_scores: np.ndarray, rate: float) -> sparse.csr_array:
    """The links, each weakened at this ``rate`` as the scores at its two ends differ."""
    weights = graph.data * np.exp(-rate * squared_gaps(graph, row_scores, node_scores))
    return sparse.csr_array((weights, graph.indices, graph.indptr), shape=graph.shape)


def smooth(graph: sparse.csr_array, scores: np.ndarray, anchor: float) -> np.ndarray:
    """Minimise UDALSP's equation 6 over the target's graph plus ``anchor * (change of score)^2``."""
    system = sparse.diags_array(graph.sum(axis=1) + anchor) - graph
    return np.column_stack([cg(system, anchor * column, rtol=1e-10)[0] for column in scores.T])


def regained_contrast(smoothed: np.ndarray, scores: np.ndarray) -> float:
    """The factor by which to stretch the ``smoothed`` scores about their mean."""
    centred = smoothed - smoothed.mean(axis=0)
    shrinking = (centred * scores).sum() / ((centred**2).sum() + 1e-12)
    return float(max(shrinking, 1) ** _REGAINED)
