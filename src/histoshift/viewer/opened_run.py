"""A finished run, as rows to filter and images to open."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import InputError, RunError
from histoshift.evaluation.calls import image_groups, read_predictions
from histoshift.evaluation.truth import recorded_hashes
from histoshift.io.contents import hash_if_present, stamp
from histoshift.io.images.suffixes import PICTURE_SUFFIXES
from histoshift.io.tables.paths import locate
from histoshift.io.tables.severity import Severity
from histoshift.io.tables.sheets import plain_cell, read_sheet
from histoshift.runs.corrections import latest_corrections
from histoshift.runs.loading import inside, load_record
from histoshift.runs.records import ClassifierRecord, OutlinesRecord
from histoshift.segmentation.chains import staged

PAGE = 60
_DRAWN_BYTES = 80_000_000
_FILTERS = ("label", "flag", "disease", "stage")
_CARD = ("image", "label", "confidence", "flag", "case", "stage", "disease")
_TABLES = {"predictions.csv": "classes", "slides.csv": "outlines", "nuclei.csv": "outlines"}


class OpenedRun:
    """A run whose images go by their row in ``table``.

    Parameters
    ----------
    folder : Path
        The run.
    images : Path or None
        Where its images are now, if they have moved.

    Attributes
    ----------
    kind : str
        ``classes``, ``outlines``, or ``report`` for a run with no table of images.
    """

    def __init__(self, folder: Path, images: Path | None) -> None:
        self.folder = folder
        self.record = load_record(folder)
        self.classes = self.record.classes

        target = self.record.inputs.get("target")
        self.root = images or Path(target.root if target else "")

        file = next((name for name in _TABLES if name in self.record.outputs), "")
        self.kind = _TABLES.get(file, "report")
        if self.kind == "classes":
            self.table = self._read_calls()
        elif self.kind == "outlines":
            self.table = self._read_outlined(file)
        else:
            self.table = pd.DataFrame({"image": []})

    def _read_calls(self) -> pd.DataFrame:
        table, probabilities = read_predictions(self.folder, self.classifier)
        called = pd.Index(self.classes).get_indexer(table["label"])
        return table.assign(confidence=probabilities[np.arange(len(table)), called]).reset_index(drop=True)

    def _read_outlined(self, file: str) -> pd.DataFrame:
        table = read_sheet(inside(self.folder, file))
        table = table.drop(columns=["label", "flag"], errors="ignore").reset_index(drop=True)
        if "stage" in table and isinstance(self.record, OutlinesRecord):
            table["stage"] = staged(table, self.record.stage_order)["stage"]
        return table

    @property
    def classifier(self) -> ClassifierRecord:
        """The record of a run whose ``kind`` is ``classes``."""
        if not isinstance(self.record, ClassifierRecord):
            raise RunError(f"{self.folder} has no classes. Give a run of 'adapt' or 'predict'.")
        return self.record

    @property
    def severity(self) -> Severity:
        return Severity(self.classifier.ranks, self.classifier.positive)

    def path(self, row: int) -> Path:
        return locate(self.root, self.table["image"].iloc[row])

    def checked_path(self, row: int) -> Path:
        """The image's file, for someone to label. It is an error if that now holds another picture."""
        path = self.path(row)
        expected = self.hashes.get(self.table["image"].iloc[row])
        if expected and _hash_at(path, stamp(path)) not in ("", expected):
            raise InputError(
                f"{path} is not the picture that the run saw. Put the earlier file back, or run on the new one."
            )
        return path

    def shown_path(self, row: int) -> Path:
        """The image's file, to show beside its result. Slides take too long to check for a gallery."""
        path = self.path(row)
        return self.checked_path(row) if path.suffix.lower() in PICTURE_SUFFIXES else path

    @cached_property
    def hashes(self) -> dict[str, str]:
        return recorded_hashes(self.folder)

    @cached_property
    def groups(self) -> np.ndarray:
        return image_groups(self.folder, self.table)

    @cached_property
    def rows_by_name(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.table["image"])}

    def optional(self, name: str) -> pd.DataFrame | None:
        """One of the run's tables, if it wrote that."""
        return read_sheet(inside(self.folder, name)) if name in self.record.outputs else None

    @cached_property
    def sources(self) -> pd.DataFrame | None:
        return self.optional("sources.csv")

    @cached_property
    def tiles(self) -> list[np.ndarray]:
        """For each image, its tiles' x, y, width, height and probabilities."""
        # There can be more tiles than a sheet may have rows.
        table = pd.read_csv(inside(self.folder, "tiles.csv"), dtype={"image": "category"}, keep_default_na=False)
        numbers = table.drop(columns=["image", "label"]).to_numpy(np.float32)
        by_image = table.groupby("image", observed=True).indices
        rows = {plain_cell(name): tile_rows for name, tile_rows in by_image.items()}
        return [numbers[rows[name]] for name in self.table["image"]]

    def outline_bytes(self, row: int) -> int:
        return inside(self.folder, self.table["geojson"].iloc[row]).stat().st_size

    @cached_property
    def _nearest(self) -> np.ndarray:
        """For each image, the rows of ``sources`` that are most like it."""
        table = self.optional("nearest.csv")
        if table is None:
            return np.zeros((len(self.table), 0), int)
        return table.drop_duplicates("image").set_index("image").loc[self.table["image"]].to_numpy(int) - 1

    def correction(self, row: int) -> Path | None:
        return latest_corrections(self.folder, [self.table["geojson"].iloc[row]])[0]

    def summary(self) -> dict[str, Any]:
        """What the page needs first: the kind of run, and how many images each choice of a filter has."""
        choices = {}
        for name in _FILTERS:
            if name in self.table:
                counts = self.table[name].value_counts(sort=False)
                choices[name] = {str(value): int(count) for value, count in counts.items() if value and count}
        return {"kind": self.kind, "classes": self.classes, "choices": choices}

    def page(self, wanted: dict[str, str], number: int) -> dict[str, Any]:
        """One page of the gallery. ``wanted`` has the filters, and an ``order`` such as ``confidence down``."""
        rows = self._matching(wanted)

        column, _, direction = wanted.get("order", "").partition(" ")
        if column in ("confidence", "case") and column in self.table:
            cells = self.table[column].iloc[rows]
            rows = cells.sort_values(ascending=direction != "down", kind="stable").index.to_numpy()

        shown = [self._card(int(row)) for row in rows[number * PAGE :][:PAGE]]
        return {"total": len(rows), "pages": -(-len(rows) // PAGE), "images": shown}

    def _matching(self, wanted: dict[str, str]) -> np.ndarray:
        table = self.table
        keep = np.ones(len(table), bool)
        for name in set(_FILTERS) & set(table) & set(wanted):
            keep &= table[name] == wanted[name]

        if len(table) and (text := wanted.get("text")):
            searched = [table[name] for name in ("image", "case") if name in table]
            keep &= np.any([cells.str.contains(text, case=False, regex=False) for cells in searched], axis=0)
        if wanted.get("changed") and self.kind == "classes":
            keep &= (table["unadapted"] != "") & (table["unadapted"] != table["label"])
        return np.flatnonzero(keep)

    def details(self, row: int) -> dict[str, Any]:
        """All that is shown beside one image."""
        cells = self.table.iloc[row]
        facts = {name: cells.get(name, "") for name in ("unadapted", "reason", "model")}
        probabilities = {name: cells[f"p_{name}"] for name in self.classes if f"p_{name}" in cells}

        nearest = []
        if self.sources is not None:
            labels = self.sources["label"]
            nearest = [{"row": int(source), "label": labels.iloc[source]} for source in self._nearest[row]]

        more = {"nearest": nearest, "layers": self._layers(row), "probabilities": probabilities}
        return self._card(row) | facts | more

    def _layers(self, row: int) -> dict[str, str]:
        """The title of each thing that can be drawn over an image."""
        if self.kind != "outlines":
            return {"heat": "Heat map"} if "tiles.csv" in self.record.outputs else {}

        cells = self.table.iloc[row]
        layers = {}
        if self.outline_bytes(row) < _DRAWN_BYTES:
            layers["outlines"] = "The outlines found"
        if cells.get("geojson_before", cells["geojson"]) != cells["geojson"]:
            layers["before"] = "Before adaptation"
        if self.correction(row):
            layers["corrected"] = "Your correction"
        return layers

    def mpp(self, row: int) -> float | None:
        """The scale that the user gave or that the run worked with, but not one that it guessed."""
        cells = self.table.iloc[row]
        mpp = pd.to_numeric(str(cells.get("mpp", "")).replace(",", "."), errors="coerce")
        if mpp > 0 and cells.get("mpp_from") != "nuclei":
            return float(mpp)
        return self.record.settings.get("target_mpp") or self.record.settings.get("mpp")

    def _card(self, row: int) -> dict[str, Any]:
        """What the gallery says of one image."""
        names = [*_CARD, "count" if self.record.command == "nuclei" else "objects"]
        return {"row": row} | {name: self.table[name].iloc[row] for name in names if name in self.table}


@lru_cache(maxsize=4096)
def _hash_at(path: Path, state: str) -> str:
    """``state`` only keeps the remembered hash fresh."""
    return hash_if_present(path)
