"""Each way in which a family describes its layers, and what is said of the rest."""

import json
import random
from dataclasses import replace

import pytest

from attncore.errors import InputError
from attncore.models.config import parse_config
from attncore.models.model import Latent, Layer
from attncore.models.presets import PRESETS
from attncore.report.text.caveats import sentence, warnings
from attncore.traffic.usage import Usage
from tests.traffic.test_steps import derive_steps

BASE = {
    "model_type": "llama",
    "num_hidden_layers": 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "hidden_size": 512,
}
MLA = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
S, F = "sliding_attention", "full_attention"


def parse(config):
    return parse_config(json.dumps(config).encode(), "config.json")


def read(**changes):
    return parse(BASE | changes)


def layer(count, heads=(8, 2), head_dim=64, **fields):
    return Layer(count, heads, head_dim, **fields)


HYBRIDS = [
    ({"hybrid_override_pattern": "M*-E*M"}, "2 Mamba, 2 feed-forward"),
    ({"layers_block_type": ["mamba", "mamba", "hybrid"] * 2}, "4 Mamba"),
    ({"layer_types": ["conv", "conv", F] * 2}, "4 convolution"),
    ({"full_attn_idxs": [0, 5]}, "4 convolution"),
    ({"attn_layer_indices": [1, 4], "mamba_n_heads": 4}, "4 Mamba"),
    ({"attn_layer_period": 4, "attn_layer_offset": 1}, "4 Mamba"),
    ({"full_attention_interval": 3, "linear_key_head_dim": 16}, "4 linear attention"),
    ({"layer_group_size": 3}, "4 linear attention"),
    ({"attn_type_list": [0, 0, 1, 0, 0, 1]}, "4 linear attention"),
    ({"linear_attn_config": {"full_attn_layers": [3, 6]}}, "4 linear attention"),
    ({"layer_types": ["linear_attention"] * 4 + [F] * 2, "attn_layer_period": 3}, "4 linear"),
]


@pytest.mark.parametrize(("changes", "others"), HYBRIDS)
def test_a_hybrid_counts_only_its_attention_layers(changes, others):
    model = read(**changes)
    assert model.layers == (layer(2),) and not model.estimated
    count, *more = model.caveats
    assert (count.kind, count.facts["layers"]) == ("other_layers", 4) and others in sentence(count)
    assert [caveat.kind for caveat in more] == ([] if "convolution" in others else ["hybrid"])


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (PRESETS["qwen3.5-27b"], "linear attention"),
        (PRESETS["nemotron-3-nano"], "Mamba"),
        (read(model_type="falcon_h1"), "Mamba"),
    ],
)
def test_a_hybrid_says_which_layers_are_not_timed(model, layers):
    assert f"Its {layers} layers are not timed" in " ".join(warnings(model.caveats))


KINDS = {
    "sliding layers with their own heads and sinks": (
        {
            "hybrid_layer_pattern": [0, 1, 1, 1, 1, 0],
            "sliding_window": 96,
            "attention_chunk_size": 96,
            "swa_num_key_value_heads": 4,
            "v_head_dim": 32,
            "add_swa_attention_sink_bias": True,
        },
        [layer(2, head_dim_v=32), layer(4, (8, 4), head_dim_v=32, window=96, sinks=True)],
    ),
    "full layers with their own heads": (
        {
            "model_type": "gemma4_text",
            "layer_types": [S, S, F] * 2,
            "head_dim": 64,
            "global_head_dim": 128,
            "num_global_key_value_heads": 1,
            "sliding_window": 32,
        },
        [layer(2, (8, 1), 128, scale=1), layer(4, window=32, scale=1)],
    ),
    "global KV heads that need K to equal V": (
        {"num_global_key_value_heads": 1, "attention_k_eq_v": False},
        [layer(6)],
    ),
    "a section for some layers": (
        {"per_layer_config": {"02": {"head_dim": 128}, "5": {"head_dim": 128}}},
        [layer(4), layer(2, head_dim=128)],
    ),
    "lists of heads": (
        {"head_dim": 64, "num_attention_heads_per_layer": [8] * 5 + [16]},
        [layer(5), layer(1, (16, 2))],
    ),
    "a list of windows": (
        {"sliding_window": [None, 32, 32, 0, 64, 32]},
        [layer(2), layer(3, window=32), layer(1, window=64)],
    ),
    "searched blocks": (
        {
            "block_configs": [{"attention": {"n_heads_in_group": 8}}] * 4
            + [{"attention": {"no_op": True}}] * 2
        },
        [layer(4, (8, 1))],
    ),
    "chunks": (
        {"attention_chunk_size": 128, "no_rope_layers": [1, 1, 0] * 2},
        [layer(2), layer(4, chunk=128)],
    ),
    "chunks by the family's interval": (
        {"model_type": "llama4_text", "head_dim": 64, "no_rope_layers": []},
        [layer(1), layer(5, chunk=8192)],
    ),
    "layers without rotary positions, and no chunks": ({"no_rope_layers": [1, 0] * 3}, [layer(6)]),
    "sinks": (
        {"model_type": "gpt_oss"},
        [layer(3, sinks=True), layer(3, window=128, sinks=True)],
    ),
    "softcap and scale": (
        {"attn_logit_softcapping": 30.0, "query_pre_attn_scalar": 100},
        [layer(6, softcap=30, scale=0.1)],
    ),
    "a scale that is the default": ({"attention_multiplier": 0.125}, [layer(6)]),
    "MLA": (
        MLA | {"head_dim": 64, "rope_scaling": {"factor": 40, "mscale_all_dim": 1.0}},
        [layer(6, (8, 8), 192, head_dim_v=128, scale=0.135234, latent=Latent(576, 512))],
    ),
    "attention that always has a window": (
        {"model_type": "recurrent_gemma", "attention_window_size": 32},
        [layer(2, window=32)],
    ),
    "two calls in a layer": (
        {"model_type": "longcat_flash", "kv_lora_rank": 0, "v_head_dim": 64},
        [layer(12)],
    ),
    "a two-sided window": (
        {"model_type": "modernbert", "local_attention": 16},
        [layer(2, causal=False), layer(4, causal=False, window=9)],
    ),
    "a decoder that was half of a model": (
        {"is_decoder": True, "decoder_layers": 2, "decoder_attention_heads": 4},
        [layer(2, (4, 2), 128)],
    ),
}


