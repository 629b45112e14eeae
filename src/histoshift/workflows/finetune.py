"""``finetune``: train a pretrained network on labelled images."""

import logging
from dataclasses import replace

import numpy as np

from histoshift.catalog import DEFAULT_ARCHITECTURE, PAPER_ENCODER, is_paper
from histoshift.errors import counted
from histoshift.io.files import StrPath
from histoshift.io.inputs import class_counts, read_labelled
from histoshift.io.labels import Renames, parse_renames, positive_class, scored_class
from histoshift.io.runs import new_run
from histoshift.io.sheets import write_table
from histoshift.metrics.classification import classification_scores, confusion_matrix
from histoshift.metrics.groups import independent_groups
from histoshift.models.embedding import Embedder, Hardware, survey_images
from histoshift.models.networks import Trainer, split_images
from histoshift.models.predictor import Predictor
from histoshift.models.screen import Screen
from histoshift.models.store import open_encoder
from histoshift.models.tiles import WHOLE
from histoshift.report.figures import confusion_grid
from histoshift.report.page import write_report
from histoshift.workflows.common import Result, finished, input_paths, listed, plain_settings, record_inputs
from histoshift.workflows.predictions import record_model, record_training, write_duplicates

log = logging.getLogger(__name__)


def finetune(
    data: StrPath,
    out: StrPath,
    *,
    arch: StrPath | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    stain: str = "none",
    reference: StrPath | None = None,
    classes: Renames = None,
    positive: str | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    overwrite: bool = False,
) -> Result:
    """Train on ``data`` and score on held-out cases. The run folder serves ``predict`` and ``--encoder``.

    The result's ``table`` is ``predictions.csv``, for the test images. After an interruption, call it again.
    """
    settings = plain_settings(locals())
    paper, images, hardware = is_paper(preset), read_labelled(data, classes), Hardware(device, precision, cache)
    log.info("Classes: %s.", listed(class_counts(images)))
    positive = positive_class(list(class_counts(images)), positive)
    with new_run(out, "finetune", settings, input_paths(images, also=[arch, reference]), overwrite=overwrite) as run:
        start = open_encoder(arch or (PAPER_ENCODER if paper else DEFAULT_ARCHITECTURE), stain, reference)
        images, copies = split_images(survey_images(images), seed)
        trained = Trainer(start, hardware, run.scratch, seed, epochs, batch_size, lr).finetune(images, paper=paper)
        images = Embedder(trained.encoder, hardware).embed(images, WHOLE)
        record_inputs(run, target=images)
        write_duplicates(run, [copies], target=images)
        figures = record_training(run, trained, images)
        parts, groups = images.column("split"), independent_groups(images.column("case"), copies)
        seen, test = images.subset(parts != "test").tiles, images.subset(parts == "test")
        screen = Screen.fit(seen, seen, groups[parts != "test"][seen.owner])
        predictor = Predictor(
            "finetune", trained.head, None, screen, positive, seen.encoder, seen.identity, trained.encoder
        )
        predictor.save(run.stage)
        record_model(run, predictor)
        run.record["renames"] = parse_renames(classes)
        table = predictor.predict(replace(test, table=test.table.drop(columns="label")))
        write_table(run.stage / "predictions.csv", table)
        names = predictor.classes
        scored = run.record["positive"] = scored_class(names, positive)
        truth, called = (np.searchsorted(names, labels) for labels in (test.column("label"), table["label"]))
        probabilities, index = table[[f"p_{n}" for n in names]].to_numpy(), names.index(scored) if scored else None
        held = np.unique(groups[parts == "test"], return_inverse=True)[1]
        run.record["test"] = classification_scores(truth, called, probabilities, index, held, seed)
        figures["confusion"] = confusion_grid({"Test images": confusion_matrix(truth, called, len(names))}, names)
        has_cases = any(images.column("case"))
        write_report(run.stage, "finetune", run=run.record, has_cases=has_cases, **figures)
        value, low, high = run.record["test"]["accuracy"].values()
        lines = [f"Accuracy on {counted(len(test), 'test image')}: {value:.1%} (95% interval {low:.1%} to {high:.1%})."]
        lines += [] if has_cases else ["No cases were given, so this may be inflated by images of one patient."]
        return finished(run, table, *lines)
