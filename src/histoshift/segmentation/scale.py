"""What a segmentation model knows of size: its working resolution, and how large its objects are."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from histoshift.errors import InputError, SettingError
from histoshift.io.annotations.studies import Annotated
from histoshift.io.images.slide import no_resolution

#: The working resolution makes the median object about this many pixels wide.
OBJECT_PIXELS = 48


@dataclass(frozen=True)
class Scale:
    """``mpp`` is the working resolution, or ``None`` if the training images had no scale.

    Images with no scale are shrunk by ``shrink``, as the training images were. ``diameter`` is that of the median
    object and ``least_area`` that of the smallest one worth reporting, both in working pixels.
    """

    mpp: float | None
    shrink: float
    diameter: float
    least_area: float

    @classmethod
    def choose(cls, study: list[Annotated], working_mpp: float | None) -> Self:
        """The scale at which a study's objects are ``OBJECT_PIXELS`` wide, unless the user gives ``working_mpp``."""
        scaled = [image.mpp for image in study if image.mpp]
        lacking = [image for image in study if not image.mpp and image.is_slide]
        if scaled and lacking:
            raise InputError(f"{lacking[0].path}: {no_resolution()}.")
        if working_mpp is not None and not (scaled and working_mpp > 0):
            raise SettingError("--working-mpp must be above 0, and needs the images' own resolution. Give --mpp too.")

        native = float(np.median(scaled)) if scaled else 1.0
        areas = np.array(
            [shape.area * ((image.mpp or native) / native) ** 2 for image in study for _, shape in image.objects]
        )
        # Specks in masks are many but tiny, so they are set aside before the median is taken.
        areas = areas[areas >= 0.02 * np.quantile(areas, 0.9)]
        diameter = 2 * np.sqrt(np.median(areas) / np.pi)

        shrink = working_mpp / native if working_mpp else max(1.0, round(2 * diameter / OBJECT_PIXELS) / 2)
        least = 0.4 * np.quantile(areas, 0.05) / shrink**2
        return cls(native * shrink if scaled else None, shrink, float(diameter / shrink), float(least))

    def to_stored(self) -> dict[str, float | None]:
        """As ``segmenter.json`` and ``run.json`` hold it."""
        return {"mpp": self.mpp, "shrink": self.shrink, "diameter": self.diameter, "least_area": self.least_area}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["mpp"], stored["shrink"], stored["diameter"], stored["least_area"])

    def of_windows(self) -> Self:
        """The scale for pixels that are already at the working resolution."""
        return replace(self, mpp=None, shrink=1)

    def of_image(self, mpp: float | None, is_slide: bool) -> float:
        """How many of an image's pixels make one working pixel."""
        if self.mpp and mpp:
            return self.mpp / mpp
        if self.mpp and is_slide:
            raise no_resolution()
        return self.shrink
