"""A private store of arrays by key, shared safely between runs. Losing it costs only time."""

import logging
import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

from histoshift.errors import ImageError, SettingError
from histoshift.executor import batched
from histoshift.features.blob_store import Blobs
from histoshift.io.arrays import Arrays, pack
from histoshift.io.files import cache_folder

log = logging.getLogger(__name__)

_DEFAULT_GB = 10
_SAVE_SECONDS = 2
# Version 0.1.0 kept its cache under this name, with arrays from which pictures of the tissue can be rebuilt.
_FILE_WITH_PICTURES = "features.sqlite"


def cache_file() -> Path:
    return cache_folder() / "arrays.sqlite"


def cache_limit() -> int:
    """The most bytes that the cache may take: ``HISTOSHIFT_CACHE_GB`` gigabytes, or 10."""
    given = os.environ.get("HISTOSHIFT_CACHE_GB") or _DEFAULT_GB
    try:
        limit = float(given) * 1e9
    except ValueError:
        limit = math.nan
    if not 0 <= limit < math.inf:
        raise SettingError(f"HISTOSHIFT_CACHE_GB is '{given}'. Set it to a number of gigabytes, such as 10 or 0.5.")
    return round(limit)


def delete_cache() -> None:
    """Delete every cached result. Weights stay."""
    _delete_database(cache_file())
    _delete_database(cache_folder() / _FILE_WITH_PICTURES)


class Cache:
    """Arrays by key, within ``cache_limit``. The least recently used go first.

    An entry that is damaged, too large or cannot be written is only a miss, and costs no other entry.
    ``path`` is the file to use in place of the user's own cache.
    """

    def __init__(self, enabled: bool = True, path: Path | None = None) -> None:
        self.enabled = enabled
        self.path = path or cache_file()
        self._blobs = Blobs(self.path, cache_limit() if enabled else 0)
        if enabled and self.path == cache_file():
            _delete_pictures()

    def get(self, keys: list[str]) -> dict[str, Arrays]:
        """The entries that exist for these keys."""
        found = self._read(keys)
        self._blobs.write({}, used=found)
        return found

    def put(self, entries: dict[str, Arrays]) -> None:
        """Save these entries, but for any that is too large."""
        if self.enabled:
            self._blobs.write({key: pack(arrays) for key, arrays in entries.items() if self._admits(arrays)})

    def through(
        self, keys: list[str], compute: Callable[[list[int]], Iterable[Arrays | ImageError]], at_once: int = 900
    ) -> Iterator[tuple[int, Arrays | ImageError]]:
        """Yield each key's position and result, cached ones first, holding ``at_once`` of those in memory.

        ``compute`` is given one position for each key that is missing. Its results are saved every few seconds.
        """
        missing: dict[str, list[int]] = {}
        for positions in batched(range(len(keys)), at_once):
            saved = self._read([keys[position] for position in positions])
            for position in positions:
                if keys[position] in saved:
                    yield position, saved[keys[position]]
                else:
                    missing.setdefault(keys[position], []).append(position)
        self._blobs.write({}, used=(key for key in keys if key not in missing))

        unsaved: dict[str, Arrays] = {}
        due = time.monotonic() + _SAVE_SECONDS
        try:
            for result, key in zip(compute([own[0] for own in missing.values()]), missing, strict=True):
                if not isinstance(result, ImageError):
                    unsaved[key] = result
                if time.monotonic() > due:
                    self.put(unsaved)
                    unsaved = {}
                    due = time.monotonic() + _SAVE_SECONDS
                yield from ((position, result) for position in missing[key])
        finally:
            self.put(unsaved)

    def _read(self, keys: list[str]) -> dict[str, Arrays]:
        if not self.enabled:
            return {}
        return {key: safetensors.numpy.load(value) for key, value in self._blobs.read(keys).items()}

    def _admits(self, arrays: Arrays) -> bool:
        size = sum(np.asarray(array).nbytes for array in arrays.values())
        fits = size <= self._blobs.largest
        if not fits and self._blobs.limit:
            log.info("A result of %.1f MB is too large for the cache, and is not kept there.", size / 1e6)
        return fits


def _delete_pictures() -> None:
    file = cache_folder() / _FILE_WITH_PICTURES
    try:
        _delete_database(file)
    except OSError as error:
        log.warning("%s holds coarse pictures of tissue, and cannot be deleted (%s). Delete it by hand.", file, error)


def _delete_database(file: Path) -> None:
    """The file, with its journal and any copy that was being mended."""
    for path in [*file.parent.glob(file.name), *file.parent.glob(f"{file.name}-*")]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
