"""Scores of a classifier, with intervals that respect cases."""

from typing import Any

import numpy as np

from histoshift.metrics.intervals import percentiles, resampled_weights, wilson

Score = dict[str, float | None]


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

    ``truth`` and ``called`` are class numbers. With no ``positive`` class, each class in turn is taken against the
    rest and the scores are averaged. The interval is the bootstrap's by group, widened to Wilson's where that is
    wider: a bootstrap alone claims certainty when it has seen few errors or none.
    """
    scorer = _Scorer(truth, called, probabilities, positive)
    values = scorer(np.ones((1, len(truth))))
    blocks = [scorer(weights) for weights in resampled_weights(groups, seed)]
    return {
        name: _with_interval(np.concatenate([value, *(block[name] for block in blocks)]), groups[scorer.trials(name)])
        for name, value in values.items()
    }


def class_scores(
    truth: np.ndarray,
    called: np.ndarray,
    classes: list[str],
    ranks: list[int] | None,
    groups: np.ndarray,
    seed: int = 0,
) -> dict[str, Score]:
    """With over two ``classes``, each one's recall; and if their ``ranks`` order them all, the weighted kappa."""
    blocks = [np.ones((1, len(truth))), *resampled_weights(groups, seed)]
    cells = truth * len(classes) + called
    scores: dict[str, Score] = {}

    for code, name in enumerate(classes if len(classes) > 2 else []):
        own = truth == code
        with np.errstate(invalid="ignore"):
            recalls = np.concatenate(
                [block[:, own] @ (called[own] == code) / block[:, own].sum(axis=1) for block in blocks]
            )
        scores[f"recall_{name}"] = _with_interval(recalls, groups[own])

    if ranks is not None and len(set(ranks)) == len(classes):
        tables = (np.bincount(cells, weights, len(classes) ** 2) for block in blocks for weights in block)
        kappas = [weighted_kappa(table.reshape(len(classes), -1), np.array(ranks)) for table in tables]
        scores["weighted_kappa"] = _with_interval(np.array(kappas), groups)
    return scores


def weighted_kappa(confusion: np.ndarray, ranks: np.ndarray) -> float:
    """Cohen's kappa, in which an error costs the square of the steps between the two classes."""
    costs = (ranks[:, None] - ranks) ** 2
    by_chance = (costs * np.outer(confusion.sum(axis=1), confusion.sum(axis=0))).sum() / confusion.sum()
    return 1 - (costs * confusion).sum() / by_chance if by_chance else np.nan


def _with_interval(values: np.ndarray, groups: np.ndarray) -> Score:
    """``values`` are a score and then its replicates. ``groups`` has one entry for each row that it rests on."""
    value = float(values[0])
    if np.isnan(value):
        return {"value": None, "low": None, "high": None}

    low, high = percentiles(values[1:])
    if value >= 0:
        floor, ceiling = wilson(value, len(np.unique(groups)) if high - low < 1e-12 else len(groups))
        low, high = min(low, floor), max(high, ceiling)
    return {"value": value, "low": low, "high": high}


def auc_gain(
    truth: np.ndarray, ours: np.ndarray, theirs: np.ndarray, positive: int | None, groups: np.ndarray, seed: int = 0
) -> Score:
    """One model's AUC less another's on the same rows, with the paired bootstrap's interval."""
    first, second = (_Scorer(truth, own.argmax(axis=1), own, positive) for own in (ours, theirs))
    weights = [np.ones((1, len(truth))), *resampled_weights(groups, seed)]
    value, *replicates = np.concatenate([first(block)["auc"] - second(block)["auc"] for block in weights])
    low, high = percentiles(np.array(replicates))
    return (
        dict.fromkeys(("value", "low", "high"))
        if np.isnan(value)
        else {"value": float(value), "low": low, "high": high}
    )


class _Scorer:
    """All metrics under many weightings of the rows at once."""

    def __init__(self, truth: np.ndarray, called: np.ndarray, probabilities: np.ndarray, positive: int | None) -> None:
        self.truth, self.called, self.positive = truth, called, positive
        self.present = np.unique(truth)
        self.chosen = self.present if positive is None else np.array([positive])
        self.ranks = {c: np.unique(probabilities[:, c], return_inverse=True)[1] for c in self.chosen}

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        truth, called, weights = self.truth, self.called, weights.astype(float)

        def share(hits: np.ndarray, among: Any) -> np.ndarray:
            return (weights @ (hits & among)) / (weights @ among)

        with np.errstate(invalid="ignore", divide="ignore"):
            per_class = {
                "balanced_accuracy": [share(called == c, truth == c) for c in self.present],
                "sensitivity": [share(called == c, truth == c) for c in self.chosen],
                "specificity": [share(called != c, truth != c) for c in self.chosen],
                "precision": [share(truth == c, called == c) for c in self.chosen],
                "auc": [_auc(self.ranks[c], truth == c, weights) for c in self.chosen],
            }
            means = {name: np.nansum(rows, axis=0) / np.isfinite(rows).sum(axis=0) for name, rows in per_class.items()}
            return {"accuracy": share(truth == called, np.ones(len(truth), bool))} | means

    def trials(self, name: str) -> np.ndarray:
        """The rows whose number limits how well the metric can be known."""
        everything = np.ones(len(self.truth), bool)
        if self.positive is None:
            return everything
        sick, flagged = self.truth == self.positive, self.called == self.positive
        rarer = min(sick, ~sick, key=np.count_nonzero)
        pairs = rarer if rarer.any() else everything
        rows = {"sensitivity": sick, "specificity": ~sick, "precision": flagged}
        return rows.get(name, pairs if name == "auc" and self._separates(sick) else everything)

    def _separates(self, sick: np.ndarray) -> bool:
        ranks = self.ranks[self.positive]
        return bool(ranks[sick].min(initial=len(ranks)) > ranks[~sick].max(initial=-1))


def _auc(ranks: np.ndarray, sick: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted share of (positive, negative) pairs that are in the right order, a tie counting half."""
    levels = ranks.max() + 1
    above, below = (np.stack([np.bincount(ranks[m], w[m], levels) for w in weights]) for m in (sick, ~sick))
    return (above * (below.cumsum(axis=1) - below / 2)).sum(axis=1) / (above.sum(axis=1) * below.sum(axis=1))
