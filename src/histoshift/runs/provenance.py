"""What a run read, and what its model has learnt from."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.errors import counted, some
from histoshift.io.contents import content_hash, short_hashes
from histoshift.io.files import data_hash, read_json
from histoshift.io.image_sets import HashedSet, ImageSet, JoinedFeatures
from histoshift.io.matching import HASH_COLUMN, file_hashes
from histoshift.io.outputs import is_output
from histoshift.io.tables.sheets import as_cell, write_table
from histoshift.runs.folder import Run
from histoshift.runs.loading import load_record
from histoshift.runs.records import Input

SEEN = "seen.json"
HASHES = "hashes.csv"


def input_paths(*sets: ImageSet, also: Iterable[object] = ()) -> list[Path]:
    """Every place that these inputs are read from, for checking that ``--out`` holds none of them."""
    folders = {path.parent for images in sets if images.has_pixels for path in images.paths}
    named = [Path(name).expanduser() for name in also if isinstance(name, str | os.PathLike)]
    others = [path for path in named if path.exists()]
    return [images.origin for images in sets] + others + sorted(folders)


def write_inputs(run: Run, **sets: HashedSet) -> dict[str, Input]:
    """Write ``skipped.csv`` and the target's ``hashes.csv``. Return each input's place and hash, by its role."""
    if target := sets.get("target"):
        write_table(run.draft / HASHES, target.table[["image"]].assign(**{HASH_COLUMN: file_hashes(target)}))

    skipped = [(name, reason, role) for role, images in sets.items() for name, reason in images.skipped]
    write_table(run.draft / "skipped.csv", pd.DataFrame(skipped, columns=["image", "reason", "input"]))
    if skipped:
        names = some((name for name, _, _ in skipped), 3)
        run.warn(f"Skipped {counted(len(skipped), 'image')} ({names}); skipped.csv says why.")

    return {role: _described(images) for role, images in sets.items()}


def _described(images: HashedSet) -> Input:
    is_joined = isinstance(images, JoinedFeatures)
    return Input(
        path=str(images.origin.resolve()),
        root=str(images.root),
        images=len(images),
        skipped=len(images.skipped),
        sha256=data_hash(images.hashes, images.table.to_dict("list")) if is_joined else content_hash(images),
    )


def learnt_from(*sets: HashedSet, also: Iterable[str] = ()) -> list[str]:
    """The images whose labels a model learnt from. ``also`` has those that its starting weights did."""
    return sorted({*also, *(digest for images in sets for digest in short_hashes(images))})


def warn_if_seen(run: Run, learnt: Iterable[str], images: HashedSet) -> str | None:
    """If the model has ``learnt`` from some of these images, warn of it, and return the sentence for later scores."""
    seen = images.column("image")[np.isin(short_hashes(images), list(learnt))]
    if not len(seen):
        return None
    note = f"The model learnt from {counted(len(seen), 'image')} of these ({some(seen, 3)}), which flatters any score."
    run.warn(note)
    return note


def seen_by(model: object) -> list[str]:
    """The images whose labels trained a model or an encoder, if it is a run or a saved step of one."""
    if not isinstance(model, str | os.PathLike):
        return []
    folder = Path(model).expanduser()
    if is_output(folder):
        return load_record(folder).learnt_from
    return read_json(folder / SEEN) if (folder / SEEN).is_file() else []


def calls_hash(table: pd.DataFrame) -> str:
    """Stands for the class of each image in a table of predictions, however a spreadsheet sorts or saves it."""
    return data_hash(sorted(zip(map(as_cell, table["image"]), table["label"].tolist(), strict=True)))
