"""A set of images in each of its states: listed, read, and embedded."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from histoshift.errors import InputError, SettingError, some
from histoshift.io.feature_files import Features
from histoshift.io.tables.labels import fold
from histoshift.io.tables.paths import locate


def no_lost_rows() -> pd.DataFrame:
    return pd.DataFrame(columns=["image", "reason"], dtype=object)


def joined_rows(*tables: pd.DataFrame) -> pd.DataFrame:
    """Tables of text, one under another. A column that one lacks is empty there."""
    return pd.concat([table.astype(object) for table in tables], ignore_index=True).fillna("")


@dataclass(frozen=True)
class ImageSet:
    """The images of one input, listed. No image has been hashed or decoded yet.

    Attributes
    ----------
    origin : Path
        The path that the user gave or, for a DataFrame, a list or an array, an ``InMemory`` name for messages.
    root : Path
        The folder that the images' names start from. For arrays it is temporary, and goes when the process ends.
    table : DataFrame
        One row an image: ``image``, and whatever else is known, as text.
    lost : DataFrame
        The rows that were skipped, each with its ``reason``.
    """

    origin: Path
    root: Path
    table: pd.DataFrame
    lost: pd.DataFrame = field(default_factory=no_lost_rows)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """Each lost row's image and reason."""
        return list(zip(self.lost["image"], self.lost["reason"], strict=True))

    @property
    def has_pixels(self) -> bool:
        """Whether there are image files, and not only features."""
        return self.origin.suffix.lower() != ".npz" or self.origin.is_dir()

    @cached_property
    def paths(self) -> list[Path]:
        return [locate(self.root, name) for name in self.table["image"]]

    def column(self, name: str) -> np.ndarray:
        """A column as an array of strings; all empty if it is absent."""
        return self.table[name].to_numpy(dtype=str) if name in self.table else np.full(len(self), "")

    def mpps(self, default: float | None) -> list[float | None]:
        """The user's microns a pixel for each image: its ``mpp`` cell, else ``default``."""
        if default is not None and not 0 < default < np.inf:
            raise SettingError(f"Microns a pixel must be above 0, not {default}.")

        cells = pd.Series(self.column("mpp"), dtype=object)
        numbers = pd.to_numeric(cells.map(fold).str.replace(",", "."), errors="coerce")
        empty = cells.str.lower().isin(["", "na", "n/a", "nan"])
        wrong = cells[~empty & ~numbers.between(0, np.inf, inclusive="neither")]
        if len(wrong):
            raise InputError(f"{self.origin}: the 'mpp' column has {some(wrong)}. Give numbers such as 0.25.")
        return [number if number > 0 else default for number in numbers.tolist()]

    def subset(self, keep: np.ndarray) -> Self:
        """The images marked in the boolean array ``keep``."""
        return replace(self, table=self.table[keep].reset_index(drop=True))

    def skip(self, reasons: dict[int, str]) -> Self:
        """Move rows to ``lost``. It is an error if none is left."""
        if not reasons:
            return self
        rows = sorted(reasons)
        lost = self.table.iloc[rows].assign(reason=[reasons[row] for row in rows])
        if len(lost) == len(self):
            raise InputError(f"{self.origin} has no usable image. {lost['image'].iloc[0]}: {reasons[rows[0]]}.")

        kept = self.subset(~np.isin(np.arange(len(self)), rows))
        return replace(kept, lost=joined_rows(self.lost, lost))

    def without_lost(self) -> Self:
        """The same images, for a part of a job whose skipped rows are reported by another part."""
        return replace(self, lost=no_lost_rows())

    def hashed(self, hashes: list[str], stamps: list[str]) -> "HashedSet":
        """The same images in the next state."""
        return HashedSet(self.origin, self.root, self.table, self.lost, hashes=hashes, stamps=stamps)


@dataclass(frozen=True, kw_only=True)
class HashedSet(ImageSet):
    """Images whose files have been read.

    Attributes
    ----------
    hashes : list of str
        Each image's content.
    stamps : list of str
        The state of each image's files when they were hashed, or ``""`` where there are no files.
    """

    hashes: list[str]
    stamps: list[str]

    def subset(self, keep: np.ndarray) -> Self:
        hashes = list(compress(self.hashes, keep))
        stamps = list(compress(self.stamps, keep))
        return replace(super().subset(keep), hashes=hashes, stamps=stamps)

    def embedded(self, tiles: Features) -> "EmbeddedSet":
        """The same images in the next state."""
        listed = self.origin, self.root, self.table, self.lost
        return EmbeddedSet(*listed, hashes=self.hashes, stamps=self.stamps, tiles=tiles)


@dataclass(frozen=True, kw_only=True)
class EmbeddedSet(HashedSet):
    """Images with the features of their ``tiles``. An ``.npz`` is read straight into this state."""

    tiles: Features

    def subset(self, keep: np.ndarray) -> Self:
        return replace(super().subset(keep), tiles=self.tiles.of_images(keep))


@dataclass(frozen=True, kw_only=True)
class JoinedFeatures(EmbeddedSet):
    """Several inputs as one, of which at least one was a file of features."""

    @property
    def has_pixels(self) -> bool:
        return False


#: For functions that give back a set in the state that they were given.
AnySet = TypeVar("AnySet", bound=ImageSet)
