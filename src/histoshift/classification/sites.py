"""Read a source and a target."""

import logging

from histoshift.errors import InputError, counted, listed, some
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import class_counts, read_labelled, read_unlabelled, without_test_rows
from histoshift.io.tables.labels import Renames
from histoshift.options import ImagesLike

log = logging.getLogger(__name__)


def read_sites(source: ImagesLike, target: ImagesLike, classes: Renames) -> tuple[ImageSet, ImageSet]:
    """The labelled source, and the target without its labels. Both are announced."""
    labelled = read_labelled(source, classes)
    unlabelled = read_unlabelled(target)
    announce(class_counts(without_test_rows(labelled)), unlabelled)
    return labelled, unlabelled


def announce(source_counts: dict[str, int], target: ImageSet) -> None:
    log.info("Source: %s.", listed(source_counts))
    log.info("Target: %s.", counted(len(target), "image"))


def require_classes(source: ImageSet, classes: list[str]) -> None:
    """Refuse a source that has lost every image of a class: the model could never call it."""
    if lacking := sorted(set(classes) - set(source.column("label"))):
        first = source.lost[source.lost["label"] == lacking[0]].iloc[-1]
        raise InputError(
            f"{source.origin} has no usable image of {some(lacking)}. {first['image']}: {first['reason']}."
        )
