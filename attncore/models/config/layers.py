"""One layer's heads, sizes, mask and scores."""

import math
from typing import Any

from attncore.errors import InputError
from attncore.models.config.families import Family
from attncore.models.config.keys import MAX_HEADS, Keys
from attncore.models.config.layer_types import CHUNKED, COMPRESSED, SLIDING, per_layer, window_sides
from attncore.models.model import Latent, Layer

_MAX_HEAD_DIM = 4096
# The keys that may differ from layer to layer.
_SIZES = (
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "v_head_dim",
    "kv_lora_rank",
    "qk_nope_head_dim",
    "qk_rope_head_dim",
    "sliding_window",
    "local_attention",
)


def layer_keys(keys: Keys, family: Family, types: list[str]) -> list[Keys]:
    """The config as each layer sees it."""
    sliding, full = _sliding_sizes(keys, family), _full_sizes(keys)
    own = [dict(sliding if kind in (SLIDING, COMPRESSED) else full) for kind in types]
    for name in _SIZES:
        for key in (name, f"{name}_per_layer"):
            if key in keys and isinstance(keys.raw(key), list):
                for values, value in zip(own, per_layer(keys, key, len(types)), strict=True):
                    values[name] = value
    for index, given in keys.section("per_layer_config").given.items():
        if not (index.isdecimal() and len(index) < 9 and isinstance(given, dict)):
            raise InputError("per_layer_config: must have an object for each layer's number")
        if int(index) < len(types):
            own[int(index)] |= given
    if keys.raw("sliding_windows"):
        for values, sides in zip(own, window_sides(keys, len(types)), strict=True):
            values |= _two_sided(*sides)
    if isinstance(blocks := keys.raw("block_configs"), list):
        for values, block in zip(own, blocks, strict=False):
            values |= _nemotron_sizes(keys, block)
    return [keys.overridden(values) for values in own]


def _two_sided(left: int, right: int) -> dict[str, Any]:
    """A window that does not look ahead is causal. Any other counts as a centred one as wide."""
    if right <= 1:
        return {"sliding_window": left, "is_causal": True}
    return {"local_attention": left + right - 1}


def _sliding_sizes(keys: Keys, family: Family) -> dict[str, Any]:
    sizes = {name: value for name in _SIZES if (value := keys.raw(f"swa_{name}"))}
    # Step 3.5 has either of these.
    other_heads = keys.section("attention_other_setting").raw("num_attention_heads")
    if heads := keys.raw("num_sliding_attention_heads") or other_heads:
        sizes["num_attention_heads"] = heads
    if family.sliding_kv_factor > 1 and (kv_heads := keys.number("num_key_value_heads")):
        sizes.setdefault("num_key_value_heads", kv_heads * family.sliding_kv_factor)
    return sizes


def _full_sizes(keys: Keys) -> dict[str, Any]:
    """Gemma 4's full layers have larger heads, and fewer KV heads where K and V are one."""
    keys.accept("global_head_dim", "num_global_key_value_heads")
    if "per_layer_config" in keys:
        return {}
    sizes = {"head_dim": keys.raw("global_head_dim")}
    if keys.flag("attention_k_eq_v") is not False:
        sizes["num_key_value_heads"] = keys.raw("num_global_key_value_heads")
    return {name: value for name, value in sizes.items() if value}


def _nemotron_sizes(keys: Keys, block: Any) -> dict[str, Any]:
    attention = Keys(block if isinstance(block, dict) else {}).section("attention")
    sizes = {"sliding_window": attention.number("window_length")}
    if group := attention.number("n_heads_in_group"):
        sizes["num_key_value_heads"] = keys.required("num_attention_heads", MAX_HEADS) // group
    return {name: value for name, value in sizes.items() if value}


