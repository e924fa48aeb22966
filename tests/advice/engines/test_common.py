"""What holds for every engine: its defaults, its refusals, and the text that is pasted."""

import pytest

from attncore.advice.advice import answer
from attncore.advice.engines import ENGINES
from attncore.advice.question import GPU_ARCHS
from attncore.advice.timing import Cost
from attncore.backends.capabilities import CPU
from attncore.backends.cards import Card
from attncore.backends.choice import choose_backend
from attncore.errors import InputError
from attncore.jobs import advice_run
from attncore.models.captured import Captured
from attncore.report.advice_json import advice_json
from attncore.report.text.advice_tables import figures
from attncore.traffic.mixes import MIXES
from tests.advice.made_up import advise, caveats, config, question, recommend, settings
from tests.made_up_runs import save, together

CACHES = ("auto", "fp8")


@pytest.mark.parametrize(
    ("model", "engine", "kv_dtype", "defaults"),
    [
        ("llama-3.1-8b", "vllm", None, "FLASH_ATTN FLASH_ATTN FLASHINFER FLASH_ATTN"),
        ("llama-3.1-8b", "vllm", "fp8", "FLASHINFER FLASH_ATTN FLASHINFER FLASHINFER"),
        ("gpt-oss-120b", "vllm", None, "TRITON_ATTN FLASH_ATTN FLASHINFER FLASHINFER"),
        ("gemma-4-26b", "vllm", None, "TRITON_ATTN FLASH_ATTN FLASHINFER TRITON_ATTN"),
        ("deepseek-v3", "vllm", None, "TRITON_MLA FLASH_ATTN_MLA FLASHINFER_MLA TRITON_MLA"),
        ("deepseek-v3", "vllm", "fp8", "TRITON_MLA FLASHMLA FLASHINFER_MLA TRITON_MLA"),
        ("llama-3.1-8b", "sglang", None, "flashinfer fa3 trtllm_mha flashinfer"),
        ("qwen3.5-27b", "sglang", None, "flashinfer fa3 triton flashinfer"),
        ("gpt-oss-120b", "sglang", None, "triton fa3 trtllm_mha triton"),
        ("gemma-4-26b", "sglang", None, "triton triton trtllm_mha triton"),
        ("llama-4-scout", "sglang", None, "triton fa3 trtllm_mha triton"),
        ("deepseek-v3", "sglang", None, "triton fa3 trtllm_mla triton"),
        ("llama-3.1-8b", "transformers", None, "sdpa sdpa sdpa sdpa"),
        ("gpt-oss-120b", "transformers", None, "eager eager eager eager"),
        ("flux", "diffusers", None, "native native native native"),
    ],
)
def test_defaults_on_ampere_hopper_and_both_blackwells(model, engine, kv_dtype, defaults):
    asked = question(model, engine, kv_dtype=kv_dtype)
    found = [s.name for n in (8, 9, 10, 12) for s in settings(asked, n).values() if s.is_default]
    assert found == defaults.split()


def test_a_page_size_that_was_asked_for_is_spelt_out_and_held_to_each_backend():
    on_blackwell = settings(question("deepseek-v3", page_size=16), 10)
    assert [name for name, each in on_blackwell.items() if not each.refusal] == ["TRITON_MLA"]
    assert on_blackwell["TRITON_MLA"].flags.endswith(" --block-size 16")


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("model", ["llama-3.1-8b", "deepseek-v3", "gemma-4-26b", "gpt-oss-20b"])
def test_every_route_is_a_series_as_rows_spell_it(engine, model):
    asked = [question(model, engine, kv_dtype=c, traffic=MIXES["long-context"]) for c in CACHES]
    names = {name for each in asked for some in each.needs.values() for name in some}
    names |= set(ENGINES[engine].stand_ins)
    assert {choose_backend(name).name for name in names} == names


@pytest.mark.parametrize(
    ("engine", "card", "gib", "tokens"),
    [
        ("vllm", "NVIDIA A100-SXM4-80GB", 80, 2048),
        ("vllm", "NVIDIA H200", 140, 8192),
        ("sglang", "NVIDIA GeForce RTX 4090", 24, 4096),
    ],
)
def test_prompts_are_cut_as_on_the_card(store, monkeypatch, engine, card, gib, tokens):
    asked = question(engine=engine, traffic=MIXES["long-context"])
    here = [Card(card, "GPU-0", "8.0", gib * 2**30, "580")]
    monkeypatch.setattr("attncore.backends.cards.visible_cards", lambda: here)
    monkeypatch.setattr(advice_run, "visible_cards", lambda: here)
    cases = advice_run.advice_request(asked).suite.cases()
    assert 0.85 * tokens < max(case.seq_len for case in cases) <= tokens

    facts = {"device": card, "capability": "8.0", "device_memory_bytes": gib * 2**30}
    needs = asked.on_card(card, gib * 2**30).needs
    assert set(needs) == set(cases)
    save(store, *(together(case, dict.fromkeys(needs[case], 100), **facts) for case in needs))
    advice = answer(asked, store)
    assert advice.recommendations[0].keeps_default and not advice.unmeasured
    assumed = {each.kind: each.facts for each in advice.question.plan.schedule.assumptions}
    assert assumed["prompt_chunks"] == {"tokens": tokens}
    assert advice.question.subject_id == asked.subject_id


