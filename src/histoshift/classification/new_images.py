"""Embed new images as a saved model needs them, and say how they differ from those that it was adapted to."""

from dataclasses import dataclass

import numpy as np

from histoshift.classification.predictor import Predictor
from histoshift.classification.target_site import resemblance_of
from histoshift.classification.unfamiliar import LEAST_BATCH
from histoshift.errors import InputError
from histoshift.features.embedding import Embedder, check_same_encoder
from histoshift.features.encoders import known_encoder, open_encoder
from histoshift.features.tiles import Tiling
from histoshift.hardware import Hardware
from histoshift.io.feature_files import Features
from histoshift.io.image_sets import EmbeddedSet, ImageSet
from histoshift.methods.resemblance import DOUBTFUL, FOREIGN
from histoshift.metrics.groups import independent_groups
from histoshift.networks.weights import Encoder
from histoshift.options import EncoderLike

_UNKNOWN_SCALE = (
    "The model was adapted to small images. Large ones with no scale were cut into tiles of the same "
    "size in pixels; if their magnification differs, run 'histoshift adapt' on them."
)
_OTHER_TISSUE = (
    "This batch is unlike the model's source, and may be other tissue. Do not use these calls until someone has "
    "looked at the images."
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

    @property
    def other_tissue(self) -> bool:
        """Whether it may be other tissue than the source."""
        return _OTHER_TISSUE in self.warnings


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
        embedder = Embedder(encoder_for(predictor, holder, encoder), hardware)
        images = embedder.embed(images, predictor.tiling.for_new_images(mpp))
    require_model_features(predictor, holder, images)
    return images


def encoder_for(predictor: Predictor, holder: str, encoder: EncoderLike | None) -> Encoder:
    """The weights that make a model's features. An ``encoder`` that is given must be those."""
    if encoder is None:
        return predictor.encoder or open_encoder(known_encoder(predictor.encoder_name, f"The model in {holder}"))

    weights = open_encoder(encoder)
    if predictor.identity not in ("", weights.spec.identity):
        detail = " with other weights or settings" if weights.spec.name == predictor.encoder_name else ""
        raise InputError(
            f"--encoder is '{weights.spec.name}', but the model in {holder} uses '{predictor.encoder_name}'{detail}. "
            "Give the same encoder or none, or adapt from the source's images."
        )
    return weights


def require_model_features(predictor: Predictor, holder: str, images: EmbeddedSet) -> None:
    width = predictor.classifier.n_features_in_
    check_same_encoder(images, predictor.encoder_name, predictor.identity, width, f"the model in {holder}")


def check_batch(predictor: Predictor, images: EmbeddedSet, copies: np.ndarray, mpp: float | None) -> BatchCheck:
    """Judge a batch as a whole. ``copies`` has each image's group of near-duplicates. No image's answer changes."""
    groups = independent_groups(images.column("case"), copies)
    drifted = predictor.unfamiliar.has_drifted(images.tiles, groups)
    resemblance = _resemblance(predictor, images.tiles, copies, groups)

    vouched_for = predictor.vouched_for and resemblance >= FOREIGN and not drifted
    if resemblance < DOUBTFUL and not vouched_for:
        return BatchCheck(resemblance, drifted=False, warnings=[_OTHER_TISSUE])

    warnings = [_UNKNOWN_SCALE] if _cut_blindly(predictor.tiling, images, mpp) else []
    if drifted:
        warnings.append(_DRIFTED)
    return BatchCheck(resemblance, drifted, warnings)


def _resemblance(predictor: Predictor, tiles: Features, copies: np.ndarray, groups: np.ndarray) -> float:
    """How like the source a batch is.

    One case varies in fewer ways than its site, and so scores lower. A batch that lies among the images adapted to is
    therefore given their resemblance, unless it has cases enough to be plainly foreign.
    """
    if predictor.source is None:
        return np.nan

    own = resemblance_of(tiles, copies, predictor.source, predictor.unfamiliar)
    plainly_foreign = own < FOREIGN and len(np.unique(groups)) >= LEAST_BATCH
    if np.isnan(own) or plainly_foreign or predictor.unfamiliar.lies_beyond(tiles, groups):
        return own
    return float(np.fmax(own, predictor.resemblance))


def _cut_blindly(tiling: Tiling, images: EmbeddedSet, mpp: float | None) -> bool:
    """Whether large images were cut to the size of the small ones that the model knows, with no scale to go by."""
    was_cut = len(images.tiles.owner) > len(images)
    has_scale = tiling.microns and (mpp or tiling.mpp)
    return tiling.assumed and was_cut and not has_scale
