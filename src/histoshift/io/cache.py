"""A private store of arrays by key, shared safely between runs. Losing it costs only time."""

import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy

from histoshift.errors import ImageError
from histoshift.executor import batched

log = logging.getLogger(__name__)
_SAVE_SECONDS = 2
Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    """``HISTOSHIFT_CACHE`` if that is set, else a folder in the user's own cache."""
    return Path(os.environ.get("HISTOSHIFT_CACHE") or platformdirs.user_cache_dir("histoshift", appauthor=False))


def cache_file() -> Path:
    return cache_folder() / "features.sqlite"


class Cache:
    """A damaged entry is a miss, a damaged file is started afresh, and an unwritable one turns the cache off."""

    def __init__(self, enabled: bool = True, path: Path | None = None) -> None:
        self.enabled = enabled
        self.path = path or cache_file()

    def get(self, keys: list[str]) -> dict[str, Arrays]:
        """The entries that exist for these keys."""
        found = {}
        for batch in batched(keys, 900):
            query = f"SELECT key, checksum, value FROM entries WHERE key IN ({','.join('?' * len(batch))})"
            for key, checksum, value in self._execute(query, [tuple(batch)]):
                if isinstance(value, bytes) and zlib.crc32(value) == checksum:
                    found[key] = safetensors.numpy.load(value)
        return found

    def put(self, entries: dict[str, Arrays]) -> None:
        blobs = {key: pack(arrays) for key, arrays in entries.items()}
        rows = [(key, zlib.crc32(blob), blob) for key, blob in blobs.items()]
        for _ in range(2):
            self._execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
            # A damaged index loses entries without any error.
            found = self._execute("SELECT 1 FROM entries WHERE key = ?", [row[:1] for row in rows])
            if len(found) >= len(rows) or not self.enabled:
                return
            self._start_afresh()

    def through(
        self, keys: list[str], compute: Callable[[list[int]], Iterable[Arrays | ImageError]], at_once: int = 900
    ) -> Iterator[tuple[int, Arrays | ImageError]]:
        """Yield each key's position and result, cached ones first, holding ``at_once`` of those in memory.

        ``compute`` is given one position for each key that is missing. Its results are saved every few seconds.
        """
        missing: dict[str, list[int]] = {}
        for positions in batched(range(len(keys)), at_once):
            saved = self.get([keys[position] for position in positions])
            for position in positions:
                if keys[position] in saved:
                    yield position, saved[keys[position]]
                else:
                    missing.setdefault(keys[position], []).append(position)
        unsaved: dict[str, Arrays] = {}
        due = time.monotonic() + _SAVE_SECONDS
        try:
            for result, key in zip(compute([own[0] for own in missing.values()]), missing, strict=True):
                if not isinstance(result, ImageError):
                    unsaved[key] = result
                if time.monotonic() > due:
                    self.put(unsaved)
                    unsaved, due = {}, time.monotonic() + _SAVE_SECONDS
                yield from ((position, result) for position in missing[key])
        finally:
            self.put(unsaved)

    def _execute(self, statement: str, parameters: list[tuple]) -> list[tuple]:
        if not self.enabled:
            return []
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum INT, value BLOB)")
                return [row for values in parameters for row in database.execute(statement, values)]
        except (OSError, sqlite3.OperationalError) as error:
            log.warning("Going on without the cache at %s (%s).", self.path, error)
            self.enabled = False
        except sqlite3.DatabaseError:
            self._start_afresh()
        return []

    def _start_afresh(self) -> None:
        log.warning("The cache at %s was damaged, and starts afresh.", self.path)
        with suppress(OSError):
            self.path.unlink()


def pack(arrays: Arrays) -> bytes:
    """Arrays as the bytes of a safetensors file, which stores memory as it lies and so needs C order."""
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
