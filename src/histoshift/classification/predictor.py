"""A whole predictor: an encoder, the adapted classifier, the unadapted one beside it, and a check for strays."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from histoshift.classification.known_labels import COPY
from histoshift.classification.new_classes import NOT_USABLE, severity_for
from histoshift.classification.source_look import SourceLook
from histoshift.classification.unfamiliar import POOR, STRAY, UnfamiliarCheck
from histoshift.features.copies import image_digests
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.io.feature_files import Features
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.severity import Severity
from histoshift.io.tables.sheets import with_passed_columns
from histoshift.methods.base import Adapter, group_means
from histoshift.methods.resemblance import is_unlike
from histoshift.methods.source_summary import SourceSummary
from histoshift.metrics.calibration import SURE
from histoshift.metrics.pooling import pool_tiles
from histoshift.networks.weights import Encoder

UNLIKE_SOURCE = "unlike the source"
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
        By content hash, each supplied label or ``NOT_USABLE``. Copies have ``COPY`` or ``COPY_OF_UNUSABLE``.
    source, source_look : SourceSummary and SourceLook, or None
        All that adapting again needs of the source. Models of ``finetune`` and of format 1 have neither.
    resemblance : float
        How like the source its target was, from about 0 to 1. It is NaN if that is not known.
    vouching_labels : int
        How many different target images were given one of the source's classes. It is 0 unless they bear it out.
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
    source: SourceSummary | None = None
    source_look: SourceLook | None = None
    resemblance: float = np.nan
    vouching_labels: int = 0

    @property
    def classes(self) -> list[str]:
        return self.classifier.classes_.tolist()

    @property
    def levels(self) -> np.ndarray:
        """How bad each class is, from 0."""
        return self.severity.levels(self.classes)

    @property
    def vouched_for(self) -> bool:
        """Whether its target might have been other tissue, but for the labels that were supplied."""
        return is_unlike(self.resemblance, 0) and not self.unlike_source

    @property
    def unlike_source(self) -> bool:
        """Whether it was adapted to what may be other tissue. Every image with no supplied label is then flagged."""
        return is_unlike(self.resemblance, self.vouching_labels)

    def predict(self, images: EmbeddedSet) -> pd.DataFrame:
        """The table of ``predictions.csv``. Each row depends on its own image alone."""
        tiles = images.tiles
        classes = self.classifier.classes_
        labels, probabilities = classify(self.classifier, tiles, self.severity)

        digests = [digest.tobytes().hex() for digest in image_digests(images)]
        told = np.array([digest in self.known for digest in digests])
        supplied = np.array([self.known.get(digest, COPY) for digest in digests])
        given = np.isin(supplied, classes)
        labels = np.where(given, supplied, labels)
        probabilities = np.where(given[:, None], supplied[:, None] == classes, probabilities)

        reasons = self._reasons(tiles, given, unusable=~given & (supplied != COPY))
        unsure = probabilities[labels[:, None] == classes] < SURE
        if self.source:
            # A class that is known only from a few labels has no calibration.
            unsure |= ~given & ~np.isin(labels, self.source.classes)

        table = pd.DataFrame({"image": images.table["image"], "label": labels})
        table[[f"p_{name}" for name in classes]] = probabilities.round(_DECIMALS)
        table["flag"] = np.select([reasons != "", unsure], ["unfamiliar", "uncertain"], "")
        table["reason"] = reasons
        table["unadapted"] = self._unadapted_labels(tiles)
        table["known"] = np.select([given, supplied == NOT_USABLE, told], ["yes", NOT_USABLE, "copy"], "")
        return with_passed_columns(table, images.table)

    def _reasons(self, tiles: Features, given: np.ndarray, unusable: np.ndarray) -> np.ndarray:
        """The first reason that makes each image unfamiliar, or ``""``. Those marked ``given`` have a label."""
        blank, blurred, stray = (group_means(self.unfamiliar.reasons(tiles).astype(float), tiles.owner) > 0.5).T
        found = [unusable, blank, blurred, ~given & self.unlike_source, stray]
        return np.select(found, [NOT_USABLE, *POOR, UNLIKE_SOURCE, STRAY], "")

    def _unadapted_labels(self, tiles: Features) -> np.ndarray | str:
        """It knows only the source's classes."""
        if self.unadapted is None:
            return ""
        severity = severity_for(self.unadapted.classes_.tolist(), self.severity, self.classes)
        return classify(self.unadapted, tiles, severity)[0]


def classify(classifier: Adapter, tiles: Features, severity: Severity) -> tuple[np.ndarray, np.ndarray]:
    """Each image's label and probabilities."""
    probabilities = classifier.predict_proba(tiles.values)
    if len(tiles.first) == len(probabilities):
        return classifier.decide(probabilities), probabilities

    levels = severity.levels(classifier.classes_.tolist())
    probabilities = np.array([pool_tiles(probabilities[rows], levels) for rows in tiles.by_image()])
    decided = np.searchsorted(classifier.classes_, classifier.decide(probabilities))
    likeliest = probabilities.argmax(axis=1)
    # A threshold is set on tiles. Pooling is more cautious, so a strict one would clear every diseased slide.
    overruled = (np.bincount(tiles.owner) > 1) & (levels[likeliest] > levels[decided])
    return classifier.classes_[np.where(overruled, likeliest, decided)], probabilities
