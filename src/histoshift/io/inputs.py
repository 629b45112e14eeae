"""One kind of input: a file, a folder, a sheet, an ``.npz`` or a Python value, read into a table of images."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from histoshift.errors import InputError, SettingError, counted, some
from histoshift.io.feature_files import read_features, unusable_images
from histoshift.io.folders import list_folder
from histoshift.io.image_sets import AnySet, EmbeddedSet, ImageSet, joined_rows
from histoshift.io.in_memory import as_sheet
from histoshift.io.origins import row_word
from histoshift.io.tables.labels import Renames, fold, one_spelling, parse_renames
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import SHEET_SUFFIXES, read_sheet
from histoshift.options import ImagesLike

log = logging.getLogger(__name__)

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
# How the reason for passing over a mask starts. It is no image of its case, which is whole without it.
MASK_REASON = "taken for"
MAX_CLASSES = 200
NO_LABEL = "no label; fill in its 'label' cell, or move it into a class's subfolder"


def read_images(origin: ImagesLike) -> ImageSet:
    """Read an input with all that it says about its images, labels included.

    ``origin`` is the path of an image, a folder, a sheet or an ``.npz``; or a DataFrame, which stands for a sheet;
    or a list of paths or arrays; or an array of one image or of several.
    """
    if not isinstance(origin, str | os.PathLike):
        sheet = as_sheet(origin)
        return _tidied(ImageSet(sheet.origin, sheet.root, _checked_rows(sheet.table, sheet.origin, sheet.root)))

    path = Path(origin).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give an image, a folder, a sheet or an .npz file.")
    if path.is_dir():
        table, lost = list_folder(path)
        return _tidied(ImageSet(path, path.resolve(), table, lost))
    if path.suffix.lower() == ".npz":
        return _read_embedded(path)
    return _tidied(ImageSet(path, path.parent.resolve(), _rows_of_file(path)))


def read_unlabelled(origin: ImagesLike) -> ImageSet:
    """Read a target. Its labels and masks are dropped here, so that nothing later can use them."""
    images = read_images(origin)
    table = images.table.drop(columns=["label", "mask"], errors="ignore")
    lost = images.lost.drop(columns=["label", "mask"], errors="ignore")
    return replace(images, table=table, lost=lost)


def read_labelled(origin: ImagesLike, renames: Renames = None, *, strict: bool = True) -> ImageSet:
    """Read images that have labels, renamed as asked. Those with none are moved to ``skipped``.

    If ``strict``, renaming a label that is not there is an error.
    """
    return labelled_rows(read_images(origin), renames, strict=strict)


def labelled_rows(images: ImageSet, renames: Renames = None, *, strict: bool = True) -> ImageSet:
    """As ``read_labelled``, for an input that has been read."""
    origin = images.origin
    labels = images.column("label")
    if not any(labels):
        raise InputError(f"{origin} has no labels. Give a folder with one subfolder a class, or a 'label' column.")

    new_names = parse_renames(renames)
    found = sorted(set(labels) - {""})
    if strict and (strangers := sorted(set(new_names) - set(map(fold, found)))):
        raise InputError(f"--classes renames {some(strangers)}, but the labels in {origin} are: {some(found, 20)}.")

    table = images.table.assign(label=one_spelling(new_names.get(fold(label), label) for label in labels.tolist()))
    return replace(images, table=table).skip({int(row): NO_LABEL for row in np.flatnonzero(labels == "")})


def with_cases(images: AnySet, pattern: str | None, *, strict: bool = True) -> AnySet:
    """Read each image's case from its file's name: the pattern's first group, or else all that it matches.

    Unless ``strict``, an image keeps any case that it has, and its name need not match. That of a skipped row never
    need match.
    """
    if pattern is None:
        return images

    found = _cases_in_names(images.table, pattern)
    if strict and (lacking := images.table["image"][found == ""].tolist()):
        raise InputError(f"--case-pattern finds no case in {some(lacking, 3)} of {images.origin}. Widen the pattern.")

    rows = joined_rows(images.table, images.lost)
    is_mask = [reason.startswith(MASK_REASON) for _, reason in images.skipped]
    new = np.concatenate([found, np.where(is_mask, "", _cases_in_names(images.lost, pattern))])
    old = rows["case"].to_numpy(dtype=str) if "case" in rows else np.full(len(rows), "")
    takes_new = new != "" if strict else old == ""
    cases = _case_ids(np.where(takes_new, new, old).tolist(), images.origin)

    table = images.table.assign(case=cases[: len(images)])
    lost = images.lost.assign(case=pd.Series(cases[len(images) :], images.lost.index, object))
    return replace(images, table=table, lost=lost)


def with_cases_where_found(pattern: str | None, *sets: ImageSet) -> list[ImageSet]:
    """``with_cases`` for several inputs, of which only some may have such names.

    One that has cases already, or in which no name matches, stays as it is.
    """
    if pattern is None:
        return list(sets)

    matching = [any(_cases_in_names(images.table, pattern)) for images in sets]
    if not any(matching):
        origins = " or ".join(str(images.origin) for images in sets)
        raise InputError(f"--case-pattern finds no case in any name in {origins}. Correct the pattern.")

    changed = []
    for images, matches in zip(sets, matching, strict=True):
        has_cases = any(images.column("case"))
        if matches and has_cases:
            log.warning("%s has a 'case' column, which is used in place of --case-pattern.", images.origin)
        changed.append(with_cases(images, pattern) if matches and not has_cases else images)
    return changed


def with_test_rows(images: ImageSet, test: ImageSet) -> ImageSet:
    """One set of both inputs. The test images keep their names, and the others are named by their full paths."""
    if strangers := set(map(fold, test.column("label"))) - set(map(fold, images.column("label"))):
        raise InputError(f"{test.origin} has labels that {images.origin} lacks: {some(strangers)}. Use --classes.")

    parts = [images.table.assign(image=list(map(str, images.paths))), test.table.assign(split="test")]
    table = joined_rows(*parts)
    table = table.assign(**{name: one_spelling(table[name]) for name in ("label", "case") if name in table})
    return ImageSet(images.origin, test.root, table, lost=joined_rows(images.lost, test.lost))


def without_test_rows(images: AnySet) -> AnySet:
    """The rows that a fit may see. The others are skipped."""
    usable = images.column("split") != "test"
    if not usable.any():
        raise InputError(f"Every row of {images.origin} has the split 'test', which no fit uses. Mark some as 'train'.")
    return images.skip(dict.fromkeys(np.flatnonzero(~usable).tolist(), "a test row, which no fit uses"))


def class_counts(images: ImageSet) -> dict[str, int]:
    """How many images each class has. It is an error unless there are enough classes to learn from."""
    names, counts = np.unique(images.column("label"), return_counts=True)
    if len(names) < 2:
        raise InputError(
            f"{images.origin} has usable images of only one class ({some(names)}). "
            "Give at least two: a folder's first level of subfolders, or a sheet's 'label' column, names them."
        )
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"{images.origin} has {len(names)} classes, over the limit of {MAX_CLASSES}. "
            "Check that its subfolders or labels name classes, not cases."
        )
    return dict(zip(names.tolist(), counts.tolist(), strict=True))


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


def _cases_in_names(rows: pd.DataFrame, pattern: str) -> np.ndarray:
    """What ``pattern`` finds in the file name of each row's image, or ``""``."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise SettingError(
            f"--case-pattern '{pattern}' is not a regular expression ({error}). Try '^[^_]+'."
        ) from error

    matches = [expression.search(PureWindowsPath(name).name) for name in rows["image"]]  # Either slash parts folders.
    group = min(1, expression.groups)
    return np.array([(match and match.group(group)) or "" for match in matches], dtype=str)


