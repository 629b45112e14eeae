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
from histoshift.runs.records import ClassifierRecord, Verdict
from histoshift.runs.verdict_wording import Wording

_USEFUL_WIDTH = 0.25
_LEAST_ANSWERS = 10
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
    """Scores of all the ``images``, weighted back from ``n`` labels. ``confusion`` counts those labels, unweighted.

    It is ``conclusive`` if the audit is complete, and has enough answers to say something.
    ``verdict`` is the run's, once this audit is counted.
    """

    n: int
    positive: str | None
    classes: list[str]
    confusion: list[list[int]]
    metrics: dict[str, Score]
    images: int
    labels_for_sensitivity: int | None
    notes: list[str]
    conclusive: bool = False
    verdict: Wording | None = None

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return asdict(self) | {"verdict": self.verdict and self.verdict.to_stored()}

    @property
    def rows(self) -> list[tuple[str, str]]:
        """Each score's title, and its value and interval in words."""
        return [(_TITLES.get(name, name.replace("_", " ")), _in_words(score)) for name, score in self.metrics.items()]

    @property
    def finding(self) -> str:
        """The accuracy in a sentence, if it is defined."""
        value, low, _ = self.metrics["accuracy"].values()
        if value is None:
            return ""
        return f"The model is right on about {value:.0%} of these images, and very likely on {low:.0%} or more."

    @property
    def heading(self) -> str:
        sentences = [self.finding] if self.finding else []
        sample = f"{self.n} of the {counted(self.images, 'image')}"
        sentences.append(f"A blinded audit of {sample} gives these scores and 95% intervals.")
        if self.positive:
            sentences.append(f"The positive class is {self.positive}.")
        return " ".join(sentences)

    def __str__(self) -> str:
        verdict = [*self.verdict.findings, ""] if self.verdict else []
        scores = [f"{title:40}{text}" for title, text in self.rows]
        return "\n".join([*verdict, self.heading, "", *scores, "", *self.notes])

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

    lack = _lack(codes, sum(audit.sizes))
    if lack and record.verdict:
        notes.append(f"This audit does not change the verdict: {lack}")

    return AuditResult(
        n=int(told.sum()),
        positive=positive,
        classes=classes,
        confusion=confusion_matrix(codes[told], strata, len(classes)).tolist(),
        metrics=scores,
        images=sum(audit.sizes),
        labels_for_sensitivity=needed,
        notes=notes,
        conclusive=not lack and scores["accuracy"]["value"] is not None,
    )


def verdict_after(audit: AuditResult | None, verdict: Verdict | None) -> Verdict | None:
    """A conclusive audit replaces a verdict's level, whatever it found, and keeps its reasons."""
    return Verdict("audited", verdict.reasons) if verdict and audit and audit.conclusive else verdict


def _lack(codes: np.ndarray, images: int) -> str:
    """What keeps the answers to an audit of so many ``images`` from counting, or ``""``."""
    if UNANSWERED in codes:
        return "it is not complete. Give every image a class, or 'cannot tell'."
    if (codes >= 0).sum() < (least := min(_LEAST_ANSWERS, images)):
        return f"that takes a class for at least {counted(least, 'image')}."
    return ""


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
