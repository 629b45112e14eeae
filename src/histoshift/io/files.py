"""Atomic writes, content hashes, and text."""

import hashlib
import json
import locale
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

StrPath = str | os.PathLike[str]
TEMPORARY = ".histoshift-part-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_temporary_prefix(path)}{uuid.uuid4().hex[:8]}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Delete what a killed writer of ``path`` left beside it."""
    for leftover in path.parent.glob(f"{_temporary_prefix(path)}*"):
        leftover.unlink(missing_ok=True)


def _temporary_prefix(path: Path) -> str:
    return f"{TEMPORARY}{data_hash(path.name)[:8]}"


def real_path(path: Path) -> Path:
    """The path with its links followed. Unlike ``Path.resolve``, a loop of links is no error."""
    return Path(os.path.realpath(path))


def decode_text(content: bytes) -> str:
    """Text as people's programs save it: Unicode, or the Windows code page of this machine or of western Europe."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", locale.getencoding(), "windows-1252"]).unicode_markup or ""


def write_bytes(path: Path, content: bytes, *, durable: bool = False) -> None:
    """What is ``durable`` also survives a power cut. That is slow, and is for people's own work."""
    with atomic(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def data_hash(*parts: Any) -> str:
    """The SHA-256 of plain data, whatever the order of its dictionaries' keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def cache_folder() -> Path:
    """``HISTOSHIFT_CACHE`` if that is set, else a folder in the user's own cache."""
    return Path(os.environ.get("HISTOSHIFT_CACHE") or platformdirs.user_cache_dir("histoshift", appauthor=False))
