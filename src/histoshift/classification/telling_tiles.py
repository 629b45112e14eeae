"""Which tiles of a labelled slide its label is true of. Most tiles of a malignant slide may be benign."""

import numpy as np

from histoshift.methods import Adapter

#: Where a class fills the slide, the tiles at these quantiles of their score stand for it.
_QUANTILES = np.array([0.2, 0.5, 0.8])


def telling_tiles(rows: np.ndarray, label: str, focal: bool, model: Adapter) -> np.ndarray:
    """The numbers of the few ``rows`` of one image that are to carry its ``label``, so that it counts about once.

    A ``focal`` class may be only a small part of the image, so the tile most like it is chosen. The ``model`` was
    fitted with no labels, and is not asked about an image of one tile.
    """
    if len(rows) == 1:
        return np.zeros(1, int)

    if label in model.classes_:
        likeness = model.decision_function(rows)[:, np.searchsorted(model.classes_, label)]
    else:
        # Nothing is known of a new class, but that it stands out.
        likeness = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)

    order = np.argsort(likeness, kind="stable")
    return order[-1:] if focal else order[np.unique((_QUANTILES * len(rows)).astype(int))]
