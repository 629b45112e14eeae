"""What ``adapt`` writes beyond the calls: the model, its record, and the two sites side by side."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from histoshift.classification.adaptation import Adapted
from histoshift.classification.earlier_run import EarlierRun
from histoshift.classification.new_classes import new_classes_warning
from histoshift.classification.site_features import EmbeddedSites
from histoshift.classification.storage import save_predictor
from histoshift.errors import some
from histoshift.evaluation.verdict import adapted_verdict
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.inputs import class_counts
from histoshift.results.browsing import Sources
from histoshift.results.predictions import Calls, with_estimates, write_classifier, write_duplicates, write_findings
from histoshift.results.tiles import sample_tiles
from histoshift.results.training import write_training
from histoshift.runs.folder import Run
from histoshift.runs.provenance import learnt_from, warn_if_seen, write_inputs
from histoshift.runs.records import AdaptRecord, Input

_SITES_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class _Provenance:
    """What a run says of its inputs. Most fields are those of ``AdaptRecord``.

    ``training`` has that record's fields about a trained network, and ``sources`` the images for the viewer.
    """

    inputs: dict[str, Input]
    distinct: dict[str, int]
    renames: dict[str, str]
    learnt_from: list[str]
    seen: str | None
    source_counts: dict[str, int]
    left_out_sites: dict[str, float]
    sources: Sources | None
    figures: dict[str, Any]
    training: dict[str, Any] = field(default_factory=dict)


def write_adapted(
    run: Run, adapted: Adapted, sites: EmbeddedSites, renames: dict[str, str], seen_before: list[str]
) -> list[str]:
    """Write a run that had the source's images, and return its summary.

    ``seen_before`` has the images that the encoder learnt from.
    """
    pair = sites.pair
    provenance = _Provenance(
        inputs=write_inputs(run, source=pair.source, target=pair.target),
        seen=warn_if_seen(run, seen_before, pair.target),
        distinct=write_duplicates(run, pair.copies, source=pair.source, target=pair.target),
        renames=renames,
        learnt_from=learnt_from(pair.source, also=seen_before),
        source_counts=class_counts(pair.source),
        left_out_sites=pair.summary.site_accuracies,
        sources=Sources.of(pair.source) if pair.source.has_pixels else None,
        figures=_samples(Source=pair.source, Target=pair.target),
    )

    if sites.trained:
        training = write_training(run, sites.trained, sites.split)
        facts = {"schedule": training.schedule, "split": training.split, "source_test_accuracy": sites.test_accuracy()}
        provenance = replace(provenance, training=facts, figures=provenance.figures | {"curves": training.curves})
    return _write(run, adapted, provenance)


def write_refitted(run: Run, adapted: Adapted, earlier: EarlierRun, renames: dict[str, str]) -> list[str]:
    """Write a run that had an ``earlier`` one in place of its source, and return its summary."""
    target = adapted.site.images
    record = earlier.record
    provenance = _Provenance(
        inputs=record.inputs | write_inputs(run, target=target),
        seen=warn_if_seen(run, record.learnt_from, target),
        distinct=write_duplicates(run, [adapted.site.copies], target=target),
        renames=renames,
        learnt_from=record.learnt_from,
        source_counts=earlier.source_counts,
        left_out_sites=record.left_out_sites if isinstance(record, AdaptRecord) else {},
        sources=Sources.load(earlier.folder),
        figures=_samples(Target=target),
    )
    return _write(run, adapted, provenance)


def _write(run: Run, adapted: Adapted, provenance: _Provenance) -> list[str]:
    predictor = adapted.predictor
    calls = Calls(predictor, adapted.site.images, adapted.table, adapted.site.copies)
    save_predictor(predictor, run.draft)

    if added := [name for name in predictor.classes if name not in provenance.source_counts]:
        run.warn(new_classes_warning(added, predictor.classes, predictor.severity))

    shared = write_classifier(run, predictor, adapted.table, provenance.distinct, provenance.inputs)
    shared = replace(shared, renames=provenance.renames, learnt_from=provenance.learnt_from, seen=provenance.seen)
    shared = replace(shared, verdict=adapted_verdict(predictor, calls.images, calls.table))
    record = AdaptRecord(
        **vars(with_estimates(shared, calls)),
        **provenance.training,
        source_counts={name: provenance.source_counts.get(name, 0) for name in predictor.classes},
        left_out_sites=provenance.left_out_sites,
        scale_ratio=_warn_of_estimated_scale(run, adapted),
        target_tiling=adapted.cut.to_stored() if adapted.cut else None,
    )

    summary = write_findings(run, run.describe(record), calls, provenance.sources, provenance.figures)
    return summary + _left_out_summary(provenance.left_out_sites)


def _samples(**sites: EmbeddedSet) -> dict[str, Any]:
    """If any site was cut into tiles, some tiles of each, by its title."""
    if not any(len(images.tiles.owner) > len(images) for images in sites.values()):
        return {}
    return {"samples": {title: sample_tiles(images) for title, images in sites.items()}}


def _warn_of_estimated_scale(run: Run, adapted: Adapted) -> float | None:
    """If the target's scale was estimated, say so, and return the side of its tiles over the source's."""
    if not adapted.estimated_scale:
        return None
    side = adapted.predictor.tiling.pixels or 0
    run.warn(
        f"The target's scale was estimated: it was cut into tiles of {side:.0f} pixels. "
        "Check the tiles side by side in the report, or give --source-mpp and --target-mpp."
    )
    return side / (adapted.source_side or np.inf)


def _left_out_summary(accuracies: dict[str, float]) -> list[str]:
    if not accuracies:
        return []
    worst_first = sorted(accuracies, key=accuracies.__getitem__)
    sites = some((f"{site} {accuracies[site]:.1%}" for site in worst_first), _SITES_SHOWN)
    mean = np.mean(list(accuracies.values()))
    return [f"Balanced accuracy with each source site left out, unadapted: {mean:.1%} on average ({sites})."]
