"""The tables, the record, the pictures and the summary of a run of ``finetune``."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from histoshift.classification.finetuned_model import Finetuned
from histoshift.classification.finetuning_inputs import SplitData
from histoshift.classification.held_out_scores import HeldOutScores
from histoshift.classification.image_batches import Pixels
from histoshift.classification.storage import save_predictor
from histoshift.errors import counted
from histoshift.metrics.classification import confusion_matrix
from histoshift.networks.activations import activation_map, filter_responses
from histoshift.networks.backbone import load_backbone
from histoshift.report.figures import confusion_grid, roc_curves
from histoshift.report.overlays import filter_strip, glow
from histoshift.report.page import jpeg
from histoshift.results.earlier_steps import step_pictures, write_steps
from histoshift.results.predictions import write_classifier, write_duplicates
from histoshift.results.training import write_training
from histoshift.runs.folder import Run
from histoshift.runs.provenance import learnt_from, write_inputs
from histoshift.runs.records import FinetuneRecord, Verdict

_MAPS = 6
_UNCHECKED = "The scores hold for images like the test set. They say nothing of any other site."


@dataclass(frozen=True)
class Written:
    """A run's ``record``, its ``table`` of predictions, and the ``pictures`` by their names in the template."""

    record: FinetuneRecord
    table: pd.DataFrame
    pictures: dict[str, Any]


def write_finetuned(run: Run, model: Finetuned, data: SplitData, scores: HeldOutScores) -> Written:
    """Write the model, its earlier steps and every table."""
    sources = {f"step {number}": step.data.source for number, step in enumerate(model.steps, 1)}
    inputs = write_inputs(run, target=data.images, **sources)
    distinct = write_duplicates(run, [data.copies], target=data.images)

    steps = write_steps(run.draft, model.steps, data.seen)
    training = write_training(run, model.last, data.images)
    assert training.split is not None
    save_predictor(model.predictor, run.draft)

    unlabelled = replace(model.test, table=model.test.table.drop(columns="label"))
    table = model.predictor.predict(unlabelled)
    classifier = write_classifier(run, model.predictor, table, distinct, inputs)

    learnt = learnt_from(data.images.subset(data.rows_in("train", "val")), *sources.values(), also=data.seen)
    record = FinetuneRecord(
        **vars(replace(classifier, learnt_from=learnt, verdict=Verdict("unchecked", [_UNCHECKED]))),
        schedule=training.schedule,
        split=training.split,
        steps=steps,
        scored_class=scores.scored_class,
        test=scores.model.scores,
        baseline=scores.baseline.scores if scores.baseline else None,
        auc_gain=scores.auc_gain,
        has_cases=all(data.images.column("case")),
    )
    pictures = {
        "curves": training.curves,
        "step_pictures": [step_pictures(step) for step in model.steps],
        **_score_pictures(scores, record.classes),
        **_network_pictures(model, table),
    }
    return Written(record, table, pictures)


def _score_pictures(scores: HeldOutScores, classes: list[str]) -> dict[str, str]:
    """Confusion matrices and, if both outcomes occur, ROC curves. With no positive class, all classes are pooled."""
    probabilities = {"this model": scores.model.probabilities}
    if scores.baseline:
        probabilities["one stage"] = scores.baseline.probabilities

    matrices = {
        title: confusion_matrix(scores.truth, rows.argmax(axis=1), len(classes))
        for title, rows in probabilities.items()
    }

    columns = [classes.index(scores.scored_class)] if scores.scored_class else list(range(len(classes)))
    positives = (scores.truth[:, None] == columns).ravel()
    curves = {title: rows[:, columns].ravel() for title, rows in probabilities.items()}
    return {
        "confusion": confusion_grid(matrices, classes),
        "roc": roc_curves(positives, curves) if 0 < positives.mean() < 1 else "",
    }


def _network_pictures(model: Finetuned, table: pd.DataFrame) -> dict[str, Any]:
    """Activation maps of a few test images of each class, and the filters' responses to the last of them."""
    head = model.last.head
    backbone = load_backbone(model.last.encoder)
    weights = head.head_[:, :-1]  # type: ignore[attr-defined]

    truth = model.test.column("label")
    maps_a_class = max(1, _MAPS // len(head.classes_))
    rows = table.groupby(truth).head(maps_a_class).index[: 2 * _MAPS]

    maps = []
    for row in rows:
        pixels = Pixels(model.test.subset(np.arange(len(table)) == row), backbone.spec)[0]
        called = table["label"][row]
        direction = weights[head.classes_ == called][0] - weights.mean(axis=0)
        picture = glow(pixels, activation_map(backbone, direction, pixels))
        maps.append((f"Called {called}; truly {truth[row]}", picture))

    responses = [(layer, filter_strip(filters)) for layer, filters in filter_responses(backbone, pixels).items()]
    return {"maps": maps, "responses": responses, "responded_to": jpeg(pixels)}


def summary_lines(record: FinetuneRecord, tested: int) -> list[str]:
    """What the command line prints of the scores on ``tested`` images."""
    lines = []
    if not record.has_cases:
        lines.append("Cases were not given, so the scores may be inflated by images of one patient.")

    value, low, high = record.test["accuracy"].values()
    lines.append(f"Accuracy on {counted(tested, 'test image')}: {value:.1%} (95% interval {low:.1%} to {high:.1%}).")

    if record.auc_gain and record.auc_gain["value"] is not None:
        gain, low, high = record.auc_gain.values()
        lines.append(f"AUC {record.test['auc']['value']:.3f}: {gain:+.3f} ({low:+.3f} to {high:+.3f}) on one stage.")
    return lines
