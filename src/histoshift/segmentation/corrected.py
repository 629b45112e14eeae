"""Join the outlines that people have corrected in earlier runs to a study. They follow each image's bytes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from histoshift.errors import InputError, RunError, some
from histoshift.io.contents import hash_images, short_hashes
from histoshift.io.files import StrPath, file_hash
from histoshift.io.image_sets import HashedSet, ImageSet, joined_rows
from histoshift.io.tables.labels import one_spelling
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import read_sheet
from histoshift.runs.corrections import latest_corrections, stray_corrections
from histoshift.runs.folder import Run
from histoshift.runs.loading import inside, load_record
from histoshift.runs.records import OutlinesRecord, SegmentRecord

#: The column that says ``yes`` where a row's mask is a correction. No sheet's header has a space at its start.
CORRECTED = " corrected"


def distinct_folders(runs: StrPath | Sequence[StrPath] | None) -> list[Path]:
    """The runs that ``--corrections`` names, each once."""
    given = [runs] if isinstance(runs, str | os.PathLike) else runs or []
    folders = [Path(run).expanduser() for run in given]
    return list({folder.resolve(): folder for folder in folders}.values())


def mask_hashes(images: ImageSet) -> list[str]:
    return [file_hash(locate(images.root, mask)) for mask in images.column("mask")]


def corrected_hashes(images: HashedSet) -> dict[str, str]:
    """The hash of each mask that is a correction, by its image's short hash."""
    corrected = images.subset(images.column(CORRECTED) == "yes")
    return dict(zip(short_hashes(corrected), mask_hashes(corrected), strict=True))


def check_same_images(folder: Path, record: OutlinesRecord, geojsons: list[str], paths: list[Path]) -> None:
    """Refuse any of ``paths`` that is not the image on which a run drew the outline file at its place in ``geojsons``.

    Files that cannot be read are left to whatever opens them.
    """
    drawn_on = record.drawn_on
    pairs = [
        (str(path.absolute()), drawn_on[name])
        for name, path in zip(geojsons, paths, strict=True)
        if name in drawn_on and path.is_file()
    ]
    if not pairs:
        return

    files = pd.DataFrame({"image": [name for name, _ in pairs]}, dtype=object).drop_duplicates(ignore_index=True)
    images = hash_images(ImageSet(folder, folder, files))
    now = dict(zip(images.table["image"], short_hashes(images), strict=True))
    if other := sorted({name for name, digest in pairs if now.get(name, digest) != digest}):
        raise InputError(
            f"{some(other, 3)} is not the image that {folder} outlined under that name. "
            "Put the original back, or outline the new image in a new run."
        )


def with_corrections(run: Run, study: HashedSet, folders: list[Path]) -> HashedSet:
    """A hashed study with the corrections of these runs.

    A correction takes the place of the mask of each row that has the same image, and otherwise adds a row.
    """
    corrections = joined_rows(*(_corrections_of(run, folder, study) for folder in folders))
    added = hash_images(ImageSet(study.origin, study.root, corrections))

    rows = study.table.to_dict("records")
    hashes = list(study.hashes)
    for digest, correction in _latest(run, added).items():
        same = [row for row, row_hash in zip(rows, hashes, strict=True) if row_hash == digest]
        is_test = any(row.get("split") == "test" for row in [correction, *same])
        if not same:
            same = [{}]
            rows += same
            hashes.append(digest)
        for row in same:
            row |= {name: cell for name, cell in correction.items() if not row.get(name)}
            row |= {"mask": correction["mask"], "complete": "yes", CORRECTED: "yes"}
            row["split"] = "test" if is_test else "train"

    table = pd.DataFrame(rows, dtype=object).fillna("")
    if not any(table["split"][table[CORRECTED] == "yes"] == "train"):
        raise InputError(f"{some(folders)} has corrections only of 'test' rows, which no fit uses. Correct others.")
    if "case" in table:
        table["case"] = one_spelling(table["case"])
    return replace(
        study, table=table, hashes=hashes, stamps=[""] * len(hashes), lost=joined_rows(study.lost, added.lost)
    )


def _latest(run: Run, corrections: HashedSet) -> dict[str, dict[Any, Any]]:
    """The row of each image's newest correction, by the image's hash. The others are named in a warning."""
    rows = zip(corrections.hashes, corrections.table.to_dict("records"), strict=True)
    newest_last = sorted(rows, key=lambda pair: Path(pair[1]["mask"]).stat().st_mtime)
    latest = dict(newest_last)
    if older := [row["mask"] for digest, row in newest_last if row is not latest[digest]]:
        run.warn(f"Left out {some(older, 3)}: there is a later correction of the same image.")
    return latest


def _corrections_of(run: Run, folder: Path, study: HashedSet) -> pd.DataFrame:
    """A row for each corrected image of a run, with the full paths of the image and of its correction."""
    record = load_record(folder)
    if not isinstance(record, SegmentRecord) or "slides.csv" not in record.outputs:
        raise RunError(f"{folder} has no outlines to have corrected. Give --corrections a run of 'segment run'.")
    slides = read_sheet(inside(folder, "slides.csv"))
    if strays := stray_corrections(folder, slides["geojson"].tolist()):
        run.warn(f"Left out {some(strays, 3)}: name a correction like its image's file in {folder / 'outlines'}.")

    files = latest_corrections(folder, slides["geojson"].tolist())
    slides = slides.assign(mask=[str(file.resolve()) if file else "" for file in files])
    slides = slides[slides["mask"] != ""]
    if slides.empty:
        raise InputError(f"{folder} has no corrections. Add them in 'histoshift view'.")

    in_study = dict(zip(short_hashes(study), study.paths, strict=True))
    paths = []
    for name, geojson in zip(slides["image"], slides["geojson"], strict=True):
        path = locate(Path(record.inputs["target"].root), name).absolute()
        if not path.exists():
            path = in_study.get(record.drawn_on.get(geojson, ""), path)
        if not path.exists():
            raise InputError(f"{path}, which was corrected in {folder}, is gone. Put it back, or add it to the study.")
        paths.append(path)
    check_same_images(folder, record, slides["geojson"].tolist(), paths)
    return slides.assign(image=list(map(str, paths))).filter(["image", "mask", "case", "mpp", "stage", "split"])
