"""What ``finetune`` starts from: labelled images split by case, and pretrained weights."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from histoshift.catalog import DEFAULT_ARCHITECTURE, PAPER_ENCODER
from histoshift.classification.finetuning import split_images
from histoshift.classification.sites import require_classes
from histoshift.errors import InputError, listed
from histoshift.features.embedding import survey_images
from histoshift.features.encoders import open_encoder, stained
from histoshift.io.contents import short_hashes
from histoshift.io.files import StrPath
from histoshift.io.image_sets import EmbeddedSet, ImageSet
from histoshift.io.inputs import class_counts, read_labelled, with_cases, with_test_rows
from histoshift.io.tables.labels import Renames
from histoshift.metrics.groups import independent_groups
from histoshift.networks.alexnet import as_safetensors
from histoshift.networks.encoder_spec import Encoder
from histoshift.networks.weights import from_file
from histoshift.options import ImagesLike

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitData:
    """The labelled images of the last step.

    Attributes
    ----------
    images : EmbeddedSet
        Surveyed, with a ``split`` column. It is empty for an image that would leak between the parts.
    copies : ndarray
        A number shared by the images that are copies of each other.
    groups : ndarray
        A number shared by the images that are copies, or of one case.
    seen : list of str
        Short hashes of the images that the starting weights were trained on.
    """

    images: EmbeddedSet
    copies: np.ndarray
    groups: np.ndarray
    seen: list[str]

    def rows_in(self, *parts: str) -> np.ndarray:
        """Mark the images that are in any of these parts of the split."""
        return np.isin(self.images.column("split"), parts)

    @property
    def held_out(self) -> EmbeddedSet:
        """What no earlier step may train on."""
        return self.images.subset(self.rows_in("val", "test"))


def read_data(data: ImagesLike, test: ImagesLike | None, renames: Renames, case_pattern: str | None) -> ImageSet:
    """One set of the labelled ``data`` and of any ``test`` images, which are marked as such."""
    images = with_cases(read_labelled(data, renames), case_pattern)
    if test is None:
        return images

    test_images = with_cases(read_labelled(test, renames, strict=False), case_pattern)
    return with_test_rows(images, test_images)


def announce_classes(images: ImageSet) -> list[str]:
    """Log the size of each class, and return their names."""
    counts = class_counts(images)
    log.info("Classes: %s.", listed(counts))
    return list(counts)


def split_data(listed_images: ImageSet, seen: list[str], seed: int) -> SplitData:
    """Read and split the images. Test cases that the starting weights have ``seen`` are left out."""
    images, copies = split_images(survey_images(listed_images), seed)
    require_classes(images, list(class_counts(listed_images)))
    groups = independent_groups(images.column("case"), copies)

    parts = images.column("split")
    seen_groups = groups[np.isin(short_hashes(images), seen)]
    parts[np.isin(groups, seen_groups) & (parts == "test")] = ""
    if "test" not in parts:
        raise InputError(
            f"The weights given as --arch were trained on the test images of {images.origin}. Give others."
        )
    return SplitData(replace(images, table=images.table.assign(split=parts)), copies, groups, seen)


def starting_encoder(
    arch: StrPath | None, weights: StrPath | None, stain: str, reference: StrPath | None, *, paper: bool, scratch: Path
) -> Encoder:
    """The pretrained network. A file of ``weights`` is converted to safetensors under ``scratch``."""
    default = PAPER_ENCODER if paper else DEFAULT_ARCHITECTURE
    name = os.fspath(arch or default)
    if weights is None:
        return open_encoder(name, stain, reference)

    converted = as_safetensors(Path(weights).expanduser(), scratch / "start.safetensors")
    return stained(from_file(name, converted), stain, reference)
