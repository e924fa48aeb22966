"""The type of each layer, from whichever list, pattern or interval a family describes it with."""

from collections.abc import Callable
from functools import partial
from typing import Any

from attncore.cases.parsers import integer
from attncore.errors import InputError
from attncore.models.config.keys import MAX_LAYERS, Keys

# Types with softmax attention.
FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
TOP_K = "indexed_attention"  # reads only the keys that an indexer selects
BLOCK_SPARSE = "block_sparse_attention"
COMPRESSED = "compressed_attention"  # a sliding layer that also reads pooled keys
ATTENTION = (FULL, SLIDING, CHUNKED, TOP_K, BLOCK_SPARSE, COMPRESSED)
# Types without, and what a note calls them.
LINEAR, CROSS = "linear_attention", "cross_attention"
NO_ATTENTION = {
    LINEAR: "linear attention",
    "mamba": "Mamba",
    "recurrent": "recurrent",
    "conv": "convolution",
    "mlp": "feed-forward",
}
RECURRENT = (LINEAR, "mamba", "recurrent")  # those that stand in for attention, with a state

# A "hybrid" layer has softmax attention beside a recurrent part.
_OTHER_NAMES = {
    FULL: "attention full global global_attention hybrid",
    SLIDING: "sliding local local_attention sliding_window swa hybrid_sliding",
    TOP_K: "deepseek_sparse_attention qwen_sparse_attention",
    BLOCK_SPARSE: "minimax_m3_sparse",
    COMPRESSED: "compressed_sparse_attention heavily_compressed_attention",
    LINEAR: "linear",
    "mamba": "mamba2",
    "mlp": "moe",
}
_TYPE_OF = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}
_LISTS = ("layer_types", "layers_block_type", "attention_layers", "attn_layers")
_NEMOTRON_LETTERS = {"*": FULL, "m": "mamba", "-": "mlp", "e": "mlp"}

# From a config, the key that it has and its number of layers, to each layer's type.
Reader = Callable[[Keys, str, int], list[str]]


def count_layers(keys: Keys) -> int:
    if "num_hidden_layers" not in keys:
        for name in (*_LISTS, "hybrid_override_pattern"):
            if isinstance(listed := keys.raw(name), list | str) and 0 < len(listed) <= MAX_LAYERS:
                return len(listed)
    return keys.required("num_hidden_layers", MAX_LAYERS)


def stated_types(keys: Keys, count: int) -> list[str] | None:
    """Each layer's type, or None if the config does not tell its layers apart."""
    keys.accept(*_READERS, "attention_types", "hybrid_layer_ids", "attn_layer_offset")
    in_file = [name for name in _READERS if name in keys]
    for name in (*in_file, *(name for name in keys.defaults if name in _READERS)):
        if types := _read(keys, name, count):
            for other in in_file:
                if other != name and _adds_a_type(keys, other, types):
                    keys.reject(other)
            return types
    return None


def _read(keys: Keys, name: str, count: int) -> list[str]:
    kinds = _READERS[name](keys, name, count) if keys.raw(name) else []
    return [_TYPE_OF.get(kind, kind) for kind in kinds]


def _adds_a_type(keys: Keys, name: str, types: list[str]) -> bool:
    """Configs often state one pattern in two ways, but a second key may also say something new."""
    alike = dict.fromkeys(NO_ATTENTION, LINEAR) | {BLOCK_SPARSE: TOP_K}
    try:
        others = set(_read(keys, name, len(types))) - {FULL}
    except InputError:
        return True
    return not {alike.get(kind, kind) for kind in others} <= {alike.get(t, t) for t in types}


def refine(keys: Keys, types: list[str]) -> list[str]:
    """Applies the keys that change some layers' types, whatever the pattern of the rest."""
    selects_keys = keys.raw("index_topk") or keys.raw("indexer_budget")
    if selects_keys and not {TOP_K, COMPRESSED} & set(types):
        types = [TOP_K if kind == FULL else kind for kind in types]
    if keys.raw("index_topk_blocks"):
        types = [BLOCK_SPARSE if kind == TOP_K else kind for kind in types]
    cross = _indices(keys, "cross_attention_layers", len(types))
    return [CROSS if i in cross else kind for i, kind in enumerate(types)]


def per_layer(keys: Keys, name: str, count: int) -> list[Any]:
    """A list with an entry for each layer. Those of extra layers that draft tokens are dropped."""
    listed = keys.raw(name)
    drafting = keys.number("num_nextn_predict_layers", low=0) or 1
    if not isinstance(listed, list) or not count <= len(listed) <= count + drafting:
        raise InputError(f"{name}: must have an entry for each of the {count} layers")
    return listed[:count]


def window_sides(keys: Keys, count: int) -> list[list[int]]:
    """How far each layer's window reaches to the left and to the right, as Moonshine lists it."""
    pairs = per_layer(keys, "sliding_windows", count)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InputError("sliding_windows: must have a left and a right size for each layer")
    return [_numbers("sliding_windows", pair, 0, 2**20) for pair in pairs]


def _numbers(name: str, values: list[Any], low: int, high: int) -> list[int]:
    try:
        return [integer(int(v) if isinstance(v, bool) else v, low, high) for v in values]
    except InputError as error:
        raise InputError(f"{name}: {str(error)[-200:]}") from None


def _indices(keys: Keys, name: str, count: int, first: int = 0) -> set[int]:
    """The layers that a list names, counted from 0."""
    listed = keys.raw(name) or []
    if not isinstance(listed, list):
        raise InputError(f"{name}: must be a list of layer numbers")
    return {number - first for number in _numbers(name, listed, first, count - 1 + first)}


