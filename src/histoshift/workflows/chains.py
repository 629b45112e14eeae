"""A staged study as one labelled source and, for each disease, a chain of unlabelled stages."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.histology.tissue import find_tissue
from histoshift.io.inputs import ImageSet
from histoshift.io.labels import one_spelling
from histoshift.io.slides import open_slide
from histoshift.io.staging import Order, is_control, stage_ranks
from histoshift.models.segmenter import Member
from histoshift.progress import track
from histoshift.segment.scale import Scale
from histoshift.workflows.common import short_hashes


class Chains:
    """``members`` names the source and then each stage to adapt to. Masks of later stages are dropped here."""

    def __init__(self, images: ImageSet, order: Order) -> None:
        if "stage" not in images.table:
            raise InputError(f"{images.origin} has no stages. Give a sheet with 'image', 'stage' and 'mask' columns.")
        self._ranks = ranks = stage_ranks(images, order)
        self.order = [str(images.column("stage")[ranks == rank][0]) for rank in range(ranks.max() + 1)]
        self.images = replace(images, table=images.table.assign(mask=np.where(ranks == 0, images.column("mask"), "")))
        self._usable = images.column("split") != "test"
        self._diseases = diseases = np.array(one_spelling(images.column("disease").tolist()))
        named = any(not is_control(name) for name in diseases)
        ill = np.array([not is_control(name) or not (named or name) for name in diseases]) & (ranks > 0) & self._usable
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

    def without_masks(self, learnt: list[str]) -> ImageSet:
        """Every image. The column ``outlined`` marks those whose masks were ``learnt`` from."""
        table = self.images.table.drop(columns="mask").rename(columns={"outlined": "input_outlined"})
        return replace(
            self.images, table=table.assign(outlined=np.where(np.isin(short_hashes(self.images), learnt), "yes", ""))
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
