"""What a run read, and what its model has learnt from."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from histoshift.errors import counted, some
from histoshift.io.contents import content_hash, short_hashes
from histoshift.io.files import StrPath, data_hash, read_json
from histoshift.io.image_sets import ImageSet
from histoshift.io.matching import HASH_COLUMN, file_hashes
from histoshift.io.outputs import is_output
from histoshift.io.tables.sheets import as_cell, write_table
from histoshift.runs.folder import Run, read_run

SEEN = "seen.json"
HASHES = "hashes.csv"


def input_paths(*sets: ImageSet, also: Iterable[StrPath | None] = ()) -> list[Path]:
    """Every place that these inputs are read from, for checking that ``--out`` holds none of them."""
    folders = {path.parent for images in sets if images.has_pixels for path in images.paths}
    others = [path for name in also if name is not None and (path := Path(name).expanduser()).exists()]
    return [images.origin for images in sets] + others + sorted(folders)


def record_inputs(run: Run, **sets: ImageSet) -> None:
    """Note each input's place and hash in ``run.json``, and write ``skipped.csv`` and the target's ``hashes.csv``."""
    run.record["inputs"] = {
        role: {
            "path": str(images.origin.resolve()),
            "root": str(images.root),
            "images": len(images),
            "skipped": len(images.skipped),
            "sha256": content_hash(images),
        }
        for role, images in sets.items()
    }
    if target := sets.get("target"):
        write_table(run.draft / HASHES, target.table[["image"]].assign(**{HASH_COLUMN: file_hashes(target)}))

    rows = [(name, reason, role) for role, images in sets.items() for name, reason in images.skipped]
    write_table(run.draft / "skipped.csv", pd.DataFrame(rows, columns=["image", "reason", "input"]))
    if rows:
        names = some((name for name, _, _ in rows), 3)
        run.warn(f"Skipped {counted(len(rows), 'image')} ({names}); skipped.csv says why.")


def record_learnt(run: Run, *sets: ImageSet, also: Iterable[str] = ()) -> None:
    """Note which files the model learnt labels from. ``also`` has those that its starting weights did."""
    run.record["learnt_from"] = sorted({*also, *(digest for images in sets for digest in short_hashes(images))})


def seen_by(model: StrPath | None) -> list[str]:
    """The files whose labels trained a model or an encoder, if it is a run or a saved step."""
    folder = Path(model or "").expanduser()
    if model and is_output(folder):
        return read_run(folder).get("learnt_from", [])
    return read_json(folder / SEEN) if model and (folder / SEEN).is_file() else []


def check_unseen(run: Run, learnt_from: Iterable[str], images: ImageSet) -> None:
    """Say so, here and in any later score, if the model has ``learnt_from`` some of these files."""
    learnt = set(learnt_from)
    if seen := [
        name for name, digest in zip(images.table["image"], short_hashes(images), strict=False) if digest in learnt
    ]:
        run.record["seen"] = (
            f"The model learnt from {counted(len(seen), 'image')} of these ({some(seen, 3)}), which flatters any score."
        )
        run.warn(run.record["seen"])


def calls_hash(table: pd.DataFrame) -> str:
    """Stands for the class of each image in a table of predictions, however a spreadsheet sorts or saves it."""
    return data_hash(sorted(zip(map(as_cell, table["image"]), table["label"].tolist(), strict=True)))
