"""vLLM's settings, and the backends that time them."""

from dataclasses import replace

import pytest

from attncore.advice.advice import answer
from attncore.advice.calls import Reason
from attncore.backends.choice import choose_backend
from attncore.cases.build import make_case
from attncore.report.advice_json import advice_json
from attncore.traffic.mixes import MIXES
from tests.advice.made_up import (
    LLAMA,
    SIZES,
    XQA,
    advise,
    caveats,
    config,
    excluded,
    measure,
    question,
    recommend,
    routes,
    settings,
)

CACHES = ("auto", "fp8")
FLASH_4 = "vllm-flash:version=4"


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


def test_a_setting_that_loses_cuda_graphs_is_not_advised_however_fast(store):
    asked = question(traffic=MIXES["speculative"])
    advice = advise(store, asked, lambda case, name: name == "flashinfer" and 10)
    [found] = advice.recommendations
    assert found.keeps_default
    assert excluded(found)["FLASHINFER, without TensorRT-LLM"].reason == Reason.HARMFUL
    assert "use_trtllm_attention" not in advice_json(advice)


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
