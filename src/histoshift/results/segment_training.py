"""The tables, the summary and the report of ``segment train``."""

import numpy as np
import pandas as pd

from histoshift.errors import counted
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.studies import Annotated
from histoshift.io.images.opening import open_slide
from histoshift.io.tables.sheets import write_table
from histoshift.networks.training import History
from histoshift.report.figures import learning_curves
from histoshift.report.overlays import outline_pictures
from histoshift.results.case_totals import write_cases
from histoshift.results.segment_report import Overlay, write_segment_report
from histoshift.runs.folder import Run
from histoshift.runs.records import SegmentTrainRecord
from histoshift.segmentation.corrected import CORRECTED
from histoshift.segmentation.held_out import Division
from histoshift.segmentation.training_study import TrainingStudy
from histoshift.segmentation.validation import Validation

_HELD_OUT_SHOWN = 4
_TRAINED_SHOWN = 2


def training_notes(study: TrainingStudy, lowest_stage: str | None) -> list[str]:
    """What a user should know of how the study is read. ``lowest_stage`` is given if no other is trained on."""
    notes = []
    if lowest_stage:
        notes.append(f"Only the masks of the lowest stage, '{lowest_stage}', were read. --all-stages trains on all.")
    if corrected := int(np.count_nonzero(study.images.column(CORRECTED))):
        notes.append(f"Learning from the corrections of {counted(corrected, 'image')} too.")

    scale = study.scale
    size = f"{scale.mpp:.3g} microns a pixel" if scale.mpp else f"1/{scale.shrink:g} of the images' resolution"
    notes.append(f"Working at {size}, where the median object is {scale.diameter:.0f} pixels wide.")

    if partial := sum(not image.complete for image in study.annotated):
        notes.append(f"Outlines on {counted(partial, 'image')} count as partial: unmarked objects are not background.")
    return notes


def write_uses(run: Run, study: TrainingStudy) -> None:
    """Write ``images.csv``, which says what each image and its mask were used for, and ``cases.csv``."""
    images = study.images
    uses = pd.DataFrame({"trained_on": study.division.trained, "validated_on": study.division.validated})
    write_cases(run, images, uses.astype(int))

    marks = uses.assign(corrected=images.column(CORRECTED) == "yes").map(lambda mark: "yes" if mark else "")
    write_table(run.draft / "images.csv", images.table.filter(["image", "mask", "case"]).join(marks))


def write_history(run: Run, rows: History) -> pd.DataFrame:
    history = pd.DataFrame(rows)
    write_table(run.draft / "history.csv", history)
    return history


def report_training(
    run: Run,
    record: SegmentTrainRecord,
    study: TrainingStudy,
    validation: Validation,
    history: pd.DataFrame,
    notes: list[str],
) -> list[str]:
    """Write the report. Return its answer: the score, and then the ``notes``."""
    division = study.division
    overlays = []
    for part, found in zip(division.validation[:_HELD_OUT_SHOWN], validation.found, strict=False):
        overlays.append(_overlay("Found in the held-out part of", part.image, found, study.classes))
    for part in division.training[:_TRAINED_SHOWN]:
        overlays.append(_overlay("The outlines given for", part.image, part.image.objects, study.classes))

    title = f"A segmentation model from {counted(len(division.training), 'image')}"
    answer = [_score_sentence(validation, division), *notes]
    write_segment_report(run, record, title, answer, overlays, curves=learning_curves(history))
    return answer


def _overlay(title: str, image: Annotated, outlines: list[Outline], classes: list[str]) -> Overlay:
    with open_slide(image.path, image.mpp) as slide:
        return f"{title} {image.path.name}", outline_pictures(slide, outlines, classes)


def _score_sentence(validation: Validation, division: Division) -> str:
    if validation.scores is None:
        return "There were too few objects to hold any out, so the model has no score."

    dice = validation.scores["dice"]["value"] or 0
    recall = validation.scores["object_recall"]["value"] or 0
    sentence = f"On held-out tissue the Dice is {dice:.3f}, and {recall:.0%} of the outlined objects were found."
    if not all(part.image.complete for part in division.validation):
        sentence += " Any objects left unmarked there lower the Dice."
    if division.related:
        sentence += " It is of images or cases that were also trained on, so expect less on new cases."
    return sentence
