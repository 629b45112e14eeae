"""Which target rows are most worth a label: first those that place the boundary, then those that bend it."""

import numpy as np

from histoshift.methods.base import Ability, Adapter
from histoshift.methods.known_rows import likeness

_CANDIDATES = 600
#: The variance of a local error at a row that is wholly in doubt, and the noise of one label.
_LOCAL_VARIANCE = 0.25
_ANSWER_NOISE = 0.1
#: Every row is a little in doubt, so that a sure model still spreads its questions over the site.
_LEAST_DOUBT = 0.01


def most_useful(model: Adapter, rows: np.ndarray, probabilities: np.ndarray, count: int) -> np.ndarray:
    """Row numbers, best first: each is the one whose label would remove most of the doubt that the earlier ones leave.

    ``probabilities`` are the fitted ``model``'s for the ``rows``. Doubt about the offset is shared by all the rows
    that it would move, and local doubt by rows that look alike.
    """
    top = np.sort(probabilities, axis=1)
    doubt = 1 - top[:, -1] + top[:, -2] + _LEAST_DOUBT
    candidates = np.argsort(-doubt, kind="stable")[:_CANDIDATES]

    centred = rows[candidates] - rows.mean(axis=0)
    deviation = np.sqrt(_LOCAL_VARIANCE * doubt[candidates])
    covariance = deviation[:, None] * likeness(centred, centred) * deviation
    if Ability.CALIBRATION in model.supports:
        covariance += _offset_covariance(model.predict_draws(rows[candidates]))  # type: ignore[attr-defined]
    return candidates[_greedy(covariance.astype(np.float32), count)]


def _offset_covariance(draws: np.ndarray) -> np.ndarray:
    """How the rows' probabilities move together from draw to draw. ``draws`` is ``(draws, rows, classes)``."""
    deviations = np.hstack(list(draws - draws.mean(axis=0)))
    return deviations @ deviations.T / (2 * len(draws))


def _greedy(covariance: np.ndarray, count: int) -> list[int]:
    """Choose rows one at a time, each to cut the total variance most, given the ones before."""
    chosen: list[int] = []
    for _ in range(min(count, len(covariance))):
        variances = np.diag(covariance) + _ANSWER_NOISE
        gains = np.einsum("ij,ij->i", covariance, covariance) / variances
        gains[chosen] = -1
        best = int(gains.argmax())

        chosen.append(best)
        covariance -= np.outer(covariance[best], covariance[best] / variances[best])
    return chosen
