"""A whole predictor: an encoder, the adapted classifier, the unadapted one beside it, and a check for strays."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from histoshift.classification.unfamiliar import REASONS, UnfamiliarCheck
from histoshift.features.copies import image_digests
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.io.feature_files import Features
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.severity import Severity
from histoshift.io.tables.sheets import with_passed_columns
from histoshift.methods.base import Adapter, group_means
from histoshift.metrics.pooling import pool_tiles
from histoshift.networks.weights import Encoder

#: An image is ``uncertain`` if its class has a lower probability than this.
SURE = 0.9
_DECIMALS = 6


@dataclass
class Predictor:
    """All that is needed to classify a new image.

    Attributes
    ----------
    method : str
        The catalogue's name for how ``classifier`` was fitted.
    unadapted : Adapter or None
        A network that was trained end to end has none on its features.
    encoder_name, identity : str
        What made the features, for people and as a hash.
    encoder : Encoder or None
        It is ``None`` if the model was fitted on features.
    known : dict
        By content hash, the label of each target image that was supplied, and ``""`` for its copies.
    """

    method: str
    classifier: Adapter
    unadapted: Adapter | None
    unfamiliar: UnfamiliarCheck
    severity: Severity
    encoder_name: str
    identity: str
    encoder: Encoder | None = None
    known: dict[str, str] = field(default_factory=dict)
    tiling: Tiling = WHOLE

    @property
    def classes(self) -> list[str]:
        return self.classifier.classes_.tolist()

    @property
    def levels(self) -> np.ndarray:
        """How bad each class is, from 0."""
        return self.severity.levels(self.classes)

    def predict(self, images: EmbeddedSet) -> pd.DataFrame:
        """The table of ``predictions.csv``. Each row depends on its own image alone."""
        tiles = images.tiles
        classes = self.classifier.classes_
        labels, probabilities = classify(self.classifier, tiles, self.severity)

        supplied = [self.known.get(digest.tobytes().hex()) for digest in image_digests(images)]
        given = np.array([label or "" for label in supplied])
        labels = np.where(given == "", labels, given)
        probabilities = np.where(given[:, None] == "", probabilities, given[:, None] == classes)

        reasons = group_means(self.unfamiliar.reasons(tiles).astype(float), tiles.owner) > 0.5
        unsure = probabilities[labels[:, None] == classes] < SURE

        table = pd.DataFrame({"image": images.table["image"], "label": labels})
        table[[f"p_{name}" for name in classes]] = probabilities.round(_DECIMALS)
        table["flag"] = np.select([reasons.any(axis=1), unsure], ["unfamiliar", "uncertain"], "")
        table["reason"] = np.select(list(reasons.T), REASONS, "")
        table["unadapted"] = classify(self.unadapted, tiles, self.severity)[0] if self.unadapted else ""
        table["known"] = ["" if label is None else "yes" if label else "copy" for label in supplied]
        return with_passed_columns(table, images.table)


def classify(classifier: Adapter, tiles: Features, severity: Severity) -> tuple[np.ndarray, np.ndarray]:
    """Each image's label and probabilities."""
    probabilities = classifier.predict_proba(tiles.values)
    if len(tiles.first) < len(probabilities):
        levels = severity.levels(classifier.classes_.tolist())
        probabilities = np.array([pool_tiles(probabilities[rows], levels) for rows in tiles.by_image()])
    return classifier.decide(probabilities), probabilities
