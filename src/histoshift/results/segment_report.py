"""The report of a run that has a segmenter, and that of ``segment run``."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from histoshift.errors import counted
from histoshift.io.annotations.qupath import colour_of
from histoshift.report.overlays import saved_outline_pictures
from histoshift.report.page import write_report
from histoshift.results.outlines import OutlinedStudy
from histoshift.results.trends import Trends
from histoshift.runs.folder import Run
from histoshift.runs.records import SegmentRecord

#: A title, and the pictures under it.
Overlay = tuple[str, list[str]]

_MOST_OVERLAYS = 8
_MOST_ROWS = 200


def write_segment_report(
    run: Run,
    record: SegmentRecord,
    title: str,
    answer: list[str],
    overlays: Sequence[Overlay],
    template: str = "segment",
    **values: Any,
) -> None:
    """``values`` are whatever else the ``template`` shows."""
    legend = [(name, colour_of(code)) for code, name in enumerate(record.classes)]
    write_report(
        run.draft, template, run=record, legend=legend, title=title, answer=answer, overlays=overlays, **values
    )


def objects_found(slides: pd.DataFrame) -> str:
    return f"Found {counted(int(slides['objects'].sum()), 'object')} in {counted(len(slides), 'image')}."


def report_objects(run: Run, record: SegmentRecord, study: OutlinedStudy, trends: Trends | None) -> str:
    """Write the report of ``segment run``, and return its answer."""
    shown = zip(study.table["image"], study.images.paths[:_MOST_OVERLAYS], study.table["geojson"], strict=False)
    overlays = [(name, saved_outline_pictures(path, run.draft / file, record.classes)) for name, path, file in shown]

    answer = objects_found(study.table)
    slides = study.table.head(_MOST_ROWS).to_dict("records")
    write_segment_report(run, record, "Objects found", [answer], overlays, slides=slides, trends=trends)
    return answer