@pytest.mark.parametrize(("changes", "layers"), KINDS.values(), ids=KINDS)
def test_kinds_of_layer(changes, layers):
    model = read(**changes)
    assert list(model.layers) == layers and not model.estimated


ESTIMATES = [
    ({"index_topk": 64, "index_n_heads": 4}, "top_k_layers"),
    ({"layer_types": ["indexed_attention", F] * 3}, "top_k_layers"),
    (
        {"compress_ratios": [0, 0, 4, 128, 4, 128, 0], "sliding_window": 32, "index_topk": 8},
        "compressed_keys",
    ),
    (
        {"sparse_attention_config": {"sparse_attention_freq": [0, 1, 1, 1, 1, 1]}},
        "block_sparsity",
    ),
    ({"attn_config": {"alibi": True}}, "score_bias"),
    ({"position_embedding_type": "relative_key"}, "score_bias"),
    ({"sliding_window": 32}, "window_on_which_layers"),
    ({"layer_types": [S, F] * 3}, "no_window"),
    ({"layer_types": ["novel", F] * 3}, "unknown_layers"),
    ({"kv_cache_dtype": "nvfp4"}, "cache_format"),
    (MLA | {"qk_rope_head_dim": 0}, "no_position_channels"),
]


@pytest.mark.parametrize(("changes", "kind"), ESTIMATES)
def test_what_is_not_modelled_is_named_and_makes_an_estimate(changes, kind):
    model = read(**changes)
    [caveat] = model.caveats
    assert caveat.kind == kind and sentence(caveat) and model.estimated
    assert derive_steps(model, Usage())


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("novel_sparse_ratio", 0.5),
        ("hybridMode", "a"),
        ("use_linear_mixer", True),
        ("Fancy_Attn", {"size": 3}),
        ("first_attention_layer", 0),
        ("mixers", ["a", "b"] * 3),
        ("schedule", "AABAAB"),
        ("attention_chunk_size", 128),
        ("mamba_d_state", 16),
        ("attention_type", "block_sparse"),
        ("linear_attn_config", {"every": 2}),
        ("sparse_attention_config", {"mode": "fixed"}),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_key_that_may_shape_attention_is_named(key, value, nested):
    config = BASE | {"model_type": "novel", key: value}
    model = parse({"text_config": config} if nested else config)
    _, caveat = model.caveats
    assert caveat.kind == "unknown_keys" and key in sentence(caveat) and model.estimated


def test_a_second_pattern_is_named_when_it_says_something_new():
    sparse = {"sparse_attention_freq": [1] * 6}
    model = read(layer_types=[F] * 6, sparse_attention_config=sparse)
    assert "sparse_attention_config" in model.caveats[0].facts["keys"]


def test_everyday_keys_raise_no_note():
    model = read(
        auto_map={"AutoModel": "mine.Model"},
        attention_bias=True,
        attention_dropout=0.1,
        attn_pdrop=0.1,
        attn_output_gate=True,
        decoder_sparse_step=1,
        mlp_layer_types=["sparse"] * 6,
        moe_layer_freq=[1] * 6,
        use_sparse_attention=False,
        final_logit_softcapping=30,
        _attn_implementation="sdpa",
        sliding_window=4096,
        use_sliding_window=False,
        max_window_layers=6,
    )
    assert (model.layers, model.caveats, model.estimated) == ((layer(6),), (), False)


