"""A model config as JSON: its text, and its values under whichever names a family gives them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from attncore.cases.parsers import boolean, integer
from attncore.cases.tables import decode_text, plain, spellings
from attncore.errors import InputError

T = TypeVar("T")

_NAMES = {
    "num_attention_heads": "n_head n_heads num_heads attention_heads encoder_attention_heads",
    "num_key_value_heads": "num_kv_heads n_kv_heads n_head_kv kv_n_heads multi_query_group_num",
    "num_hidden_layers": "n_layer n_layers num_layers encoder_layers",
    "hidden_size": "n_embd n_embed d_model dim",
    "head_dim": "attention_head_dim d_kv kv_channels head_size",
    "max_position_embeddings": "n_positions n_ctx max_seq_len seq_length",
    "sliding_window": "sliding_window_size attention_window_size",
    "torch_dtype": "dtype",
}
_SPELLINGS = spellings(_NAMES)
_STRAYS = {
    "<": "this is a web page; download the raw file",
    "```": "remove the ``` lines around it",
    "'": "keys and text need double quotes",
    **dict.fromkeys(("//", "/*", "#"), "JSON has no comments"),
}


@dataclass
class Keys:
    """Letter case and punctuation in keys do not matter."""

    values: dict[str, Any]
    defaults: dict[str, Any] = field(default_factory=dict)
    assumed: dict[str, Any] = field(default_factory=dict)  # the defaults that were used

    def raw(self, name: str) -> Any:
        spelt = spellings({name: _NAMES.get(name, "")})
        given = [self.values[key] for key in spelt if key in self.values]
        if not given and name in self.defaults:
            return self.assumed.setdefault(name, self.defaults[name])
        return next((value for value in given if value not in (None, "")), None)

    def number(self, name: str, low: int = 1, high: int = 2**31) -> int | None:
        return self._parsed(name, lambda value: integer(value, low, high))

    def flag(self, name: str) -> bool | None:
        return self._parsed(name, boolean)

    def text(self, name: str) -> str:
        return str(self.raw(name) or "").strip().lower()

    def required(self, name: str, high: int) -> int:
        if (value := self.number(name, high=high)) is None:
            others = ", ".join(_NAMES[name].split()[:2])
            raise InputError(f"there is no {name} (or {others}), so its attention is unknown")
        return value

    def section(self, name: str) -> "Keys | None":
        return Keys(value) if isinstance(value := self.raw(name), dict) else None

    def _parsed(self, name: str, parse: Callable[[Any], T]) -> T | None:
        value = self.raw(name)
        if isinstance(value, list | dict):
            raise InputError(f"{name}: one value is needed for all layers, and this is a list")
        try:
            return None if value is None else parse(value)
        except InputError as error:
            raise InputError(f"{name}: {str(error)[-200:]}") from None


def read_keys(content: bytes) -> Keys:
    text = decode_text(content).strip("\ufeff\x1a\0")
    if not text.strip():
        raise InputError("the file is empty")
    try:
        values = json.loads(text, object_pairs_hook=_plain_keys)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"not valid JSON at {where}: {_cause(error)}") from None
    except InputError:
        raise
    except (RecursionError, ValueError):
        raise InputError("it is nested too deeply, or holds a number that is too long") from None
    if not isinstance(values, dict):
        raise InputError("a model config is one JSON object, in { }")
    return Keys(values)


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "remove the comma before the closing bracket"
    return next((cause for start, cause in _STRAYS.items() if rest.startswith(start)), error.msg)


def _plain_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        # Other keys may well clash: a classifier's labels can differ in punctuation alone.
        if values.setdefault(plain(key), value) != value and plain(key) in _SPELLINGS:
            raise InputError(f"{key}: given twice, with different values")
    return values
