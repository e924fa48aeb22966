"""What each engine accepts, what it defaults to, and the text that is pasted."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from attncore.advice.advice import answer
from attncore.advice.calls import Reason
from attncore.advice.engines import ENGINES
from attncore.advice.question import GPU_ARCHS
from attncore.advice.timing import Cost
from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.cases.build import make_case
from attncore.errors import InputError
from attncore.jobs import advice_run
from attncore.jobs.cards import Card
from attncore.models.captured import Captured
from attncore.models.config import parse_config
from attncore.report.advice_json import advice_json
from attncore.report.text.advice_tables import figures
from attncore.traffic.mixes import MIXES
from tests.advice.made_up import LLAMA, XQA, advise, caveats, excluded, measure, question, recommend
from tests.made_up_runs import save, together

SIZES = {"num_hidden_layers": 6, "num_attention_heads": 8, "head_dim": 64}
CACHES = ("auto", "fp8")
FLASH_4 = "vllm-flash:version=4"


def config(**keys):
    return parse_config(json.dumps(SIZES | keys).encode(), "config.json")


def settings(asked, arch=9):
    return {each.name: each for each in asked.settings(asked.plan.scenarios[0], arch)}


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


def routes(asked, name, arch=9):
    """The backends that time a setting's decode steps, and those that time only its others."""
    setting, steps = settings(asked, arch)[name], asked.plan.scenarios[0].steps
    steps = [step for step in steps if not step.beside_a_prefill]
    decodes = {n for _, n in setting.needs([step for step in steps if step.stage == "decode"])}
    return decodes, {n for _, n in setting.needs(steps)} - decodes


@pytest.mark.parametrize(
    ("model", "kv_dtype", "name", "decode", "other"),
    [
        ("llama-3.1-8b", None, "FLASH_ATTN", "vllm-flash", None),
        ("llama-3.1-8b", None, "FLASH_ATTN, version 4", FLASH_4, None),
        ("llama-3.1-8b", None, "ATTNCORE", "attncore", None),
        ("gemma-2-9b", None, "ATTNCORE", "attncore", "vllm-flash"),
        ("llama-3.1-8b", "fp8", "FLASH_ATTN", FLASH_4, None),
        ("llama-3.1-8b", "fp8", "FLASH_ATTN, version 3", "vllm-flash", None),
        ("llama-3.1-8b", "fp8", "ATTNCORE", "attncore", None),
        ("llama-3.1-8b", "fp8", "FLASHINFER", XQA, "flashinfer:backend=fa3"),
        ("gemma-2-9b", "fp8", "FLASH_ATTN", "vllm-flash:schedule=false", "vllm-flash"),
        ("gpt-oss-20b", None, "FLASH_ATTN", "vllm-flash:schedule=false", "vllm-flash"),
        ("gemma-4-26b", None, "FLASH_ATTN", FLASH_4, None),
        ("deepseek-v3", "fp8", "FLASHMLA", "flashmla", "vllm-flash"),
    ],
)
def test_vllms_settings_are_timed_as_it_launches_them(model, kv_dtype, name, decode, other):
    asked = question(model, kv_dtype=kv_dtype)
    assert routes(asked, name) == ({decode}, {other} - {None})


@pytest.mark.parametrize(
    ("requests", "prompt", "context", "on_bf16", "on_fp8"),
    [
        (64, 512, 4096, True, True),
        (64, 4096, 4096, True, False),
        (64, 512, 131072, False, False),
        (63, 512, 4096, False, False),
        (64, 64, 4096, False, False),
    ],
)
def test_attncore_takes_a_prefill_that_is_small_beside_many_decodes(
    requests, prompt, context, on_bf16, on_fp8
):
    step = {"workload": "paged", "heads": (32, 8), "head_dim": 128}
    step["lengths"] = [*[4096] * (requests - 1), context]
    step["q_lengths"] = [*[1] * (requests - 1), prompt]
    for cache, is_ours in (({}, on_bf16), ({"kv_dtype": "fp8"}, on_fp8)):
        route = settings(question(**cache))["ATTNCORE"].prefill
        assert (route(make_case(step | cache)) == "attncore") == is_ours


