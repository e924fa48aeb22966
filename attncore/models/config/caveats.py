"""What a reading leaves out: what is known but not modelled, and what is not understood."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from attncore.caveat import Caveat, blocking, warning
from attncore.models.config import layer_types as types
from attncore.models.config.families import ALIBI, RELATIVE_BIAS
from attncore.models.config.keys import Keys

_UNMODELLED = {
    "alibi": ALIBI,
    "relative_attention": RELATIVE_BIAS,
    "relative_attention_num_buckets": RELATIVE_BIAS,
    "blocksparse_block_size": blocking("block_sparsity"),
    "dual_chunk_attention_config": blocking("own_form_of_attention"),
    "prefix_lm": blocking("prefix_lm"),
    "add_cross_attention": warning("uncounted_part", part="cross-attention"),
    "vision_config": warning("uncounted_part", part="vision tower"),
    "audio_config": warning("uncounted_part", part="audio tower"),
}

INDEXER = warning("indexer_not_timed")

# The words of a key that may shape attention, in a model whose code was not checked.
_SUSPECT = re.compile(
    r"sparse|hybrid|linear|att(n|ention)|window|sliding|chunk|sink(?!horn)|causal|pattern"
    r"|compress|softcap"
    r"|alibi|mamba|recurren|loop|layers(?!cale)|layer_(types?|ids|indices|idxs?)"
    r"|heads|head_(dim|size)"
    r"|(^|_)(swa|mla|nsa|dsa|moba|kv|local|index|indexer)(_|$)"
)
# Keys with such words that are known to leave the attention call as it is.
_HARMLESS = (
    # Other parts of the model, and layers that only draft tokens.
    r"(^|_)(moe|mlp|ffn|experts?|mtp|nextn|vision|audio|image|ple|ngram|intermediate)(_|$)",
    r"^(decoder_sparse_step|num_dense_layers|num_hash_layers)$",
    r"^(chunk_size_feed_forward|chunk_size_lm_head|final_logit_softcapping|pruned_heads)$",
    r"_(token_)?(id|index)$|^(ignore|bos|eos|pad|unk|mask)_",
    # What happens to Q, K and V before the call, and to its output afterwards.
    r"rope_(theta|base|local|interleave)|(^|_)(attn|attention)_(\w+_)?(dropout|pdrop)",
    r"^(attention_bias|attn_bias|add_bias_linear|linear_bias)$",
    r"^(attn|attention|mla|use)_(\w+_)?gate$|^(mla_use_nope|mla_scale_(q|kv)_lora)$",
    r"^(attention_value_scale|parallel_attn|num_kv_shared_layers|qk_rope_head_dim)$",
    r"^(attention_hidden_size|learnable_sink_init|alibi_bias_max)$",
    r"^relative_attention_max_distance$",
    # Which code runs, and in what precision.
    r"^_?(attn_impl|use_flash_att)|softmax_in_fp32$|upcast|^output_attentions$",
)
# Keys that give the details of a type of layer, and so need no caveat beside that type's own.
_RECURRENT_DETAILS = r"mamba|^(linear|kda|lightning|full_attn)_|^chunk_size$"
_DETAILS = {
    **dict.fromkeys(types.NO_ATTENTION, _RECURRENT_DETAILS),
    **dict.fromkeys((types.TOP_K, types.BLOCK_SPARSE), r"^(index|indexer|sparse)_"),
    types.COMPRESSED: r"^(index|compress)_",
}
_USUAL_TYPES = ("default", "multihead_attention", "grouped_query_attention", "original_full")


def about_layers(kinds: list[str]) -> Iterator[Caveat]:
    total = len(kinds)
    others: Counter[str] = Counter()
    for kind, layers in Counter(kinds).items():
        if kind in types.NO_ATTENTION:
            others[types.NO_ATTENTION[kind]] += layers
        elif kind == types.TOP_K:
            yield blocking("top_k_layers", layers=layers, total=total)
        elif kind == types.BLOCK_SPARSE:
            yield blocking("block_sparsity")
        elif kind == types.COMPRESSED:
            yield blocking("compressed_keys", layers=layers, total=total)
        elif kind == types.CROSS:
            yield warning("uncounted_part", part="cross-attention")
        elif kind not in types.ATTENTION:
            yield blocking("unknown_layers", layers=layers, total=total, type=kind[:40])
    if others:
        yield warning("other_layers", layers=others.total(), total=total, types=dict(others))
    if mixers := [types.NO_ATTENTION[kind] for kind in types.RECURRENT if kind in kinds]:
        yield warning("hybrid", types=mixers)


def about_windows(keys: Keys, count: int) -> Iterator[Caveat]:
    sides = types.window_sides(keys, count) if keys.raw("sliding_windows") else []
    if uneven := sum(right not in (0, 1, left) for left, right in sides):
        yield blocking("uneven_window", layers=uneven, total=count)


def unmodelled(*sections: Keys) -> Iterator[Caveat]:
    for name, caveat in _UNMODELLED.items():
        if any(keys.raw(name) for keys in sections):
            yield caveat
    for keys in sections:
        if keys.raw("kv_lora_rank") and keys.raw("qk_rope_head_dim") == 0:
            yield blocking("no_position_channels")
        positions = keys.text("position_embedding_type")
        if positions == "alibi" or positions.startswith("relative"):
            yield ALIBI if positions == "alibi" else RELATIVE_BIAS


def reject_suspects(count: int, kinds: set[str], keys: Keys) -> None:
    """Rejects the keys that nothing has read, and that look as if they shape attention.

    The model has `count` layers, of the types in `kinds`.
    """
    details = [_DETAILS[kind] for kind in kinds if kind in _DETAILS]
    for name in ("attention_type", "attn_type"):
        if keys.text(name) not in ("", "multiquery_attention", *_USUAL_TYPES):
            keys.reject(name)
    for key, value in keys.unread().items():
        words = _snake_case(key)
        explained = any(re.search(pattern, words) for pattern in (*_HARMLESS, *details))
        if not explained and (_SUSPECT.search(words) or _by_layer(value, count)):
            keys.reject(key)


def not_understood(*sections: Keys) -> Iterator[Caveat]:
    """Names the rejected keys, but for those that are switched off."""
    rejected = {
        key[:60]: value
        for keys in sections
        for key, value in keys.unusable().items()
        if not (value is False or value in (None, "", [], {}))
    }
    if rejected:
        yield blocking("unknown_keys", keys=[_with_value(*pair) for pair in rejected.items()])


def assumed(keys: Keys, model_type: str) -> Iterator[Caveat]:
    if values := [f"{key} = {json.dumps(value)}" for key, value in keys.assumed.items()]:
        yield warning("assumed_keys", family=model_type, keys=values)


def _snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", key[:100]).lower()


def _by_layer(value: Any, count: int) -> bool:
    """Whether a value has an entry, or one of a few letters, for each layer."""
    if isinstance(value, str):
        return len(value) == count > 2 * len(set(value))
    return isinstance(value, list) and count > 1 and 0 <= len(value) - count <= 1


def _with_value(key: str, value: Any) -> str:
    return key if isinstance(value, list | dict) else f"{key} = {_short(value)}"


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 30 else f"{text[:29]}…"
