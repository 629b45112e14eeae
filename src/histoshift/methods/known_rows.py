"""What a few labelled rows of the target teach beyond the offset: local corrections, and classes that are new."""

import numpy as np

from histoshift.methods.base import one_hot
from histoshift.methods.discriminant import Discriminant
from histoshift.methods.kernels import unit_rows
from histoshift.methods.offsets import Calibration, lead_over_rival

#: How fast a label's say falls as the cosine to its row does.
_NARROWNESS = 4.0
#: The noise of one label, against the variance of the corrections.
_LABEL_NOISE = 0.1
#: To bear the model out, two classes need this many labels, and each such class this share called rightly.
_LEAST_A_CLASS = 3
_LEAST_RIGHT = 0.8


def likeness(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From 0 to 1, between rows that are both measured from the target's mean."""
    return np.exp(_NARROWNESS * (unit_rows(rows) @ unit_rows(others).T - 1))


def correction_weights(
    rows: np.ndarray, codes: np.ndarray, scores: np.ndarray, gaps: np.ndarray, calibration: Calibration
) -> np.ndarray:
    """The weights for which ``likeness(new rows, rows) @ weights`` is a Gaussian process's correction of the scores.

    A miscalled row asks to be at its own class's middle. Any other asks to stay where it is, so labels that agree
    with the model do not disturb it.
    """
    lead, rivals = lead_over_rival(scores - calibration.offsets.mean(axis=0), codes)
    shortfall = np.where(lead < 0, calibration.separation * gaps[codes, rivals] - lead, 0)
    wanted = shortfall[:, None] * (one_hot(codes, len(gaps)) - one_hot(rivals, len(gaps))) / 2
    return np.linalg.solve(likeness(rows, rows) + _LABEL_NOISE * np.eye(len(rows)), wanted)


def with_new_classes(
    means: np.ndarray, in_source: np.ndarray, variances: np.ndarray, target: np.ndarray, known: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Means for all classes, and the target's mean shift from the source, by which to move the new ones.

    ``means`` are those of the classes marked ``in_source``, and ``known`` has the labelled rows of every class.
    """
    called = Discriminant.of(means, variances, np.zeros((0, len(variances)))).scores(target).argmax(axis=1)
    residuals = target - means[called]
    shift = residuals.mean(axis=0)
    scatter = (residuals.var(axis=0) / variances).sum()

    everything = np.empty((len(in_source), means.shape[1]))
    everything[in_source] = means
    for code in np.flatnonzero(~in_source):
        middle = known[code].mean(axis=0) - shift
        distances = ((middle - means) ** 2 / variances).sum(axis=1)
        nearest = means[distances.argmin()]
        # The mean of a few rows lies too far out by their own scatter, which would make the class too narrow.
        kept = max(1 - scatter / len(known[code]) / (distances.min() + 1e-12), 0.5)
        everything[code] = nearest + kept * (middle - nearest)
    return everything, shift


def bear_out(codes: np.ndarray, chances: np.ndarray) -> bool:
    """Whether labels show that the model tells this tissue's classes apart, which a count of labels cannot.

    ``chances`` are the probabilities that the model gives to the labelled rows' ``codes``, with no local correction.
    """
    counts = np.bincount(codes)
    right = np.bincount(codes, chances > 0.5)
    shown = counts >= _LEAST_A_CLASS
    return bool(shown.sum() >= 2 and (right[shown] >= _LEAST_RIGHT * counts[shown]).all())
