"""The unadapted model that every method is shown beside."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from histoshift.methods.base import Adapter


class Unadapted(Adapter):
    """Logistic regression on features standardised by the source. The target plays no part in the fit.

    Parameters
    ----------
    C : float
        The inverse strength of the L2 penalty.
    """

    def __init__(self, C: float = 0.01) -> None:
        self.C = C

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        scaler = StandardScaler().fit(source)
        model = LogisticRegression(C=self.C, max_iter=1000).fit(scaler.transform(source), codes)
        coef, intercept = model.coef_ / scaler.scale_, model.intercept_
        if len(coef) == 1:
            coef, intercept = np.vstack([-coef, coef]) / 2, np.hstack([-intercept, intercept]) / 2
        self.coef_ = coef
        self.intercept_ = intercept - coef @ scaler.mean_

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.coef_.T + self.intercept_
