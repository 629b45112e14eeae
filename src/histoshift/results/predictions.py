"""The tables, the record and the summary of a classifier's calls."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from histoshift.catalog import METHODS
from histoshift.classification.cases import case_table
from histoshift.classification.predictor import Predictor
from histoshift.classification.unfamiliar import POOR
from histoshift.errors import counted, listed, some
from histoshift.evaluation.verdict import changed_calls
from histoshift.features.copies import duplicates_table
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.sheets import write_table
from histoshift.methods import Ability
from histoshift.methods.resemblance import DOUBTFUL, FOREIGN
from histoshift.metrics.calibration import SURE, prevalence_interval
from histoshift.metrics.groups import independent_groups
from histoshift.report.classification import write_classification_report
from histoshift.report.figures import margin_histogram, sample_rows
from histoshift.results.browsing import Sources, write_browsing
from histoshift.results.tiles import write_tiles
from histoshift.runs.folder import Run
from histoshift.runs.provenance import calls_hash
from histoshift.runs.records import ClassifierRecord, EncoderFacts, Graph, Input, OperatingPoint, PredictRecord

#: An interval of prevalence that is wider than this says nothing.
_WIDEST_INTERVAL = 0.5


@dataclass(frozen=True)
class Calls:
    """The ``table`` that a ``predictor`` made of some ``images``, and each image's group of ``copies``."""

    predictor: Predictor
    images: EmbeddedSet
    table: pd.DataFrame
    copies: np.ndarray

    @property
    def tiled(self) -> bool:
        return len(self.images.tiles.owner) > len(self.images)


def write_duplicates(run: Run, copies: list[np.ndarray], **sets: EmbeddedSet) -> dict[str, int]:
    """Write ``duplicates.csv``, and warn of images that are at both sites. Return each set's distinct images."""
    table = duplicates_table(sets, copies)
    write_table(run.draft / "duplicates.csv", table)

    in_source = table["group"].isin(table["group"][table["input"] == "source"])
    shared = table[(table["input"] == "target") & in_source]
    if len(shared):
        run.warn(
            f"The source also has {counted(len(shared), 'target image')}, or a turned copy "
            f"({some(shared['image'], 3)}). Scores on these say nothing of a new site; duplicates.csv lists them."
        )
    return {role: len(np.unique(groups)) for role, groups in zip(sets, copies, strict=True)}


def write_classifier(
    run: Run, predictor: Predictor, table: pd.DataFrame, distinct: dict[str, int], inputs: dict[str, Input]
) -> ClassifierRecord:
    """Write ``predictions.csv``, and return what every run that has one records."""
    write_table(run.draft / "predictions.csv", table)

    licence = predictor.encoder.spec.licence if predictor.encoder else "not stated"
    return ClassifierRecord(
        inputs=inputs,
        classes=predictor.classes,
        encoder=EncoderFacts(name=predictor.encoder_name, identity=predictor.identity, licence=licence),
        positive=predictor.severity.positive,
        ranks=predictor.severity.ranks,
        tiling=predictor.tiling.to_stored(),
        method_title=METHODS[predictor.method].title,
        unadapted_title=_unadapted_title(predictor),
        distinct=distinct,
        calls=calls_hash(table),
    )


def with_estimates(record: ClassifierRecord, calls: Calls) -> PredictRecord:
    """Add the prevalence and the operating point, which only calibrated probabilities can support."""
    model: Any = calls.predictor.classifier
    if Ability.CALIBRATION not in model.supports:
        return PredictRecord(**vars(record))

    point = None
    if model.sensitivity is not None:
        threshold = min(model.threshold_, 0.5) if calls.tiled else model.threshold_
        point = OperatingPoint(sensitivity=model.sensitivity, threshold=threshold, positives=model.expected_positives_)
    return PredictRecord(
        **vars(record),
        prevalence=None if record.verdict and record.verdict.level == "do-not-use" else _prevalence(calls),
        given_prevalence=model.prevalence,
        operating_point=point,
        graph=Graph(nodes=len(model.nodes_), sampled=bool(model.sampled_)),
    )


def write_findings(
    run: Run, record: PredictRecord, calls: Calls, sources: Sources | None, figures: dict[str, Any]
) -> list[str]:
    """Write the cases, the tiles, the viewer's tables and the report. Return the lines of the summary."""
    _warn_of_doubts(run, calls)
    cases = _write_cases(run, calls)

    by_tile = calls.predictor.classifier.predict_proba(calls.images.tiles.values) if calls.tiled else None
    write_browsing(run, calls.predictor.classifier, sources, calls.images, calls.table, calls.copies, by_tile)
    heat_maps = [] if by_tile is None else write_tiles(run, calls.predictor, calls.images, by_tile)

    figures = figures | {"heat_maps": heat_maps, "margins": _margins(calls), "resemblance": _resemblance(calls)}
    write_classification_report(run.draft, record, calls.images, calls.table, cases, figures)
    return _summary(record, calls.table, cases)


