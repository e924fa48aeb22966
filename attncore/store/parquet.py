"""One results file, to and from a table."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from attncore.errors import InputError
from attncore.store.schema import FORMAT_VERSION, SCHEMA

_REQUIRED = ("format_version", "run_id", "case_id", "backend", "status")


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    stamped = table.replace_schema_metadata({"attncore_format": str(FORMAT_VERSION)})
    pq.write_table(stamped, sink, compression="zstd", write_statistics=False)
    return bytes(sink.getvalue())


def decode(source: Path | bytes, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Columns that we do not know are kept; those that the file lacks are empty."""
    try:
        with pq.ParquetFile(pa.BufferReader(source) if isinstance(source, bytes) else source) as f:
            present = f.schema_arrow.names
            if missing := [column for column in _REQUIRED if column not in present]:
                raise InputError(f"{name} is not an attncore results file: no {missing[0]} column")
            wanted = columns and [c for c in dict.fromkeys([*_REQUIRED, *columns]) if c in present]
            table = f.read(wanted, use_threads=False)
        return conform(table, name, columns)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(f"{name} is not a readable parquet file: {cause}") from None


def conform(table: pa.Table, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    for column in _REQUIRED:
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
            empty = array is None or array.null_count == len(table)
            arrays[column] = pa.nulls(len(table), kind) if empty else _cast(array, kind)
        except pa.ArrowException:
            raise InputError(f"{name}: column {column} does not hold {kind} values") from None
    unknown = {} if columns else {k: v for k, v in present.items() if k not in arrays}
    return pa.table(arrays | unknown)


def _cast(array: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return array if array.type == kind else array.cast(kind)
