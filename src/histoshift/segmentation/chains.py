"""A staged study as one labelled source and, for each disease, a chain of unlabelled stages."""

from dataclasses import replace
from pathlib import Path
from typing import Generic

import numpy as np
import pandas as pd

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.histology.tissue import find_tissue
from histoshift.io.contents import short_hashes
from histoshift.io.image_sets import AnySet, HashedSet, ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.tables.labels import fold, one_spelling
from histoshift.io.tables.stages import StageOrder, controls, find_stage, ordered_stages, stage_order, stage_ranks
from histoshift.progress import track
from histoshift.segmentation.case_names import case_names
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.segmenter import Member


def order_from_source(images: ImageSet, given: StageOrder, known: StageOrder) -> list[str]:
    """The stages in order, from the lowest that ``images`` has. The arguments are those of ``ordered_stages``."""
    if "stage" not in images.table:
        raise InputError(f"{images.origin} has no stages. Give a sheet with 'image', 'stage' and 'mask' columns.")
    order = ordered_stages(images, given, known)
    lowest = images.column("stage")[stage_ranks(images, order).argmin()]
    return order[find_stage(lowest, order) :]


class Chains(Generic[AnySet]):
    """A study, sorted into what each member of a model is adapted to.

    Attributes
    ----------
    order : list of str
        The stages, from the source's. That stays the source's even if all its images are skipped.
    images : ImageSet
        The whole study, with the masks of later stages dropped.
    source : ImageSet
        The outlined images of the first stage, outside the test rows.
    members : list of Member
        The source, and then each stage to adapt to.
    """

    def __init__(self, images: AnySet, order: list[str]) -> None:
        places = {stage: find_stage(stage, order) for stage in set(images.column("stage"))}
        self._ranks = np.array([places[stage] for stage in images.column("stage")])
        self._diseases = np.array(one_spelling(images.column("disease").tolist()))
        self._usable = images.column("split") != "test"

        control = controls(images)
        # Where no row names a disease, an empty cell does not mean a control.
        diseased = self._diseases == "" if control.all() else ~control
        later = diseased & (self._ranks > 0) & self._usable
        self._links = sorted(set(zip(self._diseases[later].tolist(), self._ranks[later].tolist(), strict=True)))

        masks = np.where(self._ranks == 0, images.column("mask"), "")
        self.order = order
        self.images: AnySet = replace(images, table=images.table.assign(mask=masks))
        self.source: AnySet = self.images.subset((masks != "") & self._usable).without_lost()
        self.members = [Member("", order[0]), *(Member(disease, order[rank]) for disease, rank in self._links)]

        if not len(self.source):
            raise InputError(
                f"{images.origin} has no masks to learn from in its lowest stage, '{self.order[0]}'. "
                "Add the outlined images that the model was trained on, with a 'mask' column."
            )
        if not self._links:
            raise InputError(
                f"{images.origin} has no diseased stage after '{self.order[0]}' outside its test rows. Add one."
            )

    def of(self, member: int) -> AnySet:
        """The images that one member is adapted to."""
        disease, rank = self._links[member - 1]
        return self.images.subset((self._diseases == disease) & (self._ranks == rank) & self._usable)

    def without_masks(self: "Chains[HashedSet]", used: list[str]) -> HashedSet:
        """Every image. The column ``outlined`` marks those whose masks were ``used`` to train or to validate."""
        table = self.images.table.drop(columns="mask").rename(columns={"outlined": "input_outlined"})
        outlined = np.where(np.isin(short_hashes(self.images), used), "yes", "")
        return replace(self.images, table=table.assign(outlined=outlined))

    def warnings(self) -> list[str]:
        """A batch that holds only one stage makes a change of stain look like the disease's."""
        table = self.images.table.assign(stage=self._ranks)
        batches = [name for name in table if "batch" in name.lower() and table[name].nunique() > 1]
        return [
            f"Each '{name}' holds only one stage, so differences between stages may be differences between batches."
            for name in batches
            if table.groupby(name)["stage"].nunique().max() == 1
        ]


def readable(images: AnySet, mpp: float | None, scale: Scale) -> AnySet:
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
