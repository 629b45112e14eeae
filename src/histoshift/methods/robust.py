"""UDALSP's preserved local structure, with no assumption about the mix of classes or the offset of the scores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit, logit, softmax

from histoshift.errors import SettingError
from histoshift.methods.base import Ability, Adapter, Schema, even_sample, one_hot
from histoshift.methods.calibration import (
    caution,
    mean_probabilities,
    operating_point,
    posterior_at_own_mix,
    probabilities_by_draw,
    tempered_prior,
)
from histoshift.methods.discriminant import Discriminant, class_shifts
from histoshift.methods.extremes import ordinary_rows, refuse_rows
from histoshift.methods.kernels import graph_of, largest, unit_rows
from histoshift.methods.known_rows import bear_out, correction_weights, likeness, with_new_classes
from histoshift.methods.offsets import calibrate
from histoshift.methods.pipelines import refuse_untransformed
from histoshift.methods.resemblance import is_unlike
from histoshift.methods.source_summary import DEFAULT_C, SourceSummary, ridge
from histoshift.methods.target_graph import (
    choose_nodes,
    mutual_graph,
    regained_contrast,
    smooth,
    squared_gaps,
    weakened,
)

_ROWS_PER_NEIGHBOUR = 12
_LEAST_PROBABILITY = 1e-300
_UNLIKELY = 0.1
#: The cost of the corrections grows with the cube of the known rows, so only this many of a class are used.
_MOST_KNOWN = 500
#: Where classes overlap, so do neighbourhoods: the anchor grows by this times the source's held-out error, squared.
_ANCHOR_BY_ERROR = 60


class RobustUDALSP(Adapter):
    """A linear classifier, smoothed over the target's own graph, whose boundary allows for a shift of all the scores.

    Time and memory are linear in the number of rows. ``docs/methods.md`` explains the steps.

    Parameters
    ----------
    C : float
        The inverse strength of the classifier's penalty.
    whitening : float
        How far directions that vary within the source's classes are damped in the graph.
    alpha : float
        The weight of the alignment.
    p : int
        Two target rows are linked if each is among the other's ``p`` nearest. Small targets get fewer.
    anchor : float
        The weight of a row's own score against that of one linked row. The source's held-out error adds to it.
    edge : float
        How fast a link weakens as its two ends' scores differ, against the usual difference. This is what lets a rare
        class survive.
    max_iter : int
        Rounds of alignment, each of which makes the classifier blind to the shift of each class as it is then called.
    max_nodes : int
        The target's graph has at most this many nodes. A larger target is sampled evenly, and every other row is
        placed on that graph as a new row is. ``sampled_`` says whether that happened.
    prevalence : mapping from class to share, optional
        The target's known mix. Classes that are left out share the rest. By default all classes weigh the same.
    sensitivity : float, optional
        Call ``positive`` as often as it takes to find this share of it. Probabilities stay as they are.
    positive : label, optional
        The class that ``sensitivity`` is about; by default the last.

    Attributes
    ----------
    source_accuracy_ : float
        The source's held-out accuracy. The calls are no surer than this on average.
    resemblance_ : float
        How like the source's tissue the target is, from 0 to about 1. NaN if it is too small to say.
    borne_out_ : bool
        Whether the known labels show that the source's classifier tells the target's classes apart.
    contradicted_ : float
        The share of the known labels that contradict a sure call, even once they have placed the boundary.

    Examples
    --------
    >>> model = RobustUDALSP().fit([[0, 1], [0, 2], [3, 1], [3, 2]], list("aabb"), X_target=[[0.5, 4], [0, 5]])
    >>> model.transduction_.tolist()
    ['a', 'a']
    """

    supports = frozenset(
        {Ability.KNOWN_LABELS, Ability.GROUPS, Ability.SOURCE_SUMMARY, Ability.CALIBRATION, Ability.SAMPLED_TARGET}
    )
    stored: ClassVar[Schema] = {
        **Adapter.stored,
        "centre_": "centre_",
        "whitener_": "whitener_",
        "coef_": "coef_",
        "intercept_": "intercept_",
        "nodes_": "nodes_",
        "reach_": "reach_",
        "anchor_": "anchor_",
        "edge_rate_": "edge_rate_",
        "node_scores_": "node_scores_",
        "node_smoothed_": "node_smoothed_",
        "sampled_": "sampled_",
        "target_mean_": "target_mean_",
        "known_rows_": "known_rows_",
        "known_weights_": "known_weights_",
        "slopes_": "slopes_",
        "biases_": "biases_",
        "source_accuracy_": "source_accuracy_",
        "resemblance_": "resemblance_",
        "borne_out_": "borne_out_",
        "contradicted_": "contradicted_",
    }
    #: These are set by a ``sensitivity``.
    stored_if_set: ClassVar[Schema] = {
        "positive_": "positive_",
        "threshold_": "threshold_",
        "expected_positives_": "expected_positives_",
    }

    def __init__(
        self,
        C: float = DEFAULT_C,
        whitening: float = 1.0,
        alpha: float = 1.0,
        p: int = 24,
        anchor: float = 0.1,
        edge: float = 0.7,
        max_iter: int = 0,
        max_nodes: int = 1500,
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
        sites: ArrayLike | None = None,
        target_copies: ArrayLike | None = None,
        X_known: ArrayLike | None = None,
        y_known: ArrayLike | None = None,
    ) -> Self:
        """Learn to classify the target site.

        Parameters
        ----------
        X : (source rows, width)
            Features of the source.
        y : (source rows,)
            Their labels, of at least two classes.
        X_target : (target rows, width)
            Features of the target site, with no labels.
        cases : (source rows,), optional
            Rows that share an id stay together in cross-validation. By default these are the ``copies``.
        copies, target_copies : one id a row, optional
            Near-duplicate rows share an id, and each such group then counts once.
        sites : (source rows,), optional
            Where each row came from. What differs between these is discounted.
        X_known, y_known : optional
            A few rows of the target site, and the labels that were supplied for them. A label may name a new class.

        Returns
        -------
        RobustUDALSP
            This estimator, fitted.

        Examples
        --------
        >>> X, y = [[0, 1], [0, 2], [3, 1], [3, 2]], list("aabb")
        >>> model = RobustUDALSP().fit(X, y, X_target=[[2, 4], [5, 5]], X_known=[[2, 5], [5, 4]], y_known=["a", "b"])
        >>> model.transduction_.tolist()
        ['a', 'b']
        """
        refuse_untransformed(X_target=X_target, X_known=X_known)
        source, codes, target = self._checked(X, y, X_target)
        with self._solving():
            summary = SourceSummary.of(source, self.classes_[codes], cases=cases, copies=copies, sites=sites)
        return self._adapt(summary, target, target_copies, X_known, y_known)

    def fit_summary(
        self,
        summary: SourceSummary,
        *,
        X_target: ArrayLike,
        target_copies: ArrayLike | None = None,
        X_known: ArrayLike | None = None,
        y_known: ArrayLike | None = None,
    ) -> Self:
        """Do as ``fit`` does, with no row of the source. It is quick enough to repeat after each new label.

        Parameters
        ----------
        summary : SourceSummary
            What ``SourceSummary.of`` made of the source.
        X_target, target_copies, X_known, y_known
            As for ``fit``.

        Returns
        -------
        RobustUDALSP
            This estimator, fitted.

        Examples
        --------
        >>> summary = SourceSummary.of([[0, 1], [0, 2], [3, 1], [3, 2]], list("aabb"))
        >>> RobustUDALSP().fit_summary(summary, X_target=[[0.5, 4], [3, 5]]).transduction_.tolist()
        ['a', 'b']
        """
        self.n_features_in_ = len(summary.centre)
        return self._adapt(summary, self._checked_rows(X_target, "the target"), target_copies, X_known, y_known)

    def check_settings(self, classes: list) -> None:
        """Refuse settings that cannot work with these classes. ``fit`` does so too."""
        self._require_positive("C", "anchor", "max_nodes")
        if self.max_iter < 0:
            raise SettingError("RobustUDALSP needs max_iter of 0 or more.")
        if not isinstance(self.prevalence, Mapping | None):
            raise SettingError(f"The prevalence must name its classes, as in {{{classes[-1]!r}: 0.1}}.")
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

    def predict_draws(self, X: ArrayLike) -> np.ndarray:
        """Give the probabilities under each of the boundaries that the target leaves equally likely.

        Parameters
        ----------
        X : (rows, width)
            Features of the target site.

        Returns
        -------
        (draws, rows, classes)
            Their mean over the draws is ``predict_proba(X)``. Where draws disagree, a label would settle it.

        Examples
        --------
        >>> model = RobustUDALSP().fit([[0, 1], [0, 2], [3, 1], [3, 2]], list("aabb"), X_target=[[0.5, 4], [0, 5]])
        >>> model.predict_draws([[1, 4]]).shape
        (64, 1, 2)
        """
        smoothed = self._smoothed(self._checked_rows(X, "X").astype(np.float64))
        return np.stack(list(probabilities_by_draw(smoothed, self.slopes_, self.biases_)))

    def _adapt(
        self,
        summary: SourceSummary,
        target: np.ndarray,
        copies: ArrayLike | None,
        X_known: ArrayLike | None,
        y_known: ArrayLike | None,
    ) -> Self:
        known, known_codes = self._checked_known(X_known, y_known, summary, target)
        self.check_settings(self.classes_.tolist())

        if copies is not None and np.shape(copies) != (len(target),):
            raise SettingError(f"target_copies must have one id for each of the target's {len(target)} rows.")
        nodes, self.sampled_ = choose_nodes(target, ordinary_rows(summary.outline(), target), copies, self.max_nodes)
        with self._solving():
            self._learn(summary, np.vstack([nodes, known]), known_codes)
            return self._label_target(target)

    def _learn(self, summary: SourceSummary, nodes: np.ndarray, known_codes: np.ndarray) -> None:
        """The last of the ``nodes`` have the ``known_codes``."""
        self.source_accuracy_ = summary.accuracy
        self.resemblance_ = summary.resemblance(nodes)
        self.anchor_ = self.anchor + _ANCHOR_BY_ERROR * (1 - summary.accuracy) ** 2

        damping = 1 / np.sqrt(1 + self.whitening * summary.variances)
        self.centre_ = summary.centre
        self.whitener_ = (summary.basis * damping).astype(summary.basis.dtype)
        nodes = self._whiten(nodes.astype(np.float64))
        self.target_mean_ = nodes.mean(axis=0)
        self.nodes_ = unit_rows(nodes).astype(np.float32)
        graph, self.reach_ = mutual_graph(self.nodes_, self._neighbours())

        linear = self._aligned_classifier(summary, damping, graph, nodes, known_codes)
        self.coef_, self.intercept_ = linear.coef, linear.intercept
        contrast = regained_contrast(self.node_smoothed_, self.node_scores_)
        middle = self.node_smoothed_.mean(axis=0)
        scores = middle + contrast * (self.node_smoothed_ - middle)

        noise = (self.node_scores_ - scores).var(axis=0).sum() / (len(self.classes_) - 1)
        shares = self._shares(self.classes_.tolist())
        found = calibrate(scores, linear.gaps, known_codes, noise, shares if self.prevalence else None)
        self.slopes_ = contrast * found.slopes
        self.biases_ = found.slopes[:, None] * ((1 - contrast) * middle - found.offsets)

        known = slice(len(nodes) - len(known_codes), None)
        vouching_labels = self._hear_labels(summary, self.node_smoothed_[known], known_codes)
        self.known_rows_ = nodes[known] - self.target_mean_
        self.known_weights_ = correction_weights(self.known_rows_, known_codes, scores[known], linear.gaps, found)
        if len(known_codes):
            self._smooth_nodes(graph, self._own_scores(nodes))

        self._cap_confidence(vouching_labels)
        self._apply_aims(shares)

    def _aligned_classifier(
        self,
        summary: SourceSummary,
        damping: np.ndarray,
        graph: sparse.csr_array,
        nodes: np.ndarray,
        known_codes: np.ndarray,
    ) -> Discriminant:
        """The linear classifier for rows whitened by ``damping``. It leaves the nodes scored and smoothed."""
        variances = (summary.variances + ridge(self.C, summary.size)) * damping**2
        in_source = np.isin(self.classes_, summary.classes)
        known = nodes[len(nodes) - len(known_codes) :]
        by_class = [known[known_codes == code] for code in range(len(in_source))]
        means, site_shift = with_new_classes(self._whiten(summary.means), in_source, variances, nodes, by_class)

        shifts = np.zeros((0, len(variances)))
        for _ in range(self.max_iter + 1):
            linear = Discriminant.of(means, variances, np.sqrt(self.alpha) * shifts)
            # A new class was seen only at the target, and must not gain from the site's own shift.
            gain = (linear.coef - linear.coef[in_source].mean(axis=0)) @ site_shift
            linear = replace(linear, intercept=linear.intercept - np.where(in_source, 0, gain))

            self._smooth_nodes(graph, linear.scores(nodes))
            shifts = class_shifts(nodes, self.node_smoothed_.argmax(axis=1), means)
        return linear

    def _smooth_nodes(self, graph: sparse.csr_array, scores: np.ndarray) -> None:
        usual_gap = squared_gaps(graph, scores, scores).sum() / max(graph.nnz, 1)
        self.edge_rate_ = self.edge / (usual_gap + 1e-6)
        self.node_scores_ = scores
        self.node_smoothed_ = smooth(weakened(graph, scores, scores, self.edge_rate_), scores, self.anchor_)

    def _hear_labels(self, summary: SourceSummary, smoothed: np.ndarray, codes: np.ndarray) -> int:
        """Check the model against the labels of the source's classes. Return how many of them vouch for the tissue."""
        usual = np.isin(self.classes_[codes], summary.classes)
        chances = mean_probabilities(smoothed, self.slopes_, self.biases_)[np.arange(len(codes)), codes][usual]

        self.borne_out_ = bear_out(codes[usual], chances)
        self.contradicted_ = np.sum(chances < _UNLIKELY) / max(len(chances), 1)
        return len(chances) if self.borne_out_ else 0

    def _cap_confidence(self, vouching_labels: int) -> None:
        """Be no surer than the source's own held-out rows warrant. On other tissue, go half way to a guess."""
        ceiling = self.source_accuracy_
        if is_unlike(self.resemblance_, vouching_labels):
            ceiling = (ceiling + 1 / len(self.classes_)) / 2

        factor = caution(self.node_smoothed_, self.slopes_, self.biases_, ceiling)
        self.slopes_ *= factor
        self.biases_ *= factor

    def _apply_aims(self, shares: np.ndarray) -> None:
        """Lean towards a given prevalence, and set the threshold for a given sensitivity."""
        even = self._log_probabilities(self.node_smoothed_)
        log_prior = tempered_prior(even, shares) if self.prevalence else np.zeros(len(shares))
        self.biases_ += log_prior
        if self.sensitivity is None:
            return

        classes = self.classes_.tolist()
        self.positive_ = len(classes) - 1 if self.positive is None else _code(self.positive, classes, "positive")
        odds = self._positive_odds(self._log_probabilities(self.node_smoothed_))
        chances = posterior_at_own_mix(np.exp(even))[:, self.positive_]

        # Calibrated log-odds have a variance of twice their mean.
        typical = np.abs(self._positive_odds(even)).mean() + 1e-9
        mean = typical + self._positive_odds(log_prior[None])[0]
        self.threshold_ = expit(operating_point(odds, chances, mean, np.sqrt(2 * typical), self.sensitivity))
        self.expected_positives_ = chances.sum()

    def _positive_odds(self, logits: np.ndarray) -> np.ndarray:
        return logit(softmax(logits, axis=1)[:, self.positive_].clip(1e-12, 1 - 1e-12))

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return self._log_probabilities(self._smoothed(rows))

    def _log_probabilities(self, smoothed: np.ndarray) -> np.ndarray:
        return np.log(mean_probabilities(smoothed, self.slopes_, self.biases_).clip(min=_LEAST_PROBABILITY))

    def _smoothed(self, rows: np.ndarray) -> np.ndarray:
        """Smooth each row's scores as if it alone had been added to the graph."""
        rows = self._whiten(rows)
        own = self._own_scores(rows)
        cosines = unit_rows(rows) @ self.nodes_.T.astype(np.float64)
        near = largest(cosines, self._neighbours() + 1)

        # The margin keeps a node's own farthest link when the same row comes again, whatever the rounding.
        mutual = np.take_along_axis(cosines, near, axis=1) >= self.reach_[near] - 1e-5
        links = weakened(
            graph_of(near, mutual.astype(float), len(self.nodes_)), own, self.node_scores_, self.edge_rate_
        )
        return (self.anchor_ * own + links @ self.node_smoothed_) / (self.anchor_ + links.sum(axis=1))[:, None]

    def _own_scores(self, whitened: np.ndarray) -> np.ndarray:
        """The linear scores, corrected near the labelled rows."""
        corrections = likeness(whitened - self.target_mean_, self.known_rows_) @ self.known_weights_
        return whitened @ self.coef_.T + self.intercept_ + corrections

    def _whiten(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.centre_) @ self.whitener_.astype(np.float64, copy=False)

    def _neighbours(self) -> int:
        return min(self.p, len(self.nodes_) // _ROWS_PER_NEIGHBOUR)

    def _shares(self, classes: list) -> np.ndarray:
        given = {_code(name, classes, "prevalence"): share for name, share in (self.prevalence or {}).items()}
        rest, left = 1 - sum(given.values()), len(classes) - len(given)
        if not all(0 <= share <= 1 for share in given.values()) or rest < -0.01 or (not left and rest > 0.01):
            raise SettingError("The prevalence must be shares from 0 to 1, such as 0.1, that add up to 1 at most.")
        return np.array([given.get(code, rest / max(left, 1)) for code in range(len(classes))])

    def _checked_known(
        self, X: ArrayLike | None, y: ArrayLike | None, summary: SourceSummary, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Set ``classes_``, and return the known rows and their class numbers."""
        labels = np.asarray([] if y is None else y).tolist()
        try:
            classes = sorted({*summary.classes.tolist(), *labels})
        except TypeError as error:
            raise SettingError(
                f"y_known must be labels of the same type as the source's, {summary.classes}."
            ) from error
        self.classes_ = summary.classes if len(classes) == len(summary.classes) else np.array(classes)
        codes = np.array([classes.index(label) for label in labels], int)

        rows = np.zeros((0, self.n_features_in_), np.float32) if X is None else self._checked_rows(X, "X_known")
        if len(rows) != len(codes):
            raise SettingError("X_known and y_known must have the same number of rows.")
        if len(rows):
            wild = ~ordinary_rows(summary.outline(), np.vstack([rows, target]))[: len(rows)]
            refuse_rows(wild, "X_known", "values far beyond the other rows'")

        by_class = (np.flatnonzero(codes == code) for code in range(len(classes)))
        kept = np.concatenate([members[even_sample(rows[members], _MOST_KNOWN)] for members in by_class])
        return rows[kept], codes[kept]


def _code(name: Any, classes: list, role: str) -> int:
    if name not in classes:
        raise SettingError(f"{role} names '{name}', which is not among the classes {classes}.")
    return classes.index(name)