def test_sglang_keeps_its_pages_of_one_token_unless_a_setting_names_others():
    asked, on_pages = question(engine="sglang"), "vllm-flash:server=sglang"
    assert settings(asked)["fa3"].flags == "--attention-backend fa3"
    assert routes(asked, "fa3") == ({f"{on_pages},token_pages=true"}, set())
    assert routes(asked, "fa3, with pages of 64") == ({on_pages}, set())
    assert routes(asked, "fa3 for prefill, trtllm_mha for decode") == ({XQA}, {on_pages})
    named = question(engine="sglang", page_size=16)
    assert routes(named, "fa3") == ({on_pages}, set())
    assert routes(named, "flashinfer")[0] == {"flashinfer:token_pages=true"}


def test_a_page_size_that_was_asked_for_is_spelt_out_and_held_to_each_backend():
    on_blackwell = settings(question("deepseek-v3", page_size=16), 10)
    assert [name for name, each in on_blackwell.items() if not each.refusal] == ["TRITON_MLA"]
    assert on_blackwell["TRITON_MLA"].flags.endswith(" --block-size 16")


def test_sglangs_mla_prefill_reads_the_latent_cache_and_vllms_expands_it():
    for engine, sizes in (("sglang", {576}), ("vllm", {192, 576})):
        assert {case.head_dim for case in question("deepseek-v3", engine).needs} == sizes


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("model", ["llama-3.1-8b", "deepseek-v3", "gemma-4-26b", "gpt-oss-20b"])
def test_every_route_is_a_series_as_rows_spell_it(engine, model):
    asked = [question(model, engine, kv_dtype=c, traffic=MIXES["long-context"]) for c in CACHES]
    names = {name for each in asked for some in each.needs.values() for name in some}
    names |= set(ENGINES[engine].stand_ins)
    assert {choose_backend(name).name for name in names} == names


def test_only_sglangs_advice_says_that_the_engine_was_never_started(store):
    for engine, is_said in (("sglang", True), ("vllm", False)):
        assert ("never_started" in caveats(advise(store, question(engine=engine)))) == is_said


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
    monkeypatch.setattr("attncore.jobs.cards.visible_cards", lambda: here)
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


def test_a_sparse_model_is_advised_on_vllms_sparse_backends(store):
    asked = question("deepseek-v3.2", traffic=MIXES["long-context"])
    advice = advise(store, asked, lambda case, name: "flashmla" in name and 9)
    assert advice.recommendations[0].best.setting.flags.startswith(
        "--attention-backend FLASHMLA_SPARSE"
    )
    assert {case.top_k for case in asked.needs} == {2048} and "indexer_not_timed" in caveats(advice)


def test_only_vllm_prefills_a_short_prompt_of_a_sparse_model_densely():
    def sizes(engine):
        return {
            (case.head_dim, case.top_k)
            for case in question("glm-5", engine, contexts=(2048,)).needs
        }

    assert sizes("vllm") == {(256, None), (576, 2048)} and sizes("sglang") == {(576, 2048)}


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


def test_a_setting_that_loses_cuda_graphs_is_not_advised_however_fast(store):
    asked = question(traffic=MIXES["speculative"])
    advice = advise(store, asked, lambda case, name: name == "flashinfer" and 10)
    [found] = advice.recommendations
    assert found.keeps_default
    assert excluded(found)["FLASHINFER, without TensorRT-LLM"].reason == Reason.HARMFUL
    assert "use_trtllm_attention" not in advice_json(advice)


def test_gemma_3_leaves_sglangs_default_for_the_best_setting_that_keeps_its_cache(store):
    def time_of(case, name):
        return 50 if "server=sglang" in name else "version=4" in name and 60

    found = recommend(store, question("gemma-3-27b", "sglang"), time_of)
    assert (found.best.name, found.gain) == ("fa4", pytest.approx(50 / 60))
    assert not any("fa3" in each.name for each in found.ranked)
    assert not settings(question("gemma-2-9b", "sglang"))["fa3"].harm


def test_transformers_loads_gemma_3_with_the_flash_setting_as_it_is_printed():
    transformers = pytest.importorskip("transformers")
    flags = settings(question("gemma-3-4b", "transformers"))["flash_attention_2"].flags
    loaded = transformers.Gemma3Config(**eval(f"dict({flags})"))
    assert loaded.text_config._attn_implementation == "flash_attention_2"
    assert "flash" not in str(loaded._attn_implementation)
    plain = settings(question("gemma-3-1b", "transformers"))["flash_attention_2"]
    assert plain.flags == 'attn_implementation="flash_attention_2"'


