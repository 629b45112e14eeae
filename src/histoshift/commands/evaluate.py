"""``evaluate``: score a run's predictions against true labels."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from histoshift.errors import InputError, RunError, counted, some
from histoshift.evaluation.audit import Audit, AuditResult, publish, score_audit
from histoshift.evaluation.calls import Evaluation, _referral, image_groups, read_predictions
from histoshift.evaluation.truth import class_codes, match_truth, run_images
from histoshift.io.files import StrPath
from histoshift.io.inputs import labelled_rows, read_images
from histoshift.io.tables.labels import Renames, parse_renames
from histoshift.io.tables.severity import ClassOrder
from histoshift.metrics.calibration import brier_score, calibration_error
from histoshift.metrics.classification import class_scores, classification_scores, confusion_matrix
from histoshift.runs.folder import read_run, recorded_severity

if TYPE_CHECKING:
    from histoshift.evaluation.outlines import OutlineEvaluation


def evaluate(
    run: StrPath,
    truth: StrPath,
    *,
    positive: str | None = None,
    order: ClassOrder = None,
    classes: Renames = None,
    seed: int = 0,
) -> "Evaluation | AuditResult | OutlineEvaluation":
    """Score ``run`` against ``truth``, labels, an audit's sheet or, for a segmentation, a study.

    An audit's scores and Dice by stage are added to the run's report. Nothing else in the run changes.
    """
    record = read_run(run)
    if {"slides.csv", "nuclei.csv"} & set(record.get("outputs", {})):
        from histoshift.evaluation.outlines import evaluate_outlines

        return evaluate_outlines(Path(run).expanduser(), record, truth, classes, seed)
    if "predictions.csv" not in record.get("outputs", {}):
        raise RunError(f"{run} was written by '{record['command']}' and has no predictions. Apply its model first.")
    names: list[str] = record["classes"]
    severity = recorded_severity(record).changed(names, positive, order)
    chosen = severity.scored_class(names)
    folder = Path(run).expanduser()
    sheet = read_images(truth)
    if audit := Audit.behind(sheet, folder):
        answers = audit.answers(sheet, names, record.get("renames", {}) | parse_renames(classes))
        if (answers == -2).all():
            raise InputError(f"{truth} has no answers. Fill in its 'label' column with: {some(names, 30)}.")
        result = score_audit(audit, answers, record, severity, seed)
        return (
            result
            if publish(result, folder)
            else replace(result, notes=[*result.notes, "The report was left as it is."])
        )
    table, probabilities = read_predictions(folder, names)
    labelled = labelled_rows(sheet, classes)
    codes = class_codes(labelled, names, record.get("renames", {}))
    found, notes = match_truth(run_images(folder, table["image"].tolist()), labelled)
    given = (table["known"] != "").to_numpy() & (found >= 0)
    if given.any():
        notes.append(
            f"Left out {counted(int(given.sum()), 'image')} whose label, or that of a copy, was given to the model."
        )
    scored = (found >= 0) & ~given
    if not scored.any():
        raise InputError(f"Every label in {truth} was given to the model by --known. Score on other images.")
    table, found, codes, probabilities = table[scored], found[scored], codes[found[scored]], probabilities[scored]
    cases = labelled.column("case")[found]
    groups = image_groups(folder, table.assign(case=cases) if any(cases) else table)
    called = pd.Index(names).get_indexer(table["label"])
    index = names.index(chosen) if chosen is not None else None
    return Evaluation(
        n=len(table),
        positive=chosen,
        classes=names,
        confusion=confusion_matrix(codes, called, len(names)).tolist(),
        metrics=classification_scores(codes, called, probabilities, index, groups, seed)
        | class_scores(codes, called, names, severity.ranks, groups, seed),
        unadapted_accuracy=float(np.mean(table["unadapted"].to_numpy(dtype=str) == np.array(names)[codes]))
        if any(table["unadapted"])
        else None,
        brier=brier_score(codes, probabilities),
        calibration_error=calibration_error(codes, probabilities),
        referral=_referral(codes == called, table["flag"].to_numpy(dtype=str), probabilities.max(axis=1)),
        resampled_by="case" if any(cases) or any(table.get("case", [])) else "image",
        notes=notes + ([record["seen"]] if "seen" in record else []),
    )
