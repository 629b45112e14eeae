"""Scores of a classifier, with intervals that respect cases."""

import numpy as np

from histoshift.metrics.intervals import observed_then_resampled, percentiles, wilson

#: A metric's ``value``, and the ``low`` and ``high`` ends of its interval.
Score = dict[str, float | None]


def undefined_score() -> Score:
    """The score of a metric that these rows cannot give."""
    return {"value": None, "low": None, "high": None}


def confusion_matrix(truth: np.ndarray, called: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with one row a true class and one column a predicted class."""
    return np.bincount(truth * classes + called, minlength=classes**2).reshape(classes, classes)


def classification_scores(
    truth: np.ndarray,
    called: np.ndarray,
    probabilities: np.ndarray,
    positive: int | None,
    groups: np.ndarray,
    seed: int = 0,
) -> dict[str, Score]:
    """Each metric's ``value``, ``low`` and ``high``, or ``None`` where it is undefined.

    ``truth`` and ``called`` are class numbers, and ``groups`` numbers each row's case from 0. With no ``positive``
    class, each class in turn is taken against the rest and the scores are averaged.

    The interval is the bootstrap's by group, widened to Wilson's where that is wider: a bootstrap alone claims
    certainty when it has seen few errors or none.
    """
    scorer = _Scorer(truth, called, probabilities, positive)
    blocks = [scorer(weights) for weights in observed_then_resampled(groups, seed)]

    scores = {}
    for name in blocks[0]:
        values = np.concatenate([block[name] for block in blocks])
        scores[name] = _with_interval(values, groups[scorer.trials(name)])
    return scores


def class_scores(
    truth: np.ndarray,
    called: np.ndarray,
    classes: list[str],
    ranks: list[int] | None,
    groups: np.ndarray,
    seed: int = 0,
) -> dict[str, Score]:
    """With over two ``classes``, each one's recall; and if their ``ranks`` order them all, the weighted kappa."""
    blocks = list(observed_then_resampled(groups, seed))
    scores = {}

    if len(classes) > 2:
        for code, name in enumerate(classes):
            own = truth == code
            recalls = _recalls(own, called == code, blocks)
            scores[f"recall_{name}"] = _with_interval(recalls, groups[own])

    if ranks is not None and len(set(ranks)) == len(classes):
        kappas = _kappas(truth, called, np.array(ranks), blocks)
        scores["weighted_kappa"] = _with_interval(kappas, groups)
    return scores


def weighted_kappa(confusion: np.ndarray, ranks: np.ndarray) -> float:
    """Cohen's kappa, in which an error costs the square of the gap between the two classes' ``ranks``."""
    costs = (ranks[:, None] - ranks) ** 2
    margins = np.outer(confusion.sum(axis=1), confusion.sum(axis=0))

    observed = (costs * confusion).sum()
    by_chance = (costs * margins).sum() / confusion.sum()
    return 1 - observed / by_chance if by_chance else np.nan


def auc_gain(
    truth: np.ndarray, ours: np.ndarray, theirs: np.ndarray, positive: int | None, groups: np.ndarray, seed: int = 0
) -> Score:
    """The AUC of the probabilities ``ours`` less that of ``theirs``, with the paired bootstrap's interval."""
    our_scorer = _Scorer(truth, ours.argmax(axis=1), ours, positive)
    their_scorer = _Scorer(truth, theirs.argmax(axis=1), theirs, positive)

    blocks = observed_then_resampled(groups, seed)
    gains = np.concatenate([our_scorer(weights)["auc"] - their_scorer(weights)["auc"] for weights in blocks])
    if np.isnan(gains[0]):
        return undefined_score()

    low, high = percentiles(gains[1:])
    return {"value": float(gains[0]), "low": low, "high": high}


def _recalls(own: np.ndarray, found: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """The share of a class's ``own`` rows that were ``found``, under each weighting in the ``blocks``."""
    recalls = []
    for block in blocks:
        weights = block[:, own]
        with np.errstate(invalid="ignore"):
            recalls.append(weights @ found[own] / weights.sum(axis=1))
    return np.concatenate(recalls)


def _kappas(truth: np.ndarray, called: np.ndarray, ranks: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """The weighted kappa under each weighting in the ``blocks``."""
    classes = len(ranks)
    cells = truth * classes + called

    kappas = []
    for block in blocks:
        for weights in block:
            confusion = np.bincount(cells, weights, minlength=classes**2).reshape(classes, classes)
            kappas.append(weighted_kappa(confusion, ranks))
    return np.array(kappas)


def _with_interval(values: np.ndarray, groups: np.ndarray) -> Score:
    """``values`` are a score and then its replicates. ``groups`` has one entry for each row that it rests on."""
    value = float(values[0])
    if np.isnan(value):
        return undefined_score()

    low, high = percentiles(values[1:])
    if value >= 0:
        # Where no replicate differs, nothing shows that the rows of one case are independent.
        replicates_agree = high - low < 1e-12
        trials = len(np.unique(groups)) if replicates_agree else len(groups)
        wilson_low, wilson_high = wilson(value, trials)
        low = min(low, wilson_low)
        high = max(high, wilson_high)
    return {"value": value, "low": low, "high": high}


class _Scorer:
    """All metrics under many weightings of the rows at once."""

    def __init__(self, truth: np.ndarray, called: np.ndarray, probabilities: np.ndarray, positive: int | None) -> None:
        self.truth = truth
        self.called = called
        self.positive = positive

        self.present = np.unique(truth)
        #: The classes that are each taken against the rest.
        self.chosen = self.present if positive is None else np.array([positive])
        #: For each of those, every row's rank by its probability.
        self.ranks = {code: np.unique(probabilities[:, code], return_inverse=True)[1] for code in self.chosen}

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric's values, one for each row of the ``(weightings, rows)`` ``weights``."""
        truth = self.truth
        called = self.called
        weights = weights.astype(float)

        def share(hits: np.ndarray, among: np.ndarray) -> np.ndarray:
            return (weights @ (hits & among)) / (weights @ among)

        with np.errstate(invalid="ignore", divide="ignore"):
            per_class = {
                "balanced_accuracy": [share(called == code, among=truth == code) for code in self.present],
                "sensitivity": [share(called == code, among=truth == code) for code in self.chosen],
                "specificity": [share(called != code, among=truth != code) for code in self.chosen],
                "precision": [share(truth == code, among=called == code) for code in self.chosen],
                "auc": [_auc(self.ranks[code], truth == code, weights) for code in self.chosen],
            }

            scores = {"accuracy": share(truth == called, among=np.ones(len(truth), bool))}
            for name, values in per_class.items():
                defined_classes = np.isfinite(values).sum(axis=0)
                scores[name] = np.nansum(values, axis=0) / defined_classes
        return scores

    def trials(self, name: str) -> np.ndarray:
        """The rows whose number limits how well the metric can be known."""
        everything = np.ones(len(self.truth), bool)
        if self.positive is None:
            return everything

        sick = self.truth == self.positive
        if name == "sensitivity":
            return sick
        if name == "specificity":
            return ~sick
        if name == "precision":
            return self.called == self.positive
        if name == "auc" and self._separates(sick):
            rarer = min(sick, ~sick, key=np.count_nonzero)
            return rarer if rarer.any() else everything
        return everything

    def _separates(self, sick: np.ndarray) -> bool:
        """Whether every ``sick`` row ranks above every other."""
        ranks = self.ranks[self.positive]
        return bool(ranks[sick].min(initial=len(ranks)) > ranks[~sick].max(initial=-1))


def _auc(ranks: np.ndarray, sick: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted share of (positive, negative) pairs that are in the right order, a tie counting half."""
    rank_count = ranks.max() + 1

    def weight_at_each_rank(rows: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(ranks[rows], weighting[rows], rank_count) for weighting in weights])

    positives = weight_at_each_rank(sick)
    negatives = weight_at_each_rank(~sick)

    negatives_below = negatives.cumsum(axis=1) - negatives / 2
    ordered_pairs = (positives * negatives_below).sum(axis=1)
    return ordered_pairs / (positives.sum(axis=1) * negatives.sum(axis=1))
