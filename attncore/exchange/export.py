"""Runs and verifications as files. `importing` takes back all of a run's but the report."""

import importlib.util
import json
import warnings
from collections.abc import Callable, Mapping, Sequence

import pandas as pd
import pyarrow as pa

from attncore.analysis.views import View, load_frame, split_views
from attncore.errors import InputError, unknown
from attncore.exchange.cells import to_json
from attncore.exchange.importing import exceeded_limit
from attncore.exchange.spreadsheets import Progress, to_sheet, write_csv, write_workbook
from attncore.report.document import html_report
from attncore.report.wide import wide_table, wide_tables
from attncore.store import trials
from attncore.store.parquet import encode
from attncore.store.run_file import Run
from attncore.store.schema import SCHEMA
from attncore.tables.workbook import unpacked_bytes

TABLE_FORMATS = ("parquet", "csv", "json", "xlsx")
FORMATS = (*TABLE_FORMATS, "html")
_EXCEL_ROWS = 2**20
_NEEDS = {"xlsx": "xlsxwriter", "html": "plotly"}


def _no_progress(share: float) -> None:
    pass


def export_runs(
    runs: Sequence[Run],
    kind: str,
    view: View | None = None,
    progress: Progress = _no_progress,
    warn: Callable[[str], object] = warnings.warn,
    choices: Mapping[str, str] = {},
) -> bytes:
    """With a `view` of these runs, the report and the workbook's wide table are of that view.
    The report's charts also follow the `choices` made on a page.

    `warn` is told what to do instead if the file is too large to import again.
    """
    _require_writable(kind, FORMATS)
    if kind == "html":
        return html_report(runs, view, choices).encode()
    table = pa.concat_tables([run.table() for run in runs], promote_options="permissive")
    sheet = to_sheet(table, SCHEMA) if kind in ("csv", "xlsx") else pa.table({})
    if kind == "parquet":
        content = encode(table)
    elif kind == "json":
        content = _json(table)
    elif kind == "csv":
        content = write_csv(sheet, progress)
    elif len(table) >= _EXCEL_ROWS:
        raise InputError(f"a sheet holds {_EXCEL_ROWS:,} rows, and these runs have {len(table):,}")
    else:
        views = [view] if view else split_views(load_frame(runs)).values()
        sheets = {name: _frame_sheet(wide) for name, wide in wide_tables(views).items()}
        content = write_workbook(sheets | {"results": sheet}, progress)
    columns, size = sheet.num_columns, len(content)
    if kind == "parquet":
        columns, size = table.num_columns, table.nbytes
    elif kind == "xlsx":
        size = unpacked_bytes(content)
    if limit := exceeded_limit(len(table), columns, size):
        warn(
            f"`attncore import` will refuse this file, which has more than {limit}. To move these "
            "runs, export each one alone as parquet, and put it in the other results folder."
        )
    return content


def export_verifications(verifications: Sequence[trials.Verification], kind: str) -> bytes:
    if kind == "html":
        raise InputError("a verification's report is its advice: attncore advise --out FILE.html")
    _require_writable(kind, TABLE_FORMATS)
    table = trials.to_table([trial for each in verifications for trial in each.trials])
    if kind == "parquet":
        return encode(table)
    if kind == "json":
        return _json(table)
    sheet = to_sheet(table, trials.SCHEMA)
    if kind == "csv":
        return write_csv(sheet, _no_progress)
    return write_workbook({"trials": sheet}, _no_progress)


def table_csv(view: View) -> bytes:
    return write_csv(_frame_sheet(wide_table(view, every_field=True)), _no_progress)


def _frame_sheet(frame: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return to_sheet(table, table.schema)


def _require_writable(kind: str, formats: Sequence[str]) -> None:
    if kind not in formats:
        raise unknown("file type", kind, formats)
    if kind in _NEEDS and not importlib.util.find_spec(_NEEDS[kind]):
        raise InputError(f"writing {kind} needs {_NEEDS[kind]}: pip install {_NEEDS[kind]}")


def _json(table: pa.Table) -> bytes:
    rows = ({name: to_json(value) for name, value in row.items()} for row in table.to_pylist())
    lines = ",\n".join(json.dumps(row, default=str) for row in rows)
    return f"[\n{lines}\n]\n".encode()
