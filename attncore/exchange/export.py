"""Runs as files for other people and programs. `importing` takes all but the report back."""

import importlib.util
import json
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from attncore.errors import InputError, unknown
from attncore.exchange.cells import to_json
from attncore.exchange.spreadsheets import (
    Progress,
    frame_columns,
    result_columns,
    write_csv,
    write_workbook,
)
from attncore.report.document import html_report
from attncore.report.frames import View, load_frame, split_views
from attncore.report.wide import wide_tables
from attncore.store.parquet import encode
from attncore.store.runs import Run

FORMATS = ("parquet", "csv", "json", "xlsx", "html")
# At 2 to 6 KB a row, these stay under `importing.MAX_IMPORT_BYTES`.
_MOST_ROWS = {"xlsx": 100_000, "json": 100_000, "csv": 250_000}
_EXCEL_ROWS = 2**20
_NEEDS = {"xlsx": "xlsxwriter", "html": "plotly"}


def _no_progress(share: float) -> None:
    pass


def export_runs(
    runs: Sequence[Run], kind: str, view: View | None = None, progress: Progress = _no_progress
) -> bytes:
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
    if kind == "csv":
        return write_csv(result_columns(table), progress)
    if len(table) >= _EXCEL_ROWS:
        raise InputError(f"a sheet holds {_EXCEL_ROWS:,} rows, and these runs have {len(table):,}")
    views = [view] if view else split_views(load_frame(runs)).values()
    sheets = {name: frame_columns(wide) for name, wide in wide_tables(views).items()}
    return write_workbook(sheets | {"results": result_columns(table)}, progress)


def size_warning(runs: Sequence[Run], kind: str) -> str:
    """For an export that may be too large to import again."""
    rows = sum(run.rows for run in runs)
    if rows <= _MOST_ROWS.get(kind, rows):
        return ""
    return (
        f"Above {_MOST_ROWS[kind]:,} rows, {kind} may be too large to import again, "
        f"and this has {rows:,}. Parquet is far smaller."
    )


def table_csv(table: pd.DataFrame) -> bytes:
    return write_csv(frame_columns(table), _no_progress)
