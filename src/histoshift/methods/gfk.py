"""The geodesic flow kernel."""

import numpy as np

from histoshift.errors import SettingError
from histoshift.methods.eigen import centred_scatter, top_eigenvectors
from histoshift.methods.nearest import NearestSource

#: In radians. It keeps a direction that both sites share from dividing by zero.
_LEAST_ANGLE = 1e-6


class GFK(NearestSource):
    """The geodesic flow kernel (Gong et al. 2012): compare rows in every subspace between the two sites' own.

    Parameters
    ----------
    q : int
        The width of each site's subspace. It is at most half the features' width.

    Examples
    --------
    >>> X, y = [[4, 1], [5, 1], [1, 4], [1, 5]], ["benign", "benign", "malignant", "malignant"]
    >>> model = GFK().fit(X, y, X_target=[[5, 2], [6, 2], [2, 4], [2, 5]])
    >>> model.predict([[6, 1.5], [2, 6]]).tolist()
    ['benign', 'malignant']
    """

    _unit_input = False

    def __init__(self, q: int = 20) -> None:
        self.q = q

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        self._require_positive("q")
        self.projection_ = geodesic_flow(source, target, self.q)
        self._set_anchors(source @ self.projection_, codes, target @ self.projection_)


def geodesic_flow(source: np.ndarray, target: np.ndarray, q: int) -> np.ndarray:
    """``R``, of ``2 q`` columns, such that the geodesic flow kernel is ``G = R R'``.

    ``q`` is the width of each site's subspace. It is lowered if the rows are too few or too narrow for it.
    """
    q = min(q, source.shape[1] // 2, len(source) - 1, len(target) - 1)
    if q < 1:
        raise SettingError("The geodesic flow needs at least two rows a site. Use --method robust.")

    angles, along, across = _principal_angles(_principal_axes(source, q), _principal_axes(target, q))

    # Over the flow, each angle's two directions integrate to [[1 + sinc, cross], [cross, 1 - sinc]] / 2.
    sinc = np.sinc(2 * angles / np.pi)
    cross = np.sin(angles) ** 2 / angles

    # That block's Cholesky factor is [[first, 0], [mixed, second]].
    first = np.sqrt((1 + sinc) / 2)
    mixed = cross / 2 / first
    second = np.sqrt(((1 - sinc) / 2 - mixed**2).clip(min=0))
    return np.hstack([along * first + across * mixed, across * second])


def _principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    return top_eigenvectors(centred_scatter(rows.astype(np.float64)), None, count)


def _principal_angles(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The angles between two subspaces, and for each its direction along ``start`` and across it, towards ``end``."""
    left, cosines, right = np.linalg.svd(start.T @ end)
    angles = np.arccos(cosines.clip(0, 1)).clip(min=_LEAST_ANGLE)

    along = start @ left
    across = (end @ right.T - along * cosines) / np.sin(angles)
    return angles, along, across
