"""Match the images that a sheet of labels names to those of a run."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from histoshift.errors import InputError, some
from histoshift.executor import imap
from histoshift.io.contents import HASH_LENGTH, hash_if_present
from histoshift.io.files import real_path
from histoshift.io.image_sets import EmbeddedSet, HashedSet, ImageSet
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import as_cell

#: The column in which a table keeps the hash of each image.
HASH_COLUMN = "content"


@dataclass(frozen=True)
class Named:
    """Images by their ``names`` under ``root``. Each has its hash in ``hashes``, or ``""`` if that is not known."""

    root: Path
    names: list[str]
    hashes: list[str]

    @classmethod
    def of(cls, images: ImageSet) -> Self:
        """A sheet may say which pictures its labels were given to. Otherwise they are those now at its paths."""
        names = images.column("image").tolist()
        if isinstance(images, HashedSet):
            return cls(images.root, names, file_hashes(images))

        noted = [cell if len(cell) == HASH_LENGTH and cell.isalnum() else "" for cell in images.column(HASH_COLUMN)]
        hashes = imap(lambda pair: pair[0] or hash_if_present(pair[1]), zip(noted, images.paths, strict=True))
        return cls(images.root, names, list(hashes))

    @cached_property
    def paths(self) -> list[Path]:
        return [locate(self.root, name) for name in self.names]


def file_hashes(images: HashedSet) -> list[str]:
    """The hashes of a hashed set's files, as tables hold them. Another program's features do not tell them."""
    if not isinstance(images, EmbeddedSet) or "digest" in images.tiles.extras:
        return [digest[:HASH_LENGTH] for digest in images.hashes]
    return [""] * len(images)


def match_images(ours: Named, theirs: Named) -> np.ndarray:
    """For each of ``ours``, its index in ``theirs``, or -1. Two different pictures never match.

    Images match by resolved path; then if one's name ends the other's path and neither has a second such partner,
    which finds them after their folder has moved; and last by content alone.
    """
    found = _by_path(ours, theirs)
    for row, index in _by_ending(ours, theirs, found):
        found[row] = index
    for row, index in _by_content(ours, theirs, found):
        found[row] = index
    return found


def _by_path(ours: Named, theirs: Named) -> np.ndarray:
    indices = {_resolved(path): index for index, path in enumerate(theirs.paths)}
    found = np.array([indices.get(_resolved(path), -1) for path in ours.paths], dtype=int)

    matched = [(row, index) for row, index in enumerate(found.tolist()) if index >= 0]
    if replaced := [ours.names[row] for row, index in matched if _differ(ours, row, theirs, index)]:
        raise InputError(
            f"{some(replaced, 3)} in {ours.root} changed between the run and the labelling, so the two are of "
            "different pictures. Put the earlier files back, or start again with the new ones."
        )
    return found


def _by_ending(ours: Named, theirs: Named, found: np.ndarray) -> list[tuple[int, int]]:
    """Further pairs of a row of ``ours`` and an index of ``theirs``, among those not yet ``found``."""
    by_file_name = defaultdict(list)
    for index in _unmatched(theirs, found):
        by_file_name[_tail(theirs.names[index]).rpartition("/")[2]].append(index)

    pairs = []
    for row in np.flatnonzero(found < 0).tolist():
        name = _tail(ours.names[row])
        path = _tail(str(ours.paths[row]))
        for index in by_file_name.get(name.rpartition("/")[2], []):
            ends = _tail(str(theirs.paths[index])).endswith(name) or path.endswith(_tail(theirs.names[index]))
            if ends and not _differ(ours, row, theirs, index):
                pairs.append((row, index))

    rows = Counter(row for row, _ in pairs)
    indices = Counter(index for _, index in pairs)
    return [(row, index) for row, index in pairs if rows[row] == indices[index] == 1]


def _by_content(ours: Named, theirs: Named, found: np.ndarray) -> list[tuple[int, int]]:
    """As ``_by_ending``, for images that have the same hash."""
    spare = defaultdict(list)
    for index in _unmatched(theirs, found):
        spare[theirs.hashes[index]].append(index)

    pairs = []
    for row in np.flatnonzero(found < 0).tolist():
        digest = ours.hashes[row]
        if digest and spare[digest]:
            pairs.append((row, spare[digest].pop()))
    return pairs


def _differ(ours: Named, row: int, theirs: Named, index: int) -> bool:
    return bool(ours.hashes[row] and theirs.hashes[index] and ours.hashes[row] != theirs.hashes[index])


def _unmatched(theirs: Named, found: np.ndarray) -> Iterable[int]:
    return sorted(set(range(len(theirs.names))) - set(found.tolist()))


def _resolved(path: Path) -> str:
    return os.path.normcase(real_path(path))


def _tail(name: str) -> str:
    """A name in the form in which it can be compared with the end of a path, from any system."""
    parts = unicodedata.normalize("NFC", as_cell(name)).casefold().replace("\\", "/").split("/")
    return "".join(f"/{part.strip()}" for part in parts if part not in ("", ".", ".."))
