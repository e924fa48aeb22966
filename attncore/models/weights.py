"""How much memory a model's weights take."""

import json

from attncore.models.config.keys import Keys
from attncore.models.model import Model


def weight_bytes(model: Model) -> float:
    """Roughly, and seldom too many: only the layers that have attention are counted."""
    if model.checkpoint_gb:
        return model.checkpoint_gb * 1e9
    outer = Keys(json.loads(model.config or "{}"))
    keys = section if (section := outer.section("text_config")).given else outer

    def first(*names: str) -> int:
        return next((value for name in names if type(value := keys.raw(name)) is int), 0)

    hidden = first("hidden_size")
    experts = first("num_local_experts", "num_experts", "n_routed_experts") or 1
    feed_forward = 3 * experts * first("moe_intermediate_size", "intermediate_size")
    weights = hidden * sum(
        layer.count
        * (feed_forward + (0 if layer.latent else 2 * sum(layer.heads) * layer.head_dim))
        for layer in model.layers
    )
    quantization = json.dumps(outer.raw("quantization_config") or "").lower()
    if any(word in quantization for word in ("fp4", "awq", "gptq", '"num_bits": 4')):
        each = 0.5
    else:
        each = 1 if len(quantization) > 2 else 2
    return each * weights + 2 * hidden * first("vocab_size")
