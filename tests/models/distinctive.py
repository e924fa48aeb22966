"""A config for each family of transformers, with values that no default or other key shares."""

import copy
import dataclasses

import transformers
from transformers.models.auto import modeling_auto

S, F = "sliding_attention", "full_attention"
# A config takes those of these that its class has. The head size is not 576 / 12.
VALUES = {
    **dict.fromkeys(("num_hidden_layers", "num_layers", "encoder_layers"), 7),
    **dict.fromkeys(("num_attention_heads", "encoder_attention_heads"), 12),
    **dict.fromkeys(("decoder_layers", "num_decoder_layers"), 2),
    **dict.fromkeys(("sliding_window_pattern", "no_rope_layer_interval", "layer_group_size"), 3),
    **dict.fromkeys(("global_attn_every_n_layers", "global_attention_every_n_layers"), 3),
    "decoder_attention_heads": 6,
    "num_key_value_heads": 3,
    "hidden_size": 576,
    "head_dim": 80,
    "v_head_dim": 56,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 40,
    "qk_rope_head_dim": 32,
    "sliding_window": 20,
    "use_sliding_window": True,
    "max_window_layers": 2,
    "local_attention": 28,
    "attention_window_size": 18,
    "attention_chunk_size": 16,
    "attn_layer_period": 3,
    "attn_layer_offset": 1,
    "attn_logit_softcapping": 37.0,
    "query_pre_attn_scalar": 90,
    "attention_multiplier": 0.03,
    # These only let the model run, and soon.
    **dict.fromkeys(("mamba_chunk_size", "chunk_size"), 16),
}
EXPERTS = {"num_experts_per_tok": 2, "n_routed_experts": 8, "n_shared_experts": 1}
YARN = {"rope_scaling": {"type": "yarn", "factor": 13.0, "mscale": 1.0, "mscale_all_dim": 0.7}}
GEMMA4 = {"global_head_dim": 112, "num_global_key_value_heads": 2, "attention_k_eq_v": True}
NEMOTRON = {"hybrid_override_pattern": "M*EM*-M"}
MAMBA = {"mamba_n_heads": 8}
# A family's own keys, as its published files spell them, and what its class insists on. They go
# into the part of the config that is read.
OWN_VALUES = {
    "bamba": MAMBA | {"attn_layer_indices": [1, 5]},
    "deepseek_v2": EXPERTS | YARN,
    "deepseek_v3": YARN,
    "deepseek_v32": YARN,
    "deepseek_v4": {"num_key_value_heads": 1, "compress_ratios": [0, 0, 4, 128, 4, 128, 4]},
    "dots1": EXPERTS,
    "ernie4_5_vl_moe": {"hidden_size": 1536, "num_attention_heads": 12},
    "esm": {"vocab_size": 33, "pad_token_id": 1},
    "esmc": {"num_key_value_heads": None, "head_dim": 48},
    "gemma3n": {"num_kv_shared_layers": 2},
    "gemma4": GEMMA4,
    "gemma4_unified": GEMMA4,
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention", "mamba"] * 2 + ["mamba"]},
    "helium": {"head_dim": 48},
    "kimi_k2": YARN | {"model_type": "kimi_k2"},
    "kimi_linear": {
        "linear_attn_config": {"full_attn_layers": [3, 7], "kda_layers": [1, 2, 4, 5, 6]}
    },
    "laguna": {
        "layer_types": [F, S, S] * 2 + [F],
        "num_attention_heads_per_layer": [24, 48, 48] * 2 + [24],
    },
    "lfm2": {"full_attn_idxs": [2, 5]},
    "lfm2_moe": {"layer_types": ["conv", "conv", F] * 2 + ["conv"]},
    "longcat_flash": {"head_dim": 32, "num_hidden_layers": 14},
    "mellum": {"layer_types": [S, S, F] * 2 + [S]},
    "minimax": {"sliding_window": None},
    "mllama": {"cross_attention_layers": [1, 4]},
    "moonshine_streaming": {"sliding_windows": [[16, 4]] * 2 + [[14, 0]] * 4 + [[9, 9]]},
    "nemo_speechlm": NEMOTRON,
    "nemotron_h": NEMOTRON,
    "nemotron_h_omni": NEMOTRON,
    "qwen3_5": {"full_attention_interval": 3},
    "qwen3_5_moe": {"full_attention_interval": 3},
    "qwen3_next": {"full_attention_interval": 3},
    "step3p5": {
        "layer_types": [F, S, S] * 2 + [F],
        "attention_other_setting": {"num_attention_heads": 24},
    },
}
# The model that is built, where transformers has the family only within another. Gemma 3n's
# vision tower needs timm, and the Omni models have no forward pass as a whole.
BUILT_AS = {
    "kimi_k2": "kimi_k25",
    "step3p5": "step3p7",
    "gemma3n": "gemma3n_text",
    "qwen2_5_omni": "qwen2_5_omni_thinker",
    "qwen3_omni_moe": "qwen3_omni_moe_thinker",
}
SECTIONS = ("thinker_config", "encoder", "encoder_config", "text_config", "llm_config", "decoder")
HEADS = ("MASKED_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "CAUSAL_LM")


def architecture(model_type):
    tables = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS]
    tables.append(modeling_auto.MODEL_MAPPING_NAMES)
    name = next(table[model_type] for table in tables if model_type in table)
    return name if isinstance(name, str) else name[0]


def values_for(config, values, own):
    """`config` has its class's defaults."""
    names = {field.name for field in dataclasses.fields(config)}
    spelt = {config.attribute_map.get(key, key): values[key] for key in reversed(values)}
    given = {name: value for name, value in spelt.items() if name in names}
    if "kv_lora_rank" in given:
        given["num_key_value_heads"] = values["num_attention_heads"]
        given.pop("head_dim", None)
    sections = {
        name: values_for(section, values, own)
        for name in SECTIONS
        if isinstance(section := getattr(config, name, None), transformers.PreTrainedConfig)
    }
    return {"model_type": config.model_type} | given | (sections or own)


def written(family, values=VALUES, **changes):
    """A file that leaves to the defaults whatever it can, as older and hand-written files do."""
    model_type = BUILT_AS.get(family, family)
    defaults = transformers.AutoConfig.for_model(model_type)
    file = values_for(defaults, values, OWN_VALUES.get(family, {}) | changes)
    if family == "moonshine_streaming":  # its decoder reads a key that its class does not declare
        file["num_key_value_heads"] = 12
    return file | {"architectures": [architecture(model_type)]}


def loaded(file):
    return transformers.CONFIG_MAPPING[file["model_type"]].from_dict(copy.deepcopy(file))
