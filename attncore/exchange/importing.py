"""Results from a file: our own exports, whole, or the table of another script."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from attncore.cases.build import given_fields, make_case
from attncore.cases.tables import Table, decode_text, plain, read_table
from attncore.cases.workloads import WORKLOADS
from attncore.errors import InputError
from attncore.exchange.cells import from_cell, from_json
from attncore.exchange.foreign import FOREIGN_COLUMNS, foreign_results
from attncore.store.parquet import conform, decode
from attncore.store.runs import Run, Store
from attncore.store.schema import CASE_COLUMNS, SCHEMA, case_of

_OURS = {plain(name): name for name in SCHEMA.names}
_MARKS = ("format_version", "run_id", "case_id", "backend", "status")


def import_results(
    store: Store, content: bytes, filename: str, backend: str = "", device: str = ""
) -> list[Run]:
    """`backend` and `device` fill in for a foreign table that has no such columns."""
    table = read_results(content, filename, backend, device)
    ids = table["run_id"].unique().to_pylist()
    return [store.add(table.filter(pc.field("run_id") == run_id)) for run_id in ids]


def read_results(content: bytes, filename: str, backend: str = "", device: str = "") -> pa.Table:
    suffix = Path(filename).suffix.lower()
    if suffix == ".parquet" or content.startswith(b"PAR1"):
        return _checked(decode(content, filename), filename)
    if suffix in (".html", ".htm"):
        raise InputError(f"{filename}: a report cannot be imported; export parquet, csv or json")
    records = _json_records(content, filename) if suffix == ".json" else None

    def read(names: dict[str, str]) -> Table:
        if records is None:
            return read_table(content, filename, names)
        return _json_table(records, filename, names)

    try:
        table = read(_OURS)
    except InputError:  # the next reading says why, if it is no foreign table either
        table = Table({}, [], [])
    if not {"format_version", "run_id"} & set(table.columns):
        return foreign_results(read(FOREIGN_COLUMNS), filename, backend, device)
    if missing := [name for name in _MARKS if name not in table.columns]:
        raise InputError(f"{filename} is not a whole attncore export: no {missing[0]} column")
    if table.unknown:
        table = read({plain(heading): heading for heading in table.unknown} | _OURS)
    return _checked(_typed(table, filename, from_cell if records is None else from_json), filename)


def _json_records(content: bytes, filename: str) -> list[dict[str, Any]]:
    try:
        records = json.loads(decode_text(content))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{filename} is not valid JSON: {error}") from None
    if not (isinstance(records, list) and records and all(isinstance(r, dict) for r in records)):
        raise InputError(f"{filename} must hold a list of objects, one for each row")
    return records


def _json_table(records: list[dict[str, Any]], filename: str, names: dict[str, str]) -> Table:
    ours = {key: names.get(plain(key)) for key in dict.fromkeys(k for r in records for k in r)}
    table = Table({}, [key for key, name in ours.items() if not name], [])
    for number, record in enumerate(records, 1):
        named = [(name, key) for key in record if (name := ours[key])]
        if len(dict(named)) < len(named):
            twice = next(name for name, key in named if dict(named)[name] != key)
            raise InputError(f"{filename}, row {number}: two keys both mean {twice}")
        table.columns.update(named)
        table.rows.append((number, {n: record[key] for n, key in named if record[key] is not None}))
    return table


def _typed(table: Table, filename: str, read: Callable[[Any, Any], Any]) -> pa.Table:
    spills = [name for name in table.columns if re.fullmatch(r".+#\d+", name)]
    for _, cells in table.rows:
        for name in sorted(spills, key=lambda name: int(name.rpartition("#")[2])):
            if piece := cells.get(name):
                whole = name.rpartition("#")[0]
                cells[whole] = f"{cells.get(whole, '')}{str(piece)[1:-1]}"
    arrays = {}
    for name in (name for name in table.columns if name not in spills):
        kind = SCHEMA.field(name).type if name in SCHEMA.names else None
        values = []
        for number, cells in table.rows:
            try:
                values.append(read(cells.get(name), kind))
            except (ValueError, RecursionError):
                where = f"{filename}, row {number}, column {name!r}"
                shown = str(cells[name])[:60]
                raise InputError(f"{where}: {shown!r} cannot be read as {kind}") from None
        try:
            arrays[name] = pa.array(values, kind)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(f"{filename}, column {name!r}: {error}") from None
    return conform(pa.table(arrays), filename)


def _checked(table: pa.Table, filename: str) -> pa.Table:
    """A run whose shapes make no sense would break every page that lists it."""
    for row in _distinct(table.select(["case_id", *CASE_COLUMNS]).to_pylist()):
        try:
            if row["workload"] in WORKLOADS:
                case = case_of(row)
                if case.kind.tiled:
                    make_case(given_fields(case))
        except (ValueError, TypeError) as error:
            cause = error if isinstance(error, InputError) else "a size is missing or damaged"
            raise InputError(f"{filename}, case {row['case_id'][:12]}: {cause}") from None
    return table


def _distinct(rows: list[dict[str, Any]]) -> Iterable[dict[str, Any]]:
    return {row["case_id"]: row for row in rows}.values()
