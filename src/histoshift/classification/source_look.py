"""How a source looks, in summary: what the checks for strays and the cutting of a target need, with no image's row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from histoshift.histology.quality import quality_limits
from histoshift.io.arrays import Arrays
from histoshift.io.feature_files import Features
from histoshift.methods.familiarity import SourceReference

#: For each kind of row, the share of its mean variance that is added to its covariance.
_RIDGES = {"appearance": 0.005, "features": 1.0}
_SIZES = 33
_DRAWS_A_SIZE = 64


@dataclass(frozen=True)
class SourceLook:
    """A source's spread, quality and scale.

    Attributes
    ----------
    references : dict
        Its spread in the encoder's ``features`` and, if it had pixels, in ``appearance``.
    least_quality : (2,)
        The detail and the sharpness under which a tile is blank or blurred.
    sizes : dict
        Quantiles of its tiles' ``box``, ``crop`` and ``mpp``, as far as it has them.
    """

    references: dict[str, SourceReference]
    least_quality: np.ndarray
    sizes: Arrays

    @classmethod
    def of(cls, tiles: Features, mpp: float | None = None) -> Self:
        """``mpp`` is the user's scale, for tiles that carry none."""
        rows = tiles.extras | {"features": tiles.values}
        references = {name: SourceReference.of(rows[name], ridge) for name, ridge in _RIDGES.items() if name in rows}
        least_quality = quality_limits(rows["appearance"]) if "appearance" in rows else np.full(2, -np.inf)
        return cls(references, least_quality, _usual_sizes(tiles, mpp))

    def synthetic_tiles(self, encoder: str, identity: str) -> Features:
        """Tiles with the source's spread and sizes, to cut a target by. ``encoder`` and ``identity`` made it."""
        count = _SIZES * _DRAWS_A_SIZE
        values = self.references["features"].judge.draw(count).astype(np.float32)
        extras = {name: np.repeat(array, _DRAWS_A_SIZE, axis=0) for name, array in self.sizes.items()}
        return Features(values, np.arange(count), encoder, identity, extras)

    def to_stored(self) -> Arrays:
        stored = {"least_quality": self.least_quality} | _prefixed("sizes", self.sizes)
        for name, reference in self.references.items():
            stored |= _prefixed(name, reference.to_stored())
        return stored

    @classmethod
    def from_stored(cls, stored: Arrays) -> Self:
        names = [name for name in _RIDGES if name == "features" or _under(name, stored)]
        references = {name: SourceReference.from_stored(_under(name, stored)) for name in names}
        return cls(references, stored["least_quality"], _under("sizes", stored))


def _usual_sizes(tiles: Features, mpp: float | None) -> Arrays:
    """An even sample of the tiles' sizes, from the smallest to the largest. Their places are dropped."""
    if "box" not in tiles.extras:
        return {}

    scales = tiles.extras.get("mpp", np.full(len(tiles.owner), np.nan))
    sizes = {
        "box": tiles.extras["box"] * [0, 0, 1, 1],
        "mpp": np.where(np.isnan(scales), mpp or np.nan, scales),
    }
    if "crop" in tiles.extras:
        sizes["crop"] = tiles.extras["crop"]

    order = np.lexsort([sizes["mpp"], sizes["box"][:, 3], sizes["box"][:, 2]])
    chosen = order[np.linspace(0, len(order) - 1, _SIZES).astype(int)]
    return {name: array[chosen] for name, array in sizes.items()}


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _under(prefix: str, stored: Arrays) -> Arrays:
    return {name.removeprefix(f"{prefix}."): array for name, array in stored.items() if name.startswith(f"{prefix}.")}
