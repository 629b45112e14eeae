"""``predict``: apply a saved model to new images."""

from pathlib import Path

from histoshift.classification.predictor import Predictor
from histoshift.declaration import plain_settings
from histoshift.features.copies import copy_groups
from histoshift.features.embedding import Embedder, check_same_encoder
from histoshift.features.encoders import known_encoder, open_encoder
from histoshift.hardware import Hardware
from histoshift.io.files import StrPath
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.inputs import read_unlabelled
from histoshift.io.tables.severity import ClassOrder
from histoshift.results.browsing import Sources
from histoshift.results.predictions import write_duplicates, write_predictions
from histoshift.results.result import Result
from histoshift.runs.folder import new_run, read_run
from histoshift.runs.provenance import check_unseen, input_paths, record_inputs


def predict(
    run: StrPath,
    images: StrPath,
    out: StrPath,
    *,
    encoder: StrPath | None = None,
    mpp: float | None = None,
    positive: str | None = None,
    order: ClassOrder = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    cluster: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Classify ``images`` with the model in ``run``, with no source images and no refitting.

    ``encoder`` is needed only for images given to a model that was fitted on ``.npz`` features of local weights.
    """
    settings = plain_settings(locals())
    predictor, new = Predictor.load(run), read_unlabelled(images)
    predictor.severity = predictor.severity.changed(predictor.classes, positive, order)
    predictor.severity.require_order(predictor.classes, new.column("case"))
    with new_run(out, "predict", settings, input_paths(new, also=[run, encoder]), overwrite=overwrite) as output:
        if not isinstance(new, EmbeddedSet):
            weights = predictor.encoder if encoder is None else open_encoder(encoder)
            weights = weights or open_encoder(known_encoder(predictor.encoder_name, f"The model in {run}"))
            new = Embedder(weights, Hardware(device, precision, cache, cluster)).embed(
                new, predictor.tiling.for_new_images(mpp)
            )
        width = predictor.classifier.n_features_in_
        check_same_encoder(new, predictor.encoder_name, predictor.identity, width, f"the model in {run}")
        earlier = read_run(run)
        output.record["renames"] = earlier.get("renames", {})
        check_unseen(output, earlier.get("learnt_from", []), new)
        record_inputs(output, target=new)
        if (
            predictor.tiling.assumed
            and len(new.tiles.owner) > len(new)
            and not (predictor.tiling.microns and (mpp or predictor.tiling.mpp))
        ):
            output.warn(
                "The model was adapted to small images. Large ones with no scale were cut into tiles of the same "
                "size in pixels; if their magnification differs, run 'histoshift adapt' on them."
            )
        if predictor.screen.has_drifted(new.tiles):
            output.warn(
                "This batch has drifted from the images that the model was adapted to, as after a change of stain, "
                "lamp or objective. Run 'histoshift adapt' again with it as the target."
            )
        copies = copy_groups(new)
        write_duplicates(output, copies, target=new)
        return write_predictions(
            output, predictor, new, predictor.predict(new), copies[0], Sources.load(Path(run).expanduser())
        )
