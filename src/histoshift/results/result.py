"""Steps that several workflows share."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from histoshift.errors import counted, some
from histoshift.io.files import StrPath, data_hash, file_hash, read_json
from histoshift.io.inputs import ImageSet
from histoshift.io.matching import HASH_COLUMN, file_hashes
from histoshift.io.tables.sheets import as_cell, write_table
from histoshift.runs.corrections import claim_names
from histoshift.runs.folder import Run, is_output, read_run

SEEN = "seen.json"
HASHES = "hashes.csv"
_LONGEST_NAME = 200
_SHORT_HASH = 16


@dataclass(frozen=True)
class Result:
    """What a workflow made: where it is, its main table, its ``run.json``, and a summary that ``str`` gives."""

    path: Path
    table: pd.DataFrame = field(repr=False)
    summary: list[str]
    record: dict[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return "\n".join(self.summary)


def plain_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """A workflow's arguments as JSON data."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return value if value is None or (isinstance(value, int | float) and math.isfinite(value)) else str(value)

    return plain({name: value for name, value in arguments.items() if name not in ("out", "overwrite")})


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
        write_table(run.stage / HASHES, target.table[["image"]].assign(**{HASH_COLUMN: file_hashes(target)}))

    rows = [(name, reason, role) for role, images in sets.items() for name, reason in images.skipped]
    write_table(run.stage / "skipped.csv", pd.DataFrame(rows, columns=["image", "reason", "input"]))
    if rows:
        names = some((name for name, _, _ in rows), 3)
        run.warn(f"Skipped {counted(len(rows), 'image')} ({names}); skipped.csv says why.")


def short_hashes(images: ImageSet) -> list[str]:
    """How ``run.json`` names files by content."""
    return [digest[:_SHORT_HASH] for digest in images.hashes]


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


def content_hash(images: ImageSet) -> str:
    """A hash of an input's files and of what it says about them."""
    if not images.has_pixels:
        return file_hash(images.origin)
    return data_hash(images.hashes, images.table.to_dict("list"))


def listed(counts: dict[str, int]) -> str:
    """``713 benign, 708 malignant``."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def finished(run: Run, table: pd.DataFrame, *lines: str) -> Result:
    """The result of a run, its summary ending with the warnings and the report's path."""
    summary = [*lines, *run.record["warnings"], f"Report: {run.folder / 'report.html'}"]
    return Result(run.folder, table, summary, run.record)


def output_names(images: ImageSet) -> list[str]:
    """Paths, with no ending, for files made from each image. Clashing ones gain a number."""
    paths = [Path(os.path.normpath(path)) for path in images.paths]
    base = images.root
    for folder in {path.parent for path in paths}:
        while not folder.is_relative_to(base) and base != base.parent:
            base = base.parent
    relative = [path.relative_to(base if path.is_relative_to(base) else path.anchor) for path in paths]
    names = [_portable(path.with_suffix("")) for path in relative]
    uses = Counter(map(str.casefold, names))
    return [name if uses[name.casefold()] == 1 else f"{_portable(relative[i])}.{i}" for i, name in enumerate(names)]


def _portable(path: Path) -> str:
    """A path that a table can hold exactly, and whose parts leave room for an ending."""
    parts = (re.sub(r"[\\\x00-\x1f\ud800-\udfff]", "_", part).strip() or "_" for part in path.parts)
    return "/".join(part.encode()[:_LONGEST_NAME].decode(errors="ignore") for part in parts)


def outline_files(run: Run, images: ImageSet, stems: list[str]) -> list[str]:
    """Where each image's outlines go. It is an error if a correction of another image lies under such a name."""
    files = [f"outlines/{stem}.geojson" for stem in stems]
    claim_names(run, dict(zip(files, short_hashes(images), strict=True)))
    return files
