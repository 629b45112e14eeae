"""What turns plain weights into the default encoder: a way of viewing a field, and a fixed map of the features."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from histoshift.errors import WeightsError

#: Names all that code decides of the features: ``features/crops.py``, ``BLOCKS`` and the mean of the patch tokens.
#: Saved models hold it, so none of those may change under this number.
VERSION = 1
#: Later blocks describe the objects of natural pictures, and travel worse between hospitals.
BLOCKS = 8
#: The network that ``BLOCKS`` and the map are for.
ARCHITECTURE = "vit_small_patch14_dinov2"
#: ``benchmarks/directions.py`` writes it.
MAP_FILE = Path(__file__).with_name("tissue_map.safetensors")


@dataclass(frozen=True)
class FeatureMap:
    """An affine map that standardises features, and damps the directions along which a site's look moves them.

    Attributes
    ----------
    centre, spread
        Each feature's mean and deviation over tissue.
    directions
        Orthonormal rows, in standardised units.
    gains
        What the part along each direction is multiplied by.
    """

    centre: list[float]
    spread: list[float]
    directions: list[list[float]]
    gains: list[float]

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls(**{name: array.tolist() for name, array in safetensors.numpy.load_file(file).items()})

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Map ``(rows, width)`` features."""
        centre, spread, directions, gains = self._arrays
        standard = (rows - centre) / spread
        removed = (standard @ directions.T * (1 - gains)) @ directions
        return (standard - removed).astype(np.float32)

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(part) for part in (self.centre, self.spread, self.directions, self.gains)]


@dataclass(frozen=True)
class Recipe:
    """How an encoder's features are made from its network.

    Attributes
    ----------
    version
        See ``VERSION``.
    blocks
        How many of DINOv2's blocks run. It is ``None`` for another network, which gives its usual features.
    feature_map
        The last step, if there is one.
    """

    version: int = VERSION
    blocks: int | None = None
    feature_map: FeatureMap | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.version != VERSION:
            raise WeightsError("This encoder was saved by a later histoshift. Upgrade histoshift.")

    @classmethod
    def for_architecture(cls, architecture: str) -> Self:
        """Today's recipe. A network that stands in for DINOv2-S sees the same crops, but the map does not fit it."""
        if architecture != ARCHITECTURE:
            return cls()
        return cls(VERSION, BLOCKS, FeatureMap.read(MAP_FILE))

    def to_stored(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        numbers = stored["feature_map"]
        return cls(stored["version"], stored["blocks"], numbers and FeatureMap(**numbers))
