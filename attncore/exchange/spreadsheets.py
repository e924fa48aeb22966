"""Writing CSV files and workbooks, a column at a time, since a run has up to millions of cells."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from attncore.exchange.cells import to_cell
from attncore.store.schema import SCHEMA

Progress = Callable[[float], None]  # takes the share that is done
# A column's cells: an Arrow array if they are all of one type, and otherwise a list.
Columns = dict[str, pa.Array | list[Any]]

_CELL_LIMIT = 32_000  # Excel holds 32,767 characters in a cell
_BATCH_ROWS = 1000


def result_columns(table: pa.Table, schema: pa.Schema = SCHEMA) -> Columns:
    columns: Columns = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        columns |= _spilled(name, _cells(chunks.combine_chunks(), name in schema.names))
    return columns


def frame_columns(frame: pd.DataFrame) -> Columns:
    values = frame.astype(object).where(frame.notna(), None)
    return {str(name): list(map(to_cell, values[name])) for name in values}


def _cells(array: pa.Array, known: bool) -> pa.Array | list[Any]:
    """The same cells as `to_cell` gives, without calling it for each where that can be helped."""
    kind = array.type
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.string())
    if known and (pa.types.is_integer(kind) or pa.types.is_boolean(kind) or _is_finite(array)):
        return array
    if known and pa.types.is_list(kind) and _is_finite(array.flatten()):
        items = pc.binary_join(array.cast(pa.list_(pa.string())), ",")
        return pc.binary_join_element_wise("[", items, "]", "")
    if known and (pa.types.is_string(kind) or pa.types.is_timestamp(kind)):
        coded = array.dictionary_encode()
        distinct = pa.array(map(to_cell, coded.dictionary.to_pylist()), pa.string())
        return distinct.take(coded.indices)
    if known and kind == pa.list_(pa.string()):
        lists = [None if items is None else tuple(items) for items in array.to_pylist()]
        texts = {items: to_cell(list(items)) for items in set(lists) if items is not None}
        return pa.array([None if items is None else texts[items] for items in lists], pa.string())
    return [to_cell(value, known) for value in array.to_pylist()]


def _is_finite(array: pa.Array) -> bool:
    is_number = pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
    return is_number and bool(pc.all(pc.is_finite(array), min_count=0).as_py())


def _spilled(name: str, cells: pa.Array | list[Any]) -> Columns:
    """Text too long for a cell moves to the columns NAME#1, NAME#2 and so on, between bars."""
    if not isinstance(cells, list):
        longest = pc.max(pc.utf8_length(cells)).as_py() if cells.type == pa.string() else 0
        if (longest or 0) <= _CELL_LIMIT:
            return {name: cells}
        cells = cells.to_pylist()
    long = [c if isinstance(c, str) and len(c) > _CELL_LIMIT else "" for c in cells]
    columns: Columns = {name: [None if text else c for text, c in zip(long, cells, strict=True)]}
    for n, start in enumerate(range(0, max(map(len, long)), _CELL_LIMIT), 1):
        pieces = (text[start : start + _CELL_LIMIT] for text in long)
        columns[f"{name}#{n}"] = [f"|{piece}|" if piece else None for piece in pieces]
    return columns


def write_csv(columns: Columns, progress: Progress) -> bytes:
    def as_array(cells: pa.Array | list[Any]) -> pa.Array:
        if not isinstance(cells, list):
            return cells
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())

    table = pa.table({to_cell(name): as_array(cells) for name, cells in columns.items()})
    file = io.BytesIO()
    file.write(codecs.BOM_UTF8)  # without the mark, Excel misreads µs
    with pyarrow.csv.CSVWriter(file, table.schema) as writer:
        for start in range(0, len(table), _BATCH_ROWS):
            writer.write(table.slice(start, _BATCH_ROWS))
            progress(start / len(table))
    return file.getvalue()


class _ExactFloat(float):
    def __format__(self, spec: str) -> str:
        return repr(self)


class _ExactInt(int):
    def __format__(self, spec: str) -> str:
        return repr(self)


def write_workbook(sheets: Mapping[str, Columns], progress: Progress) -> bytes:
    import xlsxwriter

    file, done = io.BytesIO(), 0
    total = sum(_length(columns) for columns in sheets.values())
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        for name, columns in sheets.items():
            sheet = book.add_worksheet(re.sub(r"[^\w ]", "-", name, flags=re.ASCII)[:28])
            sheet.freeze_panes(1, 0)
            for place, heading in enumerate(columns):
                sheet.write_string(0, place, to_cell(heading))
            for number, row in enumerate(_rows(columns), 1):
                _write_row(sheet, number, row)
                if (done := done + 1) % _BATCH_ROWS == 0:
                    progress(0.85 * done / total)  # packing the file takes the rest
    return file.getvalue()


def _write_row(sheet: Any, number: int, row: tuple[Any, ...]) -> None:
    """XlsxWriter rounds a number to 16 digits as it formats it, and a float needs 17."""
    for place, cell in enumerate(row):
        if cell is None:
            continue
        if isinstance(cell, str):
            sheet.write_string(number, place, cell)
        elif isinstance(cell, bool):
            sheet.write_boolean(number, place, cell)
        else:
            exact = _ExactFloat if isinstance(cell, float) else _ExactInt
            sheet.write_number(number, place, exact(cell))


def _rows(columns: Columns) -> Iterator[tuple[Any, ...]]:
    for start in range(0, _length(columns), _BATCH_ROWS):
        parts = (cells[start : start + _BATCH_ROWS] for cells in columns.values())
        lists = [part if isinstance(part, list) else part.to_pylist() for part in parts]
        yield from zip(*lists, strict=True)


def _length(columns: Columns) -> int:
    return len(next(iter(columns.values())))
