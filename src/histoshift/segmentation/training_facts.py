"""What the record of a segmenter's run says of its training."""

from dataclasses import dataclass
from typing import Self

from histoshift.io.files import StrPath
from histoshift.runs.loading import load_record
from histoshift.runs.records import ExportRecord, OutlinesRecord, SegmentRecord, SegmentTrainRecord


@dataclass(frozen=True)
class TrainingFacts:
    """The same facts, whether a model was trained, adapted or exported. An export names no images.

    Attributes
    ----------
    stage_order, renames, learnt_from, held_out, corrected
        As in :class:`histoshift.runs.records.SegmentTrainRecord`.
    complete, seed
        The arguments of ``segment_train`` that decided how its study was read and divided.
    """

    stage_order: list[str]
    renames: dict[str, str]
    learnt_from: list[str]
    held_out: list[str]
    corrected: dict[str, str]
    complete: bool
    seed: int

    @classmethod
    def load(cls, run: StrPath) -> Self:
        record = load_record(run)
        return cls(
            stage_order=record.stage_order if isinstance(record, OutlinesRecord | ExportRecord) else [],
            renames=record.renames,
            learnt_from=record.learnt_from,
            held_out=record.held_out if isinstance(record, SegmentRecord) else [],
            corrected=record.corrected if isinstance(record, SegmentTrainRecord) else {},
            complete=record.settings.get("complete", False),
            seed=record.settings.get("seed", 0),
        )
