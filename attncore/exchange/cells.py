"""Values as the cells of a CSV file or a spreadsheet, and back, without loss.

Text that a spreadsheet would run as a formula, trim or reject is written as a JSON string, quotes
included. So are lists, and whatever a column that we do not know holds.
"""

import json
import math
import re
from datetime import datetime
from typing import Any

import pyarrow as pa

from attncore.cases.parsers import boolean, number

_FORMULA_AFTER_SEMICOLON = r";(?=\s*[=+\-@])"  # some locales split a CSV file there
_UNSAFE = re.compile(
    r"""\A([=+\-@"'#\s\u200b\ufeff]|\Z)|[\s\u200b\ufeff]\Z|[\x00-\x1f\ufffe\uffff]|_x[\dA-Fa-f]{4}_|"""
    + _FORMULA_AFTER_SEMICOLON
)


def to_json(value: Any) -> Any:
    """JSON has no times, NaN or infinity, so these are text."""
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def to_cell(value: Any, known: bool = True) -> Any:
    """None, a flag, a finite number, or text that is safe in a spreadsheet."""
    if isinstance(value, float) and value == -math.inf:
        return '"-inf"'
    value = to_json(value)
    if value is None or isinstance(value, bool | int | float):
        return value
    if known and isinstance(value, str) and not _UNSAFE.search(value):
        return value
    quoted = re.sub(_FORMULA_AFTER_SEMICOLON, r"\\u003b", json.dumps(value, default=str))
    return quoted.replace("_x", r"\u005fx")  # Excel reads _x0041_ as a letter


def from_cell(cell: Any, kind: pa.DataType | None) -> Any:
    """Raises ValueError for a cell that does not hold a `kind`."""
    if isinstance(cell, str):
        if kind is None:
            return _guess(cell)
        if cell.startswith('"') or pa.types.is_list(kind):
            cell = json.loads(cell)
    return from_json(cell, kind)


def from_json(value: Any, kind: pa.DataType | None) -> Any:
    if value is None or kind is None:
        return value
    if pa.types.is_list(kind):
        if not isinstance(value, list):
            raise ValueError(f"{value!r} is not a list")
        return [from_json(item, kind.value_type) for item in value]
    if pa.types.is_timestamp(kind):
        return datetime.fromisoformat(str(value))
    if pa.types.is_boolean(kind):
        return boolean(value)
    if pa.types.is_integer(kind):
        return int(str(value).removesuffix(".0"))
    return number(value) if pa.types.is_floating(kind) else str(value)


def _guess(cell: str) -> Any:
    try:
        return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    except ValueError:
        return cell
