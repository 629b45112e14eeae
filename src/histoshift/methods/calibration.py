"""From scores to probabilities, prevalence and thresholds, with no target labels."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, softmax

#: Imagined rows that steady an estimate where the target has few of its own.
_PRIOR_ROWS = 20


def probabilities_by_draw(scores: np.ndarray, slopes: np.ndarray, biases: np.ndarray) -> Iterator[np.ndarray]:
    """For each draw, the softmax of ``slope * scores + bias``."""
    return (softmax(slope * scores + bias, axis=1) for slope, bias in zip(slopes, biases, strict=True))


def mean_probabilities(scores: np.ndarray, slopes: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """The probabilities that allow for every draw."""
    return reduce(np.add, probabilities_by_draw(scores, slopes, biases)) / len(slopes)


def caution(scores: np.ndarray, slopes: np.ndarray, biases: np.ndarray, accuracy: float) -> float:
    """The factor, at most 1, on the slopes and biases that leaves the calls no surer on average than ``accuracy``."""

    def overconfidence(factor: float) -> float:
        return mean_probabilities(scores, factor * slopes, factor * biases).max(axis=1).mean() - accuracy

    least = 0.01
    if overconfidence(1) <= 0:
        return 1.0
    return least if overconfidence(least) >= 0 else brentq(overconfidence, least, 1, xtol=1e-3)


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
