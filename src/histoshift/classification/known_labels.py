"""The few labels of the target that the user supplies on purpose."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

from histoshift.classification.new_classes import NOT_USABLE, resolved_labels
from histoshift.errors import InputError, counted, some
from histoshift.io.contents import HASH_LENGTH
from histoshift.io.image_sets import HashedSet, ImageSet
from histoshift.io.matching import Named, match_images
from histoshift.io.tables.severity import Severity

log = logging.getLogger(__name__)

#: A model keeps each supplied label, or ``NOT_USABLE``, by its image's hash. The image's copies have one of these.
COPY = ""
COPY_OF_UNUSABLE = f"{NOT_USABLE} (copy)"


@dataclass(frozen=True)
class KnownLabels:
    """The classes of some images, and the images that are ``unusable``, by the target's names for them.

    The ``focal`` classes are those that call a whole image from a small part of it.
    """

    labels: dict[str, str] = field(default_factory=dict)
    unusable: frozenset[str] = frozenset()
    focal: frozenset[str] = frozenset()

    @classmethod
    def of(cls, answers: dict[str, str], classes: Collection[str]) -> Self:
        """From each image's label. ``NOT_USABLE`` is a class only if it is among the source's ``classes``."""
        unusable = {name for name, label in answers.items() if label == NOT_USABLE and label not in classes}
        return cls({name: label for name, label in answers.items() if name not in unusable}, frozenset(unusable))

    def ranked(self, source: Collection[str], severity: Severity) -> Self:
        """With every class that is worse than the mildest as ``focal``. ``source`` has the source's classes."""
        classes = self.with_classes_of(source)
        return replace(self, focal=frozenset(compress(classes, severity.levels(classes))))

    def with_classes_of(self, source: Collection[str]) -> list[str]:
        """The classes of a model that learns from a source with these classes, and from these labels."""
        return sorted({*source, *self.labels.values()})


def sheet_answers(sheet: ImageSet, target: HashedSet, classes: list[str], renames: dict[str, str]) -> dict[str, str]:
    """The labels in ``sheet``, by the target's names for the images."""
    names = sheet.column("image")
    found = match_images(Named.of(sheet), Named.of(target))
    if (found < 0).any():
        strangers = some(names[found < 0])
        raise InputError(f"{sheet.origin} names images that are not in the target: {strangers}. Correct them.")

    held = (target.column("split")[found] == "test") | (sheet.column("split") == "test")
    if held.any():
        raise InputError(f"{sheet.origin} labels test rows, which no fit may use: {some(names[held])}. Remove them.")

    labels = resolved_labels(sheet, classes, renames)
    blank = f" Passing over {len(sheet.lost)} with no label." if len(sheet.lost) else ""
    log.info("Known target labels: %d.%s", len(found), blank)
    return dict(zip(target.column("image")[found].tolist(), labels, strict=True))


def earlier_answers(by_content: dict[str, str], target: HashedSet, answered: Collection[str]) -> dict[str, str]:
    """The labels that a model holds ``by_content`` for images of this target, but for those ``answered`` anew."""
    names = target.column("image").tolist()
    digests = [digest[:HASH_LENGTH] for digest in target.hashes]
    unclaimed = {digest: label for digest, label in by_content.items() if label not in (COPY, COPY_OF_UNUSABLE)}
    for name, digest in zip(names, digests, strict=True):
        if name in answered:
            unclaimed.pop(digest, None)

    answers = {}
    for name, digest, split in zip(names, digests, target.column("split"), strict=True):
        if digest in unclaimed and split != "test":
            answers[name] = unclaimed.pop(digest)
    if answers:
        log.info("Keeping %s from the earlier run.", counted(len(answers), "label"))
    return answers
