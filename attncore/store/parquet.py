"""One results file, to and from a table."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from attncore.cases.parsers import DTYPE_NAMES, MAX_TOKENS, PHASES
from attncore.cases.workloads import WORKLOADS
from attncore.errors import InputError
from attncore.store.schema import FORMAT_VERSION, SCHEMA
from attncore.tables.limits import Limits, TooLarge

REQUIRED_COLUMNS = ("format_version", "run_id", "case_id", "backend", "status")
_ALLOWED = {"workload": tuple(WORKLOADS), "phase": PHASES, "dtype": DTYPE_NAMES}
SIZE_COLUMNS = (*_ALLOWED, "batch", "seq_len", "kv_len", "heads_q", "heads_kv", "head_dim")


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    stamped = table.replace_schema_metadata({"attncore_format": str(FORMAT_VERSION)})
    pq.write_table(
        stamped, sink, compression="zstd", write_statistics=False, write_page_checksum=True
    )
    return bytes(sink.getvalue())


def decode(source: Path | bytes, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Columns that we do not know are kept; those that the file lacks are empty."""
    with _opened(source, name) as file:
        present = file.schema_arrow.names
        if missing := [column for column in REQUIRED_COLUMNS if column not in present]:
            raise InputError(f"{name} is not an attncore results file: no {missing[0]} column")
        needed = dict.fromkeys([*REQUIRED_COLUMNS, *(columns or ())])
        wanted = columns and [column for column in needed if column in present]
        return conform(file.read(wanted, use_threads=False), name, columns)


def column_names(content: Path | bytes, name: str) -> list[str]:
    with _opened(content, name) as file:
        return list(file.schema_arrow.names)


def check_limits(content: bytes, name: str, limits: Limits) -> None:
    """The footer counts a repeated text once, so the rows are measured too, a few at a time."""
    with _opened(content, name) as file:
        footer = file.metadata
        if footer.num_rows > limits.rows:
            raise TooLarge(name, limits.rows, "rows")
        if footer.num_rows * footer.num_columns > limits.cells:
            raise TooLarge(name, limits.cells, "cells, empty ones included")
        stored = sum(footer.row_group(at).total_byte_size for at in range(footer.num_row_groups))
        decoded = itertools.accumulate(batch.nbytes for batch in file.iter_batches(256))
        for size in itertools.chain([stored], decoded):
            if size > limits.file_bytes:
                raise TooLarge(name, limits.file_bytes >> 20, "MB, once unpacked")


def foreign_records(content: Path | bytes, name: str) -> list[dict[str, Any]]:
    """The rows of a parquet file that another program wrote, without the index of pandas."""
    with _opened(content, name) as file:
        names = [column for column in file.schema_arrow.names if not column.startswith("__index")]
        return list(file.read(names).to_pylist())


@contextmanager
def _opened(source: Path | bytes, name: str) -> Iterator[pq.ParquetFile]:
    readable = pa.BufferReader(source) if isinstance(source, bytes) else source
    try:
        with pq.ParquetFile(readable, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{name} is not a readable parquet file: {cause}") from None


def conform(table: pa.Table, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    for column in REQUIRED_COLUMNS:
        if table[column].null_count or not len(table):
            raise InputError(f"{name} is not an attncore results file: {column} is empty")
    newest = max(table["format_version"].unique().cast(pa.int64()).to_pylist())
    if newest > FORMAT_VERSION:
        raise InputError(
            f"{name} is in results format {newest}, and this attncore reads up to format "
            f"{FORMAT_VERSION}: upgrade attncore to open it"
        )
    arrays = {}
    present = dict(zip(table.column_names, table.columns, strict=True))
    for column in columns or SCHEMA.names:
        kind, array = SCHEMA.field(column).type, present.get(column)
        try:
            if array is None or array.null_count == len(table):
                array = pa.nulls(len(table), kind)
            arrays[column] = array if array.type == kind else array.cast(kind)
        except pa.ArrowException:
            raise InputError(f"{name}: column {column} does not hold {kind} values") from None
    _check_cases(arrays, name)
    unknown = {} if columns else {k: v for k, v in present.items() if k not in arrays}
    return pa.table(arrays | unknown)


def _check_cases(arrays: dict[str, Any], name: str) -> None:
    """Every page and command relies on these. A later release's workloads may have other sizes."""
    if not arrays.keys() >= set(SIZE_COLUMNS):
        return
    sizes = pa.table({column: arrays[column] for column in SIZE_COLUMNS})
    for row in sizes.group_by(SIZE_COLUMNS, use_threads=False).aggregate([]).to_pylist():
        if row["workload"] and row["workload"] not in WORKLOADS:
            continue
        for column, value in row.items():
            allowed = _ALLOWED.get(column, range(1, MAX_TOKENS + 1))
            if value is None or value not in allowed:
                problem = "is missing or empty" if value is None else f"cannot be {value!r}"
                raise InputError(f"{name} is damaged: column {column} {problem}")
