"""From scores to probabilities, prevalence and thresholds, with no target labels."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtr, softmax

from histoshift.methods.kernels import squared_distances
from histoshift.methods.linear import logistic_regression

# Imagined rows that steady an estimate where the target has few of its own.
_PRIOR_ROWS, _PRIOR_VARIANCE = 20, 0.25
_FOLDS = 3


def score_variance(scores: np.ndarray, centres: np.ndarray) -> float:
    """The variance of the target's scores about the source's class centres. The noisier, the less sure the model."""
    distances, variance = squared_distances(scores, centres), _PRIOR_VARIANCE
    for _ in range(10):
        scatter = (softmax(-distances / (2 * variance), axis=1) * distances).sum() / (len(centres) - 1)
        variance = (scatter + _PRIOR_ROWS * _PRIOR_VARIANCE) / (len(scores) + _PRIOR_ROWS)
    return variance


def held_out_accuracy(rows: np.ndarray, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray, C: float) -> float:
    """The cross-validated accuracy of logistic regression, with each group wholly in one fold."""
    folds = np.empty(len(rows), int)
    by_class = np.argsort(codes, kind="stable")
    folds[by_class] = pd.factorize(groups[by_class])[0] % _FOLDS
    right = tried = 0.0
    for held in (folds == fold for fold in range(_FOLDS)):
        if len(np.unique(codes[~held])) == codes.max() + 1:
            coef, intercept = logistic_regression(rows[~held], codes[~held], C, weights[~held])
            right += weights[held] @ ((rows[held] @ coef.T + intercept).argmax(axis=1) == codes[held])
            tried += weights[held].sum()
    return (right + 1) / (tried + 2)


def capped_scale(scores: np.ndarray, scale: float, accuracy: float) -> float:
    """Lower ``scale`` until the softmax of the scaled scores is, on average, no surer than ``accuracy``."""

    def overconfidence(factor: float) -> float:
        return softmax(factor * scores, axis=1).max(axis=1).mean() - accuracy

    least = scale / 100
    if overconfidence(scale) <= 0:
        return scale
    return least if overconfidence(least) >= 0 else brentq(overconfidence, least, scale)


def tempered_prior(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The log of the ``shares``, applied only as far as it brings the share of calls nearer to them.

    The full prior would be right for perfectly calibrated scores. With cautious ones it would erase a rare class.
    """
    prior, strengths = np.log(shares.clip(min=0.005)), np.linspace(0, 1, 21)
    called = [np.bincount((scores + s * prior).argmax(axis=1), minlength=len(shares)) for s in strengths]
    return strengths[np.abs(np.array(called) / len(scores) - shares).sum(axis=1).argmin()] * prior


def posterior_at_own_mix(probabilities: np.ndarray) -> np.ndarray:
    """Reweight probabilities made with equal priors by the mix of classes that best explains them."""
    posterior = probabilities
    for _ in range(50):
        posterior = probabilities * posterior.mean(axis=0) + 1e-300
        posterior /= posterior.sum(axis=1, keepdims=True)
    return posterior


def operating_point(odds: np.ndarray, chances: np.ndarray, mean: float, spread: float, sensitivity: float) -> float:
    """The log-odds above which ``sensitivity`` of the positives are expected to lie.

    Each row counts by its chance of being positive. The imagined positives have log-odds of this ``mean`` and
    ``spread``.
    """

    def excess_missed(threshold: float) -> float:
        missed = chances[odds < threshold].sum() + _PRIOR_ROWS * ndtr((threshold - mean) / spread)
        return missed / (chances.sum() + _PRIOR_ROWS) - (1 - sensitivity)

    return brentq(excess_missed, -1e4, 1e4) - 1e-6
