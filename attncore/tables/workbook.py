"""The cells of an xlsx workbook, as a person who opens it sees them."""

import io
import re
import zipfile
from typing import Any

from attncore.errors import InputError
from attncore.tables.limits import Limits
from attncore.tables.text import check_size

_MERGE_OR_FORMULA = re.compile(rb"<(\w+:)?(mergeCell|f)[ >/]")
_END_OF_FILLED_ROW = b"</c></row>"


class Uncomputed(str):
    """The name of a cell with a formula whose value was never saved."""


def is_workbook(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def unpacked_bytes(content: bytes) -> int:
    return sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())


def workbook_grids(content: bytes, filename: str, limits: Limits) -> dict[str, list[list[Any]]]:
    """One for each sheet, by its name."""
    try:
        import openpyxl
    except ImportError:
        raise InputError(f"reading {filename} needs openpyxl: pip install openpyxl") from None
    try:
        check_size(unpacked_bytes(content), limits.file_bytes, f"{filename}, once unpacked,")
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            is_plain = True
            for xml in map(archive.read, archive.namelist()):
                limits.check_rows(xml.count(_END_OF_FILLED_ROW), filename)  # far quicker to count
                is_plain = is_plain and not _MERGE_OR_FORMULA.search(xml)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        grids = {sheet.title: _values(sheet, limits, filename) for sheet in book.worksheets}
        if not is_plain:  # only a full load, which is slow, shows merges and formulas
            for sheet in openpyxl.load_workbook(io.BytesIO(content)).worksheets:
                _mark_uncomputed(sheet, grids[sheet.title])
                _fill_merged(sheet, grids[sheet.title])
    except InputError:
        raise
    except Exception as error:  # openpyxl raises many kinds for a damaged file
        raise InputError(f"{filename} is not a readable xlsx file: {error}") from None
    return grids


def _values(sheet: Any, limits: Limits, filename: str) -> list[list[Any]]:
    sheet.reset_dimensions()  # some programs record the wrong size
    rows = [list(row) for row in limits.enforced(sheet.iter_rows(values_only=True), filename)]
    width = max(map(len, rows), default=0)
    return [row + [None] * (width - len(row)) for row in rows]


def _mark_uncomputed(sheet: Any, grid: list[list[Any]]) -> None:
    """Scripts write formulas with no values. In a sheet that has been computed, a formula with
    no value is one that gives empty text."""
    formulas = [cell for row in sheet for cell in row if cell.data_type == "f"]
    if all(grid[cell.row - 1][cell.column - 1] is None for cell in formulas):
        for cell in formulas:
            grid[cell.row - 1][cell.column - 1] = Uncomputed(cell.coordinate)


def _fill_merged(sheet: Any, grid: list[list[Any]]) -> None:
    """Only the first of the merged cells holds their value."""
    for merged in sheet.merged_cells.ranges:
        columns = slice(merged.min_col - 1, merged.max_col)
        rows = grid[merged.min_row - 1 : merged.max_row]
        for row in rows:
            row[columns] = rows[0][columns][:1] * len(row[columns])
