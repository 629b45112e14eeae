"""Classify an embedded set, and write its tables and its report."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from histoshift.catalog import METHODS
from histoshift.classification.cases import case_table
from histoshift.classification.predictor import Predictor
from histoshift.errors import counted, listed, some
from histoshift.features.copies import duplicates_table
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.sheets import write_table
from histoshift.methods import RobustUDALSP
from histoshift.metrics.calibration import prevalence_interval
from histoshift.metrics.groups import independent_groups
from histoshift.report.classification import write_classification_report
from histoshift.results.browsing import Sources, write_browsing
from histoshift.results.result import Result, finished
from histoshift.results.tiles import write_tiles
from histoshift.runs.folder import Run
from histoshift.runs.provenance import calls_hash

if TYPE_CHECKING:
    from histoshift.classification.finetuning import Trained

_ENOUGH_TO_JUDGE, _LARGE_CHANGE = 20, 0.2
_UNADAPTED = ("logistic regression (C = 0.01) on the starting encoder's features", "the fine-tuned network's own head")


def write_duplicates(run: Run, copies: list[np.ndarray], **sets: EmbeddedSet) -> None:
    """Write ``duplicates.csv``, and warn of images that are in both the source and the target."""
    table = duplicates_table(sets, copies)
    write_table(run.draft / "duplicates.csv", table)
    run.record["distinct"] = {role: len(np.unique(groups)) for role, groups in zip(sets, copies, strict=True)}
    shared = table[(table["input"] == "target") & table["group"].isin(table["group"][table["input"] == "source"])]
    if len(shared):
        run.warn(
            f"The source also has {counted(len(shared), 'target image')}, or a turned copy "
            f"({some(shared['image'], 3)}). Scores on these say nothing of a new site; duplicates.csv lists them."
        )


def record_model(run: Run, predictor: Predictor) -> None:
    """Describe the model in ``run.json``."""
    licence = predictor.encoder.spec.licence if predictor.encoder else "not stated"
    run.record |= {
        "classes": predictor.classes,
        **asdict(predictor.severity),
        "tiling": asdict(predictor.tiling),
        "method_title": METHODS[predictor.method].title,
        "unadapted_title": _UNADAPTED[type(predictor.unadapted).__name__ == "NetworkHead"],
        "encoder": {"name": predictor.encoder_name, "identity": predictor.identity, "licence": licence},
    }


def record_training(run: Run, trained: "Trained", split: EmbeddedSet | None) -> dict[str, str]:
    """Write ``history.csv`` and, for a set that was split, ``split.csv``. Return the learning curves."""
    from histoshift.report.figures import learning_curves

    run.record["schedule"] = asdict(trained.schedule)
    write_table(run.draft / "history.csv", trained.history)
    if split is not None:
        parts = split.column("split")
        run.record["split"] = {part: int((parts == part).sum()) for part in ("train", "val", "test")}
        write_table(run.draft / "split.csv", split.table.filter(["image", "label", "case", "split"]))
        if len(left := split.column("image")[parts == ""]):
            run.warn(
                f"Left out {counted(len(left), 'image')} that would leak between training and scoring: {some(left, 3)}."
            )
    return {"curves": learning_curves(trained.history)}


def write_calls(run: Run, table: pd.DataFrame) -> None:
    write_table(run.draft / "predictions.csv", table)
    run.record["calls"] = calls_hash(table)


def write_predictions(
    run: Run,
    predictor: Predictor,
    images: EmbeddedSet,
    table: pd.DataFrame,
    copies: np.ndarray,
    sources: Sources | None,
    **figures: Any,
) -> Result:
    """``table`` is what the predictor made of ``images``, and ``copies`` each image's group of near-duplicates."""
    classes = predictor.classes
    record_model(run, predictor)
    write_calls(run, table)
    counts = {name: int((table["label"] == name).sum()) for name in classes}
    lines = [f"Classified {counted(len(table), 'image')}: {listed(counts)}."]
    if len(table) == 1:
        label = table["label"][0]
        lines = [f"{table['image'][0]}: {label} (probability {table[f'p_{label}'][0]:.3f})."]
    if isinstance(predictor.classifier, RobustUDALSP):
        lines += _record_estimates(run, predictor, table, independent_groups(images.column("case"), copies))
    flags = {name: int((table["flag"] == name).sum()) for name in ("uncertain", "unfamiliar")}
    lines.append(f"To look at by eye: {listed(flags)}.")
    if any(table["unadapted"]):
        changed = int((table["label"] != table["unadapted"]).sum())
        lines.append(f"The unadapted model disagrees on {counted(changed, 'image')}.")
        if len(table) >= _ENOUGH_TO_JUDGE and changed > _LARGE_CHANGE * len(table):
            run.warn(
                "Adaptation changed more than a fifth of the answers, so the sites differ greatly and either model "
                "may be confidently wrong. Audit them with 'histoshift view' before relying on them."
            )
    if predictor.severity.ranks is None and not predictor.levels.any() and len(images.tiles.owner) > len(images):
        run.warn(
            "No class is known to be the disease, so each image is called by most of its tiles, and a small focus "
            "does not count. If it should, give --positive or --order."
        )
    cases = None
    if any(images.column("case")) or any(images.lost.get("case", [])):
        cases = case_table(table, images.lost, classes, predictor.levels)
        write_table(run.draft / "cases.csv", cases)
        lines.append(f"Cases: {listed({name: int((cases['label'] == name).sum()) for name in classes})}.")
        if short := cases["case"][cases["incomplete"] != ""].tolist():
            run.warn(f"Incomplete, as an image was skipped: {counted(len(short), 'case')} ({some(short)}).")
        if loose := table["image"][table["case"] == ""].tolist():
            run.warn(f"cases.csv leaves out {counted(len(loose), 'image')} with an empty case: {some(loose, 3)}.")
    tiles = images.tiles.values
    by_tile = predictor.classifier.predict_proba(tiles) if len(tiles) > len(images) else None
    write_browsing(run, sources, images, table, copies, by_tile)
    figures["heat_maps"] = [] if by_tile is None else write_tiles(run, predictor, images, by_tile)
    write_classification_report(run.draft, run.record, images, table, cases, figures)
    return finished(run, table, *lines)


def _record_estimates(run: Run, predictor: Predictor, table: pd.DataFrame, groups: np.ndarray) -> list[str]:
    """The prevalence and the operating point, which only calibrated probabilities can support."""
    model, lines = predictor.classifier, []
    positive = predictor.severity.positive
    if model.sensitivity is not None:
        point = {
            "sensitivity": model.sensitivity,
            "threshold": model.threshold_,
            "positives": model.expected_positives_,
        }
        run.record["operating_point"] = point
        lines.append(
            f"For {model.sensitivity:.1%} sensitivity, {model.positive} is called from p = {model.threshold_:.3f}."
        )
    run.record["graph"] = {"nodes": len(model.nodes_), "sampled": bool(model.sampled_)}
    run.record["given_prevalence"] = model.prevalence
    counted_rows = ~table["reason"].isin(["blank", "blurred"]).to_numpy()
    if counted_rows.sum() > 1:
        probabilities = table[[f"p_{name}" for name in predictor.classes]].to_numpy()[counted_rows]
        shares = dict(zip(predictor.classes, prevalence_interval(probabilities, groups[counted_rows]), strict=True))
        run.record["prevalence"] = shares
        if positive:
            value, low, high = shares[positive].values()
            lines.append(f"Estimated prevalence of {positive}: {value:.1%} (95% interval {low:.1%} to {high:.1%}).")
    return lines
