"""UDALSP's two ideas, aligned classes and preserved local structure, with no assumption about the mix of classes."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import cg
from scipy.special import expit, logit, softmax

from histoshift.errors import SettingError
from histoshift.methods.base import Ability, Adapter, Schema, content_order, even_sample, group_means, one_hot
from histoshift.methods.calibration import (
    capped_scale,
    held_out_accuracy,
    operating_point,
    posterior_at_own_mix,
    score_variance,
    tempered_prior,
)
from histoshift.methods.extremes import ordinary_rows, refuse_rows
from histoshift.methods.kernels import graph_of, largest, squared_distances, unit_rows
from histoshift.methods.linear import logistic_regression
from histoshift.methods.pipelines import refuse_untransformed

_SAMPLED_A_NODE = 10
_ROWS_PER_NEIGHBOUR = 12
_EVIDENCE_ROWS = 50
_KNOWN_WEIGHT = 10.0
_KNOWN_PULL = 30.0


class RobustUDALSP(Adapter):
    """A linear classifier that is blind to each class's shift between sites, smoothed over the target's own graph.

    Time and memory are linear in the number of rows. ``docs/methods.md`` explains the steps.

    Parameters
    ----------
    C : float
        The inverse strength of the logistic regression's penalty.
    whitening : float
        How far directions that vary within the source's classes are damped.
    alpha : float
        The weight of the alignment.
    p : int
        Two target rows are linked if each is among the other's ``p`` nearest. Small targets get fewer.
    anchor : float
        The weight of a row's own score against that of one linked row.
    edge : float
        How fast a link weakens as its two ends' scores differ. This is what lets a rare class survive.
    max_iter : int
        Rounds of alignment.
    max_nodes : int
        The target's graph has at most this many nodes. A larger target is sampled evenly, and every other row is
        placed on that graph as a new row is. ``sampled_`` says whether that happened.
    prevalence : mapping from class to share, optional
        The target's known mix. Classes that are left out share the rest. By default all classes weigh the same.
    sensitivity : float, optional
        Call ``positive`` as often as it takes to find this share of it. Probabilities stay as they are.
    positive : label, optional
        The class that ``sensitivity`` is about; by default the last.

    Examples
    --------
    >>> model = RobustUDALSP().fit([[0, 1], [0, 2], [3, 1], [3, 2]], list("aabb"), X_target=[[0.5, 4], [0, 5]])
    >>> model.transduction_.tolist()
    ['a', 'a']
    """

    supports = frozenset({Ability.KNOWN_LABELS, Ability.GROUPS, Ability.CALIBRATION, Ability.SAMPLED_TARGET})
    stored: ClassVar[Schema] = {
        **Adapter.stored,
        "centre_": "centre_",
        "whitener_": "whitener_",
        "coef_": "coef_",
        "intercept_": "intercept_",
        "nodes_": "nodes_",
        "reach_": "reach_",
        "node_scores_": "node_scores_",
        "node_smoothed_": "node_smoothed_",
        "sampled_": "sampled_",
        "source_accuracy_": "source_accuracy_",
        "scale_": "scale_",
        "log_prior_": "log_prior_",
    }
    #: These are set by a ``sensitivity``.
    stored_if_set: ClassVar[Schema] = {
        "positive_": "positive_",
        "threshold_": "threshold_",
        "expected_positives_": "expected_positives_",
    }

    def __init__(
        self,
        C: float = 0.01,
        whitening: float = 0.3,
        alpha: float = 1.0,
        p: int = 16,
        anchor: float = 0.3,
        edge: float = 3.0,
        max_iter: int = 1,
        max_nodes: int = 4000,
        prevalence: Mapping[Any, float] | None = None,
        sensitivity: float | None = None,
        positive: Any = None,
    ) -> None:
        self.C = C
        self.whitening = whitening
        self.alpha = alpha
        self.p = p
        self.anchor = anchor
        self.edge = edge
        self.max_iter = max_iter
        self.max_nodes = max_nodes
        self.prevalence = prevalence
        self.sensitivity = sensitivity
        self.positive = positive

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike,
        cases: ArrayLike | None = None,
        copies: ArrayLike | None = None,
        target_copies: ArrayLike | None = None,
        X_known: ArrayLike | None = None,
        y_known: ArrayLike | None = None,
    ) -> Self:
        """Fit on ``X`` with labels ``y``, and ``X_target``.

        ``copies`` and ``target_copies`` give near-duplicate rows one id, and each such group then counts once.
        Source rows that share an id in ``cases`` (by default ``copies``) stay together in cross-validation.
        ``X_known`` and ``y_known`` are a few rows of the target site whose labels are supplied on purpose.
        """
        refuse_untransformed(X_target=X_target, X_known=X_known)
        source, codes, target = self._checked(X, y, X_target)
        self.check_settings(self.classes_.tolist())
        known = self._checked_known(X_known, y_known, source, target)

        weights = np.ones(len(source))
        if copies is not None:
            _, groups, sizes = np.unique(copies, return_inverse=True, return_counts=True)
            weights /= sizes[groups]
        order = content_order(source)
        cases = np.asarray(next(ids for ids in (cases, copies, np.arange(len(source))) if ids is not None))

        ordinary = ordinary_rows(source, target)
        nodes, self.sampled_ = _nodes(target, ordinary, target_copies, self.max_nodes)
        with self._solving():
            self._learn(source[order], codes[order], weights[order], cases[order], nodes, *known)
            return self._label_target(target)

    def check_settings(self, classes: list) -> None:
        """Refuse settings that cannot work with these classes. ``fit`` does so too."""
        self._require_positive("C", "anchor", "max_nodes")
        if self.sensitivity is not None and not 0 < self.sensitivity < 1:
            raise SettingError(f"The sensitivity must lie between 0 and 1, such as 0.98, not {self.sensitivity}.")
        self._shares(classes)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The likeliest class, unless ``sensitivity`` has set a threshold for the positive one."""
        if self.sensitivity is None:
            return super().decide(probabilities)
        others = probabilities - 2 * one_hot(np.array([self.positive_]), len(self.classes_))
        called = probabilities[:, self.positive_] >= self.threshold_
        return self.classes_[np.where(called, self.positive_, others.argmax(axis=1))]

    def _learn(
        self,
        source: np.ndarray,
        codes: np.ndarray,
        weights: np.ndarray,
        cases: np.ndarray,
        nodes: np.ndarray,
        known: np.ndarray,
        known_codes: np.ndarray,
    ) -> None:
        members = one_hot(codes, len(self.classes_)) * weights[:, None]
        members /= members.sum(axis=0)
        self.centre_, self.whitener_ = within_class_whitener(source, members, self.whitening)
        labelled = self._whiten(np.vstack([source, known], dtype=source.dtype))
        means = members.T.astype(labelled.dtype) @ labelled[: len(source)]
        balanced = members.sum(axis=1) * weights.sum() / len(self.classes_)
        problem = labelled, np.r_[codes, known_codes], np.r_[balanced, _known_weights(known_codes)]
        nodes = self._whiten(np.vstack([nodes, known]))
        self.nodes_ = unit_rows(nodes).astype(np.float32)
        graph, self.reach_ = mutual_graph(self.nodes_, self._neighbours())
        shifts = np.zeros((0, nodes.shape[1]))
        for step in range(self.max_iter + 1):
            self.coef_, self.intercept_ = aligned_classifier(*problem, means, np.sqrt(self.alpha) * shifts, self.C)
            centres = means @ self.coef_.T + self.intercept_
            self.node_scores_ = nodes @ self.coef_.T + self.intercept_
            pull, wanted = np.full(len(nodes), float(self.anchor)), self.node_scores_.copy()
            pull[len(nodes) - len(known) :], wanted[len(nodes) - len(known) :] = _KNOWN_PULL, centres[known_codes]
            self.node_smoothed_ = smooth(self._weakened(graph, self.node_scores_), wanted, pull)
            if step == 0:
                variance, first = score_variance(self.node_scores_, centres), self.node_smoothed_.argmax(axis=1)
            shifts = class_shifts(nodes, self.node_smoothed_.argmax(axis=1), means)
        # Alignment pulls rows to their own pseudo-labels, so the model's confidence is capped by outside evidence.
        agreement = np.mean(first == self.node_smoothed_.argmax(axis=1))
        self.source_accuracy_ = held_out_accuracy(labelled[: len(source)], codes, balanced, cases, self.C)
        self.scale_ = capped_scale(self.node_smoothed_, np.sqrt(2) / variance, agreement * self.source_accuracy_)
        self.log_prior_ = tempered_prior(self.scale_ * self.node_smoothed_, self._shares(self.classes_.tolist()))
        if self.sensitivity is not None:
            self._set_threshold(self.sensitivity, np.sqrt(2) / self.scale_)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        """Smooth each row's score as if it alone had been added to the graph."""
        rows = self._whiten(rows)
        own = rows @ self.coef_.T + self.intercept_
        cosines = unit_rows(rows) @ self.nodes_.T.astype(np.float64)
        near = largest(cosines, self._neighbours() + 1)
        # The margin keeps a node's own farthest link when the same row comes again, whatever the rounding.
        mutual = np.take_along_axis(cosines, near, axis=1) >= self.reach_[near] - 1e-5
        links = self._weakened(graph_of(near, mutual.astype(float), len(self.nodes_)), own)
        smoothed = (self.anchor * own + links @ self.node_smoothed_) / (self.anchor + links.sum(axis=1))[:, None]
        return self.scale_ * smoothed + self.log_prior_

    def _whiten(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.centre_.astype(rows.dtype)) @ self.whitener_.astype(rows.dtype, copy=False)

    def _neighbours(self) -> int:
        return min(self.p, len(self.nodes_) // _ROWS_PER_NEIGHBOUR)

    def _weakened(self, graph: sparse.csr_array, scores: np.ndarray) -> sparse.csr_array:
        """Links from rows with these ``scores`` to the nodes, weakened where the two ends disagree."""
        links = graph.tocoo()
        gaps = ((scores[links.row] - self.node_scores_[links.col]) ** 2).sum(axis=1)
        return sparse.csr_array((links.data * np.exp(-self.edge * gaps), links.coords), shape=graph.shape)

    def _shares(self, classes: list) -> np.ndarray:
        given = {_code(name, classes, "prevalence"): share for name, share in (self.prevalence or {}).items()}
        rest, left = 1 - sum(given.values()), len(classes) - len(given)
        if not all(0 <= share <= 1 for share in given.values()) or rest < -0.01 or (not left and rest > 0.01):
            raise SettingError("The prevalence must be shares from 0 to 1, such as 0.1, that add up to 1 at most.")
        return np.array([given.get(code, rest / max(left, 1)) for code in range(len(classes))])

    def _set_threshold(self, sensitivity: float, variance: float) -> None:
        classes = self.classes_.tolist()
        self.positive_ = len(classes) - 1 if self.positive is None else _code(self.positive, classes, "positive")
        scores = self.scale_ * self.node_smoothed_
        odds = logit(softmax(scores + self.log_prior_, axis=1)[:, self.positive_].clip(1e-12, 1 - 1e-12))
        chances = posterior_at_own_mix(softmax(scores, axis=1))[:, self.positive_]
        prior_odds = logit(softmax(self.log_prior_)[self.positive_])
        self.threshold_ = expit(
            operating_point(odds, chances, 2 / variance + prior_odds, 2 / np.sqrt(variance), sensitivity)
        )
        self.expected_positives_ = chances.sum()

    def _checked_known(
        self, X: ArrayLike | None, y: ArrayLike | None, source: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        labels = np.asarray([] if y is None else y).tolist()
        codes = np.array([_code(name, self.classes_.tolist(), "y_known") for name in labels], int)
        rows = np.zeros((0, self.n_features_in_), np.float32) if X is None else self._checked_rows(X, "X_known")
        if len(rows) != len(codes):
            raise SettingError("X_known and y_known must have the same number of rows.")
        if len(rows):
            wild = ~ordinary_rows(source, np.vstack([rows, target]))[: len(rows)]
            refuse_rows(wild, "X_known", "values far beyond the other rows'")

        order = content_order(rows)
        return rows[order], codes[order]


def within_class_whitener(source: np.ndarray, members: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """The centre and matrix that standardise rows, then damp the directions in which a class varies within itself.

    ``members`` is ``(rows, classes)``, each column summing to 1, so that every class counts the same.
    """
    weights = members.mean(axis=1).astype(source.dtype)
    means = members.T.astype(source.dtype) @ source
    residuals = (source - means[members.argmax(axis=1)]) * np.sqrt(weights)[:, None]
    within = (residuals.T @ residuals).astype(np.float64)
    total = np.diag(within) + means.var(axis=0)
    # The floor keeps a feature that is nearly silent in the source from drowning the rest in the target.
    spread = np.sqrt(total + 0.01 * total.mean() + 1e-30)
    variances, directions = np.linalg.eigh(within / spread / spread[:, None])
    whitener = directions / spread[:, None] / np.sqrt(1 + strength * variances.clip(min=0))
    return means.mean(axis=0), whitener.astype(source.dtype)


def class_shifts(target: np.ndarray, pseudo: np.ndarray, means: np.ndarray) -> np.ndarray:
    """How far each class has moved from its source mean, shrunk towards zero where few rows show it."""
    members = one_hot(pseudo, len(means))
    counts = members.sum(axis=0)[:, None]
    return (members.T @ target - counts * means) / (counts + _EVIDENCE_ROWS)


def aligned_classifier(
    rows: np.ndarray, codes: np.ndarray, weights: np.ndarray, means: np.ndarray, shifts: np.ndarray, C: float
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression with the extra penalty ``|shifts @ w|^2``: UDALSP's equation 4 without its ``c = 0`` term.

    Scores are scaled so that the classes' means are 2 apart.
    """
    _, lengths, axes = np.linalg.svd(shifts, full_matrices=False)
    cut = ((1 - 1 / np.sqrt(1 + lengths**2))[:, None] * axes).astype(rows.dtype)
    coef, intercept = logistic_regression(rows - rows @ axes.T.astype(rows.dtype) @ cut, codes, C, weights)
    coef = coef - coef @ axes.T @ cut
    centres = means @ coef.T
    apart = np.sqrt(squared_distances(centres, centres).sum() / (len(means) * (len(means) - 1))) + 1e-12
    return 2 * coef / apart, 2 * intercept / apart


def mutual_graph(unit: np.ndarray, count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Links between rows that are among each other's ``count`` nearest, and the cosine that each row reaches to."""
    cosines = unit @ unit.T
    near = largest(cosines, count, skip_diagonal=True)
    directed = graph_of(near, np.ones(near.shape), len(unit))
    return directed.minimum(directed.T), np.take_along_axis(cosines, near, axis=1).min(axis=1, initial=1)


def smooth(graph: sparse.csr_array, scores: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """Minimise UDALSP's equation 6 over the target's graph plus ``pull * (change of score)^2``."""
    system = sparse.diags_array(graph.sum(axis=1) + pull) - graph
    return np.column_stack([cg(system, pull * column, rtol=1e-10)[0] for column in scores.T])


def _nodes(target: np.ndarray, ordinary: np.ndarray, copies: ArrayLike | None, most: int) -> tuple[np.ndarray, bool]:
    """Each group of copies among the ``ordinary`` rows as one row, and whether these are only a sample."""
    candidates = target if ordinary.all() else target[ordinary]
    rows = np.flatnonzero(ordinary)[even_sample(candidates, _SAMPLED_A_NODE * most)]
    distinct = target[rows] if copies is None else group_means(target[rows], np.asarray(copies)[rows])
    return distinct[even_sample(distinct, most)], len(distinct) > most or len(rows) < len(candidates)


def _code(name: Any, classes: list, role: str) -> int:
    if name not in classes:
        raise SettingError(f"{role} names '{name}', which is not among the classes {classes}.")
    return classes.index(name)


def _known_weights(codes: np.ndarray) -> np.ndarray:
    """Every class's labels weigh the same in all, so that a random sample does not vote a rare class down."""
    counts = np.bincount(codes)[codes]
    return _KNOWN_WEIGHT * counts.min() / counts if len(set(codes)) > 1 else np.ones(len(codes))
