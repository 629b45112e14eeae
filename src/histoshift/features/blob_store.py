"""Bytes by key in one SQLite file of limited size, which drops the least recently used and mends itself."""

import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")

# Uses have a table of their own, because SQLite rewrites a whole row, with its value, to change one column.
# Each use takes the next `turn`, so no clock is needed. With auto_vacuum the file shrinks as entries go.
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS blobs (id INTEGER PRIMARY KEY, key TEXT UNIQUE, checksum INT, value BLOB);
CREATE TABLE IF NOT EXISTS uses (turn INTEGER PRIMARY KEY, id INT UNIQUE);
PRAGMA user_version = 1;
COMMIT;
"""
_SAVE = """
INSERT INTO blobs (key, checksum, value) VALUES (?, ?, ?)
ON CONFLICT (key) DO UPDATE SET checksum = excluded.checksum, value = excluded.value
"""
_USE = "INSERT OR REPLACE INTO uses (id) SELECT id FROM blobs WHERE key = ?"

# SQLite takes no row of 10^9 bytes.
_LARGEST_VALUE = 999_000_000
_WAIT_SECONDS = 10.0
_WAIT_SECONDS_AFTER_FAILURE = 0.1
# These say that the file cannot be used just now, and not that anything is wrong with it.
_OBSTACLES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)
# SQLite quotes a damaged schema in its message, which Python may then fail to decode.
_FAILURES = (OSError, sqlite3.DatabaseError, UnicodeDecodeError)


class Blobs:
    """The file at ``path``, kept within ``limit`` bytes. No method raises because of the file or its disk.

    While the file is locked, or its disk is full or read-only, what cannot be done is passed over, with one warning.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self.path = path
        self.limit = limit
        self._wait = _WAIT_SECONDS
        self._warned = False

    @property
    def largest(self) -> int:
        """The bytes of the largest value to offer, so that no single one pushes out all the rest."""
        return min(self.limit // 2, _LARGEST_VALUE)

    def read(self, keys: list[str]) -> dict[str, bytes]:
        """The sound values of these keys. Reading alone does not count as a use."""

        def select(database: sqlite3.Connection) -> dict[str, bytes]:
            database.execute("BEGIN")
            query = "SELECT key, checksum, value FROM blobs WHERE key = ?"
            return dict(_sound(row for key in keys for row in database.execute(query, (key,))))

        return self._attempt(select) or {}

    def write(self, values: dict[str, bytes], used: Iterable[str] = ()) -> None:
        """Count a use of the keys in ``used``, save the ``values``, and drop what no longer fits."""
        uses = [(key,) for key in used]

        def change(database: sqlite3.Connection) -> bool:
            database.execute("BEGIN IMMEDIATE")
            database.executemany(_USE, uses)
            _save(database, values)
            _trim(database, self.limit)
            return True

        if not values and not uses:
            return
        if self._attempt(change):
            self._wait = _WAIT_SECONDS

    def _attempt(self, action: Callable[[sqlite3.Connection], Answer], *, mend: bool = True) -> Answer | None:
        """Run ``action`` in one transaction. If the file proves damaged, mend it and try once more."""
        try:
            with closing(_connect(self.path, self._wait)) as database, database:
                return action(database)
        except _FAILURES as error:
            if mend and _is_damage(error):
                self._mend()
                return self._attempt(action, mend=False)
            self._pass_over(error)
            return None

    def _pass_over(self, error: Exception) -> None:
        if not self._warned:
            log.warning("Going on without the cache at %s for as long as it cannot be used (%s).", self.path, error)
        self._warned = True
        self._wait = _WAIT_SECONDS_AFTER_FAILURE

    def _mend(self) -> None:
        """Replace the file by a new one that holds every entry that can still be read."""
        log.warning("The cache at %s was damaged. Its sound entries are kept.", self.path)
        try:
            with TemporaryDirectory(prefix=f"{self.path.name}-", dir=self.path.parent) as folder:
                mended = Path(folder) / self.path.name
                with closing(_connect(mended, self._wait)) as database, database:
                    for key, value in _sound(_readable_rows(self.path)):
                        _save(database, {key: value})
                mended.replace(self.path)
        except _FAILURES as error:
            self._pass_over(error)


def _connect(path: Path, wait: float) -> sqlite3.Connection:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)

    database = sqlite3.connect(path, timeout=wait)
    try:
        if not _pragma(database, "user_version"):
            database.executescript(_SCHEMA)
    except BaseException:
        database.close()
        raise
    return database


def _save(database: sqlite3.Connection, values: dict[str, bytes]) -> None:
    database.executemany(_SAVE, ((key, _checksum(key, value), value) for key, value in values.items()))
    # A damaged index loses entries without any error.
    if values and database.executemany(_USE, ((key,) for key in values)).rowcount < len(values):
        raise sqlite3.DatabaseError("its index has lost entries")


def _trim(database: sqlite3.Connection, limit: int) -> None:
    most_pages = limit // _pragma(database, "page_size")
    while _pragma(database, "page_count") - _pragma(database, "freelist_count") > most_pages:
        oldest = database.execute("SELECT turn, id FROM uses ORDER BY turn LIMIT 1").fetchone()
        if oldest is None:
            return
        database.execute("DELETE FROM uses WHERE turn = ?", oldest[:1])
        database.execute("DELETE FROM blobs WHERE id = ?", oldest[1:])


def _readable_rows(path: Path) -> Iterator[tuple]:
    """The rows of a damaged file, least recently used first. Either table may have lost ids that the other has."""
    with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as database:
        ids = [
            *_until_damage(database, "SELECT id FROM uses ORDER BY turn"),
            *_until_damage(database, "SELECT id FROM blobs"),
        ]
        for row_id in dict.fromkeys(ids):
            yield from _until_damage(database, "SELECT key, checksum, value FROM blobs WHERE id = ?", row_id)


def _until_damage(database: sqlite3.Connection, query: str, parameters: tuple = ()) -> Iterator[tuple]:
    try:
        yield from database.execute(query, parameters)
    except _FAILURES as error:
        if not _is_damage(error):
            raise


def _sound(rows: Iterable[tuple]) -> Iterator[tuple[str, bytes]]:
    for key, checksum, value in rows:
        if isinstance(key, str) and isinstance(value, bytes) and _checksum(key, value) == checksum:
            yield key, value


def _checksum(key: str, value: bytes) -> int:
    """It covers the key too, so that damage cannot hand one entry's value to another."""
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _is_damage(error: Exception) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return not isinstance(error, OSError) and primary_code not in _OBSTACLES


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return database.execute(f"PRAGMA {name}").fetchone()[0]
