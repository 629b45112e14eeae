"""Say which images a model should not be trusted on, and whether a new batch has drifted."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from histoshift.histology.quality import quality_limits
from histoshift.io.features import Features
from histoshift.methods.familiarity import Familiarity

#: Fewer images than this say nothing of a batch.
_LEAST_BATCH = 5
REASONS = ("blank", "blurred", "unlike the rest")


@dataclass(frozen=True)
class Screen:
    """Familiarity by the encoder's middle layer, which sees stain and texture, or for bare features by the features."""

    familiarity: Familiarity
    by_texture: bool
    least_quality: np.ndarray

    @classmethod
    def fit(cls, source: Features, labels: np.ndarray, target: Features, groups: np.ndarray) -> Self:
        """``labels`` has one entry a source tile, and ``groups`` one a target tile."""
        by_texture = "texture" in source.extras and "texture" in target.extras
        known, new = (tiles.extras["texture"] if by_texture else tiles.values for tiles in (source, target))
        least = quality_limits(source.extras["quality"]) if "quality" in source.extras else np.full(2, -np.inf)
        return cls(Familiarity.fit(known, labels, new, groups), by_texture, least)

    def reasons(self, tiles: Features) -> np.ndarray:
        """``(tiles, 3)`` booleans: which of the ``REASONS`` make each tile unfamiliar."""
        poor = tiles.extras.get("quality", np.full((len(tiles.values), 2), np.inf)) < self.least_quality
        return np.column_stack([poor, self._distances(tiles) > self.familiarity.limit])

    def has_drifted(self, tiles: Features) -> bool:
        """Whether the batch's typical image lies further out than nine in ten of those adapted to."""
        distances = self._distances(tiles)
        return len(tiles.first) >= _LEAST_BATCH and bool(np.median(distances) > self.familiarity.usual)

    def arrays(self) -> dict[str, np.ndarray]:
        state = asdict(self.familiarity) | {"by_texture": self.by_texture, "least_quality": self.least_quality}
        return {name: np.asarray(value) for name, value in state.items()}

    @classmethod
    def from_arrays(cls, arrays: dict) -> Self:
        by_texture, least = bool(arrays.pop("by_texture")), arrays.pop("least_quality")
        return cls(Familiarity(**arrays), by_texture, least)

    def _distances(self, tiles: Features) -> np.ndarray:
        rows = tiles.extras.get("texture") if self.by_texture else tiles.values
        return np.zeros(len(tiles.values)) if rows is None else self.familiarity.distances(rows)
