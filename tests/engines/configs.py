"""A `config.json` for each preset. transformers' defaults fill in all but the attention."""

import json


def _images(model_type, architecture, **text):
    text_config = {"model_type": f"{model_type}_text", **text}
    return _text(model_type, architecture, text_config=text_config, vision_config={})


def _text(model_type, architecture, **more):
    return {"model_type": model_type, "architectures": [architecture], **more}


_MLA = _text("deepseek_v3", "DeepseekV3ForCausalLM", head_dim=64)
_TOP_K = {"head_dim": 64, "index_topk": 2048, "index_n_heads": 64, "index_head_dim": 128}
_GLM_HEADS = {"qk_nope_head_dim": 192, "v_head_dim": 256}
# By the start of a preset's name; the first that fits counts.
_FAMILIES = {
    "llama-4": _images("llama4", "Llama4ForConditionalGeneration", attention_chunk_size=8192),
    "qwen3.5": _images("qwen3_5", "Qwen3_5ForConditionalGeneration"),
    "deepseek-v3.2": _text("deepseek_v32", "DeepseekV32ForCausalLM", **_TOP_K),
    "glm-5": _text("glm_moe_dsa", "GlmMoeDsaForCausalLM", **_TOP_K | _GLM_HEADS),
    "deepseek": _MLA,
    "kimi": _MLA,
    "minimax": _text("minimax_m2", "MiniMaxM2ForCausalLM"),
    "nemotron": _text("nemotron_h", "NemotronHForCausalLM", hybrid_override_pattern="M*M*M*"),
    "gemma-2": _text("gemma2", "Gemma2ForCausalLM"),
    "gemma-3-1b": _text("gemma3_text", "Gemma3ForCausalLM"),
    "gemma-3": _images("gemma3", "Gemma3ForConditionalGeneration"),
    "gemma-4": _images(
        "gemma4",
        "Gemma4ForConditionalGeneration",
        global_head_dim=512,
        use_bidirectional_attention="vision",
    ),
}


def config_of(model):
    if model.config:
        return model.config
    family = next(keys for start, keys in _FAMILIES.items() if model.name.startswith(start))
    layer = model.layers[-1]
    sizes = {
        "dtype": "bfloat16",
        "num_hidden_layers": sum(each.count for each in model.layers),
        "num_attention_heads": layer.heads[0],
        "num_key_value_heads": layer.heads[1],
        "hidden_size": layer.heads[0] * 128,
        "head_dim": layer.head_dim,
        "max_position_embeddings": model.max_context,
    }
    sizes |= {"sliding_window": layer.window} if layer.window else {}
    if "text_config" in family:
        return json.dumps(
            family | {"dtype": "bfloat16", "text_config": sizes | family["text_config"]}
        )
    return json.dumps(sizes | family)
