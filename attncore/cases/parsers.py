"""Reading one field's value, as typed in a suite, a spreadsheet cell or on the command line."""

import re
import unicodedata
from collections.abc import Collection

from attncore.errors import InputError, unknown

MAX_TOKENS = 2**24
MAX_BATCH = 2**20
PHASES = ("fwd", "bwd", "fwd_bwd")
DTYPE_NAMES = ("fp16", "bf16", "fp32")

_DTYPES = {
    **dict.fromkeys(("float16", "half", "f16"), "fp16"),
    "bfloat16": "bf16",
    **dict.fromkeys(("float32", "float", "f32"), "fp32"),
}
_CACHE_DTYPES = dict.fromkeys(("e4m3", "fp8_e4m3", "float8_e4m3fn"), "fp8") | {"none": "auto"}
_PHASES = {"forward": "fwd", "backward": "bwd", "both": "fwd_bwd", "fwd+bwd": "fwd_bwd"}
_TRUE = ("true", "yes", "y", "t", "1", "1.0", "on", "wahr", "vrai", "verdadero")
_FALSE = ("false", "no", "n", "f", "0", "0.0", "off", "falsch", "faux", "falso")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'’_ \u00a0\u202f]\d{3})+")


def integer(value: object, low: int = 1, high: int = MAX_TOKENS) -> int:
    """A whole number, which may be written `4k` (4,096), `1M`, `4,096` or `4096.0`."""
    if type(value) is int and low <= value <= high:  # a list may have a million of these
        return value
    text = str(value).strip().lower().replace("−", "-")
    if text.isdecimal() and len(text) < 10 and low <= int(text) <= high:  # and a log, of these
        return int(text)
    if re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        raise InputError(f"{value!r} is ambiguous: write {text[:-4]} or {text.replace('.', '')}")
    if _GROUPED.fullmatch(text) and isinstance(value, str):
        text = re.sub(r"\D", "", text)
    # `1.024e+03` has all its digits, as numpy writes them. A spreadsheet's `1.02E+03` has not.
    if (power := re.fullmatch(r"\d\.?(\d*)e\+?0*(\d)", text)) and int(power[2]) <= len(power[1]):
        text = str(float(text))
    match = re.fullmatch(r"([+-]?\d{1,18})(?:[.,](\d{1,2}|0+))?\s*([km]?)", text)
    whole = match and float(f"{match[1]}.{match[2] or 0}") * 1024 ** " km".index(match[3] or " ")
    if whole is None or not whole.is_integer():
        raise InputError(f"{value!r} is not a whole number")
    if not low <= whole <= high:
        raise InputError(f"{value!r} is outside the range {low:,} to {high:,}")
    return int(whole)


def one_size(value: object, low: int = 1, high: int = MAX_TOKENS) -> int:
    """An `integer` in a place where people also try lists, so that `128,256` is not 128256."""
    if isinstance(value, str) and _looks_like_sizes(text := value.strip()):
        sizes = re.findall(r"\d+", text)
        raise InputError(
            f"{value!r} may be one size or {len(sizes)}: write {''.join(sizes)}, "
            f"or {' and '.join(sizes)} as values of their own"
        )
    return integer(value, low, high)


def _looks_like_sizes(text: str) -> bool:
    """Attention's sizes are round. `64,128` is two round parts, and `16,384` one round whole."""
    if not re.fullmatch(r"[1-9]\d{0,2}([, ][1-9]\d\d){1,2}", text):
        return False
    parts = [int(part) for part in re.findall(r"\d+", text)]
    binary = all(part % 16 == 0 or part.bit_count() == 1 for part in parts)
    hundreds = all(part % 100 == 0 for part in parts)
    return (binary or hundreds) and int(re.sub(r"\D", "", text)) % 1024 != 0


def window_size(value: object) -> int | None:
    """flash-attn writes -1 for no window, or (-1, -1) for its two sides."""
    sides = [str(side).replace("−", "-").removesuffix(".0") for side in items(value)]
    return None if sides in (["-1"], ["-1", "-1"], ["none"], ["auto"]) else one_size(value)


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
    return choice(value, DTYPE_NAMES, _DTYPES)


