"""Write the one file that ``embed`` makes, without harming any other."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from histoshift.errors import InputError, RunError, counted, some
from histoshift.io.feature_files import read_features, write_features
from histoshift.io.files import data_hash, remove_leftovers
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.sheets import write_table


@contextmanager
def claimed(path: Path, overwrite: bool) -> Iterator[None]:
    """Keep every other histoshift from writing this file while the block runs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".histoshift-lock-{data_hash(path.name)[:8]}"), timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise RunError(f"Another histoshift is writing {path}. Wait for it, or choose another --out.") from error
    try:
        _check_replaceable(path, overwrite)
        yield
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not overwrite:
        raise RunError(f"{path} exists. Choose another --out, or add --overwrite to replace it.")
    try:
        ours = bool(read_features(path)[1].identity)
    except InputError:
        ours = False
    if not ours:
        raise RunError(f"{path} was not written by histoshift, so it is left alone. Choose another --out.")


def check_name(path: Path) -> None:
    if path.suffix.lower() != ".npz" or path.is_dir():
        raise RunError(f"{path} is not the name of an .npz file. Give --out one such as features.npz.")


def write_feature_file(path: Path, images: EmbeddedSet, overwrite: bool) -> list[str]:
    """Write the features and, beside them, the list of skipped images. Return the lines of the summary."""
    _check_replaceable(path, overwrite)
    remove_leftovers(path)
    write_features(path, images.table, images.tiles, images.lost)

    tiles, width = images.tiles.values.shape
    rows = counted(len(images), "image")
    if tiles > len(images):
        rows = f"{counted(tiles, 'tile')} of {rows}"
    summary = [f"Wrote {width} features for each of {rows} to {path}."]

    listing = path.with_suffix(".skipped.csv")
    if len(images.lost):
        write_table(listing, images.lost[["image", "reason"]])
        names = some(images.lost["image"], 3)
        summary.append(f"Skipped {counted(len(images.lost), 'image')} ({names}); {listing} says why.")
    elif overwrite:
        listing.unlink(missing_ok=True)
    return summary