@pytest.mark.parametrize(
    ("architecture", "batch", "kind"),
    [
        *((f"{name}Transformer2DModel", 1, "backend_is_ignored") for name in ("SD3", "PixArt")),
        *(
            (f"{name}Transformer3DModel", 1, "backend_is_ignored")
            for name in ("CogVideoX", "Mochi")
        ),
        *((f"{name}Transformer2DModel", 1, "prompt_mask") for name in ("Chroma", "HunyuanImage")),
        ("LTXVideoTransformer3DModel", 1, "prompt_mask"),
        ("QwenImageTransformer2DModel", 2, "prompt_mask"),
        ("QwenImageTransformer2DModel", 1, None),
        ("FluxTransformer2DModel", 2, None),
    ],
)
def test_diffusers_gets_a_setting_only_where_it_takes_effect(store, architecture, batch, kind):
    asked = question(
        config(_class_name=architecture), "diffusers", contexts=(256,), batches=(batch,)
    )
    advice = advise(store, asked, lambda case, name: name == "flash4" and 10)
    assert bool(advice.recommendations[0].setting) == (kind is None)
    assert kind is None or kind in caveats(advice)


@pytest.mark.parametrize("second", [True, False])
def test_wans_setting_reaches_each_transformer_of_its_pipeline(second):
    chosen = []
    transformer = SimpleNamespace(set_attention_backend=chosen.append)
    pipe = SimpleNamespace(transformer=transformer, transformer_2=transformer if second else None)
    exec(settings(question("wan2.2-14b", "diffusers"))["flash"].flags, {"pipe": pipe})
    assert chosen == ["flash"] * (1 + second)


def test_a_model_keeps_its_limits_on_contexts_that_its_chunks_hold():
    found = settings(question("llama-4-scout", "transformers"))
    assert all(each.refusal for name, each in found.items() if "flash" in name)


def test_vllms_flashinfer_leaves_xqa_for_heads_of_512():
    asked = question("gemma-4-26b")
    setting, steps = settings(asked)["FLASHINFER"], asked.plan.scenarios[0].steps
    needs = list(setting.needs(steps))
    decodes = {(case.head_dim, backend) for case, backend in needs if case.workload == "decode"}
    assert decodes == {(256, XQA), (512, "flashinfer")}
    assert not any(choose_backend(backend).refusal(case, 9) for case, backend in needs)


def test_vllms_flashinfer_is_xqa_for_decodes_and_another_call_for_the_chunk(store):
    def time_of(case, backend):
        return {XQA: 20, "flashinfer": 50 if case.batch == 1 else 1000}.get(backend)

    found = recommend(store, question(), time_of)
    assert (found.setting, found.default.name) == ("--attention-backend FLASHINFER", "FLASH_ATTN")
    assert [time.us for time in found.best.times.values()] == [*[32 * 20] * 3, 32 * 70]
    assert found.gain == pytest.approx(100 / (20 + 50 * found.scenario.steps[-1].weight))


@pytest.mark.parametrize(
    ("model", "batch", "backend"),
    [(LLAMA, 64, "attncore"), (LLAMA, 32, "vllm-flash"), ("qwen3.5-27b", 64, "vllm-flash")],
)
def test_attncore_gains_beside_a_short_prefill_only_if_it_takes_such_a_step(model, batch, backend):
    asked = question(model, decode_batches=(batch,))
    [step] = [each for each in asked.plan.scenarios[0].steps if each.beside_a_prefill]
    assert {name for _, name in settings(asked)["ATTNCORE"].needs([step])} == {backend}


@pytest.mark.parametrize(("stages", "error"), [((), 0.036), (("decode",), 0.002)])
def test_attncores_error_includes_that_of_the_default_which_takes_long_prompts(
    store, stages, error
):
    def result_of(case, name):
        return {"device_us": 50, "rel_error": 0.002 if name == "attncore" else 0.036}

    found = recommend(store, question(kv_dtype="fp8", stages=stages), result_of)
    [ours] = [each for each in found.results if each.name == "ATTNCORE"]
    assert (ours.backends, ours.kernel_error) == (["attncore"], error)


def test_the_other_cache_is_advised_from_the_same_backends(store):
    for cache in CACHES:
        measure(store, question(kv_dtype=cache), lambda case, name: name == "attncore" and 10)
    advice = answer(question(allowed=["flashinfer"]), store)
    assert [cache.best.name for cache in advice.caches] == ["FLASH_ATTN", "FLASH_ATTN"]


