"""Advice for an engine, on made-up times."""

import json
from dataclasses import replace

import pytest

from attncore.advice import text
from attncore.advice.advise import advise
from attncore.advice.captured import Captured
from attncore.advice.config import parse_config
from attncore.advice.export import to_data
from attncore.advice.measured import advice_elsewhere, measured_presets
from attncore.advice.presets import PRESETS
from attncore.advice.question import ask
from attncore.advice.steps import Usage
from attncore.advice.traffic import MIXES
from attncore.backends.choice import choose_backend
from attncore.cases.build import make_case
from attncore.errors import InputError
from tests.made_up_runs import save, together

LLAMA = PRESETS["llama-3.1-8b"]
VLLM, SGLANG = Usage(engine="vllm"), Usage(engine="sglang")
XQA = "flashinfer:backend=xqa"


def measure(store, model, usage, time_of=lambda case, backend: None, capability="9.0"):
    """Saves what `--measure` would. A result takes 100 µs, unless `time_of` says otherwise."""

    def result(case, backend):
        refused = choose_backend(backend).refusal(case, int(float(capability)))
        return "unsupported" if refused else time_of(case, backend) or 100

    needs = ask(model, usage).needs
    rows = [
        together(case, {name: result(case, name) for name in names}, capability=capability)
        for case, names in needs.items()
    ]
    return [save(store, *rows)]


def recommend(store, model, usage, *more, **options):
    data = to_data(advise(model, usage, measure(store, model, usage, *more, **options)))
    return json.loads(json.dumps(data, allow_nan=False))["recommendations"][0], data


def left_out(pick):
    return {each["name"]: each["left_out"] for each in pick["settings"] if each["left_out"]}


@pytest.mark.parametrize(
    ("model", "usage", "defaults"),
    [
        ("llama-3.1-8b", VLLM, "FLASH_ATTN FLASH_ATTN FLASHINFER FLASH_ATTN"),
        (
            "llama-3.1-8b",
            replace(VLLM, kv_dtype="fp8"),
            "FLASHINFER FLASH_ATTN FLASHINFER FLASHINFER",
        ),
        ("gpt-oss-120b", VLLM, "TRITON_ATTN FLASH_ATTN FLASHINFER FLASHINFER"),
        ("deepseek-v3", VLLM, "TRITON_MLA FLASH_ATTN_MLA FLASHINFER_MLA TRITON_MLA"),
        (
            "deepseek-v3",
            replace(VLLM, kv_dtype="fp8"),
            "TRITON_MLA FLASHMLA FLASHINFER_MLA TRITON_MLA",
        ),
        ("llama-3.1-8b", SGLANG, "flashinfer fa3 trtllm_mha flashinfer"),
        ("gpt-oss-120b", SGLANG, "triton fa3 trtllm_mha triton"),
        ("gemma-4-26b", SGLANG, "triton triton trtllm_mha triton"),
        ("llama-4-scout", SGLANG, "triton fa3 trtllm_mha triton"),
        ("deepseek-v3", SGLANG, "triton fa3 trtllm_mla triton"),
        ("llama-3.1-8b", Usage(engine="transformers"), "sdpa sdpa sdpa sdpa"),
        ("gpt-oss-120b", Usage(engine="transformers"), "eager eager eager eager"),
        ("flux", Usage(engine="diffusers"), "native native native native"),
    ],
)
def test_defaults_on_ampere_hopper_and_both_blackwells(model, usage, defaults):
    question = ask(PRESETS[model], usage)
    assert [question.engine_settings(n)[0].name for n in (8, 9, 10, 12)] == defaults.split()


def test_a_model_keeps_its_limits_on_contexts_that_its_chunks_hold():
    question = ask(PRESETS["llama-4-scout"], Usage(engine="transformers"))
    assert all(each.refusal for each in question.engine_settings(9) if "flash" in each.name)


