"""The sizes that a family's config class gives to a key that a file leaves out."""

# For each key and value, the families, less any "_text" at the end of their `model_type`.
_SIZES: dict[str, dict[float, str]] = {
    "head_dim": {
        64: "gpt_oss muse_spark openai_privacy_filter param2moe sarvam_moe",
        128: "afmoe beam cohere2_moe cwm ernie4_5 flint glm glm4 helium hy_v3 internlm3 "
        "iquestcoder kolibri1 laguna lara_mini lfm3 llama4 mellum minicpm5_moe minimax_m2 "
        "minimax_m3_vl ministral3 molmo2 molmo3 muse_glimmer nemotron_h paddleocr_vl qwen3 "
        "qwen3_vl seed_oss solar_open step3p5 voxtral zaya",
        192: "mimo_v2_flash",
        256: "diffusion_gemma embedding_gemma2 gemma gemma2 gemma3 gemma3n gemma4 gemma4_unified "
        "qwen3_5 qwen3_5_moe qwen3_next qwen4 qwen4_moe t5_gemma_module t5gemma2 vaultgemma",
    },
    "num_key_value_heads": {
        2: "ernie4_5 gemma3n glm glm4 glm4v glm_image internlm3 minicpm5_moe "
        "openai_privacy_filter paddleocr_vl qwen3_5_moe qwen3_next starcoder2",
        4: "ernie4_5_moe ernie4_5_vl_moe gemma2 gemma3 gemma4 gemma4_unified glmasr "
        "granite_docling mellum minimax_m3_vl qwen2_5_omni qwen3_5 qwen3_moe qwen3_omni_moe "
        "sarvam_moe t5gemma2 vaultgemma",
        5: "bitnet",
        8: "bamba ergo exaone falcon_h1 glm4_moe glm4v_moe glm_ocr gpt_oss hy_v3 iquestcoder "
        "jamba laguna lfm2 lfm2_moe llama4 minimax_m2 ministral ministral3 mistral mixtral "
        "mllama molmo2 molmo3 nemotron_h param2moe phi4_multimodal phimoe qwen2_5_vl "
        "qwen2_vl seed_oss solar_open step3p5 voxtral",
        16: "gemma qwen3_vl_moe",
        20: "helium",
        32: "dots1 exaone4 exaone_moe qwen2 qwen3 qwen3_vl stablelm",
    },
    "kv_lora_rank": {
        256: "minicpm3 mistral4",
        512: "axk1 bailing_hybrid deepseek_v2 deepseek_v3 glm4_moe_lite kimi_k2 kimi_linear "
        "longcat_flash sarvam_mla youtu",
    },
    "v_head_dim": {
        128: "axk1 bailing_hybrid deepseek_v2 deepseek_v3 kimi_k2 kimi_linear longcat_flash "
        "mistral4 sarvam_mla youtu",
        256: "glm4_moe_lite",
    },
    "sliding_window": {
        128: "granite_swa granitemoe_swa ultrabert",
        129: "mimo_v2_flash",
        256: "lfm3",
        512: "beam dots3_note embedding_gemma2 lara_mini",
        513: "flint kolibri1",
        1024: "gemma4_unified",
        2048: "muse_glimmer muse_spark",
        4096: "dots1 ministral mistral qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_moe "
        "t5_gemma_module",
        8192: "cwm",
        32768: "qwen2_5_omni",
    },
    "softmax_scale": {
        0.015625: "granite_docling",
        1: "granite granitemoe granitemoehybrid granitemoeshared",
    },
}


def default_sizes(family: str) -> dict[str, float]:
    return {
        key: value
        for key, families in _SIZES.items()
        for value, names in families.items()
        if family in names.split()
    }
