"""Lists and ranges as typed into a form: `1k, 4k`, `512..16k` (doubling) or `2k..8k+2k`."""

import re
from typing import Any

from attncore.cases.case import FIELDS, parse_field
from attncore.cases.parsers import integer
from attncore.errors import InputError

_MAX_VALUES = 1000


def parse_values(field: str, text: str) -> list[Any]:
    """Commas, semicolons or spaces part the values; those that are lists, only semicolons."""
    is_list = FIELDS[field].kind in ("ints", "triples")
    items = text.split(";") if is_list else split_list(field, text)
    values = [v for item in items if item.strip() for v in _expand(field, item)]
    parsed = dict.fromkeys(parse_field(field, value) for value in values)
    return [_as_typed(value) for value in parsed]


def _as_typed(value: Any) -> Any:
    """A parsed value as a suite file holds it."""
    if isinstance(value, tuple):
        return [_as_typed(item) for item in value]
    return "auto" if value is None else value


def split_list(field: str, text: str) -> list[str]:
    """`1,8,32` is three items, but `4,096` and `8,192` are one each."""

    def settle(match: re.Match[str]) -> str:
        whole, apart = match[0].replace(",", ""), match[0].replace(",", ", ")
        like_one = ",0" in match[0] or int(whole).bit_count() == 1
        in_a_list = text.endswith(",", 0, match.start()) or re.match(r",\S", text[match.end() :])
        if like_one == bool(in_a_list):
            raise InputError(
                f"{field}: {match[0]!r} may be one number or several: write {whole}, or '{apart}'"
            )
        return whole if like_one else apart

    plain = re.sub(r"(?<!\d)(?<!\d\.)\d{1,3}(?:,\d{3}){1,6}(?!\d)", settle, text)
    return re.findall(r"[^\s,;]+", re.sub(r"\s*(\.\.|[+/x×])\s*", r"\1", plain))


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
