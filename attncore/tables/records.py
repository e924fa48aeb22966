"""A table from records, as JSON and parquet files hold them."""

import itertools
import json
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
    chosen = "results" if lists[1:] else lists[0]
    return replace(
        records_table(parts[chosen], filename),
        context=_flattened({key: value for key, value in parts.items() if key not in lists}),
        title=chosen,
        other_lists=[key for key in lists if key != chosen],
    )


def records_table(records: list[dict[str, Any]], source: str) -> Table:
    headings = list(dict.fromkeys(key for record in records for key in record))
    rows = [{key: value for key, value in each.items() if value is not None} for each in records]
    return Table(source, headings, list(enumerate(rows, 1)))


def flat_table(table: Table) -> Table:
    """As a sheet would hold it: with no inner objects, and no cells of empty text."""
    records = [{k: clean(v) for k, v in _flattened(cells).items()} for _, cells in table.rows]
    flat = records_table(records, table.source)
    return replace(table, headings=flat.headings, rows=flat.rows)


def _flattened(record: Cells) -> Cells:
    """With the keys of its inner objects as its own. One that is taken becomes `outer.inner`."""
    flat = {key: value for key, value in record.items() if not isinstance(value, dict)}
    for outer, inner in record.items():
        if isinstance(inner, dict):
            for key, value in inner.items():
                flat[f"{outer}.{key}" if flat.get(key, value) != value else key] = value
    return {key: value for key, value in flat.items() if value is not None}


def _are_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(r, dict) for r in value)
