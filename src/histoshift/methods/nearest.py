"""The classifier that the projecting and transporting methods share: the class of the nearest source row."""

from typing import ClassVar

import numpy as np

from histoshift.methods.base import Adapter, Schema
from histoshift.methods.kernels import squared_distances, unit_rows


class NearestSource(Adapter):
    """Projects a row by ``projection_`` and gives it the class of the nearest of ``anchors_``.

    A class's score is minus the squared distance to its nearest anchor. Probabilities are not calibrated.

    Attributes
    ----------
    projection_ : (width, projected width)
        The map from a target row into the space that both sites share.
    anchors_ : (source rows, projected width)
        The source rows in that space.
    anchor_codes_ : (source rows,)
        Their class numbers.
    typical_ : float
        The median squared distance from a target row to its nearest anchor, which is the unit of the scores.
    """

    stored: ClassVar[Schema] = {
        **Adapter.stored,
        "anchors_": "anchors_",
        "anchor_codes_": "anchor_codes_",
        "typical_": "typical_",
        "projection_": "projection_",
    }
    _sharpness = 3.0
    #: Whether rows are scaled to unit length before they are projected.
    _unit_input = True
    #: Whether they are scaled to unit length afterwards.
    _unit_output = False

    def _set_anchors(self, anchors: np.ndarray, codes: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Keep these anchors, and return the class numbers that they give the projected ``target``."""
        distances = squared_distances(target, anchors)

        self.anchors_ = anchors
        self.anchor_codes_ = codes
        self.typical_ = np.median(distances.min(axis=1)) + 1e-12
        return codes[distances.argmin(axis=1)]

    def _project(self, rows: np.ndarray) -> np.ndarray:
        """Target rows in the anchors' space."""
        if self._unit_input:
            rows = unit_rows(rows)
        projected = rows @ self.projection_
        return unit_rows(projected) if self._unit_output else projected

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        distances = squared_distances(self._project(rows), self.anchors_)
        codes = range(len(self.classes_))
        nearest = [distances[:, self.anchor_codes_ == code].min(axis=1) for code in codes]
        return -np.column_stack(nearest) / self.typical_
