"""How much memory a model's weights take."""

import json
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from attncore.cases.parsers import real
from attncore.errors import InputError
from attncore.models.config.keys import Keys
from attncore.models.config.transformer import part_to_read
from attncore.models.model import Layer, Model

# The feed-forward part of these families has two matrices. Most others add a third, the gate.
_UNGATED = {
    *("apertus", "arcee", "falcon", "gpt_neox", "jais2"),
    *("nemotron", "nemotron_h", "persimmon", "phi", "starcoder2"),
}


def weight_bytes(model: Model) -> float:
    """Roughly: it counts the large matrices of the language model, but none of a Mamba layer."""
    if model.checkpoint_gb:
        return model.checkpoint_gb * 1e9
    outer = Keys(json.loads(model.config or "{}"))
    keys, _ = part_to_read(outer, has_encoder=False)
    with_attention = sum(layer.count for layer in model.layers)
    depth = _size(keys, "num_hidden_layers") or with_attention
    hidden = _size(keys, "hidden_size")

    weights = sum(layer.count * _attention(layer, hidden, keys) for layer in model.layers)
    weights += max(depth - with_attention, 0) * hidden * _linear_attention_width(keys)
    is_ungated = model.family in _UNGATED or "hybrid_override_pattern" in keys
    matrices = 2 if is_ungated else 3
    weights += matrices * hidden * _feed_forward_width(keys, depth)
    # The small Gemma models have an embedding for each layer too.
    embedding = hidden + depth * _size(keys, "hidden_size_per_layer_input")
    stated = outer.raw("quantization_config") or keys.raw("quantization_config")
    return _bytes_of_a_weight(stated) * weights + 2 * embedding * _size(keys, "vocab_size")


def _attention(layer: Layer, hidden: float, keys: Keys) -> float:
    if not layer.latent:
        return hidden * 2 * sum(layer.heads) * layer.head_dim
    to_queries = (_size(keys, "q_lora_rank") or hidden) * layer.head_dim
    from_values = hidden * (layer.head_dim_v or layer.head_dim)
    return layer.heads[0] * (to_queries + from_values)


def _linear_attention_width(keys: Keys) -> float:
    """Of a gated DeltaNet's projections: Q and K, and then V, its gate and the output."""
    of_keys = _size(keys, "linear_num_key_heads") * _size(keys, "linear_key_head_dim")
    of_values = _size(keys, "linear_num_value_heads") * _size(keys, "linear_value_head_dim")
    return 2 * of_keys + 3 * of_values


def _feed_forward_width(keys: Keys, depth: float) -> float:
    """Summed over all layers and all experts."""
    dense = _size(keys, "intermediate_size", "ffn_hidden_size")
    experts = _size(keys, "num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
    expert = _size(keys, "moe_intermediate_size", "expert_ffn_hidden_size") or dense
    sparse = experts * expert or dense
    # In Nemotron-H, a feed-forward part is a layer of its own. Its configs have two notations.
    if isinstance(pattern := keys.raw("hybrid_override_pattern"), str):
        return sparse * pattern.count("E") + dense * pattern.count("-")
    if isinstance(blocks := keys.raw("layers_block_type"), list) and keys.raw("mlp_hidden_act"):
        return sparse * blocks.count("moe") + dense * blocks.count("mlp")
    if isinstance(kinds := keys.raw("mlp_layer_types"), list):
        return sum(dense if kind == "dense" else sparse for kind in kinds)
    # Where only every nth layer has experts, the others' small part is left out.
    period = _size(keys, "interleave_moe_layer_step", "expert_layer_period") or 1
    return sparse * depth / period


def _bytes_of_a_weight(quantization_config: object) -> float:
    if not quantization_config:
        return 2
    text = json.dumps(quantization_config).lower()
    return 0.5 if any(word in text for word in ("fp4", "awq", "gptq", '"num_bits": 4')) else 1


def _size(keys: Keys, *names: str) -> float:
    """The first of these that the config has, or 0. Of a list for the layers, it is the mean."""
    for name in names:
        value = keys.raw(name)
        values: Sequence[object] = value if isinstance(value, list) else [value]
        with suppress(InputError, ValueError):
            if size := fmean(real(each, 0, 2**31) for each in values):
                return size
    return 0
