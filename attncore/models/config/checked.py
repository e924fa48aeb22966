"""The families whose reading tests/models/test_families.py holds against transformers' own model.

Each is a `model_type`. A multimodal family is listed under the kind of its language model.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


DECODERS = _names("""
    afmoe apertus apertus1p5 arcee aria audioflamingo3 axk1 axk2 bailing_hybrid bamba beam biogpt
    bitnet cohere cohere2 cohere2_moe cohere2_vision cosmos3_omni ctrl cwm deepseek_v2 deepseek_v3
    deepseek_v32 deepseek_v4 deepseek_vl deepseek_vl_hybrid dots1 dots3_note_text ergo ernie4_5
    ernie4_5_moe ernie4_5_vl_moe exaone exaone4 exaone4_5 exaone_moe falcon falcon_h1 flex_olmo
    flint fuyu gemma gemma2 gemma3 gemma3n gemma4 gemma4_unified glm glm4 glm46v glm4_moe
    glm4_moe_lite glm4v glm4v_moe glm_image_text glm_moe_dsa glm_ocr glmasr glmga got_ocr2 gpt-sw3
    gpt2 gpt_bigcode gpt_neox gpt_oss granite granite_docling_text granite_speech
    granite_speech_plus granite_swa granitemoe granitemoe_swa granitemoehybrid granitemoeshared
    helium hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl hy_v3 hy_v4 hyperclovax
    hyperclovax_vision_v2 idefics2 idefics3 internlm3 internvl iquestcoder jais2 jamba janus
    kimi_k2 kimi_k25 kimi_linear kolibri1 laguna lara_mini lfm2 lfm2_moe lfm2_vl lfm3 lfm3_vl
    lighton_ocr llama llama4 llava llava_next llava_next_video llava_onevision longcat_flash
    mellum mimo_v2_flash minicpm3 minicpm5_moe minicpm_ocr minicpmv4_6 minicpmv4_7 minimax
    minimax_m2 minimax_m3_vl ministral ministral3 mistral mistral3 mistral4 mixtral mllama
    modernbert-decoder molmo2 molmo3 moss_transcribe_diarize muse_glimmer muse_spark_text
    musicflamingo nanochat nemo_speechlm nemotron nemotron_h nemotron_h_omni olmo olmo2 olmo3
    olmo_hybrid olmoe omniasr opt ovis2 ovis2_5 paddleocr_vl param2moe persimmon phi phi3
    phi4_multimodal phimoe pp_chart2table qianfan_ocr qwen2 qwen2_5_omni qwen2_5_vl qwen2_audio
    qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_asr qwen3_moe qwen3_next qwen3_omni_moe
    qwen3_vl qwen3_vl_moe qwen4 qwen4_moe recurrent_gemma sarvam_mla sarvam_moe seed_oss
    shieldgemma2 smollm3 smolvlm solar_open stablelm starcoder2 step3p5 step3p7 vaultgemma
    vibevoice vibevoice_asr video_llama_3 video_llava vipllava voxtral youtu zaya
""")
ENCODERS = _names("""
    albert beit bert bert-generation camembert chinese_clip_vision_model clip_text_model
    clip_vision_model data2vec-text deit dinov2 dinov2_with_registers dinov3_vit distilbert
    electra embedding_gemma2 ernie esm esmc eurobert gte hubert ijepa jina_embeddings_v3 layoutlm
    markuplm modernbert modernvbert nomic_bert openai_privacy_filter roberta roberta-prelayernorm
    roc_bert siglip_vision_model tipsv2_text_model ultrabert ultravbert vit vit_mae vit_msn
    wav2vec2 xlm-roberta xlm-roberta-xl
""")
ENCODER_DECODERS = _names("""
    bart blenderbot blenderbot-small florence2 m2m_100 marian mbart moonshine_streaming mt5
    pegasus plbart pop2piano t5 t5gemma t5gemma2 umt5 whisper
""")
FAMILIES = DECODERS | ENCODERS | ENCODER_DECODERS
# The `model_type`s that some of those families give to the section that is read.
_SECTIONS = _names("""
    mllama_text_model moonshine_streaming_encoder qwen2_5_omni_thinker qwen3_omni_moe_thinker
    t5_gemma_module
""")


def is_checked(model_type: str) -> bool:
    return not {model_type, model_type.removesuffix("_text")}.isdisjoint(FAMILIES | _SECTIONS)
