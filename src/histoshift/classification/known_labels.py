"""The few labels of the target that the user supplies on purpose."""

import logging

import numpy as np

from histoshift.errors import InputError, some
from histoshift.io.image_sets import HashedSet, ImageSet
from histoshift.io.inputs import class_codes
from histoshift.io.matching import Named, match_images

log = logging.getLogger(__name__)


def known_labels(sheet: ImageSet, target: HashedSet, classes: list[str], renames: dict[str, str]) -> dict[str, str]:
    """The labels in ``sheet``, by the target's names for the images."""
    labels = np.array(classes)[class_codes(sheet, classes, renames)]
    names = sheet.column("image")

    found = match_images(Named.of(sheet), Named.of(target))
    if (found < 0).any():
        strangers = some(names[found < 0])
        raise InputError(f"{sheet.origin} names images that are not in the target: {strangers}. Correct them.")

    held = (target.column("split")[found] == "test") | (sheet.column("split") == "test")
    if held.any():
        raise InputError(f"{sheet.origin} labels test rows, which no fit may use: {some(names[held])}. Remove them.")

    blank = f" Passing over {len(sheet.lost)} with no label." if len(sheet.lost) else ""
    log.info("Known target labels: %d.%s", len(found), blank)
    return dict(zip(target.column("image")[found].tolist(), labels.tolist(), strict=True))
