"""A log of requests as one table, whether it was saved as a table, JSON or parquet."""

import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from attncore.errors import InputError
from attncore.store import parquet
from attncore.tables.limits import Limits, TooLarge
from attncore.tables.reading import TABLE_SUFFIXES, read_tables
from attncore.tables.table import Cells, Table, plain
from attncore.tables.text import MAX_FILE_BYTES, check_size, decode_text, require_unicode
from attncore.traffic.log_columns import NAMES, column_key

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LOG_SUFFIXES = (*TABLE_SUFFIXES, *_JSON_SUFFIXES, ".parquet", ".gz")
_NEXT_VALUE = re.compile(r"\S")


def log_table(content: bytes, filename: str) -> Table:
    """A key of an inner object is headed `outer.inner`."""
    if content.startswith(b"\x1f\x8b"):
        content = _unpacked(content, filename)
    if content.startswith(b"PAR1"):
        parquet.check_limits(content, filename, Limits())
        return _table_of(parquet.foreign_records(content, filename), filename)
    if PurePath(filename.lower().removesuffix(".gz")).suffix in _JSON_SUFFIXES:
        return _table_of(_json_values(decode_text(content), filename), filename)
    table, *others = read_tables(content, filename, NAMES, key=column_key)
    if others:
        also = others[0].source.removeprefix(f"{filename}, ")
        raise InputError(f"{table.source} holds lengths, and so does {also}; keep one of them")
    return table


def _table_of(values: Iterable[Any], filename: str) -> Table:
    records = (record for value in values for record in _records(value, filename))
    rows = list(enumerate(itertools.islice(records, Limits.rows + 1), 1))
    if not rows:
        raise InputError(f"{filename} holds no requests")
    if len(rows) > Limits.rows:
        raise TooLarge(filename, Limits.rows, "requests")
    keys = dict.fromkeys(key for _, cells in rows for key in cells)
    return Table(filename, [require_unicode(filename, key) for key in keys], rows)


def _unpacked(content: bytes, filename: str) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{filename} is not a readable gzip file: {error}") from None
    check_size(len(unpacked), MAX_FILE_BYTES, f"{filename}, once unpacked,")
    return unpacked


def _json_values(text: str, filename: str) -> Iterator[Any]:
    """The one value of a JSON file, or each of a JSON Lines file's."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NEXT_VALUE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{filename} is not valid JSON: {error}") from None
        yield value


def _records(value: Any, filename: str) -> Iterator[Cells]:
    """A value is a request, a list of them, or a benchmark's results with a list for each field."""
    if isinstance(value, dict) and isinstance(value.get("requests"), list):
        value = value["requests"]
    for each in value if isinstance(value, list) else [value]:
        if not isinstance(each, dict):
            raise InputError(f"{filename} must hold an object for each request, not {each!r:.40}")
        if isinstance(lengths := each.get("input_lens"), list):
            yield from _by_request(each, len(lengths), filename)
        elif "total_input_tokens" in each:
            raise InputError(
                f"{filename} has only a benchmark's totals; run `vllm bench serve` with "
                "--save-detailed, or SGLang's with --output-details"
            )
        else:
            yield dict(_leaves(each))


def _by_request(results: dict[str, Any], requests: int, filename: str) -> Iterator[Cells]:
    lists = {key: value for key, value in results.items() if isinstance(value, list)}
    for key, values in lists.items():
        if len(values) != requests and plain(key) in NAMES:
            raise InputError(f"{filename}: {key} has {len(values):,} of the {requests:,} requests")
    columns = {key: values for key, values in lists.items() if len(values) == requests}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _leaves(record: dict[str, Any], outer: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield outer + key, value
        elif value.keys() == {"value", "unit"}:  # as AIPerf writes a figure
            yield outer + key, value["value"]
        elif key.lower() == "error":
            yield outer + key, bool(value)
        else:
            yield from _leaves(value, f"{outer}{key}.")
