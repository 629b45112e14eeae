"""``rounds.csv``, the summary and the report of ``segment adapt``."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from histoshift.errors import counted
from histoshift.io.tables.sheets import write_table
from histoshift.report.overlays import saved_outline_pictures
from histoshift.report.stages import patch_picture
from histoshift.results.outlines import OutlinedStudy
from histoshift.results.segment_report import Overlay, objects_found, write_segment_report
from histoshift.results.trends import Trends
from histoshift.runs.folder import Run
from histoshift.runs.records import AdaptedStage, SegmentAdaptRecord
from histoshift.segmentation.gradual import Judged

_PATCHES_SHOWN = 6
_STAGES_SHOWN = 16


@dataclass(frozen=True)
class PatchExamples:
    """How many patches of a ``stage`` had one ``verdict``, and the picture and the cost of a few of them."""

    stage: str
    verdict: str
    count: int
    pictures: list[tuple[str, float]]


def write_rounds(
    run: Run, adapted: Iterable[tuple[AdaptedStage, Judged]]
) -> tuple[list[AdaptedStage], list[PatchExamples]]:
    """Write ``rounds.csv``. Return each stage's record, and examples of its patches, which are not kept in memory."""
    stages = []
    examples = []
    for stage, judged in adapted:
        stages.append(stage)
        if len(stages) <= _STAGES_SHOWN:
            examples.append(_examples(stage.name, "accepted", judged, judged.passed))
            examples.append(_examples(stage.name, "rejected", judged, ~judged.passed))

    rows = [
        {"disease": stage.disease, "stage": stage.stage, "gap_accuracy": stage.accuracy} | asdict(outcome)
        for stage in stages
        for outcome in stage.rounds
    ]
    write_table(run.draft / "rounds.csv", pd.DataFrame(rows))
    return stages, examples


def report_adaptation(
    run: Run, record: SegmentAdaptRecord, study: OutlinedStudy, trends: Trends | None, examples: list[PatchExamples]
) -> list[str]:
    """Write the report, and return its answer."""
    title = "A model carried through the stages"
    answer = _answer(record.stages, study.table)
    overlays = _before_and_after(run, study, record.classes)
    write_segment_report(run, record, title, answer, overlays, "gradual", examples=examples, trends=trends)
    return answer


def _examples(stage: str, verdict: str, judged: Judged, chosen: np.ndarray) -> PatchExamples:
    """Of the patches marked in ``chosen``, those with objects are shown first."""
    rows = sorted(np.flatnonzero(chosen), key=lambda row: judged.guesses[row].is_empty)
    pictures = [
        (patch_picture(judged.sample.pixels[row], judged.guesses[row].classes), judged.costs[row])
        for row in rows[:_PATCHES_SHOWN]
    ]
    return PatchExamples(stage, verdict, len(rows), pictures)


def _before_and_after(run: Run, study: OutlinedStudy, classes: list[str]) -> list[Overlay]:
    """The first image of each stage, as the source's network and the stage's outline it."""
    adapted = study.table[study.table["model"] != "source"]
    overlays = []
    for index, row in adapted.drop_duplicates("model").head(_STAGES_SHOWN).to_dict("index").items():
        path = study.images.paths[index]
        files = row["geojson_before"], row["geojson"]
        pictures = [saved_outline_pictures(path, run.draft / file, classes)[0] for file in files]
        overlays.append((f"Stage {row['model']}: {path.name}", pictures))
    return overlays


def _answer(stages: list[AdaptedStage], slides: pd.DataFrame) -> list[str]:
    rounds = [outcome for stage in stages for outcome in stage.rounds]
    kept = sum(not outcome.rolled_back for outcome in rounds)
    lines = [f"Adapted to {counted(len(stages), 'stage')}. Rounds kept: {kept} of {len(rounds)}."]

    stuck = [stage.name for stage in stages if all(outcome.rolled_back for outcome in stage.rounds)]
    if stuck:
        lines.append(f"No round was kept at {', '.join(stuck)}, so the model did not change there.")

    advice = "Missed objects look like lost ones: outline a few regions of each stage, and run 'histoshift evaluate'."
    return [*lines, f"{objects_found(slides)} {advice}"]
