"""Sheets in and tables out: ``read_sheet``, then ``write_table``, then the rules for a cell that they share."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from histoshift.errors import InputError, LimitError, some
from histoshift.io.files import decode_text, write_bytes

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
COLUMNS = ("image", "label", "case", "mpp", "mask", "stage", "disease", "split", "complete", "site")

MAX_ROWS = 2_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000
MAX_BYTES = 500_000_000

#: The header is among this many rows at the top.
_HEADER_WITHIN = 50
# A spreadsheet runs a cell that starts with one of these. A leading apostrophe keeps it text.
_FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


# Reading


def read_sheet(path: Path) -> pd.DataFrame:
    """Read a CSV, TSV or xlsx sheet as text, indexed by line number. Empty cells are ``""``.

    The header is the first row with a cell ``image``, so titles and empty rows above it do no harm.
    The names in ``COLUMNS`` are matched in any letter case; other names are kept as typed.
    """
    rows = _workbook_rows(path) if path.suffix.lower() == ".xlsx" else _text_rows(path)
    start = _header_row(rows)
    if start is None:
        raise no_image_column(path, next((row for row in rows if any(row)), []))
    return sheet_table(rows[start], enumerate(rows[start + 1 :], start + 2), path)


def sheet_table(typed_header: list[str], rows: Iterable[tuple[int, list[str]]], origin: Path) -> pd.DataFrame:
    """The table under a header, from rows that each come with their number. Empty rows and repeated headers go."""
    header = [name.lower() if name.lower() in COLUMNS else name for name in typed_header]
    named = [name for name in header if name]
    if twice := sorted(name for name, uses in Counter(named).items() if uses > 1):
        raise InputError(f"{origin} has more than one column named {some(twice)}. Rename or remove one.")

    records = {}
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"{origin}, line {line}, has more cells than the header. Quote cells that hold a separator."
            )
        if any(row) and row != typed_header:
            records[line] = (row + [""] * len(header))[: len(header)]
    return pd.DataFrame(list(records.values()), index=list(records), columns=header, dtype=object)[named]


def no_image_column(origin: Path, first_row: list[str]) -> InputError:
    """The error for a sheet that has no header."""
    found = f"its first row is: {some(first_row)}" if first_row else "it is empty"
    return InputError(f"{origin} has no 'image' column ({found}). Name the column of file names 'image'.")


def _check_bytes(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise _too_large(path)


def _limited(rows: Iterable[Sequence], path: Path) -> Iterator[Sequence]:
    widest = 0
    for count, row in enumerate(rows, 1):
        widest = max(widest, len(row))
        if count > MAX_ROWS or widest > MAX_COLUMNS or count * widest > MAX_CELLS:
            raise _too_large(path)
        yield row


def _too_large(path: Path) -> LimitError:
    return LimitError(
        f"{path} is over a limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns, {MAX_CELLS:,} cells or "
        f"{MAX_BYTES // 10**6} MB. Split it, or remove what is not needed."
    )


def _header_row(rows: list[list[str]]) -> int | None:
    headers = (index for index, row in enumerate(rows[:_HEADER_WITHIN]) if "image" in map(str.lower, row))
    return next(headers, None)


def _text_rows(path: Path) -> list[list[str]]:
    _check_bytes(path.stat().st_size, path)
    text = decode_text(path.read_bytes())
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise _too_large(path)

    def parse(separator: str, most: int | None = None) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        return [[plain_cell(cell) for cell in row] for row in _limited(islice(reader, most), path)]

    def header_width(separator: str) -> int:
        rows = parse(separator, _HEADER_WITHIN)
        start = _header_row(rows)
        return 0 if start is None else len(rows[start])

    try:
        # Tab wins a tie, so that commas in a one-column list of file names are left alone.
        return parse(max("\t,;|", key=header_width))
    except csv.Error as error:
        raise InputError(f"{path} is not a readable sheet ({error}). Look for a quote that is not closed.") from error


def _workbook_rows(path: Path) -> list[list[str]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()), path)
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        tabs = {}
        for tab in book.worksheets:
            tab.reset_dimensions()  # Some writers record a wrong size, which would cut rows off.
            rows = _limited(tab.iter_rows(), path)
            tabs[tab.title] = [[_shown(cell.value, cell.number_format) for cell in row] for row in rows]
    except (zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable xlsx workbook. Save it again as xlsx or CSV.") from error

    usable = [title for title, rows in tabs.items() if _header_row(rows) is not None]
    if len(usable) > 1:
        raise InputError(f"{path} has an 'image' column on several tabs ({some(usable)}). Save one tab as a file.")
    return tabs[(usable or list(tabs))[0]]


def _shown(value: object, number_format: str | None) -> str:
    """A cell as Excel shows it: case 42 in the format ``00000`` is ``00042``."""
    if isinstance(value, int) and number_format and set(number_format) == {"0"}:
        return str(value).zfill(len(number_format))
    return plain_cell(value)


# Writing


def write_table(path: Path, table: pd.DataFrame, *, durable: bool = False) -> None:
    """Write a CSV file in which text stays text when a spreadsheet opens it."""
    safe = table.rename(columns=_not_a_formula)
    for name in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[name]):
            safe[name] = safe[name].map(_not_a_formula)

    text = safe.to_csv(index=False, float_format="%.7g", lineterminator="\r\n")
    # Excel reads UTF-8 only after a byte-order mark, and plain ASCII is kinder to scripts without one.
    write_bytes(path, text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"), durable=durable)


def with_passed_columns(table: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """Add the input's own columns to a table of results. One whose name is taken gains the prefix ``input_``."""
    passed = given.drop(columns="image")
    for name in [name for name in passed if name in table]:
        free = f"input_{name}"
        while free in table or free in passed:
            free = f"input_{free}"
        passed = passed.rename(columns={name: free})
    return pd.concat([table, passed], axis=1)


# Cells: what writing does to a text, and how reading undoes it


def _not_a_formula(cell: object) -> object:
    risky = isinstance(cell, str) and re.match(_FORMULA, cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def plain_cell(cell: object) -> str:
    """A cell's text, without surrounding space or the apostrophe that kept it from being a formula."""
    text = "" if cell is None else str(cell).strip().strip("\ufeff\u200b")
    return text[1:] if text.startswith("'") and re.match(_FORMULA, text) else text


def as_cell(text: str) -> str:
    """What is left of a file's name once it has been written to a table and read again."""
    return plain_cell(_not_a_formula(text.encode("utf-8", "backslashreplace").decode()))
