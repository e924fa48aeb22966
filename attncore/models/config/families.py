"""What a family's code does that its config does not say. Read from transformers 5.27."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from attncore.caveat import Caveat, blocking, warning
from attncore.models.config.default_sizes import default_sizes

ALIBI = blocking("score_bias", bias="ALiBi")
RELATIVE_BIAS = blocking("score_bias", bias="relative positions")


@dataclass(frozen=True)
class Family:
    defaults: dict[str, Any] = field(default_factory=dict)  # for keys that the file leaves out
    # A nested config may be saved without the values that equal its defaults, even its sizes.
    nested_defaults: dict[str, Any] = field(default_factory=dict)
    layer_type: str | None = None  # of every layer, unless the config lists their types
    calls_per_layer: int = 1
    depth_key: str | None = None  # counts its layers, where `num_hidden_layers` counts those calls
    lists_layers: bool = False  # it is a hybrid, and only its config can say of which layers
    ends_full: bool = False  # its last layer has no window, whatever the config says
    window_is_width: bool = False  # an encoder's `sliding_window` spans both sides together
    denoises_blocks: bool = False  # it decodes a block of tokens that all see each other
    sinks: bool = False
    scale: Callable[[int], float] | None = None  # of the head size, where it is not 1/√size
    v_from_hidden: bool = False  # with no `v_head_dim`, the heads of V share `hidden_size`
    sliding_kv_factor: int = 1  # sliding layers have this many times the KV heads
    ignored_keys: tuple[str, ...] = ()  # its code does not use them as other families' does
    unmodelled_keys: tuple[str, ...] = ()  # where one is set, its code does what no `Layer` says
    unmodelled: Caveat | None = None


def _sizes(layers: int, heads: int, kv_heads: int | None, hidden: int) -> dict[str, Any]:
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads, "hidden_size": hidden}
    return sizes | ({"num_key_value_heads": kv_heads} if kv_heads else {})


def _unscaled(head_dim: int) -> float:
    return 1


_GEMMA = {"sliding_window": 4096, "query_pre_attn_scalar": 256}
_GEMMA4 = {"sliding_window": 512, "sliding_window_pattern": 6}

# Each `model_type`, less any "_text" at its end.
_FAMILIES = {
    "llama": Family(nested_defaults=_sizes(32, 32, None, 4096)),
    "llama4": Family({"attention_chunk_size": 8192, "no_rope_layer_interval": 4}),
    "mistral": Family(nested_defaults=_sizes(32, 32, 8, 4096), layer_type="sliding_attention"),
    "mixtral ministral ministral3 phi3 phi4_multimodal phimoe starcoder2 moshi": Family(
        layer_type="sliding_attention"
    ),
    "gemma2 vaultgemma": Family(
        _GEMMA | {"sliding_window_pattern": 2, "attn_logit_softcapping": 50},
        _sizes(26, 8, 4, 2304),
    ),
    "gemma3": Family(
        _GEMMA | {"sliding_window_pattern": 6},
        _sizes(26, 8, 4, 2304),
        ignored_keys=("attn_logit_softcapping",),
    ),
    "t5gemma2": Family(
        _GEMMA | {"sliding_window_pattern": 6},
        window_is_width=True,
        ignored_keys=("attn_logit_softcapping",),
    ),
    "gemma3n": Family(_GEMMA4 | {"sliding_window_pattern": 5}, scale=_unscaled),
    "gemma4 gemma4_unified": Family(
        _GEMMA4 | {"global_head_dim": 512}, ends_full=True, scale=_unscaled
    ),
    "diffusion_gemma": Family(
        _GEMMA4 | {"global_head_dim": 512},
        ends_full=True,
        denoises_blocks=True,
        scale=_unscaled,
        unmodelled=blocking("block_diffusion"),
    ),
    "dia_encoder embedding_gemma2": Family(scale=_unscaled),
    "recurrent_gemma": Family(
        {"block_types": ["recurrent", "recurrent", "attention"], "sliding_window": 2048}
    ),
    "gpt_oss": Family({"sliding_window": 128, "sliding_window_pattern": 2}, sinks=True),
    "openai_privacy_filter": Family(
        {"sliding_window": 128}, layer_type="sliding_attention", sinks=True
    ),
    "deepseek_v4 flint granite_swa granitemoe_swa": Family(sinks=True),
    "hy_v4 hy_v4_vl": Family(layer_type="indexed_attention", sinks=True),
    "mimo_v2_flash": Family({"add_swa_attention_sink_bias": True}, sliding_kv_factor=2),
    "cohere2 olmo3 exaone4": Family({"sliding_window_pattern": 4}),
    "qwen2 qwen2_vl qwen2_5_vl qwen2_5_omni qwen3": Family({"use_sliding_window": False}),
    "qwen2_moe": Family({"use_sliding_window": False}, ignored_keys=("max_window_layers",)),
    "qwen3_moe": Family({"use_sliding_window": False}, layer_type="sliding_attention"),
    "qwen3_omni_moe": Family(ignored_keys=("sliding_window",)),
    "qwen3_next qwen3_5 qwen3_5_moe": Family({"full_attention_interval": 4}),
    "bailing_hybrid jamba kimi_linear olmo_hybrid qwen4 qwen4_moe": Family(lists_layers=True),
    "minimax": Family(lists_layers=True, unmodelled_keys=("sliding_window",)),
    "axk2 deepseek_v32 glm_moe_dsa mistral_large4": Family(layer_type="indexed_attention"),
    "minicpm3": Family(v_from_hidden=True),
    "mistral4": Family({"rope_parameters": {"factor": 128, "mscale_all_dim": 1}}),
    "gpt2 gpt-sw3": Family(unmodelled_keys=("scale_attn_by_inverse_layer_idx",)),
    "ergo": Family(unmodelled_keys=("global_attention_scale",)),
    "modernbert modernbert-decoder": Family(
        {"local_attention": 128, "global_attn_every_n_layers": 3}
    ),
    "falcon gpt_bigcode": Family({"multi_query": True}),
    "falcon_h1": Family(unmodelled=warning("hybrid", types=["Mamba"])),
    "zamba zamba2": Family(scale=lambda head_dim: (head_dim / 2) ** -0.5),
    "longcat_flash": Family(calls_per_layer=2, depth_key="num_layers"),
    "gpt_neo": Family(scale=_unscaled),
    "t5 mt5 umt5 pop2piano": Family(scale=_unscaled, unmodelled=RELATIVE_BIAS),
    "mamba mamba2 falcon_mamba bamba granitemoehybrid": Family(layer_type="mamba"),
    "rwkv rwkv5 rwkv6 rwkv7 xlstm": Family(layer_type="recurrent"),
    "bloom": Family(unmodelled=ALIBI),
    "cpmant xlnet prophetnet inkling inkling2 inkling2_loop": Family(unmodelled=RELATIVE_BIAS),
    "doge": Family(unmodelled=blocking("score_bias", bias="a learned mask")),
    "diffllama": Family(unmodelled=blocking("differential_attention")),
    "longformer led": Family(layer_type="sliding_attention", unmodelled=blocking("global_tokens")),
    "nystromformer yoso mra convbert funnel reformer": Family(
        unmodelled=blocking("own_form_of_attention")
    ),
}
_BY_NAME = {name: family for names, family in _FAMILIES.items() for name in names.split()}


def find_family(model_type: str) -> Family:
    name = model_type.removesuffix("_text")
    family = _BY_NAME.get(name, Family())
    return replace(family, defaults=family.defaults | default_sizes(name))
