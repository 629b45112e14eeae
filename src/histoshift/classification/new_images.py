"""Embed new images as a saved model needs them, and say how they differ from those that it was adapted to."""

from dataclasses import dataclass

import numpy as np

from histoshift.classification.predictor import Predictor
from histoshift.features.embedding import Embedder, check_same_encoder
from histoshift.features.encoders import known_encoder, open_encoder
from histoshift.features.tiles import Tiling
from histoshift.hardware import Hardware
from histoshift.io.image_sets import EmbeddedSet, ImageSet
from histoshift.metrics.groups import independent_groups
from histoshift.options import EncoderLike

_UNKNOWN_SCALE = (
    "The model was adapted to small images. Large ones with no scale were cut into tiles of the same "
    "size in pixels; if their magnification differs, run 'histoshift adapt' on them."
)
_DRIFTED = (
    "This batch has drifted from the images that the model was adapted to. Check that it is not other tissue. "
    "After a change of stain, lamp or objective, run 'histoshift adapt' again with it as the target."
)


@dataclass(frozen=True)
class BatchCheck:
    """How a batch of new images compares with what a model knows.

    Attributes
    ----------
    resemblance : float
        To the model's source, from about 0 to 1. It is NaN if the batch is too small, or the model has no summary.
    drifted : bool
        Whether it looks unlike the images that the model was adapted to. Other tissue does not count as drift.
    warnings : list of str
        Sentences for the user.
    """

    resemblance: float
    drifted: bool
    warnings: list[str]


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


def check_batch(predictor: Predictor, images: EmbeddedSet, copies: np.ndarray, mpp: float | None) -> BatchCheck:
    """Judge a batch as a whole. ``copies`` has each image's group of near-duplicates. No image's answer changes."""
    groups = independent_groups(images.column("case"), copies)
    drifted = predictor.unfamiliar.has_drifted(images.tiles, groups)

    warnings = [_UNKNOWN_SCALE] if _cut_blindly(predictor.tiling, images, mpp) else []
    if drifted:
        warnings.append(_DRIFTED)
    return BatchCheck(np.nan, drifted, warnings)


def _cut_blindly(tiling: Tiling, images: EmbeddedSet, mpp: float | None) -> bool:
    """Whether large images were cut to the size of the small ones that the model knows, with no scale to go by."""
    was_cut = len(images.tiles.owner) > len(images)
    has_scale = tiling.microns and (mpp or tiling.mpp)
    return tiling.assumed and was_cut and not has_scale