def _names(keys: Keys, name: str, count: int) -> list[str]:
    return [str(kind).strip().lower() for kind in per_layer(keys, name, count)]


def _flags(zero: str, other: str, keys: Keys, name: str, count: int) -> list[str]:
    """A list with a number for each layer, which is 0 for one of two types."""
    numbers = _numbers(name, per_layer(keys, name, count), 0, 2**31)
    return [other if number else zero for number in numbers]


def _listed(listed: str, rest: str, keys: Keys, name: str, count: int, first: int = 0) -> list[str]:
    """A list of the numbers of the layers that have one type."""
    chosen = _indices(keys, name, count, first)
    return [listed if i in chosen else rest for i in range(count)]


def _every(rest: str, keys: Keys, name: str, count: int) -> list[str]:
    """A number N: the last of every N layers is full."""
    every = keys.number(name) or 1
    return [rest if (i + 1) % every else FULL for i in range(count)]


def _griffin_blocks(keys: Keys, name: str, count: int) -> list[str]:
    """RecurrentGemma repeats a short list, and its attention always has a window."""
    pattern = keys.raw(name)
    if not isinstance(pattern, list):
        raise InputError(f"{name}: must be a list of layer types")
    kinds = [str(pattern[i % len(pattern)]).strip().lower() for i in range(count)]
    return [SLIDING if kind == "attention" else kind for kind in kinds]


def _nemotron_letters(keys: Keys, name: str, count: int) -> list[str]:
    if len(letters := keys.text(name)) != count:
        raise InputError(f"{name}: must have a letter for each of the {count} layers")
    return [_NEMOTRON_LETTERS.get(letter, letter) for letter in letters]


def _nemotron_blocks(keys: Keys, name: str, count: int) -> list[str]:
    """A search for a smaller model has removed the attention of some blocks."""
    types = []
    for block in per_layer(keys, name, count):
        attention = Keys(block if isinstance(block, dict) else {}).section("attention")
        if not attention.given:
            types.append(name)  # of another form, and so of a type that a note will name
        elif attention.flag("no_op") or attention.flag("replace_with_linear"):
            types.append("mlp")
        else:
            types.append(SLIDING if attention.raw("window_length") else FULL)
    return types


def _sliding_pattern(keys: Keys, name: str, count: int) -> list[str]:
    if isinstance(keys.raw(name), list):
        return _flags(FULL, SLIDING, keys, name, count)
    letters = keys.text(name)
    if letters.strip("lg"):
        return _every(SLIDING, keys, name, count)
    # Such as LLLG: local, local, local, global.
    return [SLIDING if letters[i % len(letters)] == "l" else FULL for i in range(count)]


def _global_every(keys: Keys, name: str, count: int) -> list[str]:
    """ModernBERT starts with a full layer, where other families end with one."""
    if not keys.raw("local_attention"):
        return _every(SLIDING, keys, name, count)
    every = keys.number(name) or 1
    return [SLIDING if i % every else FULL for i in range(count)]


def _mamba_period(keys: Keys, name: str, count: int) -> list[str]:
    every, offset = keys.number(name) or 1, keys.number("attn_layer_offset", low=0) or 0
    return [FULL if i % every == offset else "mamba" for i in range(count)]


def _linear_section(keys: Keys, name: str, count: int) -> list[str]:
    if "full_attn_layers" not in (section := keys.section(name)):
        keys.reject(name)
        return []
    return _listed(FULL, LINEAR, section, "full_attn_layers", count, first=1)


def _sparse_section(keys: Keys, name: str, count: int) -> list[str]:
    section = keys.section(name)
    if section.flag("use_sparse_attention") is False:
        return []
    if "sparse_attention_freq" not in section:
        keys.reject(name)
        return []
    return _flags(FULL, BLOCK_SPARSE, section, "sparse_attention_freq", count)


def _without_rope(keys: Keys, name: str, count: int) -> list[str]:
    """Llama 4 has chunks in the layers with rotary positions. SmolLM3 has these keys, and none."""
    if not keys.raw("attention_chunk_size"):
        return []
    if name == "no_rope_layers":
        return _flags(FULL, CHUNKED, keys, name, count)
    return _every(CHUNKED, keys, name, count)


# The first key that a config has decides.
_READERS: dict[str, Reader] = {
    **dict.fromkeys(_LISTS, _names),
    "block_types": _griffin_blocks,
    "sliding_windows": lambda keys, name, count: [SLIDING] * count,  # Moonshine
    "hybrid_override_pattern": _nemotron_letters,
    "block_configs": _nemotron_blocks,
    "hybrid_layer_pattern": partial(_flags, FULL, SLIDING),  # MiMo
    "attn_type_list": partial(_flags, LINEAR, FULL),  # MiniMax-M1
    "compress_ratios": partial(_flags, SLIDING, COMPRESSED),  # DeepSeek-V4
    "linear_attn_config": _linear_section,  # Kimi
    "sparse_attention_config": _sparse_section,  # MiniMax-M3
    "attn_layer_indices": partial(_listed, FULL, "mamba"),  # Bamba
    "full_attn_idxs": partial(_listed, FULL, "conv"),  # LFM2
    "local_layer_ids": partial(_listed, SLIDING, FULL),
    "attn_layer_period": _mamba_period,  # Jamba
    "full_attention_interval": partial(_every, LINEAR),  # Qwen3-Next
    "layer_group_size": partial(_every, LINEAR),  # Ling
    "sliding_window_pattern": _sliding_pattern,  # Gemma, Cohere, EXAONE
    "global_attn_every_n_layers": _global_every,
    "global_attention_every_n_layers": _global_every,
    "no_rope_layers": _without_rope,
    "no_rope_layer_interval": _without_rope,
}
