"""Read a source and a target, and bring both to features of one encoder."""

import logging

from histoshift.catalog import DEFAULT_ENCODER, ENCODERS
from histoshift.errors import InputError, counted
from histoshift.io.files import StrPath
from histoshift.io.inputs import ImageSet, class_counts, read_labelled, read_unlabelled
from histoshift.io.labels import Renames
from histoshift.models.embedding import Embedder, Hardware, check_same_encoder
from histoshift.models.store import open_encoder
from histoshift.workflows.common import listed

log = logging.getLogger(__name__)


def read_sites(source: StrPath, target: StrPath, classes: Renames) -> tuple[ImageSet, ImageSet]:
    """The labelled source without its test rows, and the target without its labels. Both are announced."""
    labelled, unlabelled = read_labelled(source, classes), read_unlabelled(target)
    labelled = without_test_rows(labelled)
    log.info("Source: %s.", listed(class_counts(labelled)))
    log.info("Target: %s.", counted(len(unlabelled), "image"))
    return labelled, unlabelled


def without_test_rows(images: ImageSet) -> ImageSet:
    """The rows that a fit may see."""
    usable = images.column("split") != "test"
    if not usable.any():
        raise InputError(f"Every row of {images.origin} has the split 'test', which no fit uses. Mark some as 'train'.")
    return images.subset(usable)


def choose_embedder(sets: list[ImageSet], encoder: StrPath | None, hardware: Hardware) -> Embedder | None:
    """The encoder asked for, else that of an ``.npz`` among the inputs, else the default; if one is needed."""
    stored = [images for images in sets if images.features is not None]
    if encoder is None and len(stored) == len(sets):
        return None
    if encoder is None:
        encoder = known_encoder(stored[0].tiles.encoder, str(stored[0].origin)) if stored else DEFAULT_ENCODER
    embedder = Embedder(open_encoder(encoder), hardware)
    for images in stored:
        check_same_encoder(images, embedder.encoder.spec.name, embedder.identity, None, "--encoder")
    return embedder


def known_encoder(name: str, holder: str) -> str:
    """An encoder's name from someone's file, if it is safe to fetch weights by it: a file never chooses a path."""
    if name in ENCODERS or (name.startswith("timm/") and name.count("/") == 1 and ".." not in name):
        return name
    raise InputError(
        f"{holder} is made from features of '{name}'. To use it with images, give --encoder those weights."
    )


def embed_sites(embedder: Embedder | None, source: ImageSet, target: ImageSet) -> tuple[ImageSet, ImageSet]:
    """Both sets with features, which are checked to be of one kind."""
    if embedder is not None:
        source = embedder.embed(source)
        class_counts(source)
        target = embedder.embed(target)
    ours = source.tiles
    check_same_encoder(target, ours.encoder, ours.identity, ours.values.shape[1], str(source.origin))
    return source, target
