"""The sample of a blinded audit: which images, under which blind names, and what was answered for each."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from histoshift.errors import InputError, RunError, SettingError
from histoshift.io.files import data_hash, read_json, write_json
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import class_codes
from histoshift.io.tables.labels import fold
from histoshift.metrics.audit import draw_sample
from histoshift.runs.loading import load_record
from histoshift.runs.records import ClassifierRecord

#: The folder in a run for what people enter. histoshift never replaces or removes it.
LABELS = "labels"
CANNOT_TELL = "cannot tell"
#: The codes of answers that name no class.
UNSURE = -1
UNANSWERED = -2

_UNSURE_WORDS = (CANNOT_TELL, "can't tell", "unsure", "?")
_BLIND_NAME = re.compile(r"(?P<audit>audit-[0-9a-f]{8})-(?P<number>\d+)(\.\w+)?$")


@dataclass(frozen=True)
class Audit:
    """A sample's key. These fields are the stored schema of its file.

    Attributes
    ----------
    images : list of str
        The sample, in the order shown.
    strata, groups : list of int
        The class that each was called, and its case or group of copies.
    sizes : list of int
        How many of all the images were called each class.
    predictions, target : str
        The hashes of what the sample was drawn from.
    """

    name: str
    images: list[str]
    strata: list[int]
    groups: list[int]
    sizes: list[int]
    predictions: str = ""
    target: str = ""

    @classmethod
    def draw(cls, record: ClassifierRecord, table: pd.DataFrame, groups: np.ndarray, size: int, seed: int) -> Self:
        """From ``predictions.csv``, less the images whose labels the model was given."""
        if size < 1:
            raise SettingError("Give an --audit-size of at least 1.")

        rows = np.flatnonzero(table["known"] == "")
        called = pd.Index(record.classes).get_indexer(table["label"].iloc[rows])
        chosen = draw_sample(called, groups[rows], size, seed) if len(rows) else rows

        images = table["image"].iloc[rows[chosen]].tolist()
        predictions = record.outputs["predictions.csv"]
        target = record.inputs["target"].sha256
        return cls(
            name=f"audit-{data_hash(images, (predictions, target))[:8]}",
            images=images,
            strata=called[chosen].tolist(),
            groups=groups[rows[chosen]].tolist(),
            sizes=np.bincount(called, minlength=len(record.classes)).tolist(),
            predictions=predictions,
            target=target,
        )

    @classmethod
    def behind(cls, sheet: ImageSet, run: Path) -> Self | None:
        """The audit whose blind names a sheet has, if it has such names."""
        matches = map(_BLIND_NAME.search, sheet.table["image"])
        names = {match["audit"] if match else "" for match in matches}
        if names == {""}:
            return None

        key = run / LABELS / f"{max(names)}.key.json"
        if len(names) > 1 or not key.is_file():
            raise InputError(f"{sheet.origin} is not one audit of {run}. Give the run that it was drawn from.")
        audit = cls.load(key)
        if audit.predictions != predictions_hash(run):
            raise InputError(
                f"{sheet.origin} audits predictions that {run} no longer holds. Audit it again with 'histoshift view'."
            )
        return audit

    @classmethod
    def load(cls, key: Path) -> Self:
        try:
            return cls(**read_json(key))
        except (ValueError, TypeError) as error:
            raise RunError(f"{key} is damaged. Delete it, and run 'histoshift view' with the same options.") from error

    @property
    def blind_names(self) -> list[str]:
        return [f"{self.name}-{number:03}.jpg" for number in range(1, len(self.images) + 1)]

    def save(self, run: Path) -> None:
        write_json(run / LABELS / f"{self.name}.key.json", asdict(self))

    def answers(self, sheet: ImageSet, classes: list[str], renames: dict[str, str]) -> np.ndarray:
        """Each sampled image's class number, or ``UNSURE``, or ``UNANSWERED``."""
        matches = map(_BLIND_NAME.search, sheet.table["image"])
        places = np.array([int(match["number"]) - 1 if match else -1 for match in matches])
        if (places >= len(self.images)).any() or (places < 0).any() or len(set(places)) < len(places):
            raise InputError(
                f"{sheet.origin} has rows that are not in the audit, or one twice. Restore its 'image' column."
            )

        labels = np.array(list(map(fold, sheet.column("label"))))
        unsure = np.isin(labels, _UNSURE_WORDS) & ~np.isin(labels, list(map(fold, classes)))
        told = (labels != "") & ~unsure

        codes = np.full(len(self.images), UNANSWERED)
        codes[places[unsure]] = UNSURE
        if told.any():
            codes[places[told]] = class_codes(sheet.subset(told), classes, renames)
        return codes


def predictions_hash(run: Path) -> str:
    """What ties an audit to the calls that a run now holds."""
    return load_record(run).outputs.get("predictions.csv", "")
