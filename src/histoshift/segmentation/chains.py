"""A staged study as one labelled source and, for each disease, a chain of unlabelled stages."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.histology.tissue import find_tissue
from histoshift.io.contents import short_hashes
from histoshift.io.image_sets import ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.tables.labels import fold, one_spelling
from histoshift.io.tables.stages import StageOrder, controls, find_stage, ordered_stages, stage_order, stage_ranks
from histoshift.progress import track
from histoshift.results.case_totals import case_names
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.segmenter import Member


def model_order(record: dict[str, Any]) -> StageOrder:
    """The order of stages that the run of a model found or was given."""
    return record.get("stage_order") or record["settings"].get("stages")


def order_from_source(images: ImageSet, given: StageOrder, known: StageOrder) -> list[str]:
    """The stages in order, from the lowest that ``images`` has. The arguments are those of ``ordered_stages``."""
    if "stage" not in images.table:
        raise InputError(f"{images.origin} has no stages. Give a sheet with 'image', 'stage' and 'mask' columns.")
    order = ordered_stages(images, given, known)
    lowest = images.column("stage")[stage_ranks(images, order).argmin()]
    return order[find_stage(lowest, order) :]


class Chains:
    """``members`` names the source and then each stage to adapt to. Masks of later stages are dropped here.

    ``order`` starts with the source's stage, which stays the source's even if all its images are skipped.
    """

    def __init__(self, images: ImageSet, order: list[str]) -> None:
        self.order = order
        places = {stage: find_stage(stage, order) for stage in set(images.column("stage"))}
        self._ranks = ranks = np.array([places[stage] for stage in images.column("stage")])
        self.images = replace(images, table=images.table.assign(mask=np.where(ranks == 0, images.column("mask"), "")))
        self._usable = images.column("split") != "test"
        self._diseases = diseases = np.array(one_spelling(images.column("disease").tolist()))
        control = controls(images)
        # Where no row names a disease, an empty cell does not mean a control.
        diseased = diseases == "" if control.all() else ~control
        ill = diseased & (ranks > 0) & self._usable
        self._steps = sorted(set(zip(diseases[ill].tolist(), ranks[ill].tolist(), strict=True)))
        self.members = [Member("", self.order[0]), *(Member(name, self.order[rank]) for name, rank in self._steps)]
        self.source = self.images.subset((self.images.column("mask") != "") & self._usable).without_lost()
        if not len(self.source):
            raise InputError(
                f"{images.origin} has no masks to learn from in its lowest stage, '{self.order[0]}'. "
                "Add the outlined images that the model was trained on, with a 'mask' column."
            )
        if not self._steps:
            raise InputError(
                f"{images.origin} has no diseased stage after '{self.order[0]}' outside its test rows. Add one."
            )

    def of(self, member: int) -> ImageSet:
        """The images that one member is adapted to."""
        disease, rank = self._steps[member - 1]
        return self.images.subset((self._diseases == disease) & (self._ranks == rank) & self._usable)

    def without_masks(self, used: list[str]) -> ImageSet:
        """Every image. The column ``outlined`` marks those whose masks were ``used`` to train or to validate."""
        table = self.images.table.drop(columns="mask").rename(columns={"outlined": "input_outlined"})
        return replace(
            self.images, table=table.assign(outlined=np.where(np.isin(short_hashes(self.images), used), "yes", ""))
        )

    def warnings(self) -> list[str]:
        """A batch that holds only one stage makes a change of stain look like the disease's."""
        table = self.images.table.assign(stage=self._ranks)
        batches = [name for name in table if "batch" in name.lower() and table[name].nunique() > 1]
        return [
            f"Each '{name}' holds only one stage, so differences between stages may be differences between batches."
            for name in batches
            if table.groupby(name)["stage"].nunique().max() == 1
        ]


def readable(images: ImageSet, mpp: float | None, scale: Scale) -> ImageSet:
    """Skip what cannot be opened or has no scale, before any time is spent on training."""

    def problem(job: tuple[Path, float | None]) -> str:
        try:
            with open_slide(*job) as slide:
                scale.of_image(slide.mpp, slide.is_slide)
                find_tissue(slide)
        except ImageError as error:
            return str(error)
        return ""

    found = track(imap(problem, zip(images.paths, images.mpps(mpp), strict=True)), "Opening images", len(images))
    return images.skip({row: reason for row, reason in enumerate(found) if reason})


def staged(slides: pd.DataFrame, order: list[str]) -> pd.DataFrame:
    """``disease``, ``stage`` and ``case`` for each row of ``slides.csv``. Stages are ordered and spelt one way."""
    ordered = list(dict.fromkeys(order))
    names = {}
    for stage in sorted(set(slides["stage"]), key=lambda name: (stage_order(name), fold(name))):
        if (place := find_stage(stage, ordered)) is None:
            place = len(ordered)
            ordered.append(stage)
        names[stage] = ordered[place]

    stages = pd.Categorical(slides["stage"].map(names), ordered, ordered=True).remove_unused_categories()
    diseases = one_spelling(slides["disease"]) if "disease" in slides else ""
    return pd.DataFrame({"disease": diseases, "stage": stages, "case": case_names(slides)}, index=slides.index)
