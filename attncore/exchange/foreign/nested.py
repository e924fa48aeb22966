"""Records that hold an object for each backend or pass, as a flat table for each of them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from attncore.exchange.foreign.meanings import NAMED_COLUMNS, time_of
from attncore.tables.records import flat_table
from attncore.tables.table import Cells, Table, plain


def flat_tables(table: Table) -> list[Table]:
    """A single object of times, such as `timing`, only groups them, unless it names their pass."""
    timed = _timed_objects(table)
    names = timed | _failed_objects(table)
    if len(names) < 2 and not any(map(_names_a_pass, names)):
        return [flat_table(table)]
    rows: dict[str, list[tuple[int, Cells]]] = defaultdict(list)
    for number, record in table.rows:
        shared = {key: value for key, value in record.items() if key not in names}
        for name in [key for key in record if key in names]:
            # An object that never ran still needs a column, for its failures to be reported.
            no_time = {} if name in timed else {f"{name}.ms": "n/a"}
            rows[name].append((number, shared | no_time | _cells_of(name, record[name])))
    return [
        flat_table(replace(table, source=f"{table.source}, object {name!r}", rows=own_rows))
        for name, own_rows in rows.items()
    ]


def _objects(table: Table) -> Iterator[tuple[str, Cells]]:
    for _, record in table.rows:
        yield from ((name, inner) for name, inner in record.items() if isinstance(inner, dict))


def _timed_objects(table: Table) -> set[str]:
    """A key such as `timeout_ms` that only one object has is a setting, and not its time."""
    holders: dict[str, set[str]] = defaultdict(set)
    for name, inner in _objects(table):
        for key in inner:
            holders[key].add(name)
    return {
        name
        for key, names in holders.items()
        for name in names
        if (time := time_of(key)) and time_of(f"{name}.{key}")
        if not time.backend or len(names) > 1 or _names_a_pass(name)
    }


def _failed_objects(table: Table) -> set[str]:
    """Those that somewhere hold the message of an error, and nothing else but a status."""
    failed = set()
    for name, inner in _objects(table):
        named = {NAMED_COLUMNS.get(plain(key)): value for key, value in inner.items()}
        if named.keys() <= {"error", "success"} and isinstance(named.get("error"), str):
            failed.add(name)
    return failed


def _cells_of(name: str, inner: object) -> Cells:
    if not isinstance(inner, dict):  # such as "OOM"
        return {"error": inner}
    cells: Cells = {}
    for key, value in inner.items():
        if time_of(key):
            cells[f"{name}.{key}"] = "n/a" if value is None else value
        elif value is not None:
            cells[key] = value
    return cells


def _names_a_pass(name: str) -> bool:
    time = time_of(f"{name} (ms)")
    return bool(time and (time.phase or time.has_vague_pass))
