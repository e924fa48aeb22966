"""Results from a file: our own exports, whole, or the table of another benchmark."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attncore.errors import InputError
from attncore.exchange import own
from attncore.exchange.cells import from_cell, from_json
from attncore.exchange.foreign import meanings
from attncore.exchange.foreign.columns import Layout, layout_of
from attncore.exchange.foreign.hints import Hints
from attncore.exchange.foreign.rows import results_of
from attncore.store.parquet import column_names, decode, foreign_records
from attncore.store.runs import Run, Store
from attncore.store.schema import to_table
from attncore.tables.limits import Limits, TooLarge
from attncore.tables.reading import read_grids, tables_in
from attncore.tables.records import flattened, json_table, records_table
from attncore.tables.table import Table, clean, find_header
from attncore.tables.text import require_unicode
from attncore.tables.workbook import is_workbook, unpacked_bytes

MAX_IMPORT_BYTES = 2**30
_LIMITS = Limits(MAX_IMPORT_BYTES, rows=250_000, cells=40_000_000)
_MAX_FOREIGN_TIMES = 50_000  # each is parsed and checked as a case of its own
_USUAL_HEADINGS = "batch, seq_len, heads, head_dim, time_ms"
_NO_HINTS = Hints()


@dataclass(frozen=True)
class Reading:
    table: pa.Table
    layouts: list[Layout] = field(default_factory=list)  # none for an export of ours
    skipped: list[str] = field(default_factory=list)  # one sentence for each row or cell

    @property
    def ignored(self) -> list[str]:
        return list(dict.fromkeys(h for layout in self.layouts for h in layout.ignored))

    @property
    def assumptions(self) -> list[str]:
        notes = self.table["note"].drop_null().unique().to_pylist() if self.layouts else []
        return list(dict.fromkeys(part for note in notes for part in note.split("; ")))


def add_results(store: Store, table: pa.Table) -> list[Run]:
    ids = table["run_id"].unique().to_pylist()
    return [store.add(table.filter(pc.field("run_id") == run_id)) for run_id in ids]


def read_results(content: bytes, filename: str, hints: Hints = _NO_HINTS) -> Reading:
    suffix = Path(require_unicode("the file's name", filename)).suffix.lower()
    if suffix in (".html", ".htm"):
        raise InputError(f"{filename}: a report cannot be imported; export parquet, csv or json")
    if suffix == ".parquet" or content.startswith(b"PAR1"):
        is_export = own.is_export(column_names(content, filename))
        rows = pq.read_metadata(pa.BufferReader(content)).num_rows
        if is_export:
            if rows > _LIMITS.rows:
                too_large = TooLarge(filename, _LIMITS.rows, "rows")
                raise InputError(f"{too_large}; copy a run's file into the results folder instead")
            return _unchanged(own.checked(decode(content, filename), filename), hints)
        _check_times(rows, filename)
        table = records_table(foreign_records(content, filename), filename)
        return _foreign([_flat(table)], filename, hints)
    if suffix == ".json":
        table = json_table(content, filename, _LIMITS)
        if own.is_export(table.headings):
            return _unchanged(own.typed(table, from_json), hints)
        _check_times(len(table.rows), filename)
        return _foreign([_flat(table)], filename, hints)

    def recognise(heading: str) -> int:
        meant = hints.columns.get(heading) or heading
        return meanings.recognise(meant) or own.recognise(meant)

    grids = read_grids(content, filename, recognise, _LIMITS)
    exports = {
        source: grid
        for source, grid in grids.items()
        if grid and own.is_export(map(str, grid[find_header(grid, own.recognise)[1]]))
    }
    if exports:  # a workbook's other sheets are views of the same rows
        tables = tables_in(exports, filename, own.recognise, _USUAL_HEADINGS)
        typed = [own.typed(table, from_cell) for table in tables]
        return _unchanged(pa.concat_tables(typed, promote_options="default"), hints)
    tables = tables_in(grids, filename, recognise, _USUAL_HEADINGS)
    _check_times(sum(len(table.rows) for table in tables), filename)
    return _foreign(tables, filename, hints)


def exceeded_limit(export: bytes, rows: int, columns: int) -> str | None:
    """The limit for which `read_results` would refuse an export. Only sheets have `columns`."""
    if rows > _LIMITS.rows:
        return f"{_LIMITS.rows:,} rows"
    if (rows + 1) * columns > _LIMITS.cells:
        return f"{_LIMITS.cells:,} cells"
    if (unpacked_bytes(export) if is_workbook(export) else len(export)) > _LIMITS.file_bytes:
        return f"{_LIMITS.file_bytes >> 20:,} MB, unpacked"
    return None


def _check_times(count: int, filename: str) -> None:
    if count > _MAX_FOREIGN_TIMES:
        raise TooLarge(filename, _MAX_FOREIGN_TIMES, "times; import it in parts")


def _unchanged(table: pa.Table, hints: Hints) -> Reading:
    if hints.columns or hints.fixed:
        raise InputError("this is an attncore export, so its columns and fields cannot be changed")
    return Reading(table)


def _flat(table: Table) -> Table:
    records = [{k: clean(v) for k, v in flattened(cells).items()} for _, cells in table.rows]
    return replace(records_table(records, table.source), context=table.context)


def _foreign(tables: list[Table], filename: str, hints: Hints) -> Reading:
    if any("trial_format_version" in table.headings for table in tables):
        raise InputError(f"{filename} holds a verification: put it, as parquet, in results/trials")
    layouts = [layout_of(table, _hints_for(table, tables, hints)) for table in tables]
    times = (each.table.values(heading) for each in layouts for heading in each.times)
    _check_times(sum(map(len, times)), filename)
    results = [results_of(layout, hints) for layout in layouts]
    rows = [row for each in results for row in each.rows]
    skipped = [sentence for each in results for sentence in each.skipped]
    if not rows:
        raise InputError("\n".join([f"{filename}: no row can be imported", *skipped[:5]]))
    if len({(row["case_id"], row["backend"], row["device"]) for row in rows}) < len(rows):
        raise InputError(f"{filename}: two sheets or columns time the same case on one backend")
    # The same numbers are the same run, however the file was saved.
    digest = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()[:12]
    run = {"run_id": f"imported-{digest}", "suite": Path(filename).stem}
    rows = [row | run | {"measurement_id": f"{digest}-{n}"} for n, row in enumerate(rows)]
    return Reading(to_table(rows), layouts, skipped)


def _hints_for(table: Table, tables: list[Table], hints: Hints) -> Hints:
    """Without those for the columns that only other sheets have."""
    elsewhere = {heading for other in tables for heading in other.headings} - set(table.headings)
    return replace(hints, columns={h: to for h, to in hints.columns.items() if h not in elsewhere})