@pytest.mark.parametrize(
    ("model", "kind"), [("gemma-4-26b", "images_off"), ("deepseek-v3", "short_mla_prefills")]
)
def test_only_vllms_advice_has_these_notes(store, model, kind):
    assert kind in caveats(answer(question(model), store))
    assert kind not in caveats(answer(question(model, "sglang"), store))
    assert kind not in caveats(answer(question(), store))


def test_sglang_changes_only_the_stage_that_gains(store):
    times = {XQA: 50, FLASH_4: 99.9}
    advice = advise(store, question(engine="sglang"), lambda case, name: times.get(name))
    assert advice.recommendations[0].setting == (
        "--prefill-attention-backend fa3 --decode-attention-backend trtllm_mha --page-size 64"
    )
    assert "stand_in" in caveats(advice)


def test_speculative_steps_go_to_the_backend_that_was_timed(store):
    asked = question(engine="sglang", traffic=MIXES["speculative"])
    found = recommend(store, asked, lambda c, n: n == "sglang" and (10 if c.batch > 1 else 900))
    assert "--decode-attention-backend triton --speculative-attention-mode decode" in found.setting
    assert "fa3 for prefill, trtllm_mha for decode" not in excluded(found)


def test_a_kernel_that_the_engine_refuses_is_not_advised_however_fast(store):
    asked = question("gpt-oss-120b", "sglang")
    asked.needs.update({case: [*names, "flashinfer"] for case, names in asked.needs.items()})
    found = recommend(store, asked, lambda case, name: name == "flashinfer" and 1)
    assert found.keeps_default and excluded(found)["flashinfer"].reason == Reason.REFUSED


def test_mla_has_pages_of_64_and_a_prefill_of_its_own(store):
    found = recommend(store, question("deepseek-v3"), lambda c, n: n == "flashmla" and 50)
    assert found.setting == "--attention-backend FLASHMLA"
    assert [time.us for time in found.best.times.values()] == [*[61 * 50] * 3, 61 * 150]


def test_an_fp8_cache_follows_the_config_and_ranks_approximate_kernels(store):
    rounded = {"status": "approximate", "device_us": 50, "rel_error": 0.036}
    model = replace(LLAMA, kv_dtype="fp8")
    advice = advise(store, question(model), lambda case, name: name == "vllm-triton" and rounded)
    assert (
        advice.recommendations[0].setting == "--attention-backend TRITON_ATTN --kv-cache-dtype fp8"
    )
    assert caveats(advice)["approximate_results"] == {"errors": {"vllm-triton": 0.036}}
    assert not any(case.kv_dtype for case in question(model, kv_dtype="auto").needs)


def test_generation_reads_a_contiguous_cache_that_holds_only_the_window():
    sizes = {"contexts": (4096,), "batches": (1,), "stages": ("decode",)}
    [scenario] = question("gemma-3-12b", "transformers", **sizes).plan.scenarios
    layers = {(c.workload, c.kv_len, c.window): n for c, n in scenario.steps[0].layers.items()}
    assert layers == {("dense", 4096, None): 8, ("dense", 1024, None): 40}


@pytest.mark.parametrize(
    ("keys", "for_text_alone"),
    [
        ({"model_type": "gemma3", "text_config": SIZES | {"model_type": "gemma3_text"}}, True),
        ({"model_type": "gemma3_text"}, False),
        ({"model_type": "gemma4_text", "use_bidirectional_attention": "vision"}, True),
    ],
)
def test_a_model_that_masks_images_is_advised_on_for_text_alone(store, keys, for_text_alone):
    asked = question(config(**keys))
    assert ("text_alone" in caveats(answer(asked, store))) == for_text_alone
    assert ("--language-model-only" in settings(asked)["TRITON_ATTN"].flags) == for_text_alone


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


def test_sglang_cannot_replace_a_checkpoints_fp8_cache_with_fp16():
    asked = question(config(kv_cache_dtype="fp8"), "sglang", kv_dtype="auto", dtype="fp16")
    assert all(each.refusal for each in settings(asked).values())


@pytest.mark.parametrize(
    ("stages", "is_said"), [((), True), (("prefill", "decode"), True), (("prefill",), False)]
)
def test_one_setting_for_inference_is_said_where_both_stages_are_advised(store, stages, is_said):
    advice = advise(store, question(engine="transformers", stages=stages))
    assert ("one_setting_for_inference" in {each.kind for each in advice.caveats}) == is_said
