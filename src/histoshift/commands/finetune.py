"""``finetune``: train a pretrained network on labelled images, in one stage or stepwise."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.catalog import DEFAULT_ARCHITECTURE, PAPER_ENCODER, is_paper
from histoshift.classification.finetuning import Trained, Trainer, split_images
from histoshift.classification.image_batches import Pixels
from histoshift.classification.predictor import Predictor
from histoshift.classification.sites import require_classes
from histoshift.classification.stepwise import prepare, read_chain, train_steps
from histoshift.classification.unfamiliar import UnfamiliarCheck
from histoshift.declaration import plain_settings
from histoshift.errors import InputError, SettingError, counted, listed
from histoshift.features.embedding import Embedder, survey_images
from histoshift.features.encoders import open_encoder, stained
from histoshift.features.tiles import WHOLE
from histoshift.hardware import Hardware
from histoshift.io.contents import short_hashes
from histoshift.io.files import StrPath
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import class_counts, read_labelled, with_cases, with_test_rows
from histoshift.io.tables.labels import Renames, parse_renames
from histoshift.io.tables.severity import ClassOrder, Severity
from histoshift.metrics.classification import auc_gain, classification_scores, confusion_matrix
from histoshift.metrics.groups import independent_groups
from histoshift.networks.activations import activation_map, filter_responses
from histoshift.networks.alexnet import as_safetensors
from histoshift.networks.backbone import load_backbone
from histoshift.networks.weights import from_file
from histoshift.report.figures import confusion_grid, roc_curves
from histoshift.report.overlays import filter_strip, glow
from histoshift.report.page import jpeg, write_report
from histoshift.results.predictions import record_model, record_training, write_calls, write_duplicates
from histoshift.results.result import Result, finished
from histoshift.runs.folder import Run, new_run, recorded_severity
from histoshift.runs.provenance import input_paths, record_inputs, record_learnt, seen_by

log = logging.getLogger(__name__)

_MAPS = 6


def finetune(
    data: StrPath,
    out: StrPath,
    *,
    arch: StrPath | None = None,
    weights: StrPath | None = None,
    via: StrPath | Sequence[StrPath] | None = None,
    via_nuclei: StrPath | None = None,
    via_epochs: int | None = None,
    mpp: float | None = None,
    test: StrPath | None = None,
    case_pattern: str | None = None,
    baseline: bool = False,
    freeze: bool = False,
    preset: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    stain: str = "none",
    reference: StrPath | None = None,
    classes: Renames = None,
    positive: str | None = None,
    order: ClassOrder = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    overwrite: bool = False,
) -> Result:
    """Train on each of ``via``, on ``via_nuclei`` and then on ``data``, and score on held-out cases.

    The run folder serves ``predict`` and ``--encoder``. The result's ``table`` is ``predictions.csv``, for the test
    images. After an interruption, call it again.
    """
    settings = plain_settings(locals())
    paper, hardware = is_paper(preset), Hardware(device, precision, cache)
    images = with_cases(read_labelled(data, classes), case_pattern)
    if test is not None:
        images = with_test_rows(images, with_cases(read_labelled(test, classes, strict=False), case_pattern))
    chain = read_chain([via] if isinstance(via, str | Path) else list(via or []), via_nuclei, case_pattern)
    if baseline and not chain:
        raise SettingError("--baseline compares one stage with several. Add --via or --via-nuclei.")
    log.info("Classes: %s.", listed(class_counts(images)))
    names = list(class_counts(images))
    severity = Severity.of(names, positive, order)
    name = arch or (PAPER_ENCODER if paper else DEFAULT_ARCHITECTURE)
    inputs = input_paths(images, *(step.images for step in chain), also=[arch, weights, reference, test])
    with new_run(out, "finetune", settings, inputs, overwrite=overwrite) as run:
        if weights is None:
            start = open_encoder(name, stain, reference)
        else:
            converted = as_safetensors(Path(weights).expanduser(), run.scratch / "start.safetensors")
            start = stained(from_file(str(name), converted), stain, reference)
        images, copies = split_images(survey_images(images), seed)
        require_classes(images, names)
        groups, seen = independent_groups(images.column("case"), copies), seen_by(arch)
        images = _unseen(images, groups, seen)
        held_out = images.subset(np.isin(images.column("split"), ("val", "test")))
        steps = [prepare(run, number, step, held_out, mpp, seed) for number, step in enumerate(chain, 1)]
        trainer = Trainer(start, hardware, run.scratch, seed, epochs, batch_size, lr)
        encoder = train_steps(run, steps, replace(trainer, epochs=via_epochs or epochs), paper, seen)
        models = {
            "this model": replace(trainer, encoder=encoder).finetune(
                images, paper=paper, freeze=freeze, best=bool(chain)
            )
        }
        if baseline:
            log.info("One stage, for comparison.")
            models["one stage"] = trainer.finetune(images, paper=paper, freeze=freeze, best=True)
        trained = models["this model"]
        record_inputs(run, target=images, **{f"step {number}": step.source for number, step in enumerate(steps, 1)})
        record_learnt(
            run,
            images.subset(np.isin(images.column("split"), ("train", "val"))),
            *(step.source for step in steps),
            also=seen,
        )
        write_duplicates(run, [copies], target=images)
        figures: dict[str, Any] = record_training(run, trained, images)
        predictor, tested = _predictor(trained, images, groups, severity, hardware)
        predictor.save(run.draft)
        record_model(run, predictor)
        run.record |= {"renames": parse_renames(classes), "steps": [step.record for step in steps]}
        table = predictor.predict(replace(tested, table=tested.table.drop(columns="label")))
        write_calls(run, table)
        figures |= _score(run, models, tested, groups[images.column("split") == "test"], hardware, seed)
        figures |= _looks(trained, tested, table)
        run.record["has_cases"] = bool(all(images.column("case")))
        write_report(run.draft, "finetune", run=run.record, steps=steps, **figures)
        return finished(run, table, *_answer(run.record, len(tested)))


def _unseen(images: ImageSet, groups: np.ndarray, seen: list[str]) -> ImageSet:
    """Leave out the test cases that the starting weights were trained on."""
    parts = images.column("split")
    parts[np.isin(groups, groups[np.isin(short_hashes(images), seen)]) & (parts == "test")] = ""
    if "test" not in parts:
        raise InputError(
            f"The weights given as --arch were trained on the test images of {images.origin}. Give others."
        )
    return replace(images, table=images.table.assign(split=parts))


def _predictor(
    trained: Trained, images: ImageSet, groups: np.ndarray, severity: Severity, hardware: Hardware
) -> tuple[Predictor, ImageSet]:
    """The whole model, and the embedded test images."""
    images, held = Embedder(trained.encoder, hardware).embed(images, WHOLE), images.column("split") == "test"
    seen = images.subset(~held).tiles
    screen = UnfamiliarCheck.fit(seen, seen, groups[~held][seen.owner])
    return Predictor(
        "finetune", trained.head, None, screen, severity, seen.encoder, seen.identity, trained.encoder
    ), images.subset(held)


def _score(
    run: Run, models: dict[str, Trained], test: ImageSet, groups: np.ndarray, hardware: Hardware, seed: int
) -> dict[str, str]:
    """Record the test scores of the model and of any baseline. Return their pictures."""
    names, groups = run.record["classes"], np.unique(groups, return_inverse=True)[1]
    scored = run.record["scored_class"] = recorded_severity(run.record).scored_class(names)
    truth, index = np.searchsorted(names, test.column("label")), names.index(scored) if scored else None
    chances = {
        title: one.head.predict_proba(
            Embedder(one.encoder, hardware).embed(test, WHOLE).tiles.values
            if title != "this model"
            else test.tiles.values
        )
        for title, one in models.items()
    }
    for key, own in zip(("test", "baseline"), chances.values(), strict=False):
        run.record[key] = classification_scores(truth, own.argmax(axis=1), own, index, groups, seed)
    if len(chances) > 1:
        run.record["auc_gain"] = auc_gain(truth, chances["this model"], chances["one stage"], index, groups, seed)
    columns = list(range(len(names))) if index is None else [index]
    positives = (truth[:, None] == columns).ravel()
    curves = {title: own[:, columns].ravel() for title, own in chances.items()}
    matrices = {title: confusion_matrix(truth, own.argmax(axis=1), len(names)) for title, own in chances.items()}
    return {
        "confusion": confusion_grid(matrices, names),
        "roc": roc_curves(positives, curves) if 0 < positives.mean() < 1 else "",
    }


def _looks(trained: Trained, test: ImageSet, table: pd.DataFrame) -> dict[str, Any]:
    """Filter responses to one test image, and activation maps of a few of each class."""
    rows = table.groupby(test.column("label")).head(max(1, _MAPS // len(trained.head.classes_))).index[: 2 * _MAPS]
    backbone, weights, maps = load_backbone(trained.encoder), trained.head.head_[:, :-1], []  # type: ignore[attr-defined]
    for row in rows:
        pixels, called = Pixels(test.subset(table.index == row), backbone.spec)[0], table["label"][row]
        direction = weights[trained.head.classes_ == called][0] - weights.mean(axis=0)
        maps.append(
            (
                f"Called {called}; truly {test.table['label'][row]}",
                glow(pixels, activation_map(backbone, direction, pixels)),
            )
        )
    responses = [(name, filter_strip(own)) for name, own in filter_responses(backbone, pixels).items()]
    return {"maps": maps, "responses": responses, "responded_to": jpeg(pixels)}


def _answer(record: dict[str, Any], count: int) -> list[str]:
    lines = (
        [] if record["has_cases"] else ["Cases were not given, so the scores may be inflated by images of one patient."]
    )
    value, low, high = record["test"]["accuracy"].values()
    lines.append(f"Accuracy on {counted(count, 'test image')}: {value:.1%} (95% interval {low:.1%} to {high:.1%}).")
    if record.get("auc_gain", {}).get("value") is not None:
        value, low, high = record["auc_gain"].values()
        lines.append(
            f"AUC {record['test']['auc']['value']:.3f}: {value:+.3f} ({low:+.3f} to {high:+.3f}) on one stage."
        )
    return lines
