"""Join a sheet of true labels to a set of images."""

from pathlib import Path

import numpy as np

from histoshift.errors import InputError, counted, some
from histoshift.io.inputs import ImageSet
from histoshift.io.labels import fold
from histoshift.io.matching import match_images


def class_codes(labelled: ImageSet, classes: list[str], renames: dict[str, str]) -> np.ndarray:
    """Each label's number among ``classes``. A label that is no class is renamed as the source's was."""
    numbers = {fold(name): number for number, name in enumerate(classes)}
    numbers = {old: numbers[fold(new)] for old, new in renames.items() if fold(new) in numbers} | numbers
    labels, rows = np.unique(labelled.column("label"), return_inverse=True)
    if strangers := [label for label in labels if fold(label) not in numbers]:
        raise InputError(
            f"The labels in {labelled.origin} are: {some(labels, 30)}. {some(strangers)} matches no class. "
            f"The model's classes are: {some(classes, 30)}. Map them with --classes old=new."
        )
    return np.array([numbers[fold(label)] for label in labels])[rows]


def match_truth(names: list[str], root: Path, labelled: ImageSet) -> tuple[np.ndarray, list[str]]:
    """Each image's row in ``labelled`` or -1, and notes that name whatever did not match."""
    others = labelled.column("image")
    found = match_images(names, root, others.tolist(), labelled.root)
    if (found < 0).all():
        raise InputError(
            f"No image in {labelled.origin} (such as {others[0]}) matches exactly one of the run's "
            f"(such as {names[0]}). Name them as the run does."
        )
    left_out = {
        "with no true label": [name for name, row in zip(names, found, strict=True) if row < 0],
        f"in {labelled.origin.name} with no prediction": np.delete(others, found[found >= 0]).tolist(),
        f"in {labelled.origin.name} with an empty label": [name for name, _ in labelled.skipped],
    }
    return found, [f"Left out {counted(len(v), 'image')} {why}: {some(v, 3)}." for why, v in left_out.items() if v]