def test_a_tie_keeps_the_default(store):
    pick, _ = recommend(store, LLAMA, VLLM, lambda case, name: name == "vllm-triton" and 99)
    assert (pick["headline"], pick["gain"]) == ("Keep the default, FLASH_ATTN", 1)
    assert pick["setting"] == "--attention-backend FLASH_ATTN" and "ties" in pick["summary"]


def test_vllms_flashinfer_is_xqa_for_decodes_and_another_call_for_the_chunk(store):
    def time_of(case, backend):
        return {XQA: 20, "flashinfer": 50 if case.batch == 1 else 1000}.get(backend)

    pick, data = recommend(store, LLAMA, VLLM, time_of)
    assert (pick["setting"], pick["default"]) == ("--attention-backend FLASHINFER", "FLASH_ATTN")
    assert [step["recommended_us"] for step in pick["step_times"]] == [32 * 20, 32 * 20, 32 * 70]
    mixed = pick["step_times"][-1]["share"]
    assert pick["gain"] == pytest.approx(100 / (20 + 50 * mixed))
    assert "vLLM 0.35.0" in " ".join(data["cautions"]) and "throughput" in " ".join(
        data["cautions"]
    )


def test_sglang_changes_only_the_stage_that_gains(store):
    def time_of(case, backend):
        return {XQA: 50, "flash4": 99.9}.get(backend)

    pick, data = recommend(store, LLAMA, SGLANG, time_of)
    assert pick["setting"] == (
        "--prefill-attention-backend fa3 --decode-attention-backend trtllm_mha --page-size 16"
    )
    assert "vLLM's build of FlashAttention 3 stands in for SGLang's." in data["cautions"]


def test_speculative_steps_go_to_the_backend_that_was_timed(store):
    usage = replace(SGLANG, traffic=MIXES["speculative"])
    pick, _ = recommend(
        store, LLAMA, usage, lambda case, name: name == "sglang" and (10 if case.batch > 1 else 900)
    )
    assert (
        "--decode-attention-backend triton --speculative-attention-mode decode" in pick["setting"]
    )
    assert "not timed" in left_out(pick)["fa3 for prefill, trtllm_mha for decode"]


def test_a_kernel_that_the_engine_refuses_is_not_advised_however_fast(store):
    model = PRESETS["gpt-oss-120b"]
    runs = measure(store, model, Usage(traffic=MIXES["chat"]), lambda c, n: n == "flashinfer" and 1)
    runs += measure(store, model, SGLANG, lambda case, name: name == "flashinfer" and 1)
    pick = to_data(advise(model, SGLANG, runs))["recommendations"][0]
    assert pick["keep_default"] and "no sinks" in left_out(pick)["flashinfer"]


def test_mla_has_pages_of_64_and_a_prefill_of_its_own(store):
    usage = replace(VLLM, tensor_parallel=8)
    pick, data = recommend(
        store, PRESETS["deepseek-v3"], usage, lambda c, n: n == "flashmla" and 50
    )
    assert pick["setting"] == "--attention-backend FLASHMLA --block-size 64"
    assert [step["recommended_us"] for step in pick["step_times"]] == [61 * 50, 61 * 50, 61 * 150]
    assert all(choice["snippet"] for choice in data["choices"])


def test_an_fp8_cache_follows_the_config_and_ranks_approximate_kernels(store):
    rounded = {"status": "approximate", "device_us": 50, "rel_error": 0.036}
    model = replace(LLAMA, kv_dtype="fp8")
    pick, data = recommend(store, model, VLLM, lambda case, name: name == "vllm-triton" and rounded)
    assert pick["setting"] == "--attention-backend TRITON_ATTN --kv-cache-dtype fp8"
    assert "up to 3.6%" in " ".join(data["cautions"])
    assert not any(case.kv_dtype for case in ask(model, replace(VLLM, kv_dtype="auto")).needs)


