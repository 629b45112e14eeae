"""Say which images a model should not be trusted on, and whether a new batch has drifted."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from histoshift.classification.source_look import SourceLook
from histoshift.histology.quality import quality
from histoshift.io.arrays import Arrays
from histoshift.io.feature_files import Features
from histoshift.methods.familiarity import Familiarity

POOR = ("blank", "blurred")
STRAY = "unlike the rest"
#: Fewer independent images than this say nothing of a batch.
LEAST_BATCH = 5
#: This many may all be of one case.
_FEW = 10
_STORED = ("centre", "axes", "floor", "limit", "usual")


@dataclass(frozen=True)
class UnfamiliarCheck:
    """Familiarity by ``appearance``, which is the keener judge, and by the encoder's ``features``."""

    judges: dict[str, Familiarity]
    least_quality: np.ndarray

    @classmethod
    def fit(cls, source: Features, target: Features, groups: np.ndarray) -> Self:
        """``groups`` has one entry a target tile."""
        return cls.beside(SourceLook.of(source), target, groups)

    @classmethod
    def beside(cls, source: SourceLook, target: Features, groups: np.ndarray) -> Self:
        """As ``fit``, from a summary of the source."""
        by_features = source.references["features"]
        if "appearance" not in source.references or "appearance" not in target.extras:
            return cls({"features": by_features.judge_for(target.values, groups, deviations=3.5)}, np.full(2, -np.inf))

        by_appearance = source.references["appearance"]
        judges = {
            "appearance": by_appearance.judge_for(target.extras["appearance"], groups, deviations=2.7),
            # A rare class is far out in the features too, so these only catch what is far beyond that.
            "features": by_features.judge_for(target.values, groups, deviations=6.0),
        }
        return cls(judges, source.least_quality)

    def poor(self, tiles: Features) -> np.ndarray:
        """``(tiles, 2)`` booleans: whether each tile is blank, and whether it is blurred."""
        if "appearance" not in tiles.extras:
            return np.zeros((len(tiles.values), 2), bool)
        return quality(tiles.extras["appearance"]) < self.least_quality

    def reasons(self, tiles: Features) -> np.ndarray:
        """``(tiles, 3)`` booleans: whether each tile is each kind of ``POOR``, and whether it is a ``STRAY``."""
        strays = np.any([far > judge.limit for judge, far in self._distances(tiles)], axis=0)
        return np.column_stack([self.poor(tiles), strays])

    def has_drifted(self, tiles: Features, groups: np.ndarray | None = None) -> bool:
        """Whether the batch's typical case lies further out than nine in ten of the images adapted to.

        ``groups`` has one number an image, shared by the images of a case and by copies. A few images may be one odd
        case even if nothing says so. The bar therefore starts at that for an unfamiliar image, and falls as they grow
        in number.
        """
        of_images = np.arange(len(tiles.first)) if groups is None else groups
        count = len(np.unique(of_images))
        return count >= LEAST_BATCH and self.lies_beyond(tiles, of_images, strictness=min(_FEW / count, 1))

    def lies_beyond(self, tiles: Features, groups: np.ndarray, strictness: float = 0) -> bool:
        """Whether the typical one of the images' ``groups`` is past a bar.

        At a ``strictness`` of 0 nine in ten of the images adapted to lay within it. At 1 it marks an unfamiliar image.
        """
        for judge, distances in self._distances(tiles):
            typical = pd.Series(distances).groupby(groups[tiles.owner]).median().median()
            if typical > judge.usual + strictness * max(judge.limit - judge.usual, 0):
                return True
        return False

    def to_stored(self) -> Arrays:
        stored = {"least_quality": self.least_quality}
        for name, judge in self.judges.items():
            parts = judge.centre, judge.axes, judge.floor, judge.limit, judge.usual
            stored |= {f"{name}.{key}": np.asarray(part) for key, part in zip(_STORED, parts, strict=True)}
        return stored

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        names = {key.partition(".")[0] for key in stored if "." in key} | {"features"}
        judges = {name: Familiarity(*(stored[f"{name}.{key}"] for key in _STORED)) for name in names}
        return cls(judges, stored["least_quality"])

    def _distances(self, tiles: Features) -> list[tuple[Familiarity, np.ndarray]]:
        rows = tiles.extras | {"features": tiles.values}
        return [(judge, judge.distances(rows[name])) for name, judge in self.judges.items() if name in rows]
