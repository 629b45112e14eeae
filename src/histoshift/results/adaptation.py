"""What ``adapt`` writes beyond the calls: the model, its record, and the two sites side by side."""

from dataclasses import replace
from typing import Any

import numpy as np

from histoshift.classification.adaptation import Adapted
from histoshift.classification.site_features import EmbeddedSites
from histoshift.classification.storage import save_predictor
from histoshift.features.scale import tiling_of
from histoshift.io.inputs import class_counts
from histoshift.report.figures import sample_rows, site_map
from histoshift.results.browsing import Sources
from histoshift.results.predictions import Calls, with_estimates, write_classifier, write_duplicates, write_findings
from histoshift.results.tiles import sample_tiles
from histoshift.results.training import write_training
from histoshift.runs.folder import Run
from histoshift.runs.provenance import learnt_from, warn_if_seen, write_inputs
from histoshift.runs.records import AdaptRecord


def write_adapted(run: Run, adapted: Adapted, renames: dict[str, str], seen_before: list[str]) -> list[str]:
    """Write the whole run, and return its summary. ``seen_before`` has the images that the encoder learnt from."""
    sites = adapted.sites
    source, target = sites.pair.source, sites.pair.target
    calls = Calls(adapted.predictor, target, adapted.table, sites.pair.copies[1])
    save_predictor(adapted.predictor, run.draft)

    inputs = write_inputs(run, source=source, target=target)
    seen = warn_if_seen(run, seen_before, target)
    training = write_training(run, sites.trained, sites.split) if sites.trained else None
    scale_ratio = _warn_of_estimated_scale(run, sites)
    distinct = write_duplicates(run, sites.pair.copies, source=source, target=target)

    shared = write_classifier(run, adapted.predictor, adapted.table, distinct, inputs)
    shared = replace(shared, renames=renames, learnt_from=learnt_from(source, also=seen_before), seen=seen)
    record = AdaptRecord(
        **vars(with_estimates(shared, calls)),
        source_counts=class_counts(source),
        schedule=training.schedule if training else None,
        split=training.split if training else None,
        source_test_accuracy=sites.test_accuracy(),
        scale_ratio=scale_ratio,
    )

    figures = _site_figures(adapted) | ({"curves": training.curves} if training else {})
    sources = Sources.of(source) if source.has_pixels else None
    return write_findings(run, run.describe(record), calls, sources, figures)


def _site_figures(adapted: Adapted) -> dict[str, Any]:
    """The map of both sites and, if either was cut into tiles, some tiles of each."""
    pair = adapted.sites.pair
    figures: dict[str, Any] = {"site_map": _site_map(adapted)}
    if any(len(site.tiles.owner) > len(site) for site in (pair.source, pair.target)):
        figures["samples"] = {"Source": sample_tiles(pair.source), "Target": sample_tiles(pair.target)}
    return figures


def _warn_of_estimated_scale(run: Run, sites: EmbeddedSites) -> float | None:
    """If the target's scale was estimated, say so, and return the side of its tiles over the source's."""
    if not sites.estimated_scale:
        return None
    side = sites.pair.tiling.pixels or 0
    run.warn(
        f"The target's scale was estimated: it was cut into tiles of {side:.0f} pixels. "
        "Check the tiles side by side in the report, or give --source-mpp and --target-mpp."
    )
    return side / (tiling_of(sites.pair.source.tiles, None).pixels or np.inf)


def _site_map(adapted: Adapted) -> str:
    after = adapted.sites.pair
    classes = adapted.predictor.classes
    source_rows = sample_rows(len(after.labels))
    target_rows = sample_rows(len(after.target.tiles.values))
    labels = np.searchsorted(classes, after.labels[source_rows])
    in_target = np.arange(len(source_rows) + len(target_rows)) >= len(source_rows)

    views = []
    for pair, classifier in ((adapted.before, adapted.unadapted), (after, adapted.predictor.classifier)):
        features = np.vstack([pair.source.tiles.values[source_rows], pair.target.tiles.values[target_rows]])
        scores = classifier.decision_function(features)
        views.append((features, np.r_[labels, scores[in_target].argmax(axis=1)]))
    return site_map(classes, in_target, views[0], views[1], scores)
