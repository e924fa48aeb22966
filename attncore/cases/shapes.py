"""A list of shapes, one to a row, under whichever column names people use."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attncore.cases.build import given_fields, make_case
from attncore.cases.case import FIELDS, Case, parse_field
from attncore.cases.headings import SHAPE_COLUMNS, may_change_case, says_nothing, unknown_columns
from attncore.cases.limits import MAX_CASES, MAX_SUITE_BYTES, RequestCounter
from attncore.cases.parsers import cache_dtype, dtype_name, integer, items
from attncore.errors import InputError
from attncore.tables.limits import Limits
from attncore.tables.reading import read_tables
from attncore.tables.table import Table, plain

_LIMITS = Limits(MAX_SUITE_BYTES, rows=MAX_CASES)


def read_shapes(content: bytes, filename: str) -> list[dict[str, Any]]:
    """One single-case sweep for each row, of every sheet that has a header."""
    tables = read_tables(content, filename, SHAPE_COLUMNS, _LIMITS)
    _LIMITS.check_rows(sum(len(table.rows) for table in tables), filename)
    sweeps, requests = [], RequestCounter()
    for table in tables:
        columns = table.columns(SHAPE_COLUMNS)
        _refuse_unknown_columns(table)
        has_fp8 = has_fp8_cache(table, columns)
        for number, cells in table.rows:
            named = {name: cells[heading] for name, heading in columns.items() if heading in cells}
            try:
                sweeps.append(given_fields(requests.add(case_of_row(named, columns, has_fp8))))
            except InputError as error:
                joint = "," if str(error).startswith("column ") else ":"
                raise InputError(f"{table.source}, row {number}{joint} {error}") from None
    return sweeps


def _refuse_unknown_columns(table: Table) -> None:
    """Passing over a misspelt `causal` would time another case than the one that was asked for."""
    others = [heading for heading in table.headings if plain(heading) not in SHAPE_COLUMNS]
    if unknown := [heading for heading in others if not says_nothing(table, heading)]:
        message = f"{table.source}: {unknown_columns(unknown, SHAPE_COLUMNS)}."
        if shaping := [heading for heading in unknown if may_change_case(table, heading)]:
            names = ", ".join(map(repr, shaping))
            message += f" {names} may describe the case, so use a field's name for it."
        if harmless := [heading for heading in unknown if heading not in shaping]:
            message += f" To have {', '.join(map(repr, harmless))} ignored, put # before it."
        raise InputError(message)


def has_fp8_cache(table: Table, headings: Mapping[str, str]) -> bool:
    """Whether any row has. `headings` is by the names in `SHAPE_COLUMNS`."""
    for cell in table.values(headings["kv_dtype"]) if "kv_dtype" in headings else ():
        with suppress(InputError):
            if cache_dtype(cell):
                return True
    return False


def case_of_row(cells: Mapping[str, object], headings: Mapping[str, str], has_fp8: bool) -> Case:
    """`cells` and `headings` are by the names in `SHAPE_COLUMNS`. An error names the heading."""
    fields: dict[str, Any] = {}
    # A 16-bit `kv_dtype` alone could be dense attention's. It is a paged cache's if the table
    # compares it with FP8, or if the row has no queries' length to be dense with.
    if "kv_dtype" in headings and (has_fp8 or "seq_len" not in cells):
        fields["page_size"] = FIELDS["page_size"].default
    for name, cell in cells.items():
        try:
            if name == "heads_kv":
                fields["heads"] = _with_kv_heads(cells.get("heads_q"), cell)
            elif name == "heads_q":
                fields.setdefault("heads", parse_field("heads", cell))
            elif name != "kv_dtype" or not _is_own_dtype(cell, cells.get("dtype", "fp16")):
                parse_field(name, cell)
                fields[name] = cell
        except InputError as error:
            problem = str(error).removeprefix(f"{name}: ").removeprefix("heads: ")
            raise InputError(f"column {headings.get(name, name)!r}: {problem}") from None
    return make_case(fields)


def _with_kv_heads(heads: object, kv_heads: object) -> tuple[object, int]:
    counts, kv_count = items(heads), integer(kv_heads)
    if heads is None or not counts:
        raise InputError("there are KV heads, but no query heads")
    if counts[1:] and integer(counts[1]) != kv_count:
        raise InputError(f"{kv_count} KV heads contradict the heads, {heads}")
    return counts[0], kv_count


def _is_own_dtype(kv_dtype: object, dtype: object) -> bool:
    with suppress(InputError):
        return dtype_name(kv_dtype) == dtype_name(dtype)
    return False