def _case_ids(cells: Iterable[str], origin: Path) -> list[str]:
    """Spacing means nothing in an id. Letter case or a final dot may be a slip, or may be another patient."""
    ids = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells]
    spellings = defaultdict(list)
    for case in dict.fromkeys(filter(None, ids)):
        spellings[fold(case)].append(case)

    if unclear := [" and ".join(f"'{case}'" for case in alike) for alike in spellings.values() if len(alike) > 1]:
        raise InputError(
            f"{origin} has cases that differ only in letter case or a final dot: {some(unclear)}. "
            "Spell them alike if they are one patient, or else give them clearly different ids."
        )
    return ids


def _read_embedded(path: Path) -> EmbeddedSet:
    table, features, lost = read_features(path)
    images = _tidied(ImageSet(path, path.parent.resolve(), table, lost))
    hashed = images.hashed(features.image_hashes(), stamps=[""] * len(images))
    return hashed.embedded(features).skip(unusable_images(features))


def _rows_of_file(path: Path) -> pd.DataFrame:
    """The rows of a sheet, or the one row of an image."""
    if path.suffix.lower() in SHEET_SUFFIXES:
        return _checked_rows(read_sheet(path), path, path.parent)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a kind of sheet that histoshift does not read. Save it as xlsx or CSV.")
    return pd.DataFrame({"image": [path.name]}, dtype=object)


def _checked_rows(table: pd.DataFrame, origin: Path, root: Path) -> pd.DataFrame:
    """A sheet's rows, each of which names an image of its own under ``root``."""
    if table.empty:
        raise InputError(f"{origin} has a header but no rows. List one image a row.")
    if len(blank := table.index[table["image"] == ""]):
        raise InputError(
            f"{origin} has an empty 'image' cell on {row_word(origin)} {some(blank)}. Fill it in, or delete the row."
        )

    files = table["image"].map(lambda name: os.path.normpath(locate(root, name)))
    repeated = files.duplicated()
    if repeated.any():
        facts = table.assign(image=files).map(fold)
        if len(clash := table["image"][repeated & ~facts.duplicated()]):
            raise InputError(f"{origin} lists {some(clash)} more than once with different details. Keep one row each.")
        twice = table["image"][repeated]
        log.warning("%s repeats %s, used once each: %s.", origin, counted(len(twice), "row"), some(twice))
    return table[~repeated].reset_index(drop=True)


def _tidied(images: ImageSet) -> ImageSet:
    """The same images, with one spelling for each label, case and split."""
    table = images.table.copy()
    if "label" in table:
        table["label"] = one_spelling(table["label"])
    if "case" in table:
        table["case"] = _case_ids(table["case"], images.origin)
    if "split" in table:
        table["split"] = _splits(table["split"].tolist(), images.origin)
    return replace(images, table=table)


def _splits(cells: list[str], origin: Path) -> list[str]:
    if odd := sorted({cell for cell in cells if cell and fold(cell) not in _SPLITS}):
        raise InputError(f"{origin}: the 'split' column has {some(odd)}. Use train, val or test.")
    return [_SPLITS.get(fold(cell), "") for cell in cells]