def test_a_setting_that_is_wrong_on_one_step_is_left_out(store):
    def time_of(case, backend):
        return backend == "vllm-triton" and ("wrong" if case.batch == 16 else 1)

    pick, _ = recommend(store, LLAMA, VLLM, time_of)
    assert pick["keep_default"] and "wrong on decode, batch 16" in left_out(pick)["TRITON_ATTN"]


@pytest.mark.parametrize(("status", "advised"), [("wrong", True), ("crashed", False)])
def test_a_default_with_no_time_is_replaced_only_if_it_is_wrong(store, status, advised):
    pick, _ = recommend(store, LLAMA, VLLM, lambda case, name: name == "vllm-flash" and status)
    assert (bool(pick["setting"]), pick["gain"]) == (advised, None) and status in pick["summary"]


def test_nothing_is_advised_against_a_default_that_cannot_be_timed(store):
    pick, _ = recommend(store, LLAMA, VLLM, capability="10.0")
    assert (pick["setting"], pick["default"]) == (None, "FLASHINFER")
    assert "cannot time" in pick["summary"]


def test_a_stand_in_replaces_a_missing_library_and_not_a_wrong_one(store):
    def asked(flash3):
        times = {"flash3": flash3, "vllm-flash": 50}
        return recommend(
            store, PRESETS["flux"], Usage(engine="diffusers"), lambda c, n: times.get(n)
        )

    pick, data = asked("unavailable")
    assert pick["setting"] == 'pipe.transformer.set_attention_backend("_flash_3_hub")'
    assert pick["purpose"] == "denoising" and "stands in" in " ".join(data["cautions"])
    assert asked("wrong")[0]["keep_default"]


def test_a_gain_that_the_host_would_eat_says_so(store):
    slow_to_call = {"device_us": 50, "call_us": 300, "call_low_us": 299, "call_high_us": 301}
    usage = Usage(engine="transformers")
    _, data = recommend(store, LLAMA, usage, lambda case, name: name == "flash4" and slow_to_call)
    training, _, generation = data["recommendations"]
    assert training["setting"] == 'attn_implementation="flash_attention_4"'
    assert "only while the GPU is kept busy" in training["summary"]
    assert generation["keep_default"]
    assert not any(choice["page_size"] for choice in data["choices"])


def test_generation_reads_a_contiguous_cache_that_holds_only_the_window():
    usage = Usage(engine="transformers", contexts=(4096,), batches=(1,), stages=("decode",))
    [step] = ask(PRESETS["gemma-3-12b"], usage).steps
    layers = {(case.workload, case.kv_len, case.window): n for case, n in step.layers.items()}
    assert layers == {("dense", 4096, None): 8, ("dense", 1024, None): 40}


def test_a_captured_program_is_weighed_by_its_calls(store):
    shape = {"heads": 4, "head_dim": 64, "dtype": "bf16"}
    long = make_case(shape | {"seq_len": 4096, "causal": True})
    decode = make_case(shape | {"seq_len": 1, "kv_len": 128})
    through = {"transformers:flash_attention_2": 40}
    program = Captured("train", {long: 30, decode: 10}, (), 0.4, "Made-up GPU", through)

    def time_of(case, backend):
        return backend == "flash4" and (200 if case.kv_len == 128 else 40)

    pick, data = recommend(store, program, Usage(), time_of)
    assert (data["engine"], pick["default"]) == ("transformers", "flash_attention_2")
    assert pick["setting"] == 'attn_implementation="flash_attention_4"'
    assert (pick["gain"], pick["gpu_time_saved"]) == pytest.approx((4000 / 3200, 0.08))
    assert "3.20 ms against 4.00 ms" in pick["summary"]


