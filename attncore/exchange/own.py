"""Reading our own exports back, without loss."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from attncore.cases.build import given_fields, make_case
from attncore.cases.workloads import WORKLOADS
from attncore.errors import InputError
from attncore.store.parquet import REQUIRED_COLUMNS, conform
from attncore.store.schema import CASE_COLUMNS, SCHEMA, case_of
from attncore.tables.table import Table, plain

_NAMES = {plain(name): name for name in SCHEMA.names}


def recognise(heading: str) -> int:
    return plain(heading) in _NAMES


def is_export(headings: Iterable[str]) -> bool:
    """Other scripts have a `run_id` too, so that alone does not make a table ours."""
    names = {_NAMES.get(plain(heading)) for heading in headings}
    return "format_version" in names or {"run_id", "case_id"} <= names


def typed(table: Table, read: Callable[[Any, pa.DataType | None], Any]) -> pa.Table:
    """`read` gives the value in a cell, given the type of its column if that is known."""
    columns = table.columns(_NAMES)
    if missing := [name for name in REQUIRED_COLUMNS if name not in columns]:
        raise InputError(f"{table.source} is not a whole attncore export: no {missing[0]} column")
    spills = _join_spills(table)
    columns |= {h: h for h in table.headings if plain(h) not in _NAMES and h not in spills}
    arrays = {}
    for name, heading in columns.items():
        kind = SCHEMA.field(name).type if name in SCHEMA.names else None
        values = []
        for number, cells in table.rows:
            try:
                values.append(read(cells[heading], kind) if heading in cells else None)
            except (ValueError, RecursionError):
                where = f"{table.source}, row {number}, column {name!r}"
                shown = str(cells[heading])[:60]
                raise InputError(f"{where}: {shown!r} cannot be read as {kind}") from None
        try:
            arrays[name] = pa.array(values, kind)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(f"{table.source}, column {name!r}: {error}") from None
    return checked(conform(pa.table(arrays), table.source), table.source)


def _join_spills(table: Table) -> list[str]:
    """Puts text that continues in the columns NAME#1, NAME#2 back in NAME. Returns those."""
    spills = [heading for heading in table.headings if re.fullmatch(r".+#\d{1,9}", heading)]
    for heading in sorted(spills, key=lambda heading: int(heading.rpartition("#")[2])):
        whole = heading.rpartition("#")[0]
        for _, cells in table.rows:
            if piece := cells.get(heading):
                cells[whole] = f"{cells.get(whole, '')}{str(piece)[1:-1]}"
    return spills


def checked(table: pa.Table, source: str) -> pa.Table:
    """A run whose shapes make no sense would break every page that lists it."""
    rows = table.select(["case_id", *CASE_COLUMNS]).to_pylist()
    for row in {repr(row): row for row in rows}.values():
        try:
            if row["workload"] in WORKLOADS:
                make_case(given_fields(case_of(row)))
        except (ValueError, TypeError) as error:
            cause = error if isinstance(error, InputError) else "a size is missing or damaged"
            raise InputError(f"{source}, case {row['case_id'][:12]}: {cause}") from None
    return table
