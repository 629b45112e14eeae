"""The scores of a blinded audit, weighted back to the whole run."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from histoshift.errors import counted, some
from histoshift.evaluation.audit import UNANSWERED, UNSURE, Audit
from histoshift.io.tables.severity import Severity
from histoshift.metrics.audit import labels_to_bound_sensitivity, stratified_counts, weighted_scores
from histoshift.metrics.classification import Score, confusion_matrix
from histoshift.notebook import summary_html
from histoshift.runs.records import ClassifierRecord

_USEFUL_WIDTH = 0.25
_TITLES = {
    "accuracy": "accuracy: images called rightly",
    "sensitivity": "sensitivity: positives that it finds",
    "specificity": "specificity: negatives that it clears",
    "precision": "positive predictive value",
}
_LEFT_OUT = {
    UNSURE: "Left out {} marked 'cannot tell'. The scores hold only for images that can be told.",
    UNANSWERED: "Left out {} with no answer. Skipping the hard ones would flatter the scores.",
}


@dataclass(frozen=True)
class AuditResult:
    """Scores of all the ``images``, weighted back from ``n`` labels. ``confusion`` counts those labels, unweighted."""

    n: int
    positive: str | None
    classes: list[str]
    confusion: list[list[int]]
    metrics: dict[str, Score]
    images: int
    labels_for_sensitivity: int | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return asdict(self)

    @property
    def rows(self) -> list[tuple[str, str]]:
        """Each score's title, and its value and interval in words."""
        return [(_TITLES.get(name, name.replace("_", " ")), _in_words(score)) for name, score in self.metrics.items()]

    @property
    def heading(self) -> str:
        value, low, _ = self.metrics["accuracy"].values()
        sentences = []
        if value is not None:
            sentences.append(
                f"The model is right on about {value:.0%} of these images, and very likely on {low:.0%} or more."
            )
        sample = f"{self.n} of the {counted(self.images, 'image')}"
        sentences.append(f"A blinded audit of {sample} gives these scores and 95% intervals.")
        if self.positive:
            sentences.append(f"The positive class is {self.positive}.")
        return " ".join(sentences)

    def __str__(self) -> str:
        return "\n".join([self.heading, "", *(f"{title:40}{text}" for title, text in self.rows), "", *self.notes])

    def _repr_html_(self) -> str:
        return summary_html([str(self)])


def score_audit(
    audit: Audit, codes: np.ndarray, record: ClassifierRecord, severity: Severity, seed: int = 0
) -> AuditResult:
    """``codes`` are as ``Audit.answers`` gives them."""
    classes = record.classes
    positive = severity.scored_class(classes)
    index = classes.index(positive) if positive else None

    told = codes >= 0
    strata = np.array(audit.strata, int)[told]
    sizes = _sizes_that_can_be_told(audit, codes)
    counts = stratified_counts(codes[told], strata, np.array(audit.groups, int)[told], len(classes))
    scores = weighted_scores(counts, sizes, index, seed)

    notes = [
        text.format(counted(int((codes == code).sum()), "image")) for code, text in _LEFT_OUT.items() if code in codes
    ]
    if record.seen:
        notes.append("The model learnt from some of these images, which flatters the scores.")

    needed = None
    if empty := [name for name, size, row in zip(classes, sizes, counts, strict=True) if size and not row.any()]:
        notes.append(f"No image called {some(empty)} has a label, so nothing can be said of the whole.")
    elif index is not None and _is_too_wide(scores["sensitivity"]):
        needed = labels_to_bound_sensitivity(counts, sizes, index, _USEFUL_WIDTH)
        notes.append(
            f"So few labels cannot bound sensitivity: rare missed {positive} images escape them. {_remedy(needed)}"
        )

    confusion = confusion_matrix(codes[told], strata, len(classes)).tolist()
    return AuditResult(int(told.sum()), positive, classes, confusion, scores, sum(audit.sizes), needed, notes)


def _sizes_that_can_be_told(audit: Audit, codes: np.ndarray) -> np.ndarray:
    """Each stratum shrinks by the share of its answers that were "cannot tell"."""
    told = np.bincount(audit.strata, codes >= 0, len(audit.sizes))
    unsure = np.bincount(audit.strata, codes == UNSURE, len(audit.sizes))
    return np.round(np.multiply(audit.sizes, 1 - unsure / np.maximum(told + unsure, 1))).astype(int)


def _is_too_wide(score: Score) -> bool:
    return score["value"] is None or (score["high"] or 0) - (score["low"] or 0) > _USEFUL_WIDTH


def _remedy(needed: int | None) -> str:
    if needed:
        return f"About {needed} labels (--audit-size {needed}) would narrow it to 25 points, if these rates hold."
    return "Even labelling every image would not narrow it to 25 points: gather more, and more positives."


def _in_words(score: Score) -> str:
    return "not defined" if score["value"] is None else "{value:.1%} ({low:.1%} to {high:.1%})".format_map(score)