def _margins(calls: Calls) -> str | None:
    """For two classes, a chart of where the unadapted model's scores lie, and where this model divides them."""
    predictor = calls.predictor
    if predictor.unadapted is None or len(predictor.classes) != 2:
        return None

    rows = calls.images.tiles.values[sample_rows(len(calls.images.tiles.values))]
    scores = predictor.unadapted.decision_function(rows)
    probabilities = predictor.classifier.predict_proba(rows)
    called = np.searchsorted(predictor.classes, predictor.classifier.decide(probabilities))
    sure = probabilities[np.arange(len(rows)), called] >= SURE
    return margin_histogram(predictor.classes, scores[:, 1] - scores[:, 0], called, sure)


def _resemblance(calls: Calls) -> dict[str, float] | None:
    value = calls.predictor.resemblance
    return None if np.isnan(value) else {"value": value, "doubtful": DOUBTFUL, "foreign": FOREIGN}


def _unadapted_title(predictor: Predictor) -> str:
    if predictor.unadapted is not None and not predictor.unadapted.get_params():
        return "the fine-tuned network's own head"
    return "logistic regression (C = 0.01) on the starting encoder's features"


def _prevalence(calls: Calls) -> dict[str, Any] | None:
    """Each class's share with its interval, unless that would say nothing."""
    classes = calls.predictor.classes
    with_tissue = ~calls.table["reason"].isin(POOR).to_numpy()
    if with_tissue.sum() < 2 or calls.predictor.unlike_source:
        return None

    probabilities = calls.table[[f"p_{name}" for name in classes]].to_numpy()
    groups = independent_groups(calls.images.column("case"), calls.copies)
    shares = prevalence_interval(probabilities[with_tissue], groups[with_tissue])
    if any(share["high"] - share["low"] > _WIDEST_INTERVAL for share in shares):
        return None
    return dict(zip(classes, shares, strict=True))


def _warn_of_doubts(run: Run, calls: Calls) -> None:
    if calls.tiled and calls.predictor.severity.ranks is None and not calls.predictor.levels.any():
        run.warn(
            "No class is known to be the disease, so each image is called by most of its tiles, and a small focus "
            "does not count. If it should, give --positive or --order."
        )


def _write_cases(run: Run, calls: Calls) -> pd.DataFrame | None:
    images = calls.images
    if not any(images.column("case")) and not any(images.lost.get("case", [])):
        return None

    table = calls.table.assign(case=images.column("case"))
    cases = case_table(table, images.lost, calls.predictor.classes, calls.predictor.levels)
    write_table(run.draft / "cases.csv", cases)

    if short := cases["case"][cases["incomplete"] != ""].tolist():
        run.warn(f"Incomplete, as an image was skipped: {counted(len(short), 'case')} ({some(short)}).")
    if loose := table["image"][table["case"] == ""].tolist():
        run.warn(f"cases.csv leaves out {counted(len(loose), 'image')} with an empty case: {some(loose, 3)}.")
    return cases


def _summary(record: PredictRecord, table: pd.DataFrame, cases: pd.DataFrame | None) -> list[str]:
    if len(table) == 1:
        label = table["label"][0]
        lines = [f"{table['image'][0]}: {label} (probability {table[f'p_{label}'][0]:.3f})."]
    else:
        lines = [f"Classified {counted(len(table), 'image')}: {_counts(table['label'], record.classes)}."]

    if point := record.operating_point:
        lines.append(
            f"For {point.sensitivity:.1%} sensitivity, {record.positive} is called from p = {point.threshold:.3f}."
        )
    if record.graph and not record.prevalence and len(table) > 1:
        lines.append("The prevalence cannot be estimated from these calls.")
    if record.prevalence and record.positive:
        share = "{value:.1%} (95% interval {low:.1%} to {high:.1%})".format_map(record.prevalence[record.positive])
        lines.append(f"Estimated prevalence of {record.positive}: {share}.")

    lines.append(f"To look at by eye: {_counts(table['flag'], ['uncertain', 'unfamiliar'])}.")
    if any(table["unadapted"]):
        lines.append(f"The unadapted model disagrees on {counted(changed_calls(table), 'image')}.")
    if cases is not None:
        lines.append(f"Cases: {_counts(cases['label'], record.classes)}.")
    return lines


def _counts(cells: pd.Series, names: list[str]) -> str:
    return listed({name: int((cells == name).sum()) for name in names})
