"""How much memory a model's weights take."""

import json
from contextlib import suppress

from attncore.errors import InputError
from attncore.models.config.keys import Keys
from attncore.models.config.transformer import part_to_read
from attncore.models.model import Model


def weight_bytes(model: Model) -> float:
    """Roughly. Of a hybrid's other layers, only the feed-forward part is counted."""
    if model.checkpoint_gb:
        return model.checkpoint_gb * 1e9
    outer = Keys(json.loads(model.config or "{}"))
    keys, _ = part_to_read(outer, has_encoder=False)

    def first(*names: str) -> int:
        for name in names:
            with suppress(InputError):  # a size may be a list, with a value for each layer
                if value := keys.number(name):
                    return value
        return 0

    hidden = first("hidden_size")
    experts = first("num_local_experts", "num_experts", "n_routed_experts") or 1
    inner = experts * first("moe_intermediate_size", "intermediate_size")
    layers = max(first("num_hidden_layers"), sum(layer.count for layer in model.layers))
    # Where only every nth layer has experts, the others' small part is left out.
    period = first("interleave_moe_layer_step", "expert_layer_period") or 1
    feed_forward = 3 * inner * layers // period
    if isinstance(pattern := keys.raw("hybrid_override_pattern"), str):
        # In Nemotron-H, some layers are nothing but a feed-forward part, which has no gate.
        feed_forward = 2 * inner * (pattern.count("E") + pattern.count("-"))
    plain = [layer for layer in model.layers if not layer.latent]
    attention = sum(layer.count * 2 * sum(layer.heads) * layer.head_dim for layer in plain)
    weights = hidden * (feed_forward + attention)
    stated = outer.raw("quantization_config") or keys.raw("quantization_config")
    quantization = json.dumps(stated or "").lower()
    if any(word in quantization for word in ("fp4", "awq", "gptq", '"num_bits": 4')):
        each = 0.5
    else:
        each = 1 if len(quantization) > 2 else 2
    return each * weights + 2 * hidden * first("vocab_size")
