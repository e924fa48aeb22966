"""Each setting that we print for transformers, loaded into a tiny real model of each family.

The kernels are not run: a spy in each implementation's place records the calls that reach it.
"""

import inspect
from functools import cache, partial

import pytest
import torch

from attncore.advice.engines.transformers import _TRAINS_WITH_DROPOUT, _WITHOUT_FLEX
from attncore.backends.capabilities import CPU
from attncore.models.presets import PRESETS, load_model
from tests.advice.made_up import question

transformers = pytest.importorskip("transformers")
from transformers import masking_utils, modeling_flash_attention_utils, modeling_utils  # noqa: E402
from transformers.integrations import flex_attention  # noqa: E402

HUB_KERNEL = "kernels-community/vllm-flash-attn3"
# A config takes those of these sizes that it has.
SIZES = {
    **dict.fromkeys(("num_hidden_layers", "num_attention_heads"), 2),
    **dict.fromkeys(("num_local_experts", "n_routed_experts", "num_experts_per_tok"), 2),
    **dict.fromkeys(("num_key_value_heads", "n_group", "topk_group"), 1),
    **dict.fromkeys(("hidden_size", "intermediate_size", "intermediate_size_mlp"), 32),
    **dict.fromkeys(("moe_intermediate_size", "moe_shared_expert_intermediate_size"), 16),
    **dict.fromkeys(("vocab_size", "vocab_size_per_layer_input", "head_dim"), 16),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
}
BOTH_KINDS = {"layer_types": ["sliding_attention", "full_attention"]}
MLA = {"num_key_value_heads": 2, "q_lora_rank": 8, "kv_lora_rank": 8, "head_dim": 64}
# For the start of each preset's name: its model type, and what is that family's own.
FAMILIES = {
    "llama-3": ("llama", {}),
    "llama-4": ("llama4_text", {"no_rope_layers": [1, 0]}),
    "qwen2.5": ("qwen2", {}),
    "qwen3-30b qwen3-235b": ("qwen3_moe", {"num_experts": 2}),
    "qwen3-": ("qwen3", {}),
    "qwen3.5": ("qwen3_5_text", {"layer_types": ["full_attention"] * 2, "head_dim": 256}),
    "deepseek-v3 kimi-k2": ("deepseek_v3", MLA),
    "gpt-oss": ("gpt_oss", {}),
    "minimax-m2": ("minimax_m2", {}),
    "nemotron-3": ("nemotron_h", {"layers_block_type": ["attention", "attention"]}),
    "mistral": ("mistral", {}),
    "mixtral": ("mixtral", {}),
    "gemma-2": ("gemma2", {}),
    "gemma-3-1b": ("gemma3_text", BOTH_KINDS),
    "gemma-3": ("gemma3", BOTH_KINDS),
    "gemma-4": ("gemma4", BOTH_KINDS | {"use_bidirectional_attention": "vision"}),
    "bert": ("bert", {}),
    "modernbert": ("modernbert", {}),
}
VISION = {"gemma3": "siglip_vision_model", "gemma4": "gemma4_vision"}
# A top-k model gets no setting for transformers.
LANGUAGE_MODELS = [n for n, model in PRESETS.items() if not (model.diffusion or model.has_top_k)]


def family_of(preset):
    return next(starts for starts in FAMILIES if preset.startswith(tuple(starts.split())))


def tiny_config(model_type, own):
    config_class = transformers.CONFIG_MAPPING[model_type]
    if "text_config" in config_class.sub_configs:
        vision = tiny_config(VISION[model_type], {})
        parts = {"text_config": tiny_config(f"{model_type}_text", own), "vision_config": vision}
        return config_class(**parts)
    known = inspect.signature(config_class).parameters
    return config_class(**{name: size for name, size in SIZES.items() if name in known} | own)


def auto_class(family):
    return transformers.AutoModel if "bert" in family else transformers.AutoModelForCausalLM


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @cache
    def save(family):
        folder = tmp_path_factory.mktemp("checkpoint")
        auto_class(family).from_config(tiny_config(*FAMILIES[family])).save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def machine(monkeypatch):
    """machine(arch) has such a GPU and every flash library. It returns the list of calls."""
    calls = []

    def attend(name, module, query, key, value, attention_mask, **options):
        calls.append((name, options | {"mask": attention_mask}))
        return query.new_zeros(*query.shape[:3], value.shape[3]).transpose(1, 2), None

    def pretend(arch):
        functions = modeling_utils.AttentionInterface._global_mapping
        for name in [*functions, HUB_KERNEL]:
            monkeypatch.setitem(functions, name, partial(attend, name))
        masks = masking_utils.AttentionMaskInterface._global_mapping
        for name in ("flex_attention", HUB_KERNEL):  # flex compiles its own
            monkeypatch.setitem(masks, name, masks["flash_attention_2"])
        for needs in modeling_flash_attention_utils.FLASH_ATTENTION_COMPATIBILITY_MATRIX.values():
            usable = arch != CPU and arch >= needs.get("cuda_min_major_version", 8)
            monkeypatch.setitem(needs, "general_availability_check", lambda usable=usable: usable)
        monkeypatch.setattr(modeling_utils, "is_kernels_available", lambda: False)
        monkeypatch.setattr(modeling_utils, "lazy_import_flash_attention", lambda *_, **__: None)
        return calls

    return pretend


def settings(model, arch, purpose="prefill"):
    asked = question(model, "transformers", contexts=(256,), stages=(purpose,))
    scenario = next(each for each in asked.plan.scenarios if each.steps)
    return asked.settings(scenario, arch)


def as_printed(found):
    return [(each.name, each.flags, each.refusal, each.is_default) for each in found]


