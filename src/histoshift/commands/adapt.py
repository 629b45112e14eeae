"""``adapt``: classify one site's images from another site's labels."""

import logging
from collections.abc import Mapping

import numpy as np

from histoshift.catalog import DEFAULT_METHOD, METHODS, PAPER_ENCODER, is_paper, method_name
from histoshift.classification.fitting import Parameters, SitePair, make_estimator
from histoshift.classification.predictor import classify
from histoshift.classification.site_features import Stages
from histoshift.classification.sites import read_sites, require_classes
from histoshift.declaration import plain_settings
from histoshift.errors import InputError, SettingError, some
from histoshift.evaluation.truth import class_codes
from histoshift.features.scale import tiling_of
from histoshift.hardware import Hardware
from histoshift.io.contents import hash_images
from histoshift.io.files import StrPath
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import class_counts, read_labelled, without_test_rows
from histoshift.io.matching import Named, match_images
from histoshift.io.tables.labels import Renames, find_class, parse_renames
from histoshift.io.tables.severity import ClassOrder, Severity
from histoshift.methods import Adapter, RobustUDALSP, Unadapted
from histoshift.report.figures import sample_rows, site_map
from histoshift.results.browsing import Sources
from histoshift.results.predictions import record_training, write_duplicates, write_predictions
from histoshift.results.result import Result
from histoshift.results.tiles import sample_tiles
from histoshift.runs.folder import new_run
from histoshift.runs.provenance import check_unseen, input_paths, record_inputs, record_learnt, seen_by

log = logging.getLogger(__name__)
Prevalence = float | str | Mapping[str, float] | None


def adapt(
    source: StrPath,
    target: StrPath,
    out: StrPath,
    *,
    method: str | None = None,
    encoder: StrPath | None = None,
    preset: str | None = None,
    stain: str = "none",
    reference: StrPath | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    target_mpp: float | None = None,
    epochs: int | None = None,
    classes: Renames = None,
    positive: str | None = None,
    order: ClassOrder = None,
    prevalence: Prevalence = None,
    sensitivity: float | None = None,
    known: StrPath | None = None,
    params: Parameters = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    overwrite: bool = False,
) -> Result:
    """Fit on labelled ``source`` and unlabelled ``target``; write predictions, a model and a report to ``out``.

    The options are those of ``histoshift adapt``. The result's ``table`` is ``predictions.csv``.
    """
    settings = plain_settings(locals())
    paper = is_paper(preset)
    method = method_name(method or ("udalsp" if paper else DEFAULT_METHOD))
    deep = METHODS[method].deep
    if deep and params:
        raise SettingError(f"--params is for methods on features, not {method}. Use --epochs to shorten it.")
    if epochs is not None and not (deep or paper):
        raise SettingError(f"--epochs is for --preset paper and the deep methods. {method} trains no network.")
    classifier = Unadapted() if deep else make_estimator(method, params)
    labelled, unlabelled = read_sites(source, target, classes)
    classifier.check_size(len(without_test_rows(labelled)) + len(without_test_rows(unlabelled)))
    names = list(class_counts(without_test_rows(labelled)))
    severity = Severity.of(names, positive, order)
    severity.require_order(names, unlabelled.column("case"))
    positive = severity.positive
    if isinstance(classifier, RobustUDALSP):
        if positive is None and sensitivity is not None:
            raise SettingError(f"--sensitivity needs a class. Give --positive one of: {some(names, 20)}.")
        classifier.set_params(
            prevalence=_shares(prevalence, names, positive), sensitivity=sensitivity, positive=positive
        )
        classifier.check_settings(names)
    elif (prevalence, sensitivity, known) != (None, None, None):
        raise SettingError(f"--prevalence, --sensitivity and --known need --method robust, not {method}.")
    if known is not None:
        unlabelled = hash_images(unlabelled)
    given = _known_labels(known, unlabelled, names, parse_renames(classes)) if known is not None else {}
    inputs = input_paths(labelled, unlabelled, also=[known, encoder, reference])
    with new_run(out, "adapt", settings, inputs, overwrite=overwrite) as run:
        hardware = Hardware(device, precision, cache)
        stages = Stages(
            labelled,
            unlabelled,
            encoder,
            stain,
            reference,
            hardware,
            run.scratch,
            seed,
            epochs,
            mpp if source_mpp is None else source_mpp,
            mpp if target_mpp is None else target_mpp,
        )
        stage = stages.deep(method) if deep else stages.finetuned() if paper else stages.frozen()
        pair, head = stage.pair, stage.trained.head if stage.trained else None
        require_classes(pair.source, names)
        pair.given = np.array([given.get(name, "") for name in pair.target.table["image"]])
        run.record |= {"source_counts": class_counts(pair.source), "renames": parse_renames(classes)}
        record_inputs(run, source=pair.source, target=pair.target)
        seen = seen_by(encoder)
        check_unseen(run, seen, pair.target)
        record_learnt(run, pair.source, also=seen)
        log.info("Fitting %s.", method)
        fitted = head if head and (deep or method == "none") else pair.fit(classifier)
        predictor = pair.predictor(
            method, fitted, None if deep else head or pair.fit(Unadapted()), severity, stage.encoder
        )
        predictor.save(run.draft)
        before = stages.frozen(PAPER_ENCODER, whole=True).pair if deep else pair
        unadapted, table = predictor.unadapted or before.fit(Unadapted()), predictor.predict(pair.target)
        table["unadapted"] = classify(unadapted, before.target.tiles, severity)[0]
        figures: dict = {"site_map": _site_map(before, unadapted, pair, fitted)}
        figures |= record_training(run, stage.trained, stage.split) if stage.trained else {}
        run.record |= {"source_test_accuracy": stage.test_accuracy()} if stage.split else {}
        if len(pair.target.tiles.owner) + len(pair.labels) > len(pair.target) + len(pair.source):
            figures["samples"] = {"Source": sample_tiles(pair.source), "Target": sample_tiles(pair.target)}
        if stage.estimated_scale:
            run.record["scale_ratio"] = (pair.tiling.pixels or 0) / (
                tiling_of(pair.source.tiles, None).pixels or np.inf
            )
            run.warn(
                f"The target's scale was estimated: it was cut into tiles of {pair.tiling.pixels:.0f} pixels. "
                "Check the tiles side by side in the report, or give --source-mpp and --target-mpp."
            )
        write_duplicates(run, pair.copies, source=pair.source, target=pair.target)
        sources = Sources.of(pair.source) if pair.source.has_pixels else None
        return write_predictions(run, predictor, pair.target, table, pair.copies[1], sources, **figures)


