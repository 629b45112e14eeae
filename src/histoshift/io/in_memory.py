"""An input that was given in Python, as the sheet that it stands for: a DataFrame, a list, or an array."""

import os
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.errors import InputError
from histoshift.io.array_files import Pixels, file_name, image_pixels, mask_pixels, write_arrays
from histoshift.io.origins import InMemory
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import COLUMNS, no_image_column, plain_cell, sheet_table

_FILE_COLUMNS = ("image", "mask")
_WHAT_TO_GIVE = "Give a path, a DataFrame, or a list of paths or of NumPy arrays."


@dataclass(frozen=True)
class GivenSheet:
    """``table`` is as ``read_sheet`` gives it, but indexed by position. Its files' names start from ``root``."""

    origin: InMemory
    root: Path
    table: pd.DataFrame


def as_sheet(given: object) -> GivenSheet:
    """Turn every cell into text. An array is written as a file, whose name takes its place."""
    if isinstance(given, pd.DataFrame):
        origin = InMemory("<DataFrame>")
        header, columns = _columns_of(given, origin)
    else:
        origin = InMemory("<array>" if isinstance(given, Pixels) else "<list>")
        header = ["image"]
        columns = [_listed_images(given, origin)]

    by_name = dict(zip(map(str.lower, header), columns, strict=True))
    root = _replace_arrays(by_name["image"], by_name.get("mask", []), origin)

    texts = [_column_text(name, cells, origin) for name, cells in zip(header, columns, strict=True)]
    rows = enumerate(map(list, zip(*texts, strict=True)))
    return GivenSheet(origin, root, sheet_table(header, rows, origin))


def _columns_of(frame: pd.DataFrame, origin: InMemory) -> tuple[list[str], list[list[object]]]:
    """The header and each column's cells. An index counts only if it is the one place that names the images."""
    header = [_cell_text(name) for name in frame.columns]
    columns = [list(column.array) for _, column in frame.items()]
    if "image" in map(str.lower, header):
        return header, columns

    for level, name in enumerate(frame.index.names):
        if _cell_text(name).lower() == "image":
            return ["image", *header], [list(frame.index.get_level_values(level)), *columns]
    raise no_image_column(origin, header)


def _listed_images(given: object, origin: InMemory) -> list[object]:
    if isinstance(given, Pixels):
        is_stack = isinstance(given, np.ndarray) and given.ndim == 4
        given = list(np.asarray(given)) if is_stack else [given]
    if not isinstance(given, list | tuple):
        raise InputError(f"Cannot read images from a value of type {type(given).__name__}. {_WHAT_TO_GIVE}")
    if not given:
        raise InputError(f"{origin} is empty. Give at least one image.")

    for row, item in enumerate(given):
        if not isinstance(item, str | os.PathLike | Pixels):
            raise InputError(f"{origin}: item {row} is of type {type(item).__name__}. {_WHAT_TO_GIVE}")
        if isinstance(item, str) and not plain_cell(item):
            raise InputError(f"{origin}: item {row} is an empty path. Fill it in, or remove it.")
    return list(given)


def _replace_arrays(images: list[object], masks: list[object], origin: InMemory) -> Path:
    """Put the name of a file in place of each array in these two columns. Return the folder that names start from.

    That is the arrays' own folder if no image is a path, and otherwise the working directory.
    """
    image_arrays = {
        row: image_pixels(cell, f"{origin}: image {row}") for row, cell in enumerate(images) if isinstance(cell, Pixels)
    }
    mask_arrays = {
        row: mask_pixels(cell, f"{origin}: mask {row}") for row, cell in enumerate(masks) if isinstance(cell, Pixels)
    }
    if not image_arrays and not mask_arrays:
        return Path.cwd()

    image_names = {row: file_name(row, pixels) for row, pixels in image_arrays.items()}
    mask_names = {row: f"masks/{file_name(row, pixels)}" for row, pixels in mask_arrays.items()}
    folder = write_arrays(
        {name: image_arrays[row] for row, name in image_names.items()}
        | {name: mask_arrays[row] for row, name in mask_names.items()}
    )

    has_paths = any(isinstance(cell, str | os.PathLike) for cell in images)
    if not has_paths:
        masks[:] = map(_from_working_directory, masks)
    for cells, names in ((images, image_names), (masks, mask_names)):
        for row, name in names.items():
            cells[row] = folder / name if has_paths else name
    return Path.cwd() if has_paths else folder


def _from_working_directory(cell: object) -> object:
    """A path in full, so that it holds whatever folder the other names start from."""
    name = _path_text(cell) if isinstance(cell, str | os.PathLike) else ""
    return locate(Path.cwd(), name) if name else cell


def _column_text(name: str, cells: list[object], origin: InMemory) -> list[str]:
    if name.lower() in COLUMNS:
        for row, cell in enumerate(cells):
            if pd.api.types.is_list_like(cell) and not isinstance(cell, os.PathLike):
                remedy = "Give a path or a NumPy array" if name.lower() in _FILE_COLUMNS else "Give one word or number"
                raise InputError(f"{origin}: the '{name}' on row {row} is of type {type(cell).__name__}. {remedy}.")

    return list(map(_path_text if name.lower() in _FILE_COLUMNS else _cell_text, cells))


def _path_text(cell: object) -> str:
    return os.path.expanduser(_cell_text(cell))  # noqa: PTH111 (Path's own would refuse a file named ~a.png)


def _cell_text(cell: object) -> str:
    """A value as it would be typed in a sheet. One gap turns a column of whole numbers to floats, so 7.0 is 7."""
    if isinstance(cell, os.PathLike | bytes):
        return plain_cell(os.fsdecode(cell))
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time.min:
        return cell.date().isoformat()
    return plain_cell(cell)
