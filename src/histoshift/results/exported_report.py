"""The record and the report of an export. Everything in them is on a list; nothing is copied and then cleaned."""

from pathlib import Path
from typing import Any

import pandas as pd

from histoshift.evaluation.audit_scores import AuditResult, verdict_after
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import read_sheet
from histoshift.networks.weights import public_name
from histoshift.report.page import thumbnail, write_report
from histoshift.runs.folder import Run
from histoshift.runs.loading import inside
from histoshift.runs.records import (
    EarlierStep,
    EncoderFacts,
    ExportRecord,
    FinetuneRecord,
    Input,
    Record,
    SegmentAdaptRecord,
)

# These fields hold only numbers, histoshift's own words, and the names of classes, stages and diseases.
_SHAREABLE = (
    *("versions", "classes", "positive", "ranks", "method_title", "unadapted_title", "source_counts"),
    *("prevalence", "operating_point", "schedule", "split", "test", "baseline", "auc_gain", "has_cases"),
    *("validation", "scale", "stages", "stage_order"),
)
_PLAN_NUMBERS = ("patches", "source_share", "control", "guard")
_PICTURES = 12


def shareable_settings(original: Record) -> dict[str, Any]:
    """Words that the user typed could be anything, so only numbers and switches are kept."""
    return {name: value for name, value in original.settings.items() if isinstance(value, int | float)}


def exported_record(original: Record, holds_embeddings: bool, audit: AuditResult | None) -> ExportRecord:
    encoder = original.encoder
    steps = original.steps if isinstance(original, FinetuneRecord) else []
    return ExportRecord(
        **{name: value for name, value in vars(original).items() if name in _SHAREABLE},
        made_by=original.command,
        holds_embeddings=holds_embeddings,
        verdict=verdict_after(audit, original.verdict),
        inputs={role: Input(images=given.images) for role, given in original.inputs.items()},
        encoder=encoder and EncoderFacts(name=public_name(encoder.name), licence=encoder.licence),
        steps=[EarlierStep(kind=step.kind) for step in steps],
        plan=_shareable_plan(original.plan) if isinstance(original, SegmentAdaptRecord) else None,
    )


def write_exported_report(
    output: Run,
    record: ExportRecord,
    folder: Path,
    original: Record,
    about_model: str,
    pictures: bool,
    audit: AuditResult | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Report on the run in ``folder``. Return the count of each class, and the lines of the summary."""
    counts, captions = _counts_and_captions(folder, original)
    shown = _thumbnails(captions, Path(original.inputs["target"].root)) if pictures and captions else []
    answer = [
        about_model,
        "It has pictures of tissue. Check them for burnt-in text." if shown else "It has no pictures of tissue.",
        "Paths, file names, case ids and extra columns are left out. Names of classes and stages are kept.",
    ]
    write_report(
        output.draft,
        "export",
        run=record,
        answer=answer,
        pictures=shown,
        counts=counts,
        methods=_compared(folder, original),
        audit=audit,
        measured=audit.finding if audit else "",
    )
    return pd.DataFrame(counts.items(), columns=["class", "images"]), answer


def _shareable_plan(plan: dict[str, Any]) -> dict[str, Any]:
    words = {name: plan[name] if plan[name].isalpha() else "custom" for name in ("step", "prior")}
    return {name: plan[name] for name in _PLAN_NUMBERS} | words


def _counts_and_captions(folder: Path, original: Record) -> tuple[dict[str, int], dict[str, str]]:
    """The number of images of each class, or of objects; and what was found in each image, by its name."""
    if "predictions.csv" in original.outputs:
        table = read_sheet(inside(folder, "predictions.csv"))
        counts = {name: int((table["label"] == name).sum()) for name in original.classes}
        return counts, dict(zip(table["image"], table["label"], strict=True))

    for name, column in (("slides.csv", "objects"), ("nuclei.csv", "count")):
        if name in original.outputs:
            table = read_sheet(inside(folder, name))
            found = table[column].astype(int)
            return {"objects": int(found.sum())}, dict(zip(table["image"], found.map("{} objects".format), strict=True))
    return {}, {}


def _thumbnails(captions: dict[str, str], root: Path) -> list[tuple[str, str]]:
    stride = -(-len(captions) // _PICTURES)
    pairs = [(captions[name], thumbnail(locate(root, name))) for name in list(captions)[::stride]]
    return [(caption, picture) for caption, picture in pairs if picture]


def _compared(folder: Path, original: Record) -> list[dict[str, Any]]:
    if "compare.csv" not in original.outputs:
        return []
    return pd.read_csv(inside(folder, "compare.csv"))[["method", "stain", "accuracy", "seconds"]].to_dict("records")
