"""Classify an embedded set, and write its tables and its report."""

import numpy as np
import pandas as pd

from histoshift.catalog import METHODS
from histoshift.errors import counted, some
from histoshift.io.inputs import ImageSet
from histoshift.io.runs import Run
from histoshift.io.sheets import write_table
from histoshift.methods import RobustUDALSP
from histoshift.metrics.calibration import prevalence_interval
from histoshift.metrics.groups import independent_groups
from histoshift.models.cases import case_table
from histoshift.models.duplicates import duplicates_table
from histoshift.models.predictor import Predictor
from histoshift.report.classification import write_classification_report
from histoshift.workflows.common import Result, finished, listed


def write_duplicates(run: Run, copies: list[np.ndarray], **sets: ImageSet) -> None:
    """Write ``duplicates.csv``, and warn of images that are in both the source and the target."""
    table = duplicates_table(sets, copies)
    write_table(run.stage / "duplicates.csv", table)
    run.record["distinct"] = {role: len(np.unique(groups)) for role, groups in zip(sets, copies, strict=True)}
    shared = table[(table["input"] == "target") & table["group"].isin(table["group"][table["input"] == "source"])]
    if len(shared):
        run.warn(
            f"The source also has {counted(len(shared), 'target image')}, or a turned copy "
            f"({some(shared['image'], 3)}). Scores on these say nothing of a new site; duplicates.csv lists them."
        )


def write_predictions(run: Run, predictor: Predictor, images: ImageSet, copies: np.ndarray, **figures: str) -> Result:
    """``copies`` is each image's group of near-duplicates. ``figures`` go into the report."""
    table, classes = predictor.predict(images), predictor.classes
    licence = predictor.encoder.spec.licence if predictor.encoder else "not stated"
    run.record |= {
        "classes": classes,
        "positive": predictor.positive,
        "method_title": METHODS[predictor.method].title,
        "encoder": {"name": predictor.encoder_name, "identity": predictor.identity, "licence": licence},
    }
    write_table(run.stage / "predictions.csv", table)
    counts = {name: int((table["label"] == name).sum()) for name in classes}
    lines = [f"Classified {counted(len(table), 'image')}: {listed(counts)}."]
    if len(table) == 1:
        label = table["label"][0]
        lines = [f"{table['image'][0]}: {label} (probability {table[f'p_{label}'][0]:.3f})."]
    if isinstance(predictor.classifier, RobustUDALSP):
        lines += _record_estimates(run, predictor, table, independent_groups(images.column("case"), copies))
    flags = {name: int((table["flag"] == name).sum()) for name in ("uncertain", "unfamiliar")}
    lines.append(f"To look at by eye: {listed(flags)}.")
    lines.append(
        f"The unadapted model disagrees on {counted(int((table['label'] != table['unadapted']).sum()), 'image')}."
    )
    cases = None
    if any(images.column("case")):
        cases = case_table(table, classes, predictor.positive)
        write_table(run.stage / "cases.csv", cases)
        lines.append(f"Cases: {listed({name: int((cases['label'] == name).sum()) for name in classes})}.")
        if loose := table["image"][table["case"] == ""].tolist():
            run.warn(f"cases.csv leaves out {counted(len(loose), 'image')} with an empty case: {some(loose, 3)}.")
    write_classification_report(run.stage, run.record, images, table, cases, figures)
    return finished(run, table, *lines)


def _record_estimates(run: Run, predictor: Predictor, table: pd.DataFrame, groups: np.ndarray) -> list[str]:
    """The prevalence and the operating point, which only calibrated probabilities can support."""
    model, lines = predictor.classifier, []
    if model.sensitivity is not None:
        point = {
            "sensitivity": model.sensitivity,
            "threshold": model.threshold_,
            "positives": model.expected_positives_,
        }
        run.record["operating_point"] = point
        lines.append(
            f"For {model.sensitivity:.1%} sensitivity, {predictor.positive} is called from p = {model.threshold_:.3f}."
        )
    run.record["given_prevalence"] = model.prevalence
    counted_rows = ~table["reason"].isin(["blank", "blurred"]).to_numpy()
    if counted_rows.sum() > 1:
        probabilities = table[[f"p_{name}" for name in predictor.classes]].to_numpy()[counted_rows]
        shares = dict(zip(predictor.classes, prevalence_interval(probabilities, groups[counted_rows]), strict=True))
        run.record["prevalence"] = shares
        if predictor.positive:
            value, low, high = shares[predictor.positive].values()
            lines.append(
                f"Estimated prevalence of {predictor.positive}: {value:.1%} (95% interval {low:.1%} to {high:.1%})."
            )
    return lines