@pytest.mark.parametrize("arch", GPU_ARCHS)
def test_every_setting_has_the_flags_of_its_model_and_cache(arch):
    on_vllm = settings(question("gemma-3-27b", kv_dtype="fp8", page_size=32), arch)
    shared = " --block-size 32 --kv-cache-dtype fp8 --language-model-only"
    assert all(each.flags.endswith(shared) for each in on_vllm.values())
    assert not any("q_quantization" in each.flags for each in on_vllm.values())
    on_sglang = settings(question(engine="sglang", page_size=1), arch)
    assert all(each.flags.endswith(" --page-size 1") for each in on_sglang.values())


@pytest.mark.parametrize(
    ("family", "engine", "why"),
    [
        ("deepseek_v32", "transformers", "top_k_outside_a_server"),
        ("deepseek_v32", "pytorch", "top_k_outside_a_server"),
        ("mistral_large4", "vllm", "top_k_layers"),
    ],
)
def test_other_sparse_questions_get_no_setting(store, family, engine, why):
    latent = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
    model = config(model_type=family, index_topk=2048, v_head_dim=128, **latent)
    advice = advise(store, question(model, engine), lambda case, name: name == "flashmla" and 9)
    assert why in caveats(advice)
    assert not any(each.best or each.results for each in advice.recommendations)
    assert not any(map(advice.question.can_advise_on, GPU_ARCHS))
    assert "--attention-backend" not in advice_json(advice)


@pytest.mark.parametrize(
    ("model", "engine", "archs"),
    [
        ("llama-3.1-8b", "vllm", {8, 9, 12}),
        ("gemma-4-26b", "vllm", {8, 9, 12}),
        ("llama-3.1-8b", "transformers", {8, 9, 10, 12}),
        ("llama-3.1-8b", "pytorch", {CPU, 8, 9, 10, 12}),
    ],
)
def test_where_measuring_can_give_advice(model, engine, archs):
    assert set(filter(question(model, engine).can_advise_on, (CPU, *GPU_ARCHS))) == archs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "vlm"}, "did you mean 'vllm'"),
        ({"engine": "diffusers"}, "choose vllm or sglang or transformers"),
        ({"model": "flux"}, "choose diffusers"),
        ({"model": "flux", "engine": None, "traffic": MIXES["chat"]}, "no KV cache"),
        ({"model": "flux", "engine": None, "kv_dtype": "fp8"}, "no KV cache"),
        ({"stages": ("training",)}, "does not train"),
        ({"kv_dtype": "int4"}, "kv_dtype"),
        ({"traffic": MIXES["chat"], "contexts": (9,)}, "one of the two"),
        ({"engine": "transformers", "traffic": MIXES["chat"]}, "describes a server"),
        ({"model": Captured("train", {}), "engine": None, "tensor_parallel": 2}, "its own cases"),
        ({"allowed": ["sglang"]}, "vLLM does not offer sglang"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        question(**options)


def test_allowed_backends_narrow_the_settings_but_keep_the_default():
    assert list(settings(question(allowed=["vllm-triton"]))) == ["FLASH_ATTN", "TRITON_ATTN"]


def test_planning_is_explained_only_beside_its_column(store):
    """The one setting that plans is left out, so its times are not shown."""
    planning = {"device_us": 100, "plan_us": 50}
    asked = question(traffic=MIXES["speculative"], decode_batches=(4,), stages=("decode",))
    found = recommend(store, asked, lambda case, name: name == "flashinfer" and planning)
    assert any(each.cost_us(Cost.PLANNING) for each in found.results)
    [table] = figures(found)
    assert "planning" not in table.headings and not table.key


@pytest.mark.parametrize(
    ("engine", "dtype", "cache"),
    [("vllm", "bf16", "bfloat16"), ("vllm", "fp16", "float16"), ("sglang", "bf16", "bfloat16")],
)
def test_a_16_bit_cache_is_spelt_out_where_the_checkpoint_asks_for_fp8(engine, dtype, cache):
    model = config(kv_cache_dtype="fp8")
    offered = settings(question(model, engine, kv_dtype="auto", dtype=dtype)).values()
    assert all(each.flags.count(f"--kv-cache-dtype {cache}") == 1 for each in offered)
