"""``evaluate`` for a run that holds outlines: the scores, and their section of the run's report."""

from dataclasses import replace
from pathlib import Path

from histoshift.evaluation.outlines import OutlineEvaluation, evaluate_outlines
from histoshift.io.tables.labels import Renames
from histoshift.options import ImagesLike
from histoshift.report.page import add_to_report
from histoshift.report.stages import dice_by_stage
from histoshift.runs.records import OutlinesRecord


def score_outlines(
    folder: Path, record: OutlinesRecord, truth: ImagesLike, classes: Renames, case_pattern: str | None, seed: int
) -> OutlineEvaluation:
    """Score the run in ``folder`` against ``truth``: a study or, for one of its images, an annotation file.

    ``classes`` renames the truth's classes. If there are stages, the Dice of each is added to the run's report.
    """
    scores, order = evaluate_outlines(folder, record, truth, classes, case_pattern, seed)
    if scores.stages and add_to_report(folder, "dice", rows=scores.stages, picture=dice_by_stage(scores.stages, order)):
        return replace(scores, notes=[*scores.notes, f"Dice by stage is now in {folder / 'report.html'}."])
    return scores
