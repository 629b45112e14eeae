"""``predict``: apply a saved model to new images."""

from pathlib import Path

from histoshift.catalog import METHODS
from histoshift.errors import counted
from histoshift.io.files import StrPath
from histoshift.io.inputs import ImageSet, read_unlabelled
from histoshift.io.runs import Run, new_run, read_run
from histoshift.io.sheets import write_table
from histoshift.models.embedding import Embedder, Hardware, check_same_encoder
from histoshift.models.predictor import Predictor
from histoshift.models.store import open_encoder
from histoshift.report.classification import write_classification_report
from histoshift.workflows.common import Result, finished, input_paths, listed, plain_settings, record_inputs
from histoshift.workflows.sites import known_encoder


def predict(
    run: StrPath,
    images: StrPath,
    out: StrPath,
    *,
    encoder: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    overwrite: bool = False,
) -> Result:
    """Classify ``images`` with the model in ``run``, with no source images and no refitting.

    ``encoder`` is needed only for images given to a model that was fitted on ``.npz`` features of local weights.
    """
    settings = plain_settings(locals())
    predictor, new = Predictor.load(run), read_unlabelled(images)
    with new_run(out, "predict", settings, [Path(run), *input_paths(new)], overwrite=overwrite) as output:
        if new.features is None:
            weights = predictor.encoder if encoder is None else open_encoder(encoder)
            weights = weights or open_encoder(known_encoder(predictor.encoder_name, f"The model in {run}"))
            new = Embedder(weights, Hardware(device, precision, cache)).embed(new)
        width = predictor.classifier.n_features_in_
        check_same_encoder(new, predictor.encoder_name, predictor.identity, width, f"the model in {run}")
        output.record["renames"] = read_run(run).get("renames", {})
        record_inputs(output, target=new)
        return write_predictions(output, predictor, new)


def write_predictions(run: Run, predictor: Predictor, images: ImageSet, site_map: str = "") -> Result:
    """Classify an embedded set, and write the tables and the report."""
    table = predictor.predict(images)
    licence = predictor.encoder.spec.licence if predictor.encoder else "not stated"
    run.record |= {
        "classes": predictor.classes,
        "method_title": METHODS[predictor.method].title,
        "encoder": {"name": predictor.encoder_name, "identity": predictor.identity, "licence": licence},
    }
    write_table(run.stage / "predictions.csv", table)
    write_classification_report(run.stage, run.record, images, table, site_map)
    counts = {name: int((table["label"] == name).sum()) for name in predictor.classes}
    changed = int((table["label"] != table["unadapted"]).sum())
    lines = [f"Classified {counted(len(table), 'image')}: {listed(counts)}."]
    if len(table) == 1:
        label = table["label"][0]
        lines = [f"{table['image'][0]}: {label} (probability {table[f'p_{label}'][0]:.3f})."]
    return finished(run, table, *lines, f"The unadapted model disagrees on {counted(changed, 'image')}.")