@pytest.mark.parametrize(
    ("quantization", "kv_dtype"),
    [
        ({"kv_cache_scheme": "FP8"}, "fp8"),
        ({"kv_cache_scheme": {"num_bits": 8, "type": "float"}}, "fp8"),
        ({"quantization": {"kv_cache_quant_algo": "FP8"}}, "fp8"),
        ({"kv_cache_scheme": {"num_bits": 8, "type": "int"}}, None),
        ({"quant_method": "fp8", "kv_cache_scheme": None}, None),  # the weights alone
    ],
)
def test_an_fp8_cache(quantization, kv_dtype):
    assert read(quantization_config=quantization).kv_dtype == kv_dtype
    assert parse({"text_config": BASE, "quantization_config": quantization}).kv_dtype == kv_dtype


def test_an_encoder_of_a_fixed_length_has_no_other_context():
    sizes = {"d_model": 64, "encoder_layers": 3, "encoder_attention_heads": 2, "decoder_layers": 1}
    lengths = {"max_source_positions": 900, "max_target_positions": 100}
    model = parse({"model_type": "whisper", "is_encoder_decoder": True} | sizes | lengths)
    assert model.layers == (Layer(3, (2, 2), 32, causal=False),)
    assert {step.context for step in derive_steps(model, Usage())} == {900}
    assert [caveat.facts for caveat in model.caveats] == [{"part": "decoder"}]


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"model_type": "xlm-roberta"}, "encoder"),
        ({"model_type": "novel", "type_vocab_size": 2}, "encoder"),
        ({"is_causal": False}, "encoder"),
        ({"use_bidirectional_attention": True}, "encoder"),
        ({"use_bidirectional_attention": "vision"}, "decoder"),
        ({"model_type": "modernbert-decoder"}, "decoder"),
        ({"model_type": "gravity"}, "decoder"),
        ({"model_type": "albertine", "architectures": ["AlbertineForCausalLM"]}, "decoder"),
    ],
)
def test_encoder_or_decoder(changes, kind):
    model = read(**changes)
    assert (model.kind, model.layers[0].causal) == (kind, kind == "decoder")


DIFFUSION = {"num_layers": 2, "num_attention_heads": 4, "attention_head_dim": 32}


def test_diffusion_models():
    own = Layer(2, (4, 4), 32, causal=False)
    flux = parse(DIFFUSION | {"_class_name": "FluxTransformer2DModel", "num_single_layers": 3})
    assert (flux.kind, flux.layers, flux.estimated) == ("image", (replace(own, count=5),), False)
    wan = parse(DIFFUSION | {"_class_name": "WanModel", "text_len": 77, "window_size": [-1, -1]})
    assert (wan.kind, wan.estimated) == ("video", False)
    assert wan.layers == (own, replace(own, cross_keys=77))


@pytest.mark.parametrize(
    ("architecture", "words"),
    [
        ("UNet2DConditionModel", "is a UNet"),
        ("FluxPipeline", "transformer/config.json"),
        ("SanaTransformer2DModel", "linear attention"),
    ],
)
def test_diffusers_configs_that_are_refused(architecture, words):
    with pytest.raises(InputError, match=words):
        parse(DIFFUSION | {"_class_name": architecture})


@pytest.mark.parametrize("model", PRESETS.values(), ids=PRESETS)
def test_a_preset_splits_over_its_usual_gpus(model):
    assert model.usual_tensor_parallel in model.tensor_parallel_degrees


def test_every_kind_of_layer_must_split_over_the_gpus():
    model = read(head_dim=64, num_attention_heads_per_layer=[8] * 5 + [12])
    assert model.tensor_parallel_degrees == [1, 2, 4]
    with pytest.raises(InputError, match=r"12 query heads .* over 8 GPUs"):
        model.check_tensor_parallel(8)


def test_a_value_of_any_form_is_read_or_refused_in_words():
    configs = [changes for changes, _ in (*HYBRIDS, *KINDS.values(), *ESTIMATES)]
    odd = [None, True, 0, -1, 3, 1.5, 10**30, "", "x", [], [None], {}, {"a": 1}, float("nan")]
    odd += [[value] * 6 for value in odd]
    draw, outcomes = random.Random(0), set()
    for _ in range(400):
        config = BASE | draw.choice(configs) | draw.choice(configs)
        config[draw.choice(list(config))] = draw.choice(odd)
        try:
            model = parse(config)
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert derive_steps(model, Usage(contexts=(256,))), config
    assert outcomes == {"read", "refused"}
