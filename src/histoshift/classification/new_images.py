"""Embed new images as a saved model needs them, and say how they differ from those that it was adapted to."""

from histoshift.classification.predictor import Predictor
from histoshift.features.embedding import Embedder, check_same_encoder
from histoshift.features.encoders import known_encoder, open_encoder
from histoshift.hardware import Hardware
from histoshift.io.image_sets import EmbeddedSet, ImageSet
from histoshift.options import EncoderLike


def embed_for(
    predictor: Predictor,
    holder: str,
    images: ImageSet,
    encoder: EncoderLike | None,
    mpp: float | None,
    hardware: Hardware,
) -> EmbeddedSet:
    """``holder`` is the model's run, for messages. ``encoder`` stands in for weights that the model lacks."""
    if not isinstance(images, EmbeddedSet):
        weights = predictor.encoder if encoder is None else open_encoder(encoder)
        weights = weights or open_encoder(known_encoder(predictor.encoder_name, f"The model in {holder}"))
        images = Embedder(weights, hardware).embed(images, predictor.tiling.for_new_images(mpp))

    width = predictor.classifier.n_features_in_
    check_same_encoder(images, predictor.encoder_name, predictor.identity, width, f"the model in {holder}")
    return images


def differences(predictor: Predictor, images: EmbeddedSet, mpp: float | None) -> list[str]:
    """Warnings about a batch whose scale or look is not the one that the model knows."""
    tiling = predictor.tiling
    was_cut = len(images.tiles.owner) > len(images)
    has_scale = tiling.microns and (mpp or tiling.mpp)

    warnings = []
    if tiling.assumed and was_cut and not has_scale:
        warnings.append(
            "The model was adapted to small images. Large ones with no scale were cut into tiles of the same "
            "size in pixels; if their magnification differs, run 'histoshift adapt' on them."
        )
    if predictor.unfamiliar.has_drifted(images.tiles):
        warnings.append(
            "This batch has drifted from the images that the model was adapted to, as after a change of stain, "
            "lamp or objective. Run 'histoshift adapt' again with it as the target."
        )
    return warnings
