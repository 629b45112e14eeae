"""How far a classifier's calls can be trusted before any audit, from the images and the model alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from histoshift.classification.new_images import BatchCheck
from histoshift.classification.predictor import Predictor
from histoshift.classification.unfamiliar import POOR, STRAY
from histoshift.io.image_sets import EmbeddedSet
from histoshift.methods import Ability
from histoshift.methods.base import even_sample
from histoshift.methods.resemblance import ENOUGH_TO_VOUCH, FOREIGN
from histoshift.runs.records import Verdict

#: A share of fewer images than this says little of a batch.
_ENOUGH_TO_JUDGE = 20
#: Each is the share of the images past which it is a reason.
_MANY_POOR = 0.5
_MANY_UNCERTAIN = 0.3
_MANY_CHANGED = 0.2
_MANY_UNSETTLED = 0.1
#: This is a share of the labels.
_MANY_CONTRADICTED = 0.1
_WEAK_SOURCE = 0.75
_MOST_SAMPLED = 1000


@dataclass(frozen=True)
class _Doubts:
    """Reasons that no label would mend, and reasons that a few would."""

    grave: list[str]
    mendable: list[str]

    def __add__(self, other: "_Doubts") -> "_Doubts":
        return _Doubts(self.grave + other.grave, self.mendable + other.mendable)

    @property
    def verdict(self) -> Verdict:
        reasons = self.grave + self.mendable
        return Verdict("do-not-use" if self.grave else "needs-labels" if self.mendable else "unchecked", reasons)


def adapted_verdict(predictor: Predictor, target: EmbeddedSet, table: pd.DataFrame) -> Verdict:
    """The verdict on the calls in ``table``, which are for the ``target`` that the predictor was adapted to."""
    return (
        _tissue(predictor) + _size(predictor, target, table) + _images(table) + _calls(predictor, target, table)
    ).verdict


def batch_verdict(
    predictor: Predictor, images: EmbeddedSet, table: pd.DataFrame, batch: BatchCheck, earlier: Verdict | None
) -> Verdict:
    """The verdict on a new batch. The doubts of the model's ``earlier`` verdict stand, and its audit does not."""
    doubts = _tissue(predictor) + _batch(batch) + _images(table)
    if len(table) >= _ENOUGH_TO_JUDGE:
        doubts += _calls(predictor, images, table)

    if earlier and earlier.level in ("needs-labels", "do-not-use"):
        reason = [f"The model's own run had the verdict {earlier.level}."]
        doubts += _Doubts(reason, []) if earlier.level == "do-not-use" else _Doubts([], reason)
    return doubts.verdict


def changed_calls(table: pd.DataFrame) -> int:
    """How many images the unadapted model calls otherwise."""
    return int(((table["unadapted"] != "") & (table["label"] != table["unadapted"])).sum())


def _tissue(predictor: Predictor) -> _Doubts:
    if not predictor.unlike_source:
        return _Doubts([], [])
    if predictor.resemblance < FOREIGN:
        return _Doubts(["The target does not vary as the source does, so it is probably other tissue."], [])
    return _Doubts(
        [],
        [
            "The target varies so unlike the source that it may be other tissue, or only a few cases. "
            f"Its flags are lifted if {ENOUGH_TO_VOUCH} labels, of at least two classes, bear the model out."
        ],
    )


def _size(predictor: Predictor, target: EmbeddedSet, table: pd.DataFrame) -> _Doubts:
    if len(target.tiles.owner) >= _ENOUGH_TO_JUDGE or predictor.vouching_labels or (table["known"] != "").all():
        return _Doubts([], [])
    return _Doubts([], ["The images are too few to show that they are the source's tissue, or how far they differ."])


def _batch(batch: BatchCheck) -> _Doubts:
    if batch.resemblance < FOREIGN:
        return _Doubts(["This batch does not vary as the source does, so it is probably other tissue."], [])
    if batch.other_tissue:
        return _Doubts([], ["This batch varies so unlike the source that it may be other tissue."])
    return _Doubts([], ["This batch looks unlike the images that the model was adapted to."] if batch.drifted else [])


def _images(table: pd.DataFrame) -> _Doubts:
    poor = table["reason"].isin(POOR).mean()
    if poor > _MANY_POOR:
        return _Doubts([f"{poor:.0%} of the images are blank or blurred."], [])

    strays = (table["reason"] == STRAY).mean()
    if strays > _MANY_POOR:
        return _Doubts([], [f"{strays:.0%} of the images are unlike those that the model was adapted to."])
    return _Doubts([], [])


def _calls(predictor: Predictor, images: EmbeddedSet, table: pd.DataFrame) -> _Doubts:
    """Images with a supplied label are in no doubt, but count towards each share."""
    reasons = []
    model: Any = predictor.classifier
    asked = table["known"] != "yes"

    if Ability.CALIBRATION in model.supports:
        unsettled = _unsettled(model, images.tiles.values) * asked.mean()
        if unsettled > _MANY_UNSETTLED:
            reasons.append(
                "A shift of all the scores cannot be told from a change in the mix of classes. "
                f"About {unsettled:.0%} of the calls depend on which it is."
            )
        if model.source_accuracy_ < _WEAK_SOURCE and asked.any():
            reasons.append(
                f"The source's own held-out cases support an accuracy of only {model.source_accuracy_:.0%}. "
                "Labels here will help, but only a source with more cases can lift this doubt."
            )
        if model.contradicted_ > _MANY_CONTRADICTED and asked.any():
            reasons.append(f"{model.contradicted_:.0%} of the supplied labels contradicted calls that seemed sure.")

    uncertain = (table["flag"] == "uncertain").mean()
    if uncertain > _MANY_UNCERTAIN:
        reasons.append(f"{uncertain:.0%} of the calls are uncertain.")

    # What the user's own labels or threshold changed says nothing of the sites.
    likeliest = table[[f"p_{name}" for name in predictor.classes]].to_numpy().argmax(axis=1)
    changed = changed_calls(table.assign(label=np.array(predictor.classes)[likeliest])[asked]) / len(table)
    labelled = np.isin(list(predictor.known.values()), predictor.classes).sum() >= ENOUGH_TO_VOUCH
    if changed > _MANY_CHANGED and len(table) >= _ENOUGH_TO_JUDGE and not labelled:
        reasons.append(f"Adaptation changed {changed:.0%} of the calls, so the two sites differ greatly.")
    return _Doubts([], reasons)


def _unsettled(model: Any, rows: np.ndarray) -> float:
    """The expected share of the calls that would change if the offset were known."""
    draws = model.predict_draws(rows[even_sample(rows, _MOST_SAMPLED)])
    return float(np.mean(draws.argmax(axis=2) != draws.mean(axis=0).argmax(axis=1)))
