"""The unadapted model that every method is shown beside."""

from typing import ClassVar

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from histoshift.methods.base import Ability, Adapter, Schema


class Unadapted(Adapter):
    """Logistic regression on features standardised by the source. The target plays no part in the fit.

    Parameters
    ----------
    C : float
        The inverse strength of the L2 penalty.

    Attributes
    ----------
    coef_ : (classes, width)
        The coefficients, for features as they are given.
    intercept_ : (classes,)
        The intercepts.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = Unadapted().fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    supports = frozenset({Ability.SAMPLED_TARGET, Ability.NO_EMBEDDINGS})
    stored: ClassVar[Schema] = {**Adapter.stored, "coef_": "coef_", "intercept_": "intercept_"}

    def __init__(self, C: float = 0.01) -> None:
        self.C = C

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        scaler = StandardScaler().fit(source)
        coef, intercept = logistic_regression(scaler.transform(source), codes, self.C)

        # Fold the scaling into the model, so that it takes features as they are.
        self.coef_ = coef / scaler.scale_
        self.intercept_ = intercept - self.coef_ @ scaler.mean_

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.coef_.T + self.intercept_


def logistic_regression(
    rows: np.ndarray, codes: np.ndarray, C: float, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, ``(classes, width)``, and intercepts of a softmax model, also for two classes.

    ``C`` is the inverse strength of the L2 penalty, and ``weights`` has one entry a row.
    """
    model = LogisticRegression(C=C, max_iter=1000).fit(rows, codes, sample_weight=weights)
    coef = model.coef_.astype(np.float64)
    intercept = model.intercept_.astype(np.float64)

    # For two classes scikit-learn gives only the difference of their scores.
    if len(coef) == 1:
        return np.vstack([-coef, coef]) / 2, np.hstack([-intercept, intercept]) / 2
    return coef, intercept
