"""Score a fine-tuned network, and any baseline, on the test images."""

from dataclasses import dataclass

import numpy as np

from histoshift.classification.finetuned_model import Finetuned
from histoshift.classification.finetuning_inputs import SplitData
from histoshift.features.embedding import Embedder
from histoshift.features.tiles import WHOLE
from histoshift.hardware import Hardware
from histoshift.metrics.classification import Score, auc_gain, classification_scores


@dataclass(frozen=True)
class Scored:
    """One network's ``probabilities``, a row for each test image, and its ``scores``."""

    probabilities: np.ndarray
    scores: dict[str, Score]


@dataclass(frozen=True)
class HeldOutScores:
    """How the networks did.

    Attributes
    ----------
    truth : ndarray
        The number of each test image's class.
    scored_class : str or None
        The positive class, or ``None`` if each is positive in turn.
    auc_gain : Score or None
        The AUC of the ``model`` less that of the ``baseline``, if there is one.
    """

    truth: np.ndarray
    scored_class: str | None
    model: Scored
    baseline: Scored | None = None
    auc_gain: Score | None = None


def score_model(model: Finetuned, data: SplitData, hardware: Hardware, seed: int) -> HeldOutScores:
    """The intervals resample whole cases, and groups of copies."""
    classes = model.predictor.classes
    scored_class = model.predictor.severity.scored_class(classes)
    positive = classes.index(scored_class) if scored_class else None
    truth = np.searchsorted(classes, model.test.column("label"))
    groups = np.unique(data.groups[data.rows_in("test")], return_inverse=True)[1]

    def scored(probabilities: np.ndarray) -> Scored:
        called = probabilities.argmax(axis=1)
        return Scored(probabilities, classification_scores(truth, called, probabilities, positive, groups, seed))

    ours = scored(model.last.head.predict_proba(model.test.tiles.values))
    if model.baseline is None:
        return HeldOutScores(truth, scored_class, ours)

    features = Embedder(model.baseline.encoder, hardware).embed(model.test, WHOLE).tiles.values
    baseline = scored(model.baseline.head.predict_proba(features))
    gain = auc_gain(truth, ours.probabilities, baseline.probabilities, positive, groups, seed)
    return HeldOutScores(truth, scored_class, ours, baseline, gain)
