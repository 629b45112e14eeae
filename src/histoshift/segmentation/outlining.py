"""From an image file to its objects. This is the work that a thread, or a cluster's worker, does."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from histoshift.device import choose_device
from histoshift.errors import ImageError
from histoshift.executor import imap
from histoshift.histology.tissue import find_tissue
from histoshift.io.arrays import Arrays
from histoshift.io.images.opening import is_small, open_slide
from histoshift.networks.inference import one_thread
from histoshift.segmentation.segmenter import Segmenter
from histoshift.segmentation.tiled_inference import Finder, Found


@dataclass(frozen=True)
class Outlined:
    """An image's objects, with its size, its scale, and its area of tissue in pixels."""

    found: list[Found]
    width: int
    height: int
    mpp: float | None
    is_slide: bool
    tissue: float

    def to_arrays(self) -> Arrays:
        return {
            "shapes": np.frombuffer(shapely.GeometryCollection([found.shape for found in self.found]).wkb, np.uint8),
            "facts": np.array([(found.code, found.confidence) for found in self.found]),
            "image": np.array([self.width, self.height, self.mpp or 0, self.is_slide, self.tissue], float),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        shapes = shapely.get_parts(shapely.from_wkb(arrays["shapes"].tobytes()))
        found = [Found(int(code), shape, sure) for (code, sure), shape in zip(arrays["facts"], shapes, strict=True)]
        width, height, mpp, is_slide, tissue = arrays["image"].tolist()
        return cls(found, int(width), int(height), mpp or None, bool(is_slide), tissue)


class Outliner:
    """Each job is an image's path, its microns a pixel, and the member of the model to use."""

    def __init__(self, model: Segmenter, device: str, precision: str) -> None:
        self._device = choose_device(device, precision)
        self._finder = lru_cache(2)(lambda member: Finder(model.network(member), model.scale, self._device))

    def __call__(self, jobs: list[tuple[Path, float | None, int]]) -> Iterator[Arrays | ImageError]:
        for (member, small), group in groupby(jobs, lambda job: (job[2], is_small(job))):
            self._finder(member)  # It is built once, before any thread asks for it.
            alike = list(group)
            if small and len(alike) > 1 and self._device.kind == "cpu":
                with one_thread() as cores:
                    yield from imap(self._outline, alike, workers=cores)
            else:
                yield from map(self._outline, alike)

    def _outline(self, job: tuple[Path, float | None, int]) -> Arrays | ImageError:
        path, mpp, member = job
        try:
            with open_slide(path, mpp) as slide:
                tissue = find_tissue(slide)
                found = self._finder(member).find(slide, tissue, path.name)
        except ImageError as error:
            return error
        return Outlined(found, slide.width, slide.height, slide.mpp, slide.is_slide, tissue.area).to_arrays()
