"""A table from records, as JSON and parquet files hold them."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from attncore.errors import InputError
from attncore.tables.limits import Limits, TooLarge
from attncore.tables.table import Cells, Table, clean
from attncore.tables.text import decode_text, require_unicode


def json_table(content: bytes, filename: str, limits: Limits) -> Table:
    """From a list of objects, or from an object that holds one such list."""
    objects = itertools.count(1)

    def counted(record: dict[str, Any]) -> dict[str, Any]:
        if next(objects) > limits.rows:
            raise TooLarge(filename, limits.rows, "objects")
        return record

    try:
        document = json.loads(decode_text(content), object_hook=counted)
        text = json.dumps(document, ensure_ascii=False)
    except TooLarge:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{filename} is not valid JSON: {error}") from None
    require_unicode(filename, text)
    if _are_records(document):
        return records_table(document, filename)
    parts = document if isinstance(document, dict) else {}
    lists = [key for key, value in parts.items() if _are_records(value)]
    if not lists:
        raise InputError(f"{filename} must hold a list of objects, one for each row")
    if lists[1:] and "results" not in lists:
        raise InputError(f"{filename} has several lists of rows, {', '.join(lists)}; keep one")
    context = {key: value for key, value in parts.items() if key not in lists}
    chosen = "results" if lists[1:] else lists[0]
    return replace(
        records_table(parts[chosen], filename),
        context=_flattened(context, _disputed_keys(context)),
        title=chosen,
        other_lists=[key for key in lists if key != chosen],
    )


def records_table(records: list[dict[str, Any]], source: str) -> Table:
    headings = list(dict.fromkeys(key for record in records for key in record))
    rows = [{key: value for key, value in each.items() if value is not None} for each in records]
    return Table(source, headings, list(enumerate(rows, 1)))


def flat_table(table: Table) -> Table:
    """As a sheet would hold it: with no inner objects, and no cells of empty text."""
    disputed = {key for _, record in table.rows for key in _disputed_keys(record)}
    rows = [(number, _flattened(record, disputed)) for number, record in table.rows]
    headings = list(dict.fromkeys(heading for _, cells in rows for heading in cells))
    return replace(table, headings=headings, rows=rows)


def _flattened(record: Cells, disputed: set[str]) -> Cells:
    """With the keys of its inner objects as its own. A disputed one becomes `outer.inner`."""
    return {
        f"{outer}.{key}" if outer and key in disputed else key: value
        for outer, key, value in _leaves(record)
    }


def _disputed_keys(record: Cells) -> set[str]:
    """Those that have different values in different parts of the record."""
    first: Cells = {}
    # Unlike `!=`, `not in` takes a NaN for itself.
    return {key for _, key, value in _leaves(record) if value not in [first.setdefault(key, value)]}


def _leaves(record: Cells) -> Iterator[tuple[str, str, object]]:
    """The name of the inner object, if any, the key and the value of each that is not empty."""
    for outer, inner in record.items():
        name, cells = (outer, inner) if isinstance(inner, dict) else ("", {outer: inner})
        for key, value in cells.items():
            if (cell := clean(value)) is not None:
                yield name, key, cell


def _are_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(r, dict) for r in value)
