"""``evaluate`` for a run of ``segment run``."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import InputError, counted, some
from histoshift.io.annotations import OUTLINE_SUFFIXES, read_outlines
from histoshift.io.files import StrPath
from histoshift.io.inputs import ImageSet, locate
from histoshift.io.labels import Renames, fold, parse_renames
from histoshift.io.shapes import Outline
from histoshift.io.sheets import read_sheet
from histoshift.io.slides import Slide
from histoshift.io.studies import UNNAMED, load_study, named_classes, read_study
from histoshift.metrics.classification import Score
from histoshift.metrics.groups import group_codes
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from histoshift.workflows.truth import match_truth


@dataclass(frozen=True)
class OutlineEvaluation:
    """Scores pooled over ``n`` images, and the numbers of objects ``matched``, ``missed`` and ``false``."""

    n: int
    metrics: dict[str, Score]
    objects: dict[str, int]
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
        counts = ", ".join(f"{count} {name}" for name, count in self.objects.items())
        return "\n".join([*lines, "", f"Objects, matched at an IoU over 0.5: {counts}.", *self.notes])


def evaluate_outlines(
    folder: Path, record: dict[str, Any], truth: StrPath, classes: Renames, seed: int
) -> OutlineEvaluation:
    """``truth`` is a study or, for a run of one image, its annotation file."""
    table, root = read_sheet(folder / "slides.csv"), Path(record["inputs"]["target"]["root"])
    study = _study(Path(truth).expanduser(), table, root)
    study = study.skip(
        {int(row): "no mask" for row in np.flatnonzero(study.column("mask") == "") if any(study.column("mask"))}
    )
    found, notes = match_truth(table["image"].tolist(), root, study)
    table = table[found >= 0].iloc[np.argsort(found[found >= 0])]
    study = replace(study.subset(np.isin(np.arange(len(study)), found)), skipped=[])
    # The run's own images are opened, since a truth sheet may have been moved without them.
    paths = [
        own if (own := locate(root, name)).exists() else path
        for name, path in zip(table["image"], study.paths, strict=True)
    ]
    study, loaded = load_study(replace(study, table=study.table.assign(image=list(map(str, paths)))), None)
    if study.skipped:
        raise InputError(f"{study.skipped[0][0]}: {study.skipped[0][1]}.")
    present = {fold(name) for one in loaded for name, _ in one.objects}
    renames = {old: new for old, new in record["renames"].items() if old in present} | parse_renames(classes)
    loaded = named_classes(loaded, renames)
    ours, theirs = {fold(n): n for n in record["classes"]}, {name for one in loaded for name, _ in one.objects}
    if len(ours) == len(theirs) == 1 and UNNAMED in (*ours.values(), *theirs):
        ours = {fold(name): record["classes"][0] for name in theirs}
    if strangers := sorted(name for name in theirs if fold(name) not in ours):
        raise InputError(
            f"{truth} has outlines of {some(strangers)}, but the model's classes are: {some(record['classes'])}. "
            "Map them with --classes old=new, or old=background."
        )
    counts = []
    for one, file in zip(loaded, table["geojson"], strict=True):
        predicted = read_outlines(folder / file, Slide(one.width, one.height, [1], None, False))
        counts.append(
            overlap_counts(predicted, [Outline(ours[fold(n)], shape) for n, shape in one.objects], one.region)
        )
    matched, called, wanted = np.sum(counts, axis=0)[4:].astype(int).tolist()
    if partial := sum(not one.complete for one in loaded):
        notes.append(
            f"{counted(partial, 'image')} had no 'Annotated' region, so unmarked objects anywhere count as false."
        )
    scores = segmentation_scores(np.array(counts), group_codes(study.column("case")), seed)
    return OutlineEvaluation(
        len(loaded), scores, {"matched": matched, "missed": wanted - matched, "false": called - matched}, notes
    )


def _study(truth: Path, table: pd.DataFrame, root: Path) -> ImageSet:
    if not truth.name.lower().endswith(OUTLINE_SUFFIXES):
        return read_study(truth)
    names = [
        name for name in table["image"] if len(table) == 1 or locate(root, name).stem == truth.name.partition(".")[0]
    ]
    if len(names) != 1:
        raise InputError(f"{truth} is not named like one of the run's images. Give a sheet with 'image' and 'mask'.")
    return ImageSet(truth, root, pd.DataFrame({"image": names, "mask": [str(truth.resolve())]}, dtype=object))
