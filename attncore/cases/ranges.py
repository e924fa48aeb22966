"""Lists and ranges as typed into a form: `1k, 4k`, `512..16k` (doubling) or `2k..8k+2k`."""

import re
from typing import Any

from attncore.cases.fields import integer, parse_field
from attncore.errors import InputError

_MAX_VALUES = 1000


def parse_values(field: str, text: str) -> list[Any]:
    """Commas, semicolons or spaces part the values; `lengths` are parted by semicolons only."""
    if field == "lengths":
        items = text.split(";")
    else:
        if ambiguous := re.search(r"(?<![\d.])\d{1,3},\d{3}(?!\d)", text):
            raise InputError(
                f"{field}: {ambiguous[0]!r} may be one number or two; "
                "drop the comma, or put a space after it"
            )
        items = re.split(r"[\s,;]+", re.sub(r"\s*(\.\.|[+/x×])\s*", r"\1", text))
    values = [v for item in items if item.strip() for v in _expand(field, item)]
    parsed = dict.fromkeys(parse_field(field, value) for value in values)
    return [list(value) if isinstance(value, tuple) else value for value in parsed]


def _expand(field: str, item: str) -> list[Any]:
    match = re.fullmatch(r"(.+?)\.\.(.+?)(?:\+(.+))?", item)
    if not match:
        return [item]
    try:
        first, last = integer(match[1], low=0 if match[3] else 1), integer(match[2])
        step = match[3] and integer(match[3])
    except InputError as error:
        raise InputError(f"{field}: in the range {item}, {error}") from None
    if first > last:
        raise InputError(f"{field}: the range {item} runs backwards")
    if not step:
        return [first << n for n in range((last // first).bit_length())]
    if (last - first) // step >= _MAX_VALUES:
        raise InputError(f"{field}: the range {item} has more than {_MAX_VALUES:,} values")
    return list(range(first, last + 1, step))
