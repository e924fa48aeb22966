"""The rest of a preset's model, around its attention, from which an engine can build it."""

import json
from dataclasses import dataclass, replace
from typing import Any

from attncore.models.model import Model


@dataclass(frozen=True)
class Body:
    architecture: str  # a key of `_ARCHITECTURES`
    hidden: int
    feed_forward: int  # its inner size; of one expert, where there are several
    vocabulary: int
    experts: tuple[int, int] | None = None  # in all, and for each token
    tied: bool = False  # the output layer shares the embeddings


# By `model_type`: the class's name, and what else the family's configs say.
_ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", {}),
    "mistral": ("MistralForCausalLM", {}),
    "mixtral": ("MixtralForCausalLM", {}),
    "qwen2": ("Qwen2ForCausalLM", {}),
    "qwen3": ("Qwen3ForCausalLM", {}),
    "qwen3_moe": ("Qwen3MoeForCausalLM", {}),
    "gpt_oss": ("GptOssForCausalLM", {"quantization_config": {"quant_method": "mxfp4"}}),
}
_LLAMA, _QWEN2, _QWEN3 = 128_256, 152_064, 151_936  # their vocabularies
BODIES = {
    "llama-3-8b": Body("llama", 4096, 14336, _LLAMA),
    "llama-3.1-8b": Body("llama", 4096, 14336, _LLAMA),
    "llama-3.1-405b": Body("llama", 16384, 53248, _LLAMA),
    "llama-3.2-1b": Body("llama", 2048, 8192, _LLAMA, tied=True),
    "llama-3.2-3b": Body("llama", 3072, 8192, _LLAMA, tied=True),
    "llama-3.3-70b": Body("llama", 8192, 28672, _LLAMA),
    "qwen2.5-7b": Body("qwen2", 3584, 18944, _QWEN2),
    "qwen2.5-32b": Body("qwen2", 5120, 27648, _QWEN2),
    "qwen2.5-72b": Body("qwen2", 8192, 29568, _QWEN2),
    "qwen3-0.6b": Body("qwen3", 1024, 3072, _QWEN3, tied=True),
    "qwen3-4b": Body("qwen3", 2560, 9728, _QWEN3, tied=True),
    "qwen3-8b": Body("qwen3", 4096, 12288, _QWEN3),
    "qwen3-14b": Body("qwen3", 5120, 17408, _QWEN3),
    "qwen3-32b": Body("qwen3", 5120, 25600, _QWEN3),
    "qwen3-30b-a3b": Body("qwen3_moe", 2048, 768, _QWEN3, experts=(128, 8)),
    "qwen3-235b-a22b": Body("qwen3_moe", 4096, 1536, _QWEN3, experts=(128, 8)),
    "mistral-7b-v0.1": Body("mistral", 4096, 14336, 32_000),
    "mistral-7b-v0.3": Body("mistral", 4096, 14336, 32_768),
    "mistral-large-2": Body("mistral", 12288, 28672, 32_768),
    "mixtral-8x7b": Body("mixtral", 4096, 14336, 32_000, experts=(8, 2)),
    "mixtral-8x22b": Body("mixtral", 6144, 16384, 32_768, experts=(8, 2)),
    "gpt-oss-20b": Body("gpt_oss", 2880, 2880, 201_088, experts=(32, 4)),
    "gpt-oss-120b": Body("gpt_oss", 2880, 2880, 201_088, experts=(128, 4)),
}


def with_body(model: Model) -> Model:
    """A preset with a `config.json` of the sizes that decide its speed, if they are known here."""
    if not (body := BODIES.get(model.name)):
        return model
    class_name, more = _ARCHITECTURES[body.architecture]
    layer = model.layers[-1]  # the one with a window, if any has
    config = more | {
        "architectures": [class_name],
        "model_type": body.architecture,
        "dtype": "bfloat16",
        "num_hidden_layers": sum(each.count for each in model.layers),
        "num_attention_heads": layer.heads[0],
        "num_key_value_heads": layer.heads[1],
        "head_dim": layer.head_dim,
        "sliding_window": layer.window,
        "max_position_embeddings": model.max_context,
        "hidden_size": body.hidden,
        "intermediate_size": body.feed_forward,
        "vocab_size": body.vocabulary,
        "tie_word_embeddings": body.tied,
    }
    if body.experts:
        count = "num_experts" if body.architecture == "qwen3_moe" else "num_local_experts"
        config |= {count: body.experts[0], "num_experts_per_tok": body.experts[1]}
    if body.architecture == "qwen3_moe":
        config["moe_intermediate_size"] = body.feed_forward
    return replace(model, config=json.dumps(config, sort_keys=True))
