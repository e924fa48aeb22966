"""Results from a file: our own exports, whole, or the table of another benchmark."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attncore.cases.describe import describe
from attncore.cases.workloads import WORKLOADS
from attncore.errors import InputError
from attncore.exchange import own
from attncore.exchange.cells import from_cell, from_json
from attncore.exchange.foreign import meanings
from attncore.exchange.foreign.columns import layout_of
from attncore.exchange.foreign.hints import Hints
from attncore.exchange.foreign.nested import flat_tables
from attncore.exchange.foreign.questions import require_answers
from attncore.exchange.foreign.rows import results_of
from attncore.report import units
from attncore.store.parquet import check_limits, column_names, decode, foreign_records
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import case_of, to_table
from attncore.tables.headers import find_header
from attncore.tables.limits import Limits, TooLarge
from attncore.tables.reading import read_grids, tables_in
from attncore.tables.records import json_table, records_table
from attncore.tables.table import Table, some_of
from attncore.tables.text import require_unicode

MAX_IMPORT_BYTES = 2**30
_LIMITS = Limits(MAX_IMPORT_BYTES, rows=250_000, cells=40_000_000)
_MAX_FOREIGN_TIMES = 50_000  # each is parsed and checked as a case of its own
_USUAL_HEADINGS = "batch, seq_len, heads, head_dim, time_ms"
_PREVIEWED_ROWS = 200
_NO_HINTS = Hints()


@dataclass(frozen=True)
class Reading:
    table: pa.Table
    skipped: Sequence[str] = ()  # one sentence for each row or cell
    remarks: Sequence[str] = ()  # what was assumed, and which columns were not read

    def preview(self) -> list[dict[str, str]]:
        """The first rows, in words."""
        shown = []
        for row in self.table.slice(0, _PREVIEWED_ROWS).to_pylist():
            time_us = row["device_us"] or row["call_us"]
            case = describe(case_of(row)) if row["workload"] in WORKLOADS else row["case_id"]
            words = {"case": case, "backend": row["backend"], "device": row["device"] or ""}
            shown.append(words | {"time": units.duration(time_us) if time_us else row["status"]})
        return shown


def add_results(store: Store, table: pa.Table) -> list[Run]:
    return [store.add(run) for run in _split_by_run(table)]


def count_new(store: Store, table: pa.Table) -> int:
    """The results of the runs that `add_results` would save."""
    return sum(len(run) for run in _split_by_run(table) if not store.holder_of(run))


def _split_by_run(table: pa.Table) -> list[pa.Table]:
    ids = table["run_id"].unique().to_pylist()
    return [table.filter(pc.field("run_id") == run_id) for run_id in ids]


def read_results(content: bytes, filename: str, hints: Hints = _NO_HINTS) -> Reading:
    suffix = Path(require_unicode("the file's name", filename)).suffix.lower()
    if suffix in (".html", ".htm"):
        raise InputError(f"{filename}: a report cannot be imported; export parquet, csv or json")
    if suffix == ".parquet" or content.startswith(b"PAR1"):
        found = _read_parquet(content, filename)
    elif suffix == ".json":
        found = _read_json(content, filename)
    else:
        found = _read_sheets(content, filename, hints)
    if isinstance(found, list):
        return _foreign(found, filename, hints)
    if hints.columns or hints.fixed:
        raise InputError("this is an attncore export, so its columns and fields cannot be changed")
    return Reading(found)


def _read_parquet(content: bytes, filename: str) -> pa.Table | list[Table]:
    """The results of an export, or else the tables that another program wrote."""
    if not own.is_export(column_names(content, filename)):
        _check_times(pq.read_metadata(pa.BufferReader(content)).num_rows, filename)
        check_limits(content, filename, _LIMITS)
        return flat_tables(records_table(foreign_records(content, filename), filename))
    try:
        check_limits(content, filename, _LIMITS)
    except TooLarge as error:
        raise InputError(f"{error}; copy a run's file into the results folder instead") from None
    return own.checked(decode(content, filename), filename)


def _read_json(content: bytes, filename: str) -> pa.Table | list[Table]:
    table = json_table(content, filename, _LIMITS)
    return own.typed(table, from_json) if own.is_export(table.headings) else flat_tables(table)


def _read_sheets(content: bytes, filename: str, hints: Hints) -> pa.Table | list[Table]:
    def recognise(heading: str) -> int:
        meant = hints.columns.get(heading) or heading
        return meanings.recognise(meant) or own.recognise(meant)

    grids = read_grids(content, filename, recognise, _LIMITS)
    exports = {  # the other sheets of our workbooks are views of the same rows
        source: grid
        for source, grid in grids.items()
        if grid and own.is_export(map(str, grid[find_header(grid, own.recognise)[1]]))
    }
    if not exports:
        return tables_in(grids, filename, recognise, _USUAL_HEADINGS)
    tables = tables_in(exports, filename, own.recognise, _USUAL_HEADINGS)
    typed = [own.typed(table, from_cell) for table in tables]
    return pa.concat_tables(typed, promote_options="default")


def _foreign(tables: list[Table], filename: str, hints: Hints) -> Reading:
    if any("trial_format_version" in table.headings for table in tables):
        raise InputError(f"{filename} holds a verification: put it, as parquet, in results/trials")
    _check_times(sum(len(table.rows) for table in tables), filename)
    headings = {heading for table in tables for heading in table.headings}
    layouts = [layout_of(table, _hints_for(table, headings, hints)) for table in tables]
    require_answers(layouts, hints, filename)
    times = (each.table.values(heading) for each in layouts for heading in each.times)
    _check_times(sum(map(len, times)), filename)
    rows = [row for layout in layouts for row in results_of(layout, hints)]
    skipped = [
        f"{layout.table.source}, row {number}: {why}"
        for layout in layouts
        for number, why in sorted(layout.skipped)
    ]
    if not rows:
        raise InputError("\n".join([f"{filename}: no row can be imported", *skipped[:5]]))
    if len({(row["case_id"], row["backend"], row["device"]) for row in rows}) < len(rows):
        raise InputError(f"{filename}: two sheets or columns time the same case on one backend")
    # The same numbers are the same run, however the file was saved.
    digest = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()[:12]
    run = {"run_id": f"imported-{digest}", "suite": Path(filename).stem}
    rows = [row | run | {"measurement_id": f"{digest}-{n}"} for n, row in enumerate(rows)]

    notes = dict.fromkeys(note for row in rows if row["note"] for note in row["note"].split("; "))
    remarks = [f"{note[0].upper()}{note[1:]}." for note in notes]
    if tables[1:]:
        names = some_of([table.source.removeprefix(f"{filename}, ") for table in tables])
        remarks.append(f"The file holds {len(tables):,} tables, read as one run: {names}.")
    if unread := tables[0].other_lists:
        remarks.append(f"Other tables in the file, not read: {some_of(unread)}.")
    if ignored := dict.fromkeys(heading for layout in layouts for heading in layout.ignored):
        remarks.append(f"Columns not read: {', '.join(ignored)}.")
    return Reading(to_table(rows), skipped, remarks)


def _hints_for(table: Table, in_file: set[str], hints: Hints) -> Hints:
    """Without those for the columns that only the file's other tables have."""
    columns = {h: to for h, to in hints.columns.items() if h in table.headings or h not in in_file}
    return replace(hints, columns=columns)


def _check_times(count: int, filename: str) -> None:
    if count > _MAX_FOREIGN_TIMES:
        raise TooLarge(filename, _MAX_FOREIGN_TIMES, "times; import it in parts")


def exceeded_limit(rows: int, columns: int, unpacked_bytes: int) -> str | None:
    """The limit for which `read_results` would refuse an export. JSON has no `columns`."""
    if rows > _LIMITS.rows:
        return f"{_LIMITS.rows:,} rows"
    if (rows + 1) * columns > _LIMITS.cells:
        return f"{_LIMITS.cells:,} cells"
    if unpacked_bytes > _LIMITS.file_bytes:
        return f"{_LIMITS.file_bytes >> 20:,} MB, unpacked"
    return None