def _shares(prevalence: Prevalence, classes: list[str], positive: str | None) -> dict[str, float] | None:
    """Read ``0.1``, ``10%`` or ``name=0.1,name=0.3``."""
    if prevalence is None:
        return None
    if not isinstance(prevalence, Mapping):
        text = str(prevalence)
        if "=" not in text and positive is None:
            raise SettingError(f"--prevalence needs class names, as in {classes[0]}=0.1, or give --positive.")
        pairs = [part.rpartition("=")[::2] for part in text.split(",")] if "=" in text else [(str(positive), text)]
    else:
        pairs = [(name, str(share)) for name, share in prevalence.items()]
    shares = {}
    for name, share in pairs:
        try:
            number = float(share.replace("%", "").replace(",", ".")) / (100 if "%" in share else 1)
        except ValueError as error:
            raise SettingError(f"Cannot read --prevalence '{share}'. Write it as 0.1, 10% or name=0.1.") from error
        shares[find_class(name, classes, "--prevalence")] = number
    return shares


def _known_labels(known: StrPath, target: ImageSet, classes: list[str], renames: dict[str, str]) -> dict[str, str]:
    """The supplied labels, by the target's names for the images."""
    labelled = read_labelled(known)
    labels, names = np.array(classes)[class_codes(labelled, classes, renames)], labelled.column("image")
    found = match_images(Named.of(labelled), Named.of(target))
    if (found < 0).any():
        raise InputError(f"{known} names images that are not in the target: {some(names[found < 0])}. Correct them.")
    if (held := (target.column("split")[found] == "test") | (labelled.column("split") == "test")).any():
        raise InputError(f"{known} labels test rows, which no fit may use: {some(names[held])}. Remove them.")
    blank = f" Passing over {len(labelled.skipped)} with no label." if labelled.skipped else ""
    log.info("Known target labels: %d.%s", len(found), blank)
    return dict(zip(target.column("image")[found].tolist(), labels.tolist(), strict=True))


def _site_map(before: SitePair, unadapted: Adapter, after: SitePair, adapted: Adapter) -> str:
    ours, theirs = sample_rows(len(after.labels)), sample_rows(len(after.target.tiles.values))
    truth, views = np.searchsorted(adapted.classes_, after.labels[ours]), []
    for pair, classifier in ((before, unadapted), (after, adapted)):
        features = np.vstack([pair.source.tiles.values[ours], pair.target.tiles.values[theirs]])
        scores = classifier.decision_function(features)
        views.append((features, np.r_[truth, scores[len(ours) :].argmax(axis=1)]))
    return site_map(adapted.classes_.tolist(), np.arange(len(scores)) >= len(ours), views[0], views[1], scores)
