"""A model config as JSON: its text, and its values under whichever names a family gives them."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from attncore.cases.parsers import boolean, integer, real
from attncore.errors import InputError
from attncore.tables.table import plain, spellings
from attncore.tables.text import decode_text

T = TypeVar("T")

MAX_LAYERS = MAX_HEADS = 4096

# The name that transformers prefers, and other families' names for the same value.
_NAMES = {
    "num_attention_heads": "n_head n_heads num_heads attention_heads num_query_heads "
    "encoder_attention_heads num_encoder_attention_heads encoder_num_attention_heads",
    "num_key_value_heads": "num_kv_heads n_kv_heads n_head_kv kv_n_heads multi_query_group_num "
    "num_query_groups num_attention_groups encoder_num_key_value_heads",
    "num_hidden_layers": "n_layer n_layers num_layers num_transformer_layers encoder_layers "
    "num_encoder_layers encoder_num_hidden_layers num_mmdit_layers num_blocks n_blocks depth "
    "layers",
    "num_single_layers": "num_single_dit_layers",
    "num_refiner_layers": "n_refiner_layers",
    "hidden_size": "n_embd n_embed d_model dim emb_dim model_dim embed_dim",
    "head_dim": "attention_head_dim d_kv kv_channels head_size d_head dim_head attention_head_size",
    "max_position_embeddings": "n_positions n_ctx max_seq_len seq_length max_sequence_length "
    "max_context_length model_max_length max_source_positions",
    "sliding_window": "sliding_window_size attention_window_size",
    "local_attention": "attention_window",
    "attn_logit_softcapping": "attention_logit_cap attn_logit_cap",
    "softmax_scale": "attention_multiplier",
    "is_causal": "causal",
    "rope_parameters": "rope_scaling",
    "torch_dtype": "dtype",
}
_SPELLINGS = spellings(_NAMES)


@dataclass
class Keys:
    """One JSON object of a config. Letter case and punctuation in its keys do not matter."""

    given: dict[str, Any]  # as the file spells them
    defaults: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)  # one layer's own values
    assumed: dict[str, Any] = field(default_factory=dict)  # the defaults that were used
    understood: set[str] = field(default_factory=set)  # every key that was asked for
    rejected: set[str] = field(default_factory=set)  # those whose values could not be used
    _values: dict[str, Any] = field(default_factory=dict)  # `given`, under its `plain` keys

    def __post_init__(self) -> None:
        if not self._values:
            self._values = {plain(key): value for key, value in self.given.items()}

    def raw(self, name: str) -> Any:
        self.accept(name)
        if name in self.overrides:
            return self.overrides[name]
        if name not in self and name in self.defaults:
            return self.assumed.setdefault(name, self.defaults[name])
        values = (self._values.get(key) for key in _spelt(name))
        return next((value for value in values if value not in (None, "")), None)

    def __contains__(self, name: str) -> bool:
        """Whether the file has this key, if only as null."""
        return any(key in self._values for key in _spelt(name))

    def accept(self, *names: str) -> None:
        """Marks keys as understood."""
        for name in names:
            self.understood.update(_spelt(name))

    def reject(self, name: str) -> None:
        """Marks a key as not understood after all, since its value has an unknown form."""
        self.rejected.update(_spelt(name))

    def unread(self) -> dict[str, Any]:
        return {
            key: value for key, value in self.given.items() if plain(key) not in self.understood
        }

    def unusable(self) -> dict[str, Any]:
        return {key: value for key, value in self.given.items() if plain(key) in self.rejected}

    def overridden(self, values: dict[str, Any]) -> "Keys":
        return replace(self, overrides=self.overrides | values)

    def number(self, name: str, low: int = 1, high: int = 2**31) -> int | None:
        return self._parsed(name, lambda value: integer(value, low, high))

    def real(self, name: str, low: float, high: float) -> float | None:
        """Zero means that the feature is off, as null does."""
        if self.raw(name) == 0:
            return None
        return self._parsed(name, lambda value: real(value, low, high))

    def flag(self, name: str) -> bool | None:
        return self._parsed(name, boolean)

    def text(self, name: str) -> str:
        return str(self.raw(name) or "").strip().lower()

    def required(self, name: str, high: int) -> int:
        if (value := self.number(name, high=high)) is None:
            others = ", ".join(_NAMES[name].split()[:2])
            raise InputError(f"there is no {name} (or {others}), so its attention is unknown")
        return value

    def section(self, name: str) -> "Keys":
        """A nested object, which is empty if there is none."""
        value = self.raw(name)
        return Keys(value if isinstance(value, dict) else {})

    def _parsed(self, name: str, parse: Callable[[Any], T]) -> T | None:
        value = self.raw(name)
        if isinstance(value, list | dict):
            raise InputError(f"{name}: one value is needed for all layers, and this is a list")
        try:
            return None if value is None else parse(value)
        except InputError as error:
            raise InputError(f"{name}: {str(error)[-200:]}") from None


@functools.cache
def _spelt(name: str) -> tuple[str, ...]:
    return tuple(spellings({name: _NAMES.get(name, "")}))


def read_keys(content: bytes) -> Keys:
    text = decode_text(content).strip("\ufeff\x1a\0")
    if not text.strip():
        raise InputError("the file is empty")
    try:
        values = json.loads(text, object_pairs_hook=_without_clashes)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error}") from None
    except InputError:
        raise
    except (RecursionError, ValueError):
        raise InputError("it is nested too deeply, or holds a number that is too long") from None
    if not isinstance(values, dict):
        raise InputError("a model config is one JSON object, in { }")
    return Keys(values)


def _without_clashes(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        # Other keys may well clash: a classifier's labels can differ in punctuation alone.
        name = plain(key)
        if name in _SPELLINGS and name in values and values[name] != value:
            raise InputError(f"{key}: given twice, with different values")
        values[name] = value
    return dict(pairs)
