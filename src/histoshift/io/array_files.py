"""Images and masks that were given as arrays, written as files so that they are read like any others."""

import atexit
import hashlib
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from histoshift.errors import InputError
from histoshift.executor import imap
from histoshift.io.files import atomic, data_hash, write_bytes
from histoshift.io.images.colours import to_srgb
from histoshift.io.images.photos import encode_image, is_deep_grey, upright

Pixels = np.ndarray | Image.Image


def image_pixels(given: Pixels, place: str) -> np.ndarray:
    """An image as grey, RGB or RGBA samples of its own depth. ``place`` says in a message where it was given."""
    if isinstance(given, Image.Image):
        given = upright(given) if is_deep_grey(given) else to_srgb(upright(given), given.info.get("icc_profile"))

    pixels = _checked(np.asarray(given), place)
    return pixels * np.uint8(255) if pixels.dtype == bool else pixels


def mask_pixels(given: Pixels, place: str) -> np.ndarray:
    """A mask with its values unscaled, since they name classes. ``place`` is as for ``image_pixels``."""
    values = _checked(np.asarray(upright(given) if isinstance(given, Image.Image) else given), place)
    highest = float(values.max())
    is_colour = values.ndim == 3
    limit = 255 if is_colour else np.iinfo(np.int32).max

    is_whole = values.dtype.kind != "f" or (values == np.round(values)).all()
    if not is_whole or values.min() < 0 or highest > limit:
        raise InputError(f"{place} must hold whole numbers from 0 to {limit:,}. Give 0 for background, then 1, 2, ...")
    return values.astype(np.uint8 if highest <= 255 else np.int32, copy=False)


def file_name(row: int, pixels: np.ndarray) -> str:
    """The row's number, with the ending of a format that holds these pixels exactly."""
    return f"{row}.png" if pixels.dtype == np.uint8 else f"{row}.tif"


def write_arrays(arrays: dict[str, np.ndarray]) -> Path:
    """Write arrays under their file names, and return the folder, which lasts as long as this process.

    The folder is named by its content, so arrays that are given again take no more room.
    """
    folder = _private_folder() / data_hash({name: _identity(pixels) for name, pixels in arrays.items()})[:16]
    missing = [name for name in arrays if not (folder / name).exists()]
    list(imap(lambda name: _write(folder / name, arrays[name]), missing))
    return folder


def _checked(pixels: np.ndarray, place: str) -> np.ndarray:
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{place} is an array of {pixels.dtype.name}, not of numbers. Give pixels, or list paths.")

    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if not is_image or not pixels.size:
        raise InputError(
            f"{place} has the shape {pixels.shape}. Give each image as height x width x 3 (channels last), "
            "or as height x width if it is grey, and several in a list."
        )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


@cache
def _private_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="histoshift-arrays-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder).resolve()


def _identity(pixels: np.ndarray) -> tuple:
    return pixels.shape, pixels.dtype.str, hashlib.sha256(pixels.tobytes()).hexdigest()


def _write(path: Path, pixels: np.ndarray) -> None:
    if path.suffix == ".png":
        write_bytes(path, encode_image(pixels))
        return

    with atomic(path) as temporary:
        tifffile.imwrite(temporary, pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack", metadata=None)
