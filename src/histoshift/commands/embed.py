"""``embed``: write images' features to an ``.npz`` file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from histoshift.catalog import DEFAULT_ENCODER
from histoshift.errors import InputError, RunError, counted, some
from histoshift.features.embedding import Embedder
from histoshift.features.encoders import open_encoder
from histoshift.features.tiles import Tiling
from histoshift.hardware import Hardware
from histoshift.io.feature_files import read_features, write_features
from histoshift.io.files import StrPath, data_hash, read_json, remove_leftovers
from histoshift.io.inputs import read_images
from histoshift.io.outputs import is_output
from histoshift.io.tables.sheets import write_table
from histoshift.results.result import Result
from histoshift.runs.model_folder import DESCRIPTION, opened_model


def embed(
    images: StrPath,
    out: StrPath,
    *,
    encoder: StrPath = DEFAULT_ENCODER,
    stain: str = "none",
    reference: StrPath | None = None,
    mpp: float | None = None,
    tile_microns: float | None = None,
    tile_pixels: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    cluster: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Write ``features``, ``image``, ``encoder``, and ``label`` and ``case`` where known, to the file ``out``.

    Unreadable images are listed beside it, in ``<name>.skipped.csv``.
    """
    path, found = Path(out).expanduser(), read_images(images)
    if not found.has_pixels:
        raise InputError(f"{images} holds features already. Give images, a folder or a sheet.")
    if path.suffix.lower() != ".npz" or path.is_dir():
        raise RunError(f"{path} is not the name of an .npz file. Give --out one such as features.npz.")
    tiling = Tiling(tile_microns, tile_pixels, mpp)
    if is_output(Path(encoder).expanduser()) and not (tile_microns or tile_pixels):
        with opened_model(encoder) as folder:
            tiling = Tiling(**read_json(folder / DESCRIPTION)["tiling"]).for_new_images(mpp)
    with _claimed(path, overwrite):
        embedder = Embedder(open_encoder(encoder, stain, reference), Hardware(device, precision, cache, cluster))
        found = embedder.embed(found, tiling)
        _check_replaceable(path, overwrite)
        remove_leftovers(path)
        write_features(path, found.table, found.tiles, found.lost)
    rows, tiles = counted(len(found), "image"), len(found.tiles.owner)
    rows = rows if tiles == len(found) else f"{counted(tiles, 'tile')} of {rows}"
    summary = [f"Wrote {found.tiles.values.shape[1]} features for each of {rows} to {path}."]
    listing = path.with_suffix(".skipped.csv")
    if found.skipped:
        write_table(listing, pd.DataFrame(found.skipped, columns=["image", "reason"]))
        names = some((name for name, _ in found.skipped), 3)
        summary.append(f"Skipped {counted(len(found.skipped), 'image')} ({names}); {listing} says why.")
    elif overwrite:
        listing.unlink(missing_ok=True)
    return Result(path, found.table, summary)


@contextmanager
def _claimed(path: Path, overwrite: bool) -> Iterator[None]:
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