def read_layer(keys: Keys, family: Family, kind: str, causal: bool) -> Layer:
    causal = causal or keys.overrides.get("is_causal") is True
    queries = keys.required("num_attention_heads", MAX_HEADS)
    if rank := keys.number("kv_lora_rank", 0, _MAX_HEAD_DIM // 2):
        rope = keys.number("qk_rope_head_dim", 0, _MAX_HEAD_DIM // 2)
        nope = keys.number("qk_nope_head_dim", 0, _MAX_HEAD_DIM // 2)
        if rope is None or not nope:
            raise InputError("kv_lora_rank: MLA also needs qk_nope_head_dim and qk_rope_head_dim")
        # Each family has its own use for these.
        keys.accept("head_dim", "qk_head_dim", "q_head_dim", "num_key_value_heads")
        # A case of MLA needs channels for positions. A note says so where the model has none.
        kv_heads, head_dim, latent = queries, nope + rope, Latent(rank + (rope or 64), rank)
    else:
        kv_heads, head_dim, latent = _kv_heads(keys, queries), _head_dim(keys, queries), None
    head_dim_v = keys.number("v_head_dim", high=_MAX_HEAD_DIM)
    if family.v_from_hidden and not head_dim_v:
        head_dim_v = keys.required("hidden_size", 2**24) // queries
    sliding = kind in (SLIDING, COMPRESSED)
    return Layer(
        count=family.calls_per_layer,
        heads=(queries, kv_heads),
        head_dim=head_dim,
        head_dim_v=None if head_dim_v == head_dim else head_dim_v,
        causal=causal and not family.denoises_blocks,
        window=read_window(keys, family, causal) if sliding else None,
        chunk=keys.number("attention_chunk_size") if kind == CHUNKED and causal else None,
        sinks=family.sinks or _has_sinks(keys, sliding),
        softcap=keys.real("attn_logit_softcapping", 0.1, 1000),
        scale=_scale(keys, family, head_dim, mla=bool(latent)),
        latent=latent,
    )


def read_window(keys: Keys, family: Family, causal: bool) -> int | None:
    """The window of the layers that have one, as `Case` counts it."""
    # An encoder's config gives the window's whole width, or its reach to each side.
    if width := keys.number("local_attention", low=0):
        return max(width // 2, 1) if causal else width // 2 + 1
    if keys.flag("use_sliding_window") is False:
        keys.accept("sliding_window")
        return None
    window = keys.number("sliding_window", low=-1) or 0
    if window <= 0 and "attention_layers" in keys:  # GPT-Neo
        window = keys.number("window_size") or 0
    if window <= 0:
        return None
    if causal:
        return window
    is_width = family.window_is_width or keys.raw("use_bidirectional_attention")
    return window // 2 + 1 if is_width else window + 1


def _kv_heads(keys: Keys, queries: int) -> int:
    count = keys.number("num_key_value_heads", high=MAX_HEADS) or queries
    if not keys.flag("new_decoder_architecture") and keys.flag("multi_query"):
        return 1
    if keys.text("attn_type") == "multiquery_attention":  # MPT
        return 1
    if keys.flag("multi_query_attention") is False:  # ChatGLM
        return queries
    if queries % count:
        raise InputError(f"{queries} query heads do not divide among {count} KV heads")
    return count


def _head_dim(keys: Keys, queries: int) -> int:
    if given := keys.number("head_dim", high=_MAX_HEAD_DIM):
        return given
    hidden = keys.required("hidden_size", 2**24)
    if hidden % queries:
        raise InputError(f"hidden_size {hidden} does not divide by {queries} heads; add head_dim")
    return hidden // queries


def _has_sinks(keys: Keys, sliding: bool) -> bool:
    in_sliding, in_full = "add_swa_attention_sink_bias", "add_full_attention_sink_bias"
    keys.accept(in_sliding, in_full)
    return bool(keys.flag(in_sliding if sliding else in_full))


def _scale(keys: Keys, family: Family, head_dim: int, mla: bool) -> float | None:
    """Rounded, so that a preset and a config give the same case."""
    scale = family.scale(head_dim) if family.scale else head_dim**-0.5
    if scalar := keys.real("query_pre_attn_scalar", 1, 250_000):
        scale = scalar**-0.5
    if keys.flag("scale_attn_weights") is False:
        scale = 1
    scale = keys.real("softmax_scale", 0.002, 100) or scale
    yarn = keys.section("rope_parameters")
    if mla and (strength := yarn.real("mscale_all_dim", 0, 10)):
        factor = yarn.real("factor", 0, 2**20) or 1
        scale *= (0.1 * strength * math.log(max(factor, 1)) + 1) ** 2
    return None if math.isclose(scale, head_dim**-0.5, rel_tol=1e-4) else round(scale, 6)
