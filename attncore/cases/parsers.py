"""Reading one field's value, as typed in a suite, a spreadsheet cell or on the command line."""

import re

from attncore.errors import InputError, unknown

MAX_TOKENS = 2**24
MAX_BATCH = 2**20
PHASES = ("fwd", "bwd", "fwd_bwd")

_DTYPES = {
    **dict.fromkeys(("float16", "half", "f16"), "fp16"),
    "bfloat16": "bf16",
    **dict.fromkeys(("float32", "float", "f32"), "fp32"),
}
_CACHE_DTYPES = dict.fromkeys(("e4m3", "fp8_e4m3", "float8_e4m3fn"), "fp8") | {"none": "auto"}
_PHASES = {"forward": "fwd", "backward": "bwd", "both": "fwd_bwd", "fwd+bwd": "fwd_bwd"}
_TRUE = ("true", "yes", "y", "t", "1", "1.0", "on", "wahr", "vrai", "verdadero")
_FALSE = ("false", "no", "n", "f", "0", "0.0", "off", "falsch", "faux", "falso")


def integer(value: object, low: int = 1, high: int = MAX_TOKENS) -> int:
    """A whole number, which may be written `4k` (4,096), `1M`, `4,096` or `4096.0`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        raise InputError(f"{value!r} is ambiguous: write {text[:-4]} or {text.replace('.', '')}")
    if re.fullmatch(r"[1-9]\d{0,2}([,.'’_ \u00a0\u202f]\d{3})+", text) and isinstance(value, str):
        text = re.sub(r"\D", "", text)
    match = re.fullmatch(r"([+-]?\d{1,18})(?:[.,](\d{1,2}|0+))?\s*([km]?)", text)
    number = match and float(f"{match[1]}.{match[2] or 0}") * 1024 ** " km".index(match[3] or " ")
    if number is None or not number.is_integer():
        raise InputError(f"{value!r} is not a whole number")
    if not low <= number <= high:
        raise InputError(f"{value!r} is outside the range {low:,} to {high:,}")
    return int(number)


def size(count: int) -> str:
    """Writes a size as `integer` reads it: 4096 is 4k, and one that is no multiple stays exact."""
    for unit, step in (("M", 2**20), ("k", 2**10)):
        if count >= step and count % step == 0:
            return f"{count // step}{unit}"
    return str(count)


def cache_dtype(value: object) -> str | None:
    """None stands for the case's own dtype."""
    name = choice(value, ("fp8", "auto"), _CACHE_DTYPES)
    return None if name == "auto" else name


def dtype_name(value: object) -> str:
    return choice(value, ("fp16", "bf16", "fp32"), _DTYPES)


def phase_name(value: object) -> str:
    return choice(value, PHASES, _PHASES)


def boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in _TRUE + _FALSE:
        raise InputError(f"{value!r} is neither true nor false")
    return text in _TRUE


def real(value: object, low: float, high: float) -> float:
    if not low <= (number := _number(value)) <= high:
        raise InputError(f"{value!r} is outside the range {low:g} to {high:g}")
    return number


def _number(value: object) -> float:
    text = str(value).strip().replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise InputError(f"{value!r} is not a number") from None


def probability(value: object) -> float:
    number = _number(value)
    if not 0 <= number < 1:
        raise InputError(f"{value!r} must be at least 0 and below 1")
    return number + 0.0  # never -0.0


def choice(value: object, names: tuple[str, ...], aliases: dict[str, str] | None = None) -> str:
    text = str(value).strip().lower().removeprefix("torch.")
    text = (aliases or {}).get(text, text)
    if text not in names:
        raise unknown("value", value, names)
    return text


def _items(value: object) -> list[object]:
    """A list, or text such as `32/8`, `12x48x80` or `(2, 3, 3)`."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, str):
        return [item for item in re.split(r"[\s,;/x×]+", value.lower().strip(" ()[]")) if item]
    return [value]


def head_counts(value: object) -> tuple[int, int]:
    counts = [integer(item, high=4096) for item in _items(value)]
    if len(counts) not in (1, 2):
        raise InputError(f"{value!r} is not [query heads, KV heads]; sweep with a list of pairs")
    if counts[0] % counts[-1]:
        raise InputError(f"{counts[0]} query heads do not divide among {counts[-1]} KV heads")
    return counts[0], counts[-1]


def triple(value: object) -> tuple[int, ...]:
    sizes = tuple(integer(item) for item in _items(value))
    if len(sizes) != 3:
        raise InputError(f"{value!r} must be three sizes: time, height, width")
    return sizes


def triples(value: object) -> tuple[tuple[int, ...], ...]:
    """A list of triples, or text such as `1x3x3, 3x3x3`."""
    sizes = [one for item in _items(value) for one in _items(item)]
    is_nested = any(isinstance(item, list | tuple) for item in _items(value))
    groups = _items(value) if is_nested else [sizes[at : at + 3] for at in range(0, len(sizes), 3)]
    if not groups:
        raise InputError("there must be at least one window")
    return tuple(map(triple, groups))


def length_list(value: object) -> tuple[int, ...]:
    lengths = tuple(integer(item, low=0) for item in _items(value))
    if not any(lengths):
        raise InputError("at least one length must be above 0")
    return lengths
