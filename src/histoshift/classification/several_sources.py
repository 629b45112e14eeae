"""One source or several, as one set of labelled images in which each source is a site."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from histoshift.classification.site_features import Encoding
from histoshift.errors import InputError, some
from histoshift.features.embedding import Embedder, check_same_encoder
from histoshift.features.encoders import known_encoder
from histoshift.features.scale import SOURCE_TILES
from histoshift.features.tiles import Tiling
from histoshift.hardware import Hardware
from histoshift.io.files import real_path
from histoshift.io.image_sets import EmbeddedSet, ImageSet, JoinedFeatures, joined_rows
from histoshift.io.inputs import labelled_rows, read_images, without_test_rows
from histoshift.io.origins import InMemory
from histoshift.io.tables.labels import fold, one_spelling


def each_source(source: Any) -> list:
    """The sources in a command's argument. Images in a list have no labels, so a list is always one of sources."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    if is_list and all(isinstance(item, str | os.PathLike | pd.DataFrame) for item in source):
        return list(source)
    return [source]


@dataclass(frozen=True)
class SourceSites:
    """The labelled images of each source."""

    parts: list[ImageSet]

    @classmethod
    def read(cls, sources: list, renames: dict[str, str], other_labels: set[str]) -> Self:
        """Each of the ``renames`` must be of a label of some source, or of the folded ``other_labels``."""
        given = [read_images(source) for source in sources]
        parts = [labelled_rows(images, renames, strict=False) for images in given]

        found = sorted({label for images in given for label in images.column("label").tolist()} - {""})
        if strangers := sorted(set(renames) - set(map(fold, found)) - other_labels):
            origins = some(images.origin for images in given)
            raise InputError(
                f"--classes renames {some(strangers)}, but the labels in {origins} are: {some(found, 20)}."
            )
        return cls(parts)

    @cached_property
    def listed(self) -> ImageSet:
        """All the images in one table. Names and case ids of different sources stay apart."""
        if len(self.parts) == 1:
            return self.parts[0]

        table, lost = self._joined_tables(self.parts)
        if len(twice := table["image"][table["image"].duplicated()]):
            raise InputError(f"Two of the sources have {some(twice, 3)}. Give each image once.")
        return ImageSet(self._origin, Path.cwd(), table, lost)

    def images(self, encoding: Encoding, mpp: float | None, hardware: Hardware) -> ImageSet:
        """As ``listed``. If any source is a file of features, the others are embedded to match it."""
        stored = [part for part in self.parts if isinstance(part, EmbeddedSet)]
        if len(self.parts) == 1 or not stored:
            return self.listed
        if len(stored) == len(self.parts):
            return self._joined_features(stored)

        first = stored[0]
        default = known_encoder(first.tiles.encoder, str(first.origin)) if encoding.encoder is None else ""
        embedder = Embedder(encoding.open(default), hardware)
        check_same_encoder(first, embedder.encoder.spec.name, embedder.identity, None, "this run")

        tiling = Tiling(mpp=mpp, most=SOURCE_TILES)
        return self._joined_features([embedder.embed(without_test_rows(part), tiling) for part in self.parts])

    @property
    def _origin(self) -> InMemory:
        return InMemory(f"<{len(self.parts)} sources>")

    @cached_property
    def _names(self) -> list[str]:
        """Each source's name as a site: that of its file or folder, and its number where that does not tell it."""
        paths = [real_path(part.origin) for part in self.parts if not isinstance(part.origin, InMemory)]
        if twice := [path for path, count in Counter(paths).items() if count > 1]:
            raise InputError(f"{twice[0]} is given twice as a source. Give it once.")

        names = [_own_name(part.origin) for part in self.parts]
        counts = Counter(map(fold, names))
        return [name if counts[fold(name)] == 1 else f"{name} {number}" for number, name in enumerate(names, 1)]

    def _joined_tables(self, parts: list[Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The table of images and that of the lost ones."""
        named = list(zip(parts, self._names, strict=True))
        table = joined_rows(*(_as_site(part, name) for part, name in named))
        lost = joined_rows(*(part.lost.assign(image=_within(name, part.lost["image"])) for part, name in named))
        return table.assign(label=one_spelling(table["label"])), lost

    def _joined_features(self, parts: list[EmbeddedSet]) -> EmbeddedSet:
        first = parts[0].tiles
        for part in parts[1:]:
            check_same_encoder(part, first.encoder, first.identity, first.values.shape[1], str(parts[0].origin))

        starts = np.cumsum([0, *map(len, parts)])
        shared = [name for name in first.extras if all(name in part.tiles.extras for part in parts)]
        tiles = replace(
            first,
            values=np.vstack([part.tiles.values for part in parts]),
            owner=np.concatenate([part.tiles.owner + start for part, start in zip(parts, starts, strict=False)]),
            extras={name: np.concatenate([part.tiles.extras[name] for part in parts]) for name in shared},
        )

        hashes = [digest for part in parts for digest in part.hashes]
        table, lost = self._joined_tables(parts)
        stamps = [""] * len(hashes)
        return JoinedFeatures(self._origin, Path.cwd(), table, lost, hashes=hashes, stamps=stamps, tiles=tiles)


def _own_name(origin: Path) -> str:
    if isinstance(origin, InMemory):
        return "source"
    return origin.resolve().name if origin.is_dir() else origin.stem


def _as_site(images: ImageSet, name: str) -> pd.DataFrame:
    """A source's table, ready to be joined. Its ``name`` is the site of each row that has none."""
    files = [str(real_path(path)) for path in images.paths] if images.has_pixels else None
    return images.table.assign(
        image=files or _within(name, images.table["image"]),
        case=_within(name, images.column("case")),
        site=[site or name for site in images.column("site").tolist()],
    )


def _within(source: str, names: Any) -> list[str]:
    return [name and f"{source}/{name}" for name in map(str, names)]
