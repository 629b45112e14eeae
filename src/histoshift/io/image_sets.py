"""A set of images in each of its states: listed, read, and embedded."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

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
    """The images of one input.

    ``table`` has one row an image: ``image``, and whatever else is known, as text. Names are relative to ``root``.
    ``features`` is set if the input was an ``.npz`` or has been embedded. ``lost`` has the rows that were skipped,
    each with its ``reason``. Once the files have been read, ``hashes`` stand for their content, and ``stamps`` for
    their state on disk at that moment.
    """

    origin: Path
    root: Path
    table: pd.DataFrame
    features: Features | None = None
    lost: pd.DataFrame = field(default_factory=no_lost_rows)
    hashes: list[str] = field(default_factory=list)
    stamps: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """Each lost row's image and reason."""
        return list(zip(self.lost["image"], self.lost["reason"], strict=True))

    @property
    def has_pixels(self) -> bool:
        return self.origin.suffix.lower() != ".npz" or self.origin.is_dir()

    @cached_property
    def paths(self) -> list[Path]:
        return [locate(self.root, name) for name in self.table["image"]]

    @property
    def tiles(self) -> Features:
        """The features of a set that has been embedded."""
        assert self.features is not None
        return self.features

    def column(self, name: str) -> np.ndarray:
        """A column as an array of strings; all empty if it is absent."""
        return self.table[name].to_numpy(dtype=str) if name in self.table else np.full(len(self), "")

    def mpps(self, default: float | None) -> list[float | None]:
        """The user's microns a pixel for each image: its ``mpp`` cell, else ``default``."""
        if default is not None and not 0 < default < np.inf:
            raise SettingError(f"Microns a pixel must be above 0, not {default}.")
        cells = pd.Series(self.column("mpp"), dtype=object)
        numbers = pd.to_numeric(cells.map(fold).str.replace(",", "."), errors="coerce")
        if len(
            wrong := cells[~cells.str.lower().isin(["", "na", "n/a", "nan"]) & ~((numbers > 0) & (numbers < np.inf))]
        ):
            raise InputError(f"{self.origin}: the 'mpp' column has {some(wrong)}. Give numbers such as 0.25.")
        return [number if number > 0 else default for number in numbers.tolist()]

    def subset(self, keep: np.ndarray) -> "ImageSet":
        """The images marked in the boolean array ``keep``."""
        return replace(
            self,
            table=self.table[keep].reset_index(drop=True),
            features=self.features and self.features.of_images(keep),
            hashes=[digest for digest, kept in zip(self.hashes, keep, strict=False) if kept],
            stamps=[stamp for stamp, kept in zip(self.stamps, keep, strict=False) if kept],
        )

    def skip(self, reasons: dict[int, str]) -> "ImageSet":
        """Move rows to ``lost``. It is an error if none is left."""
        if not reasons:
            return self
        rows = sorted(reasons)
        lost = self.table.iloc[rows].assign(reason=[reasons[row] for row in rows])
        if len(lost) == len(self):
            raise InputError(f"{self.origin} has no usable image. {lost['image'].iloc[0]}: {reasons[rows[0]]}.")

        kept = self.subset(~np.isin(np.arange(len(self)), rows))
        return replace(kept, lost=joined_rows(self.lost, lost))

    def without_lost(self) -> "ImageSet":
        """The same images, for a part of a job whose skipped rows are reported by another part."""
        return replace(self, lost=no_lost_rows())