def load(family, folder, flags=""):
    return auto_class(family).from_pretrained(folder, use_kernels=False, **eval(f"dict({flags})"))


def run(model, calls):
    """The implementation that a forward pass uses in both of its layers."""
    calls.clear()
    with torch.no_grad():
        model(torch.tensor([[1, 2, 3]]))
    if not calls:  # eager attention is each model's own function
        return "eager"
    (first, _), (second, _) = calls
    assert first == second
    return first


def outcome(family, folder, flags, calls):
    try:
        return run(load(family, folder, flags), calls)
    except (ValueError, ImportError) as error:
        return error


# What transformers says when it refuses a setting for each of our reasons.
REFUSALS = {
    "it has no softcap": "does not support an attention implementation through torch",
    "it has no sinks": "does not support an attention implementation through torch",
    "it has no chunked attention": "does not support Flash Attention",
    "this model does not support it": "through torch's flex_attention",
    "it needs an NVIDIA GPU": "cannot be used",
    "it needs compute capability 9.0": "cannot be used",
}


@pytest.mark.parametrize(
    ("family", "arch"), [*((family, 9) for family in FAMILIES), ("llama-3", 8), ("llama-3", CPU)]
)
def test_a_setting_takes_effect_or_is_refused_for_our_reason(checkpoint, machine, family, arch):
    folder, calls = checkpoint(family), machine(arch)
    printed = settings(load_model(folder), arch)
    for setting in printed:
        found = outcome(family, folder, setting.flags, calls)
        if not setting.refusal:
            assert found == setting.name
        elif setting.refusal == "it has no sinks" and "flash" in setting.name:
            assert found == HUB_KERNEL  # transformers takes one that has them
        else:
            assert isinstance(found, Exception) and REFUSALS[setting.refusal] in str(found)
    assert [run(load(family, folder), calls)] == [each.name for each in printed if each.is_default]


@pytest.mark.parametrize("purpose", ["prefill", "training"])
def test_a_preset_gets_the_settings_of_its_familys_real_config(checkpoint, purpose):
    for preset in LANGUAGE_MODELS:
        real = load_model(checkpoint(family_of(preset)))
        expected = as_printed(settings(real, 9, purpose))
        assert as_printed(settings(preset, 9, purpose)) == expected, preset


@pytest.mark.parametrize("family", FAMILIES)
def test_settings_without_dropout_are_refused_for_training_with_it(checkpoint, machine, family):
    folder, calls = checkpoint(family), machine(9)
    usable = next(each for each in settings(load_model(folder), 9)[1:] if not each.refusal)
    run(load(family, folder, usable.flags).train(), calls)
    drops = calls[0][1]["dropout"] > 0
    printed = settings(load_model(folder), 9, "training")
    refused = {each.name for each in printed if "dropout" in (each.refusal or "")}
    assert refused == (
        {"flash_attention_3", "flash_attention_4", "flex_attention"} if drops else set()
    )


@pytest.mark.parametrize("model_type", sorted({*_WITHOUT_FLEX, *_TRAINS_WITH_DROPOUT}))
def test_the_families_that_we_name_beside_the_presets(model_type):
    config = transformers.AutoConfig.for_model(model_type)
    names = ("attention_probs_dropout_prob", "attention_dropout", "attn_pdrop")
    drops = any(getattr(config, name, 0) for name in names)
    assert drops == (model_type in _TRAINS_WITH_DROPOUT)
    has_flex = transformers.MODEL_MAPPING[type(config)]._supports_flex_attn
    assert has_flex == (model_type not in _WITHOUT_FLEX)


@pytest.mark.parametrize(
    ("given", "has_mask"),
    [({}, False), ({"attention_mask": [[0, 1, 1]]}, True), ({"position_ids": [[0, 1, 0]]}, True)],
)
def test_sdpa_gets_a_mask_for_padding_and_packing_as_we_say(checkpoint, machine, given, has_mask):
    folder, calls = checkpoint("llama-3"), machine(9)
    tensors = {name: torch.tensor(value) for name, value in given.items()}
    load("llama-3", folder)(torch.tensor([[1, 2, 3]]), use_cache=False, **tensors)
    assert (calls[0][1]["mask"] is not None) == has_mask
    assert "padding_not_timed" in {each.kind for each in question(engine="transformers").caveats}


def test_flex_attention_takes_no_dropout_and_on_a_cpu_no_sinks():
    x, layer = torch.randn(1, 2, 4, 16), torch.nn.Module()
    with pytest.raises(ValueError, match="does not support `dropout`"):
        flex_attention.flex_attention_forward(layer, x, x, x, None, dropout=0.1)
    with pytest.raises(ValueError, match="sinks cannot be run on CPU"):
        flex_attention.flex_attention_forward(layer, x, x, x, None, s_aux=torch.ones(2))
    (flex,) = (each for each in settings("gpt-oss-120b", CPU) if each.name == "flex_attention")
    assert "sinks" in flex.refusal


def test_flash_is_not_timed_on_a_smaller_v_than_transformers_gives_it(monkeypatch):
    from transformers.integrations import flash_attention

    sizes = []
    monkeypatch.setattr(
        flash_attention,
        "_flash_attention_forward",
        lambda query, key, value, *_, **__: sizes.append(value.shape[3]) or value,
    )
    q, v, layer = (
        torch.zeros(1, 2, 4, 192).half(),
        torch.zeros(1, 2, 4, 128).half(),
        torch.nn.Module(),
    )
    layer.config = transformers.LlamaConfig()
    flash_attention.flash_attention_forward(layer, q, q, v, None, is_causal=True)
    assert sizes == [192]
    timed = {each.name for each in settings("deepseek-v3", 9) if each.prefill(None)}
    assert timed == {"sdpa", "flex_attention", "eager"}
