"""List the images in a folder, and account for every other file that might have been meant as one."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from histoshift.errors import InputError
from histoshift.io.files import decode_text, real_path
from histoshift.io.images.companions import files_of
from histoshift.io.images.suffixes import OTHER_IMAGE_SUFFIXES, PICTURE_SUFFIXES, SLIDE_SUFFIXES, TIFF_SUFFIXES
from histoshift.io.outputs import by_products, is_output
from histoshift.io.tables.sheets import as_cell

_IMAGE_SUFFIXES = PICTURE_SUFFIXES + TIFF_SUFFIXES + SLIDE_SUFFIXES + OTHER_IMAGE_SUFFIXES
_HIDDEN = (".", "__MACOSX", "@eaDir")
# Sheets, outlines, notes and other programs' own files, which nobody means as images.
_NEVER_IMAGES = tuple(
    ".csv .tsv .txt .xlsx .xls .ods .md .doc .docx .html .log .json .geojson .gz .zip .xml .ndpa .roi .yaml .yml "  # noqa: SIM905
    ".npz .npy .py .ipynb .qpdata .qpproj .ini .db .dat .opt .lnk license licence readme dicomdir".split()
)


def list_folder(root: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table of images, labelled by the first level of subfolders, and that of the files passed over."""
    reasons = dict(sorted(_files_under(root)))
    spellings = Counter(as_cell(name) for name, reason in reasons.items() if not reason)
    for name in reasons:
        if as_cell(name) != name and spellings[as_cell(name)] > 1:
            reasons[name] = "in a table, its name could not be told from another file's; rename it"

    names = [name for name, reason in reasons.items() if not reason]
    lost = [(name, reason) for name, reason in reasons.items() if reason]
    if not names:
        other = " It has {}: {}.".format(*lost[0]) if lost else ""
        raise InputError(f"{root} has no images. Give a folder of slides, or of JPEG, PNG, TIFF or BMP files.{other}")

    table = pd.DataFrame({"image": names}, dtype=object)
    if any("/" in name for name in names):
        labels = {folder: _as_label(folder) for folder in {name.partition("/")[0] for name in names if "/" in name}}
        table["label"] = [labels.get(name.partition("/")[0], "") for name in names]
    return table, pd.DataFrame(lost, columns=["image", "reason"], dtype=object)


def _files_under(root: Path) -> Iterator[tuple[str, str]]:
    """Each file's name within ``root``, and why it is not read, or ``""``."""

    def fail(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename} ({error.strerror}). Check its permissions, or move it.")

    ancestors = {root: {real_path(root)}}
    for folder, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        above = ancestors.pop(here)
        visible = [name for name in subfolders if not name.startswith(_HIDDEN) and real_path(here / name) not in above]
        outputs = [name for name in visible if is_output(here / name)]
        subfolders[:] = [name for name in visible if name not in outputs]
        ancestors |= {here / name: above | {real_path(here / name)} for name in subfolders}

        prefix = here.relative_to(root)
        for name, reason in _files_in(here, files):
            yield (prefix / name).as_posix(), reason
        for output in outputs:
            for name in _images_in_output(here / output):
                yield (prefix / output / name).as_posix(), "in a folder that histoshift wrote; give that folder itself"


def _files_in(folder: Path, files: list[str]) -> Iterator[tuple[str, str]]:
    """One name a slide: a DICOM slide has a file a level, and a VMS slide has JPEGs, among them its label."""
    names = sorted(name for name in files if not name.startswith(_HIDDEN))
    parts: set[Path] = set()
    for name in names:
        if name.lower().endswith(SLIDE_SUFFIXES + TIFF_SUFFIXES) and folder / name not in parts:
            parts.update(files_of(folder / name)[1:])

    indexes = tuple(name[:-4] for name in names if name.lower().endswith((".vms", ".vmu")))
    for name in names:
        if (parts and folder / name in parts) or (name.startswith(indexes) and name.lower().endswith(".jpg")):
            continue
        if name.lower().endswith(_IMAGE_SUFFIXES):
            yield name, ""
        elif not name.lower().endswith(_NEVER_IMAGES):
            yield name, "its ending is not that of an image that histoshift reads; if it is one, save it as TIFF"


def _images_in_output(folder: Path) -> list[str]:
    """Normalised images, and any that someone has put among a run's results."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    images = [name for name in names if name.lower().endswith(_IMAGE_SUFFIXES) and not name.startswith(".")]
    results = by_products(folder)
    return [name for name in images if name not in results]


def _as_label(folder: str) -> str:
    """An archive from an older system may name its folders in a code page."""
    return decode_text(os.fsencode(folder)).strip()
