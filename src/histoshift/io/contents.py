"""An image is its content: the bytes of all its files, whatever they are called."""

from dataclasses import dataclass
from pathlib import Path

from histoshift.errors import ImageError
from histoshift.executor import imap
from histoshift.io.files import data_hash, file_hash
from histoshift.io.image_sets import HashedSet, ImageSet
from histoshift.io.images.causes import unreadable
from histoshift.io.images.companions import files_of
from histoshift.progress import track

_SHORT_HASH = 16

#: This many characters of a hash stand for an image in tables and in feature files.
HASH_LENGTH = 32


def image_hash(path: Path) -> str:
    """The SHA-256 of an image's file or, for a slide of several files, of all their hashes."""
    hashes = [file_hash(file) for file in files_of(path)]
    return hashes[0] if len(hashes) == 1 else data_hash(hashes)


def hash_if_present(path: Path) -> str:
    """The image's hash as tables hold it, or ``""`` if there is no such file."""
    try:
        return image_hash(path)[:HASH_LENGTH]
    except (OSError, ValueError, ImageError):
        return ""


def stamp(path: Path) -> str:
    """Something that changes whenever a file of the image is written or replaced, and is quick to find."""
    try:
        states = [file.stat() for file in files_of(path)]
    except (OSError, ValueError, ImageError):
        return ""
    return " ".join(f"{state.st_ino}:{state.st_size}:{state.st_mtime_ns}:{state.st_ctime_ns}" for state in states)


def hash_images(images: ImageSet) -> HashedSet:
    """The same set with the hash of each image. Files that cannot be opened are skipped."""
    if isinstance(images, HashedSet):
        return images

    results = list(track(imap(_stamp_and_hash, images.paths), f"Reading {images.origin.name}", len(images)))
    hashed = images.hashed([result.digest for result in results], [result.stamp for result in results])
    return hashed.skip({row: str(result.error) for row, result in enumerate(results) if result.error})


def replaced_since_hashing(images: HashedSet, row: int) -> ImageError | None:
    """Ask this after reading an image's pixels, so that no result is kept under another picture's hash."""
    if stamp(images.paths[row]) == images.stamps[row]:
        return None
    return ImageError("it changed while histoshift was reading it; run the command again")


def short_hashes(images: HashedSet) -> list[str]:
    """How ``run.json`` names files by content."""
    return [digest[:_SHORT_HASH] for digest in images.hashes]


def content_hash(images: HashedSet) -> str:
    """A hash of an input's files and of what it says about them."""
    if not images.has_pixels:
        return file_hash(images.origin)
    return data_hash(images.hashes, images.table.to_dict("list"))


@dataclass(frozen=True)
class _Reading:
    """An image's stamp and hash, or the error that kept them from being found."""

    stamp: str = ""
    digest: str = ""
    error: ImageError | None = None


def _stamp_and_hash(path: Path) -> _Reading:
    try:
        return _Reading(stamp(path), image_hash(path))
    except ImageError as error:
        return _Reading(error=error)
    except (OSError, ValueError) as error:
        return _Reading(error=unreadable(error))
