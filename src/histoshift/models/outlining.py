"""From an image file to its objects. This is the work that a thread, or a cluster's worker, does."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from histoshift.device import Device
from histoshift.errors import ImageError
from histoshift.histology.tissue import find_tissue
from histoshift.io.cache import Arrays
from histoshift.io.slides import open_slide
from histoshift.models.segmenter import Segmenter
from histoshift.segment.finding import Finder, Found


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
            "shapes": np.frombuffer(shapely.GeometryCollection([one.shape for one in self.found]).wkb, np.uint8),
            "facts": np.array([(one.code, one.confidence) for one in self.found]),
            "image": np.array([self.width, self.height, self.mpp or 0, self.is_slide, self.tissue], float),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        shapes = shapely.get_parts(shapely.from_wkb(arrays["shapes"].tobytes()))
        found = [Found(int(code), shape, sure) for (code, sure), shape in zip(arrays["facts"], shapes, strict=True)]
        width, height, mpp, is_slide, tissue = arrays["image"].tolist()
        return cls(found, int(width), int(height), mpp or None, bool(is_slide), tissue)


class Outliner:
    """Called with an image's path, its microns a pixel, and the member of the model to use."""

    def __init__(self, model: Segmenter, device: Device) -> None:
        self._finder = lru_cache(2)(lambda member: Finder(model.network(member), model.scale, device))

    def __call__(self, job: tuple[Path, float | None, int]) -> Arrays | ImageError:
        path, mpp, member = job
        try:
            with open_slide(path, mpp) as slide:
                tissue = find_tissue(slide)
                found = self._finder(member).find(slide, tissue, path.name)
        except ImageError as error:
            return error
        return Outlined(found, slide.width, slide.height, slide.mpp, slide.is_slide, tissue.area).to_arrays()
