"""What a family's code does that its config does not say. Read from transformers 5.27."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from attncore.caveat import Caveat, blocking

ALIBI = blocking("score_bias", bias="ALiBi")
RELATIVE_BIAS = blocking("score_bias", bias="relative positions")


@dataclass(frozen=True)
class Family:
    defaults: dict[str, Any] = field(default_factory=dict)  # for keys that the file leaves out
    # A nested config may be saved without the values that equal its defaults, even its sizes.
    nested_defaults: dict[str, Any] = field(default_factory=dict)
    layer_type: str | None = None  # of every layer, unless the config lists their types
    calls_per_layer: int = 1
    beside_mamba: bool = False  # every layer has both attention and a Mamba part
    sinks: bool = False
    scale: Callable[[int], float] | None = None  # of the head size, where it is not 1/√size
    sliding_kv_factor: int = 1  # sliding layers have this many times the KV heads
    unmodelled: Caveat | None = None


def _sizes(layers: int, heads: int, kv_heads: int | None, hidden: int) -> dict[str, Any]:
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads, "hidden_size": hidden}
    return sizes | ({"num_key_value_heads": kv_heads} if kv_heads else {})


def _unscaled(head_dim: int) -> float:
    return 1


_GEMMA = {"head_dim": 256, "sliding_window": 4096, "query_pre_attn_scalar": 256}
_GEMMA4 = {"head_dim": 256, "sliding_window": 512, "sliding_window_pattern": 6}
_QWEN_HYBRID = {"head_dim": 256, "full_attention_interval": 4}

# Each `model_type`, less any "_text" at its end.
_FAMILIES = {
    "llama": Family(nested_defaults=_sizes(32, 32, None, 4096)),
    "llama4": Family({"head_dim": 128, "attention_chunk_size": 8192, "no_rope_layer_interval": 4}),
    "mistral": Family(nested_defaults=_sizes(32, 32, 8, 4096), layer_type="sliding_attention"),
    "mixtral ministral ministral3 phi3 phi4_multimodal phimoe starcoder2 moshi": Family(
        layer_type="sliding_attention"
    ),
    "gemma": Family({"head_dim": 256}),
    "gemma2 vaultgemma": Family(
        _GEMMA | {"sliding_window_pattern": 2, "attn_logit_softcapping": 50},
        _sizes(26, 8, 4, 2304),
    ),
    "gemma3": Family(_GEMMA | {"sliding_window_pattern": 6}, _sizes(26, 8, 4, 2304)),
    "gemma3n": Family(_GEMMA4 | {"sliding_window_pattern": 5}, scale=_unscaled),
    "gemma4 gemma4_unified": Family(_GEMMA4 | {"global_head_dim": 512}, scale=_unscaled),
    "recurrent_gemma": Family(
        {"block_types": ["recurrent", "recurrent", "attention"], "sliding_window": 2048}
    ),
    "gpt_oss": Family(
        {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2}, sinks=True
    ),
    "deepseek_v4 flint granite_swa granitemoe_swa hy_v4 hy_v4_vl": Family(sinks=True),
    "mimo_v2_flash": Family({"add_swa_attention_sink_bias": True}, sliding_kv_factor=2),
    "cohere2 olmo3 exaone4": Family({"sliding_window_pattern": 4}),
    "qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen3_moe": Family({"use_sliding_window": False}),
    "qwen3": Family({"head_dim": 128, "use_sliding_window": False}),
    "qwen3_next qwen3_5 qwen3_5_moe": Family(_QWEN_HYBRID),
    "modernbert modernbert-decoder": Family(
        {"local_attention": 128, "global_attn_every_n_layers": 3}
    ),
    "falcon gpt_bigcode": Family({"multi_query": True}),
    "falcon_h1": Family(beside_mamba=True),
    "zamba zamba2": Family(scale=lambda head_dim: (head_dim / 2) ** -0.5),
    "longcat_flash": Family(calls_per_layer=2),
    "gpt_neo": Family(scale=_unscaled),
    "t5 mt5 umt5": Family(scale=_unscaled, unmodelled=RELATIVE_BIAS),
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
    return _BY_NAME.get(model_type.removesuffix("_text"), Family())
