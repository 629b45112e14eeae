"""Join a sheet of true labels to a set of images."""

from pathlib import Path

import numpy as np

from histoshift.errors import InputError, counted, some
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import NO_LABEL, class_codes
from histoshift.io.matching import HASH_COLUMN, Named, match_images
from histoshift.io.tables.sheets import read_sheet
from histoshift.metrics.classification import Score, classification_scores, confusion_matrix
from histoshift.metrics.groups import independent_groups
from histoshift.runs.loading import inside, load_record
from histoshift.runs.provenance import HASHES


def recorded_hashes(run: Path) -> dict[str, str]:
    """The hash of each image that a run has a result for, by its name. Format 1 kept none."""
    if HASHES not in load_record(run).outputs:
        return {}
    table = read_sheet(inside(run, HASHES))
    return dict(zip(table["image"], table[HASH_COLUMN], strict=True))


def run_images(run: Path, names: list[str]) -> Named:
    """Some of a run's images, as they were when it read them."""
    hashes = recorded_hashes(run)
    root = Path(load_record(run).inputs["target"].root)
    return Named(root, names, [hashes.get(name, "") for name in names])


def match_truth(images: Named, labelled: ImageSet) -> tuple[np.ndarray, list[str]]:
    """Each image's row in ``labelled`` or -1, and notes that name whatever did not match."""
    others = labelled.column("image")
    names = images.names
    found = match_images(images, Named.of(labelled))
    if (found < 0).all():
        raise InputError(
            f"No image in {labelled.origin} (such as {others[0]}) matches exactly one of the run's "
            f"(such as {names[0]}). Give labels of the same pictures, named as the run names them."
        )
    left_out = {
        "with no true label": [name for name, row in zip(names, found, strict=True) if row < 0],
        f"in {labelled.origin.name} with no prediction": np.delete(others, found[found >= 0]).tolist(),
        f"in {labelled.origin.name} with an empty label": [
            name for name, why in labelled.skipped if why in (NO_LABEL, "no mask")
        ],
    }
    return found, [f"Left out {counted(len(v), 'image')} {why}: {some(v, 3)}." for why, v in left_out.items() if v]


class Truth:
    """True labels for scoring many sets of calls on one target. A bad sheet is refused at once, before any fit."""

    def __init__(
        self, labelled: ImageSet, target: ImageSet, classes: list[str], renames: dict[str, str], positive: str | None
    ) -> None:
        self._labelled = labelled
        self._classes = classes
        self._all_codes = class_codes(labelled, classes, renames)
        self._positive = classes.index(positive) if positive else None
        self.align(target, np.arange(len(target)))

    def align(self, target: ImageSet, copies: np.ndarray) -> list[str]:
        """Score the images of ``target`` from now on. Return notes on what did not match."""
        found, notes = match_truth(Named.of(target), self._labelled)
        self._scored = found >= 0
        rows = found[self._scored]
        self._codes = self._all_codes[rows]

        cases = self._labelled.column("case")[rows]
        if not any(cases):
            cases = target.column("case")[self._scored]
        self._groups = independent_groups(cases, copies[self._scored])
        return notes

    def accuracy(self, labels: np.ndarray) -> float:
        return float(np.mean(self._called(labels) == self._codes))

    def confusion(self, labels: np.ndarray) -> np.ndarray:
        return confusion_matrix(self._codes, self._called(labels), len(self._classes))

    def scores(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, Score]:
        called = self._called(labels)
        return classification_scores(self._codes, called, probabilities[self._scored], self._positive, self._groups)

    def _called(self, labels: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._classes, labels[self._scored])
