"""The layers of a trained network that follow its encoder."""

from typing import Any, ClassVar, Self

import numpy as np

from histoshift.methods.base import Ability, Adapter, Schema


class NetworkHead(Adapter):
    """Made by training a network and restored with ``from_state``; it has no ``fit`` of its own.

    Each layer is a matrix whose last column is the bias.

    Attributes
    ----------
    head_ : (classes, width + 1)
        The layer that gives the scores. It is always there.
    bottleneck_ : (narrow width, width + 1)
        In DAN, JAN and CDAN, the layer before the head.
    feature_in_, feature_out_ : matrices
        In DCAN, the residual pair that corrects the features.
    output_in_, output_out_ : matrices
        In DCAN, the residual pair that corrects the scores.

    Examples
    --------
    >>> plain = {"params": {}, "classes": ["benign", "malignant"]}
    >>> model = NetworkHead.from_state(plain, {"head_": np.array([[1.0, 0, 0], [0, 1, 0]])})
    >>> model.predict([[3, 1], [1, 3]]).tolist()
    ['benign', 'malignant']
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

    @classmethod
    def from_state(cls, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """As :meth:`Adapter.from_state`. Half of a residual pair also raises ``KeyError``."""
        for pair in ({"feature_in_", "feature_out_"}, {"output_in_", "output_out_"}):
            missing = pair - arrays.keys()
            if len(missing) == 1:
                raise KeyError(missing.pop())
        return super().from_state(plain, arrays)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        if hasattr(self, "feature_in_"):
            rows = _residual(rows, self.feature_in_, self.feature_out_)
        if hasattr(self, "bottleneck_"):
            rows = _linear(rows, self.bottleneck_).clip(min=0)

        scores = _linear(rows, self.head_)
        if hasattr(self, "output_in_"):
            scores = _residual(scores, self.output_in_, self.output_out_)
        return scores


def _residual(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The rows plus a correction from two layers with a ReLU between them."""
    hidden = _linear(rows, first).clip(min=0)
    return rows + _linear(hidden, second)


def _linear(rows: np.ndarray, layer: np.ndarray) -> np.ndarray:
    weights = layer[:, :-1]
    bias = layer[:, -1]
    return rows @ weights.T + bias
