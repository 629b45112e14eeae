"""``evaluate`` for a run that holds outlines."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import InputError, counted, some
from histoshift.evaluation.truth import match_truth, run_images
from histoshift.io.annotations.pairing import stem
from histoshift.io.annotations.reading import OUTLINE_SUFFIXES, read_outlines
from histoshift.io.annotations.studies import as_model_classes, load_study, read_study
from histoshift.io.files import StrPath
from histoshift.io.image_sets import ImageSet
from histoshift.io.images.slide import Slide
from histoshift.io.tables.labels import Renames, parse_renames
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import read_sheet
from histoshift.metrics.classification import Score
from histoshift.metrics.groups import group_codes
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from histoshift.report.page import add_to_report
from histoshift.report.stages import dice_by_stage
from histoshift.runs.corrections import edited
from histoshift.runs.loading import inside
from histoshift.segmentation.chains import staged
from histoshift.segmentation.corrected import check_same_images


@dataclass(frozen=True)
class OutlineEvaluation:
    """Scores pooled over ``n`` images, and the numbers of objects ``matched``, ``missed`` and ``false``."""

    n: int
    metrics: dict[str, Score]
    objects: dict[str, int]
    stages: list[dict[str, Any]]
    notes: list[str]
    positive: None = None
    confusion: None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [f"Scored {counted(self.n, 'image')}. Intervals, by case, need at least five cases.", ""]
        for name, score in self.metrics.items():
            value, low, high = ("n/a" if number is None else f"{number:.3f}" for number in score.values())
            title = name.replace("_", " ").replace("dice", "Dice")
            lines.append(f"{title:21}{value:>6}" + (f"   {low} to {high}" if low != "n/a" else ""))
        if self.stages:
            rows = [{k: v["value"] if isinstance(v, dict) else v for k, v in one.items()} for one in self.stages]
            shown = pd.DataFrame(rows).filter(
                ["disease", "stage", "cases", "dice", "dice_before", "all_foreground_dice"]
            )
            lines += ["", shown.loc[:, shown.astype(bool).any()].to_string(index=False, float_format="%.3f")]
        counts = ", ".join(f"{count} {name}" for name, count in self.objects.items())
        return "\n".join([*lines, "", f"Objects, matched at an IoU over 0.5: {counts}.", *self.notes])


def evaluate_outlines(
    folder: Path, record: dict[str, Any], truth: StrPath, classes: Renames, seed: int
) -> OutlineEvaluation:
    """``truth`` is a study or, for a run of one image, its annotation file."""
    table = read_sheet(folder / ("nuclei.csv" if record["command"] == "nuclei" else "slides.csv"))
    root = Path(record["inputs"]["target"]["root"])
    study = _study(Path(truth).expanduser(), table, root)
    study = study.skip(
        {int(row): "no mask" for row in np.flatnonzero(study.column("mask") == "") if any(study.column("mask"))}
    )
    found, notes = match_truth(run_images(folder, table["image"].tolist()), study)
    if record["command"] == "segment adapt" and (learnt := (table["outlined"] != "").to_numpy() & (found >= 0)).any():
        if (found[~learnt] < 0).all():
            raise InputError(f"The model was trained or validated on every mask in {truth}. Score on other images.")
        notes.append(
            f"Left out {counted(int(learnt.sum()), 'image')} whose masks the model learnt from or was validated on."
        )
        found[learnt] = -1
    if (changed := np.array(edited(folder, table["geojson"].tolist())) & (found >= 0)).any():
        raise InputError(
            f"{some(table['geojson'][changed], 3)} in {folder} changed after the run, so it no longer shows the "
            "model's outlines. Run 'segment run' again to another folder, and score that."
        )
    table = table[found >= 0].iloc[np.argsort(found[found >= 0])]
    study = study.subset(np.isin(np.arange(len(study)), found)).without_lost()
    # The run's own images are opened, since a truth sheet may have been moved without them.
    paths = [
        own if (own := locate(root, name)).exists() else path
        for name, path in zip(table["image"], study.paths, strict=True)
    ]
    check_same_images(folder, record, 2 * table["geojson"].tolist(), paths + study.paths)
    study, loaded = load_study(replace(study, table=study.table.assign(image=list(map(str, paths)))), None)
    if study.skipped:
        raise InputError(f"{study.skipped[0][0]}: {study.skipped[0][1]}.")
    loaded = as_model_classes(loaded, record["classes"], record["renames"], parse_renames(classes), study.origin)

    def counted_against(column: str) -> np.ndarray:
        frames = (Slide(one.width, one.height, [1], None, False) for one in loaded)
        predicted = (
            read_outlines(inside(folder, file), frame) for file, frame in zip(table[column], frames, strict=True)
        )
        return np.array(
            [overlap_counts(own, one.objects, one.region) for own, one in zip(predicted, loaded, strict=True)]
        )

    counts = counted_against("geojson")
    before = counted_against("geojson_before") if "geojson_before" in table else None
    for name in ("stage", "disease", "case"):
        if any(study.column(name)):
            table = table.assign(**{name: study.column(name)})
    cases = table["case"].to_numpy(dtype=str) if "case" in table else np.full(len(table), "")

    def scores(rows: np.ndarray) -> dict[str, Score]:
        return segmentation_scores(
            counts[rows], group_codes(cases[rows]), seed, None if before is None else before[rows]
        )

    matched, called, wanted = counts.sum(axis=0)[4:].astype(int).tolist()
    if partial := sum(not one.complete for one in loaded):
        notes.append(
            f"{counted(partial, 'image')} had no 'Annotated' region, so unmarked objects anywhere count as false."
        )
    notes += [record["seen"]] if "seen" in record else []
    stages = []
    if "stage" in table and any(table["stage"]):
        keys = staged(table.reset_index(drop=True), record["stage_order"])
        for (disease, stage), own in keys.groupby(["disease", "stage"], observed=True):
            stages.append({"disease": disease, "stage": stage, "cases": own["case"].nunique()} | scores(own.index))
        if add_to_report(folder, "dice", rows=stages, picture=dice_by_stage(stages, keys["stage"].dtype)):
            notes.append(f"Dice by stage is now in {folder / 'report.html'}.")
    objects = {"matched": matched, "missed": wanted - matched, "false": called - matched}
    return OutlineEvaluation(len(loaded), scores(np.arange(len(counts))), objects, stages, notes)


def _study(truth: Path, table: pd.DataFrame, root: Path) -> ImageSet:
    if not truth.name.lower().endswith(OUTLINE_SUFFIXES):
        return read_study(truth).without_lost()
    names = [name for name in table["image"] if len(table) == 1 or stem(locate(root, name)) == stem(truth)]
    if len(names) != 1:
        raise InputError(f"{truth} is not named like one of the run's images. Give a sheet with 'image' and 'mask'.")
    return ImageSet(truth, root, pd.DataFrame({"image": names, "mask": [str(truth.resolve())]}, dtype=object))
