"""The rest of a preset's model, around its attention, from which an engine can build it."""

import json
from functools import partial
from typing import Any

from attncore.models.model import Layer

Body = dict[str, Any]  # keys of a `config.json`


def _body(
    family: str, name: str, hidden: int, inner: int, vocab: int, tied: bool = False, **more: Any
) -> Body:
    """`inner` is a feed-forward layer's size. A `tied` output layer shares the embeddings."""
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "vocab_size": vocab}
    kind = {"model_type": family, "architectures": [f"{name}ForCausalLM"], "dtype": "bfloat16"}
    return kind | sizes | {"tie_word_embeddings": tied} | more


llama = partial(_body, "llama", "Llama", vocab=128_256)
qwen2 = partial(_body, "qwen2", "Qwen2", vocab=152_064)
qwen3 = partial(_body, "qwen3", "Qwen3", vocab=151_936)
mistral = partial(_body, "mistral", "Mistral")
mixtral = partial(_body, "mixtral", "Mixtral", num_local_experts=8, num_experts_per_tok=2)


def qwen3_moe(hidden: int, inner: int) -> Body:
    experts = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": inner}
    return _body("qwen3_moe", "Qwen3Moe", hidden, inner, 151_936) | experts


def gpt_oss(experts: int) -> Body:
    body = _body("gpt_oss", "GptOss", 2880, 2880, 201_088, num_local_experts=experts)
    return body | {"num_experts_per_tok": 4, "quantization_config": {"quant_method": "mxfp4"}}


def config_of(body: Body, layers: tuple[Layer, ...], max_context: int) -> str:
    """A `config.json` with the sizes that decide a model's speed. Trials are stored under it."""
    layer = layers[-1]  # the one with a window, if any has
    attention = {
        "num_hidden_layers": sum(each.count for each in layers),
        "num_attention_heads": layer.heads[0],
        "num_key_value_heads": layer.heads[1],
        "head_dim": layer.head_dim,
        "sliding_window": layer.window,
        "max_position_embeddings": max_context,
    }
    return json.dumps(body | attention, sort_keys=True)
