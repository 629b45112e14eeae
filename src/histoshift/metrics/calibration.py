"""How far probabilities can be believed, and what they say of the mix of classes."""

import numpy as np

from histoshift.metrics.intervals import wilson

_BINS = 10
#: A call is ``uncertain`` if its class has a lower probability than this.
SURE = 0.9
#: The share of images that may be confidently miscalled.
_UNSEEN_ERRORS = 0.05


def brier_score(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """Half the mean squared distance from the true class's corner; for two classes, the usual ``(p - y)^2``."""
    corners = np.eye(probabilities.shape[1])[truth]
    squared_distances = ((probabilities - corners) ** 2).sum(axis=1)
    return float(squared_distances.mean() / 2)


def calibration_error(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean gap between the likeliest class's probability and its accuracy, in ten bins of equal width."""
    confidence = probabilities.max(axis=1)
    right = probabilities.argmax(axis=1) == truth

    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    gaps = np.bincount(bins, weights=confidence - right)
    return float(np.abs(gaps).sum() / len(truth))


def prevalence_interval(probabilities: np.ndarray, groups: np.ndarray) -> list[dict[str, float]]:
    """Each class's share of the images, with an interval for both sampling and the model's doubt.

    The low end counts only images that are surely of the class, and the high end all that are not surely of another.
    Each is widened by Wilson's interval, at the effective number of independent ``groups``, and again to allow that
    5% of the images on either side are confidently miscalled.
    """
    sizes = np.bincount(groups)
    effective = sizes.sum() ** 2 / (sizes**2).sum()
    likeliest = probabilities.argmax(axis=1)
    sure = probabilities.max(axis=1) >= SURE

    shares = []
    for code in range(probabilities.shape[1]):
        called = likeliest == code
        fewest, _ = wilson(float(np.mean(called & sure)), effective)
        _, most = wilson(float(np.mean(called | ~sure)), effective)

        low = max(0, 1 - (1 - fewest) / (1 - _UNSEEN_ERRORS))
        high = min(1, most / (1 - _UNSEEN_ERRORS))
        shares.append({"value": float(np.mean(called)), "low": low, "high": high})
    return shares
