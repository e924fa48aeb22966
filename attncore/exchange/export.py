"""Runs as files for other people and programs. `importing` takes all but the report back."""

import csv
import importlib.util
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from attncore.errors import InputError, unknown
from attncore.exchange.cells import to_cell, to_json
from attncore.report.document import html_report
from attncore.report.frames import View, load_frame, split_views
from attncore.report.wide import wide_tables
from attncore.store.parquet import encode
from attncore.store.runs import Run
from attncore.store.schema import SCHEMA

FORMATS = ("parquet", "csv", "json", "xlsx", "html")
_NEEDS = {"xlsx": "openpyxl", "html": "plotly"}
_CELL_LIMIT = 32_000  # Excel holds 32,767 characters in a cell

Grid = list[list[Any]]


def export_runs(runs: Sequence[Run], kind: str, view: View | None = None) -> bytes:
    """With a `view` of these runs, the report and the workbook's wide table are of that view."""
    if kind not in FORMATS:
        raise unknown("file type", kind, FORMATS)
    if kind in _NEEDS and not importlib.util.find_spec(_NEEDS[kind]):
        raise InputError(f"writing {kind} needs {_NEEDS[kind]}: pip install {_NEEDS[kind]}")
    if kind == "html":
        return html_report(runs, view).encode()
    table = pa.concat_tables([run.table() for run in runs], promote_options="permissive")
    if kind == "parquet":
        return encode(table)
    if kind == "json":
        rows = ({name: to_json(value) for name, value in row.items()} for row in table.to_pylist())
        return ("[\n" + ",\n".join(json.dumps(row, default=str) for row in rows) + "\n]\n").encode()
    return _csv(_grid(table)) if kind == "csv" else _workbook(runs, table, view)


def table_csv(table: pd.DataFrame) -> bytes:
    return _csv(_frame_grid(table))


def _grid(table: pa.Table) -> Grid:
    columns: dict[str, list[Any]] = {}
    for name, values in table.to_pydict().items():
        known = name in SCHEMA.names
        columns |= _spilled(name, [to_cell(value, known) for value in values])
    return [list(map(to_cell, columns)), *map(list, zip(*columns.values(), strict=True))]


def _spilled(name: str, cells: list[Any]) -> dict[str, list[Any]]:
    """Text too long for a cell moves to the columns NAME#1, NAME#2 and so on, between bars."""
    long = [c if isinstance(c, str) and len(c) > _CELL_LIMIT else "" for c in cells]
    columns = {name: [None if text else cell for text, cell in zip(long, cells, strict=True)]}
    for n, start in enumerate(range(0, max(map(len, long)), _CELL_LIMIT), 1):
        pieces = (text[start : start + _CELL_LIMIT] for text in long)
        columns[f"{name}#{n}"] = [f"|{piece}|" if piece else None for piece in pieces]
    return columns


def _frame_grid(table: pd.DataFrame) -> Grid:
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return [list(map(to_cell, row)) for row in (list(table.columns), *rows)]


def _csv(grid: Iterable[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(grid)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads µs


def _workbook(runs: Sequence[Run], table: pa.Table, view: View | None) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def exact(sheet: Any, value: Any) -> Any:
        """openpyxl would round a number to 16 digits, and a float needs 17."""
        if isinstance(value, bool) or not isinstance(value, int | float):
            return value
        cell = WriteOnlyCell(sheet, repr(value))
        cell.data_type = "n"
        return cell

    book = Workbook(write_only=True)
    views = [view] if view else split_views(load_frame(runs)).values()
    grids = {name: _frame_grid(wide) for name, wide in wide_tables(views).items()}
    for name, grid in (*grids.items(), ("results", _grid(table))):
        sheet = book.create_sheet(re.sub(r"[^\w ]", "-", name, flags=re.ASCII)[:28])
        sheet.freeze_panes = "A2"
        for row in grid:
            sheet.append([exact(sheet, value) for value in row])
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()
