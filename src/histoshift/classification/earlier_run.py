"""A run or an export that stands in for its source: what it holds, and what a new run takes from it."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from histoshift.catalog import DEFAULT_METHOD, method_name
from histoshift.classification.predictor import Predictor
from histoshift.classification.source_look import SourceLook
from histoshift.classification.storage import load_predictor
from histoshift.errors import RunError, SettingError, some
from histoshift.io.contents import content_hash
from histoshift.io.image_sets import HashedSet
from histoshift.io.matching import HASH_COLUMN, file_hashes
from histoshift.io.outputs import stored_record
from histoshift.io.tables.labels import fold
from histoshift.io.tables.sheets import read_sheet
from histoshift.methods.source_summary import SourceSummary
from histoshift.options import PathLike
from histoshift.runs.loading import inside, load_record
from histoshift.runs.provenance import HASHES
from histoshift.runs.records import AdaptRecord, ExportRecord, Record

log = logging.getLogger(__name__)

#: These commands write images, so their folders can be sources.
_WRITE_IMAGES = ("normalize", "demo")


@dataclass(frozen=True)
class TargetSettings:
    """The arguments of ``adapt`` that a later run on the same target keeps, unless it is given others."""

    target_mpp: float | None
    case_pattern: str | None
    prevalence: Any
    sensitivity: float | None
    params: Any
    precision: str


@dataclass(frozen=True)
class EarlierRun:
    """A finished run of ``adapt``, or its export, in ``folder``."""

    folder: Path
    record: AdaptRecord | ExportRecord
    predictor: Predictor
    summary: SourceSummary
    look: SourceLook

    @classmethod
    def among(cls, sources: list) -> Self | None:
        """The run that was given in place of a source, if one was."""
        runs = [source for source in sources if _is_run(source)]
        if runs and len(sources) > 1:
            raise SettingError(f"{os.fspath(runs[0])} is a run, and cannot join other sources. Give its images.")
        return cls.open(runs[0]) if runs else None

    @classmethod
    def open(cls, run: PathLike) -> Self:
        folder = Path(run).expanduser()
        record = load_record(folder)
        if isinstance(record, AdaptRecord | ExportRecord) and "model/model.json" in record.outputs:
            predictor = load_predictor(folder)
            if predictor.source and predictor.source_look:
                return cls(folder, record, predictor, predictor.source, predictor.source_look)
        raise RunError(f"{folder} holds no summary of a source to adapt from. {_remedy(record)}")

    @property
    def source_counts(self) -> dict[str, int]:
        counts = self.record.source_counts or {}
        return {name: counts.get(name, 0) for name in self.summary.classes.tolist()}

    def refuse_options(self, method: str | None, **others: object) -> None:
        """Refuse any method but the default, and any of the ``others`` that is set. They need the source's images."""
        wrong = [f"--{name.replace('_', '-')}" for name, value in others.items() if value not in (None, "none")]
        if method is not None and method_name(method) != DEFAULT_METHOD:
            wrong.insert(0, f"--method {method}")
        if wrong:
            raise SettingError(
                f"{wrong[0]} needs the source's images, and {self.folder} is a run. "
                "Leave it out, or give the source in place of the run."
            )

    def renames_with(self, renames: dict[str, str], sheet_labels: set[str]) -> dict[str, str]:
        """The run's renames and these, which can only be of the folded labels of a ``--known`` sheet."""
        own = self.record.renames
        renamable = sheet_labels - set(map(fold, self.predictor.classes))
        kept = {fold(name): name for name in self.predictor.classes} | own
        if strangers := [old for old, new in renames.items() if old not in renamable and kept.get(old) != new]:
            raise SettingError(
                f"--classes renames {some(strangers)}, but with the run {self.folder} it can only rename labels of "
                "--known that are not yet classes. To change the classes, give the source in place of the run."
            )
        return own | renames

    def had_target(self, target: HashedSet) -> bool:
        """Whether this is the run's own target, perhaps with more or fewer images. An export cannot tell."""
        if HASHES not in self.record.outputs:
            return False
        if not target.has_pixels and content_hash(target) == self.record.inputs["target"].sha256:
            return True

        before = set(read_sheet(inside(self.folder, HASHES))[HASH_COLUMN]) - {""}
        now = set(file_hashes(target)) - {""}
        return 2 * len(before & now) > min(len(before), len(now))

    def settings_for(self, target: HashedSet, given: TargetSettings) -> TargetSettings:
        """For the run's own ``target``: what is ``given``, and otherwise what the run had."""
        settings = self.record.settings
        needs_pattern = "cases.csv" in self.record.outputs and not any(target.column("case"))
        earlier: dict[str, Any] = {
            "target_mpp": self.predictor.tiling.mpp,
            "case_pattern": settings.get("case_pattern") if needs_pattern else None,
            "prevalence": getattr(self.record, "given_prevalence", None),
            "sensitivity": settings.get("sensitivity"),
            "params": settings.get("params") if self.predictor.method == DEFAULT_METHOD else None,
            "precision": settings.get("precision"),
        }

        unset = (None, "auto")
        kept = {name: value for name, value in earlier.items() if getattr(given, name) in unset and value not in unset}
        if kept:
            options = (f"--{name.replace('_', '-')} {value}" for name, value in kept.items())
            log.info("The target is that of %s, which had %s.", self.folder, ", ".join(options))
        return replace(given, **kept)


def _is_run(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    record = stored_record(Path(source).expanduser())
    return record is not None and record.get("command") not in _WRITE_IMAGES


def _remedy(record: Record) -> str:
    """What to give in place of a run that holds no summary."""
    if record.command == "predict":
        return f"Give the run that has its model: {record.settings.get('run')}."

    made_by = record.made_by if isinstance(record, ExportRecord) else record.command
    if made_by == "finetune":
        return "Give its labelled images as the source, and the run as --encoder."
    if made_by.startswith("segment"):
        return "A model of outlines is adapted by 'histoshift segment adapt'."
    if made_by != "adapt":
        return "Give labelled images, or a run of 'adapt' or its export."

    source = record.inputs.get("source")
    place = f", {source.path}" if source and source.path and Path(source.path).exists() else ""
    return f"An older histoshift made it. Adapt from its source{place}."