def test_with_no_engine_serving_rests_on_chat_where_that_was_measured(store):
    def time_of(case, backend):
        is_traffic = case.ragged or case.workload == "paged"
        return backend == ("flash4" if is_traffic else "flashinfer") and 10

    pick, data = recommend(store, LLAMA, Usage(), time_of)
    assert (pick["backend"], pick["setting"], data["traffic"]["name"]) == ("flash4", None, "chat")
    assert len(data["choices"]) == 12
    pick, data = recommend(store, LLAMA, Usage(batches=(1,)), time_of)
    assert (pick["backend"], data["traffic"]) == ("flashinfer", None)


@pytest.mark.parametrize(
    ("config", "noted"),
    [
        ({"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}}, True),
        ({"model_type": "gemma3_text"}, False),
        ({"model_type": "gemma4_text", "use_bidirectional_attention": "vision"}, True),
    ],
)
def test_a_model_that_masks_images_is_advised_on_for_text_alone(config, noted):
    sizes = {"num_hidden_layers": 6, "num_attention_heads": 8}
    model = parse_config(json.dumps(config | sizes).encode(), "config.json")
    notes = to_data(advise(model, VLLM, []))["notes"]
    assert any("--language-model-only" in note for note in notes) == noted


def test_what_was_not_measured_points_to_what_was(store):
    model = PRESETS["llama-3.3-70b"]
    runs = [
        *measure(store, model, replace(VLLM, tensor_parallel=4)),
        *measure(store, model, replace(VLLM, tensor_parallel=4, traffic=MIXES["long-context"])),
    ]
    advice = advise(model, VLLM, runs)
    elsewhere = advice_elsewhere(advice, runs)
    data = to_data(advice, elsewhere=elsewhere)
    assert data["recommendations"][0]["setting"] is None
    assert "usual tensor-parallel degree is 4" in text.about(advice)
    assert text.pointers(elsewhere) == [
        "--tp 4 --engine vllm --traffic chat  # or long-context",
        "--tp 4",
    ]
    assert not advice_elsewhere(advise(model, replace(VLLM, tensor_parallel=4), runs), runs)
    no_engine = advise(model, Usage(4), runs)
    assert not text.rows_table(no_engine, to_data(no_engine)).rows
    assert text.gap(no_engine).startswith("The traffic was measured on Made-up GPU, but not 12")
    presets = measured_presets(advise(PRESETS["gemma-4-26b"], VLLM, runs), runs)
    assert "llama-3.3-70b (on 4 GPUs), qwen2.5-72b (on 4 GPUs)." in text.other_models(presets)


@pytest.mark.parametrize(
    ("model", "usage", "message"),
    [
        (LLAMA, Usage(engine="vlm"), "did you mean 'vllm'"),
        (LLAMA, Usage(engine="diffusers"), "choose vllm or sglang or transformers"),
        (PRESETS["flux"], VLLM, "choose diffusers"),
        (PRESETS["flux"], Usage(traffic=MIXES["chat"]), "no KV cache"),
        (PRESETS["flux"], Usage(kv_dtype="fp8"), "no KV cache"),
        (LLAMA, replace(VLLM, stages=("training",)), "does not train"),
        (LLAMA, replace(VLLM, kv_dtype="int4"), "kv_dtype"),
        (LLAMA, replace(VLLM, traffic=MIXES["chat"], contexts=(9,)), "one of the two"),
        (LLAMA, Usage(engine="transformers", traffic=MIXES["chat"]), "describes a server"),
        (Captured("train", {}), Usage(tensor_parallel=2), "has its own cases"),
    ],
)
def test_refusals(model, usage, message):
    with pytest.raises(InputError, match=message):
        ask(model, usage)


def test_an_allowed_backend_must_be_one_that_the_engine_offers():
    with pytest.raises(InputError, match="vLLM does not offer attncore"):
        ask(LLAMA, VLLM, ["attncore"])
    names = [each.name for each in ask(LLAMA, VLLM, ["vllm-triton"]).engine_settings(9)]
    assert names == ["FLASH_ATTN", "TRITON_ATTN"]