def phase_name(value: object) -> str:
    return choice(value, PHASES, _PHASES)


def boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in _TRUE + _FALSE:
        raise InputError(f"{value!r} is neither true nor false")
    return text in _TRUE


def number(value: object) -> float:
    """With a decimal point or a decimal comma. Of two different marks, the first groups digits."""
    text = re.sub(r"(?<=\d)['’ ](?=\d{3})", "", unicodedata.normalize("NFKC", str(value)).strip())
    if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+", text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise InputError(f"{value!r} is not a number") from None


def real(value: object, low: float, high: float) -> float:
    if not low <= (parsed := number(value)) <= high:
        raise InputError(f"{value!r} is outside the range {low:g} to {high:g}")
    return parsed


def probability(value: object) -> float:
    parsed = number(value)
    if not 0 <= parsed < 1:
        raise InputError(f"{value!r} must be at least 0 and below 1")
    return parsed + 0.0  # never -0.0


def choice(value: object, names: Collection[str], aliases: dict[str, str] | None = None) -> str:
    text = str(value).strip().lower().removeprefix("torch.")
    text = (aliases or {}).get(text, text)
    if text not in names:
        raise unknown("value", value, names)
    return text


def items(value: object) -> list[object]:
    """A list, or text such as `32/8`, `12x48x80` or `(2, 3, 3)`."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, str):
        return [item for item in re.split(r"[\s,;/x×]+", value.lower().strip(" ()[]")) if item]
    return [value]


def head_counts(value: object) -> tuple[int, int]:
    counts = [integer(item, high=4096) for item in items(value)]
    if len(counts) not in (1, 2):
        raise InputError(f"{value!r} is not [query heads, KV heads]; sweep with a list of pairs")
    if counts[0] % counts[-1]:
        raise InputError(f"{counts[0]} query heads do not divide among {counts[-1]} KV heads")
    return counts[0], counts[-1]


def triple(value: object) -> tuple[int, ...]:
    sizes = tuple(integer(item) for item in items(value))
    if len(sizes) != 3:
        raise InputError(f"{value!r} must be three sizes: time, height, width")
    return sizes


def triples(value: object) -> tuple[tuple[int, ...], ...]:
    """A list of triples, or text such as `1x3x3, 3x3x3`."""
    sizes = [one for item in items(value) for one in items(item)]
    is_nested = any(isinstance(item, list | tuple) for item in items(value))
    groups = items(value) if is_nested else [sizes[at : at + 3] for at in range(0, len(sizes), 3)]
    if not groups:
        raise InputError("there must be at least one window")
    return tuple(map(triple, groups))


def length_list(value: object) -> tuple[int, ...]:
    listed = _typed_lengths(value) if isinstance(value, str) else items(value)
    if len(listed) > MAX_BATCH:
        raise InputError(f"a batch has at most {MAX_BATCH:,} requests")
    lengths = tuple(integer(item, low=0) for item in listed)
    if not any(lengths):
        raise InputError("at least one length must be above 0")
    return lengths


def _typed_lengths(text: str) -> list[object]:
    """A comma with no space after it may part two lengths, or group the digits of one."""
    parts = re.split(r"\s*;\s*|,?\s+", text.strip(" ()[],;"))
    lengths: list[object] = []
    for part in parts:
        if not re.fullmatch(r"[1-9]\d{0,2}(,\d{3}){1,2}", part) or _looks_like_sizes(part):
            lengths += items(part)
        elif parts[1:] or ",0" in part or int(part.replace(",", "")) % 1024 == 0:
            lengths.append(part)
        elif part.index(",") == 3:  # such as 100,250
            lengths += items(part)
        else:
            whole, apart = part.replace(",", ""), part.replace(",", "; ")
            raise InputError(f"{text!r} may be one length or several: write {whole}, or {apart}")
    if any(re.fullmatch(r"0\d\d", str(length)) for length in lengths):
        raise InputError(f"{text!r} is ambiguous: write each length without grouping its digits")
    return lengths
