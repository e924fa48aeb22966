"""Writing CSV files and workbooks, a column at a time, since a run has up to millions of cells."""

import codecs
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from attncore.exchange.cells import to_cell

Progress = Callable[[float], None]  # takes the share that is done

_CELL_LIMIT = 32_000  # Excel holds 32,767 characters in a cell
_BATCH_ROWS = 1000


def to_sheet(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Numbers and flags stay as they are. Other columns become text, as `to_cell` writes it."""
    columns = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        array = chunks.combine_chunks()
        if _holds_numbers(array) or pa.types.is_boolean(array.type):
            columns[name] = array
        else:
            columns |= _spilled(name, _texts(array, name in schema.names))
    return pa.table({to_cell(name): array for name, array in columns.items()})


def _texts(array: pa.Array, known: bool) -> pa.Array:
    """Lists of numbers, and values that repeat, are most of a run, so they take quicker ways."""
    if pa.types.is_list(array.type) and known and _is_finite(array.flatten()):
        items = pc.binary_join(array.cast(pa.list_(pa.string())), ",")
        return pc.binary_join_element_wise("[", items, "]", "")
    if array.type == pa.list_(pa.string()):
        lists = [None if items is None else tuple(items) for items in array.to_pylist()]
        texts = {items: to_cell(list(items)) for items in set(lists) if items is not None}
        return pa.array([None if items is None else texts[items] for items in lists], pa.string())
    if pa.types.is_nested(array.type):
        return pa.array([to_cell(value, known) for value in array.to_pylist()], pa.string())
    coded = array.dictionary_encode()
    distinct = [str(to_cell(value, known)) for value in coded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(coded.indices)


def _holds_numbers(array: pa.Array) -> bool:
    return bool(pa.types.is_floating(array.type) or pa.types.is_integer(array.type))


def _is_finite(array: pa.Array) -> bool:
    return _holds_numbers(array) and bool(pc.all(pc.is_finite(array), min_count=0).as_py())


def _spilled(name: str, texts: pa.Array) -> dict[str, pa.Array]:
    """Text too long for a cell moves to the columns NAME#1, NAME#2 and so on, between bars."""
    is_long = pc.greater(pc.utf8_length(texts), _CELL_LIMIT)
    if not pc.any(is_long).as_py():
        return {name: texts}
    columns = {name: pc.if_else(is_long, None, texts)}
    long = pc.if_else(is_long, texts, None).fill_null("").to_pylist()
    for n, start in enumerate(range(0, max(map(len, long)), _CELL_LIMIT), 1):
        pieces = (text[start : start + _CELL_LIMIT] for text in long)
        columns[f"{name}#{n}"] = pa.array([f"|{piece}|" if piece else None for piece in pieces])
    return columns


def write_csv(sheet: pa.Table, progress: Progress) -> bytes:
    for place, name in enumerate(sheet.column_names):
        if _holds_numbers(array := sheet[name]) and not _is_finite(array):
            sheet = sheet.set_column(place, name, _texts(array.combine_chunks(), known=True))
    file = io.BytesIO()
    file.write(codecs.BOM_UTF8)  # without the mark, Excel misreads µs
    with pyarrow.csv.CSVWriter(file, sheet.schema) as writer:
        for start in range(0, len(sheet), _BATCH_ROWS):
            writer.write(sheet.slice(start, _BATCH_ROWS))
            progress(start / len(sheet))
    return file.getvalue()


def write_workbook(sheets: Mapping[str, pa.Table], progress: Progress) -> bytes:
    import xlsxwriter

    file, done, total = io.BytesIO(), 0, sum(map(len, sheets.values()))
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        for name, table in sheets.items():
            sheet = book.add_worksheet(re.sub(r"[^\w ]", "-", name, flags=re.ASCII)[:28])
            sheet.freeze_panes(1, 0)
            _write_row(sheet, 0, table.column_names)
            for start in range(0, len(table), _BATCH_ROWS):
                batch = table.slice(start, _BATCH_ROWS)
                for number, row in enumerate(batch.to_pylist(), start + 1):
                    _write_row(sheet, number, row.values())
                done += len(batch)
                progress(0.85 * done / total)  # packing the file takes the rest
    return file.getvalue()


class _Exact(Decimal):
    """XlsxWriter rounds a number to 16 digits as it formats it, and a float needs 17."""

    def __format__(self, *_: Any) -> str:
        return str(self)


def _write_row(sheet: Any, number: int, row: Iterable[Any]) -> None:
    for place, cell in enumerate(row):
        if cell is None:
            continue
        if isinstance(cell, str):
            sheet.write_string(number, place, cell)
        elif isinstance(cell, bool):
            sheet.write_boolean(number, place, cell)
        elif math.isfinite(cell):
            sheet.write_number(number, place, _Exact(repr(cell)))
        else:
            sheet.write_string(number, place, to_cell(cell))
