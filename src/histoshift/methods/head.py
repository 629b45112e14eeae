"""The layers of a trained network that follow its encoder."""

from typing import ClassVar

import numpy as np

from histoshift.methods.base import Ability, Adapter, Schema


class NetworkHead(Adapter):
    """Made by training a network and restored with ``from_state``; it has no ``fit`` of its own.

    Each layer is a matrix whose last column is the bias. ``head_`` is always there. ``bottleneck_`` comes before it in
    DAN, JAN and CDAN. DCAN has a residual pair on either side: ``feature_in_``, ``feature_out_`` and ``output_...``.
    """

    supports = frozenset({Ability.NO_EMBEDDINGS})
    stored: ClassVar[Schema] = {"head_": "head_"}
    stored_if_set: ClassVar[Schema] = {
        "n_features_in_": "n_features_in_",
        "bottleneck_": "bottleneck_",
        "feature_in_": "feature_in_",
        "feature_out_": "feature_out_",
        "output_in_": "output_in_",
        "output_out_": "output_out_",
    }

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        rows = self._corrected(rows, "feature")
        if hasattr(self, "bottleneck_"):
            rows = self._layer(rows, "bottleneck").clip(min=0)
        return self._corrected(self._layer(rows, "head"), "output")

    def _corrected(self, rows: np.ndarray, name: str) -> np.ndarray:
        if not hasattr(self, f"{name}_in_"):
            return rows
        return rows + self._layer(self._layer(rows, f"{name}_in").clip(min=0), f"{name}_out")

    def _layer(self, rows: np.ndarray, name: str) -> np.ndarray:
        matrix = getattr(self, f"{name}_")
        return rows @ matrix[:, :-1].T + matrix[:, -1]
