"""``adapt``: classify one site's images from another site's labels."""

import logging
from collections.abc import Mapping

import numpy as np

from histoshift import methods
from histoshift.catalog import DEFAULT_METHOD, METHODS, method_name
from histoshift.errors import SettingError, unknown
from histoshift.io.files import StrPath
from histoshift.io.inputs import ImageSet, class_counts
from histoshift.io.labels import Renames, parse_renames
from histoshift.io.runs import new_run
from histoshift.methods import Adapter, Unadapted
from histoshift.models.embedding import Hardware
from histoshift.models.predictor import Predictor
from histoshift.report.figures import sample_rows, site_map
from histoshift.workflows.common import Result, input_paths, plain_settings, record_inputs
from histoshift.workflows.predict import write_predictions
from histoshift.workflows.sites import choose_embedder, embed_sites, read_sites, without_test_rows

log = logging.getLogger(__name__)
Parameters = str | Mapping[str, float] | None


def adapt(
    source: StrPath,
    target: StrPath,
    out: StrPath,
    *,
    method: str = DEFAULT_METHOD,
    encoder: StrPath | None = None,
    classes: Renames = None,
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
    method = method_name(method)
    classifier = make_estimator(method, params)
    labelled, unlabelled = read_sites(source, target, classes)
    classifier.check_size(len(labelled) + len(without_test_rows(unlabelled)))
    with new_run(out, "adapt", settings, input_paths(labelled, unlabelled), overwrite=overwrite) as run:
        embedder = choose_embedder([labelled, unlabelled], encoder, Hardware(device, precision, cache))
        labelled, unlabelled = embed_sites(embedder, labelled, unlabelled)
        run.record |= {"source_counts": class_counts(labelled), "renames": parse_renames(classes)}
        record_inputs(run, source=labelled, target=unlabelled)
        log.info("Fitting %s.", method)
        tiles = labelled.tiles
        data = {"X": tiles.values, "y": labelled.column("label")[tiles.owner]}
        data["X_target"] = without_test_rows(unlabelled).tiles.values
        made_by = tiles.encoder, tiles.identity, embedder.encoder if embedder else None
        predictor = Predictor(method, classifier.fit(**data), Unadapted().fit(**data), *made_by)
        predictor.save(run.stage)
        return write_predictions(run, predictor, unlabelled, _site_map(predictor, labelled, unlabelled))


def make_estimator(method: str, params: Parameters = None) -> Adapter:
    """A method's estimator, with any of its numeric parameters set from ``name=value,...``."""
    estimator = getattr(methods, METHODS[method].estimator)()
    defaults = estimator.get_params()
    pairs = (
        [pair.partition("=")[::2] for pair in params.split(",")] if isinstance(params, str) else (params or {}).items()
    )
    for name, value in pairs:
        name = "lam" if name.strip() == "lambda" else name.strip()
        if name not in defaults:
            raise unknown(f"parameter of {method}", name, defaults)
        try:
            number = float(value)
            estimator.set_params(**{name: type(defaults[name])(number)})
        except (ValueError, OverflowError) as error:
            raise SettingError(f"--params gives '{value}' for {name}. Write it as name=number,name=number.") from error
    return estimator


def _site_map(predictor: Predictor, source: ImageSet, target: ImageSet) -> str:
    chosen = sample_rows(len(source.tiles.values))
    known, unknown = source.tiles.values[chosen], target.tiles.values[sample_rows(len(target.tiles.values))]
    truth = np.searchsorted(predictor.classes, source.column("label")[source.tiles.owner[chosen]])
    features = np.vstack([known, unknown])
    scores = predictor.classifier.decision_function(features)
    before = np.r_[truth, predictor.unadapted.decision_function(unknown).argmax(axis=1)]
    after = np.r_[truth, scores[len(known) :].argmax(axis=1)]
    return site_map(predictor.classes, features, np.arange(len(features)) >= len(known), (before, after), scores)
