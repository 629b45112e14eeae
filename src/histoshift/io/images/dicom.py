"""Which DICOM files of a folder belong together, from their headers alone.

OpenSlide reads every file of the folder each time that it opens one, which is too slow for listing a folder.
"""

import os
import struct
import time
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

_PREAMBLE_BYTES = 128
_INSTANCE_UID = (0x0008, 0x0018)
_SERIES_UID = (0x0020, 0x000E)
_ITEM_GROUP = 0xFFFE
_SEQUENCE_END = (_ITEM_GROUP, 0xE0DD)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_LONG_TYPES = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_UID_BYTES = 64


def series_files(path: Path) -> list[Path]:
    """The files beside ``path`` that are of its series, itself included, in the order of their instance UIDs."""
    series = _uids(path).get(_SERIES_UID)
    if not series:
        return [path]

    state = (path.parent.absolute(), path.parent.stat().st_mtime_ns, int(time.monotonic()))
    names = _names_by_series(*state)[series]
    if path.name not in names or any(_uids(path.parent / name).get(_SERIES_UID) != series for name in names):
        _names_by_series.cache_clear()
        names = _names_by_series(*state)[series]
    return [path.parent / name for name in names]


@lru_cache(maxsize=16)
def _names_by_series(folder: Path, modified: int, second: int) -> defaultdict[bytes, list[str]]:
    """Group a folder's files, whatever their endings, as OpenSlide does.

    ``modified`` and ``second`` end the memory of it: a file that is rewritten in place leaves the folder's time alone.
    """
    uids = {file.name: _uids(file) for file in folder.iterdir()}
    groups = defaultdict(list)
    for name in sorted(uids, key=lambda name: (uids[name].get(_INSTANCE_UID, b""), name)):
        groups[uids[name].get(_SERIES_UID, b"")].append(name)
    return groups


def _uids(path: Path) -> dict[tuple[int, int], bytes]:
    """A file's instance and series UIDs by tag. Empty for anything but a readable DICOM file."""
    try:
        facts = path.stat()
        return _read_uids(path.absolute(), facts.st_size, facts.st_mtime_ns) if path.is_file() else {}
    except OSError:
        return {}


@lru_cache(maxsize=100_000)
def _read_uids(path: Path, size: int, modified: int) -> dict[tuple[int, int], bytes]:
    """``size`` and ``modified`` make a changed file be read again."""
    with path.open("rb") as file:
        if file.read(_PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] != b"DICM":
            return {}
        try:
            return _walk(file)
        except struct.error:
            return {}


def _walk(file: BinaryIO) -> dict[tuple[int, int], bytes]:
    """Read as far as the series UID. The same tags inside a sequence refer to other files."""
    found: dict[tuple[int, int], bytes] = {}
    depth = 0
    while True:
        tag, length = _element(file)
        if depth == 0 and tag > _SERIES_UID:
            return found
        if length == _UNDEFINED_LENGTH:
            depth += tag[0] != _ITEM_GROUP
        elif tag == _SEQUENCE_END:
            depth -= 1
        elif depth == 0 and tag in (_INSTANCE_UID, _SERIES_UID) and length <= _UID_BYTES:
            found[tag] = file.read(length).rstrip(b"\0 ")
        else:
            file.seek(length, os.SEEK_CUR)


def _element(file: BinaryIO) -> tuple[tuple[int, int], int]:
    """The next element's tag and length. Slides are little-endian."""
    group, number, rest = struct.unpack("<HH4s", file.read(8))
    kind = rest[:2]
    if group == _ITEM_GROUP or not (kind.isalpha() and kind.isupper()):
        length = int.from_bytes(rest, "little")
    elif kind in _LONG_TYPES:
        length = int.from_bytes(file.read(4), "little")
    else:
        length = int.from_bytes(rest[2:], "little")
    return (group, number), length
