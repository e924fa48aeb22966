"""Keep the default, unless a gain survives every known cost."""

import pytest

from attncore.advice.advice import answer
from attncore.advice.calls import Reason
from attncore.advice.timing import Cost
from attncore.cases.build import make_case
from attncore.models.captured import Captured
from attncore.report.board import board_table
from attncore.report.text.recommendation import summary
from attncore.traffic.mixes import MIXES
from tests.advice.made_up import advise, caveats, excluded, measure, question, recommend


def only(backend, result):
    return lambda case, name: name == backend and result


def cancelled(recommendation):
    return {each.name: each.cancelled_by for each in recommendation.results if each.cancelled_by}


@pytest.mark.parametrize(("time_us", "best"), [(99, "FLASH_ATTN"), (97, "TRITON_ATTN")])
def test_a_tie_keeps_the_default(store, time_us, best):
    found = recommend(store, question(), only("vllm-triton", time_us))
    assert found.setting == f"--attention-backend {best}"
    assert ("TRITON_ATTN" in found.tied_with) == found.keeps_default


def test_a_setting_that_only_planning_makes_level_is_named_as_a_tie(store):
    results = {"attncore": 50, "vllm-triton": {"device_us": 45, "plan_us": 5 * 32}}
    found = recommend(store, question(stages=("decode",)), lambda case, name: results.get(name))
    assert {found.best.name, *found.tied_with} == {"ATTNCORE", "TRITON_ATTN"}


@pytest.mark.parametrize(
    ("model", "backend", "version", "is_said"),
    [
        ("llama-3.1-8b", "vllm-triton", "1", True),
        ("llama-3.1-8b", "vllm-triton", "0", False),
        ("llama-3.1-8b", "attncore", "1", False),
        ("llama-3.3-70b", "vllm-triton", "1", False),
    ],
)
def test_an_advised_kernel_that_was_wrong_on_other_lengths_is_named(
    store, model, backend, version, is_said
):
    longer = question(model, traffic=MIXES["long-context"])
    measure(store, longer, only(backend, "wrong"), backend_version=version)
    advice = advise(store, question(), only("vllm-triton", 50), backend_version="1")
    assert advice.recommendations[0].best.name == "TRITON_ATTN"
    assert ("wrong_elsewhere" in caveats(advice)) == is_said
    assert ("wrong on other lengths" in board_table(advice.recommendations)) == is_said


@pytest.mark.parametrize(
    ("backend", "best"), [("attncore", "TRITON_ATTN"), ("vllm-triton", "ATTNCORE")]
)
def test_a_kernel_that_was_wrong_on_other_lengths_loses_a_tie(store, backend, best):
    measure(store, question(traffic=MIXES["long-context"]), only(backend, "wrong"))
    times = {"attncore": 50, "vllm-triton": 50}
    assert recommend(store, question(), lambda case, name: times.get(name)).best.name == best


def test_a_gain_within_the_noise_keeps_the_default(store):
    noisy = {"device_us": 90, "device_low_us": 70, "device_high_us": 110}
    assert recommend(store, question(), only("vllm-triton", noisy)).keeps_default


@pytest.mark.parametrize(("plan_us", "survives"), [(200, True), (300, False)])
def test_planning_is_counted(store, plan_us, survives):
    """32 layers save 320 µs of 3,200."""
    found = recommend(store, question(), only("vllm-triton", {"device_us": 90, "plan_us": plan_us}))
    assert found.keeps_default != survives
    assert cancelled(found) == ({} if survives else {"TRITON_ATTN": Cost.PLANNING})


@pytest.mark.parametrize(("plan_us", "is_said"), [(1, False), (320, True)])
def test_planning_gets_a_sentence_only_where_it_changes_the_gain(store, plan_us, is_said):
    planned = {"device_us": 50, "plan_us": plan_us}
    said = summary(recommend(store, question(), only("vllm-triton", planned)))
    assert "50% less time" in said and ("plan each step, that is 40% less" in said) == is_said
    assert ("plan each step" in said) == is_said


def test_less_planning_alone_is_no_gain(store):
    planning = {"device_us": 100, "plan_us": 900}
    assert recommend(store, question(), only("vllm-flash", planning)).keeps_default


def test_our_backend_in_vllm_pays_for_the_planning_of_the_default(store):
    times = {"vllm-flash": {"device_us": 100, "plan_us": 30}, "attncore": 50}
    found = recommend(store, question(), lambda case, name: times.get(name))
    assert found.best.name == "ATTNCORE"
    assert found.best.cost_us(Cost.PLANNING) == pytest.approx(30)


def test_our_backend_in_vllm_is_no_rival_without_cuda_graphs(store):
    assert excluded(recommend(store, question(eager=True)))["ATTNCORE"].reason == Reason.HARMFUL


def test_a_gain_that_is_cancelled_gives_way_to_a_smaller_one_that_survives(store):
    times = {"flash4": {"device_us": 50, "call_us": 300}, "flash2": 80}
    found = recommend(store, question(engine="transformers"), lambda case, name: times.get(name))
    assert (found.scenario.purpose, found.best.name) == ("training", "flash_attention_2")
    assert cancelled(found) == {"flash_attention_4": Cost.LAUNCHES}


def test_cuda_graphs_hide_a_servers_launches(store):
    slow_to_call = only("vllm-triton", {"device_us": 50, "call_us": 300})
    assert recommend(store, question(), slow_to_call).best.name == "TRITON_ATTN"


def test_a_first_call_at_every_token_is_part_of_the_time_of_generation(store):
    building = {"device_us": 50, "setup_ms": 60.05}
    advice = advise(store, question(engine="transformers"), only("sdpa", building))
    training, prefill, generation = advice.recommendations
    assert training.keeps_default and prefill.keeps_default and not generation.keeps_default
    assert generation.default.attention_us == pytest.approx(32 * 50 + 60_000)


def test_first_calls_cancel_a_gain_where_lengths_vary(store):
    building = only("sdpa-cudnn", {"device_us": 50, "setup_ms": 60})
    training = recommend(store, question(engine="pytorch", stages=("training",)), building)
    assert training.keeps_default and cancelled(training) == {"sdpa-cudnn": Cost.FIRST_CALLS}
    assert recommend(store, question("flux", "diffusers"), building).best.name == "_native_cudnn"


def test_a_setting_that_is_wrong_on_one_step_is_left_out(store):
    def time_of(case, backend):
        return backend == "vllm-triton" and ("wrong" if case.batch == 16 else 1)

    found = recommend(store, question(), time_of)
    why = excluded(found)["TRITON_ATTN"]
    assert found.keeps_default and (why.reason, why.step.batch) == ("wrong", 16)


@pytest.mark.parametrize(("status", "advised"), [("wrong", True), ("crashed", False)])
def test_a_default_with_no_time_is_replaced_only_if_it_is_wrong(store, status, advised):
    found = recommend(store, question(), only("vllm-flash", status))
    assert (bool(found.setting), found.gain) == (advised, None)


def test_nothing_is_advised_against_a_default_that_cannot_be_timed(store):
    found = recommend(store, question(), capability="10.0")
    assert (found.best, found.default.exclusion.reason) == (None, Reason.NOT_TIMEABLE)


def test_serving_has_one_rule_whether_or_not_its_stages_are_named(store):
    def time_of(case, backend):
        is_traffic = case.ragged or case.workload == "paged"
        return backend == ("flash4" if is_traffic else "flashinfer") and 10

    measure(store, question(engine="pytorch"), time_of)
    for usage in ({}, {"stages": ("prefill", "decode")}, {"traffic": MIXES["chat"]}):
        serving = answer(question(engine="pytorch", **usage), store).recommendations[0]
        assert (serving.best.name, serving.best.attention_us) == ("flash4", pytest.approx(320))
        assert serving.default is None and serving.setting is None


def test_a_captured_program_is_weighed_by_its_calls(store):
    shape = {"heads": 4, "head_dim": 64, "dtype": "bf16"}
    long = make_case(shape | {"seq_len": 4096, "causal": True})
    decode = make_case(shape | {"seq_len": 1, "kv_len": 128})
    through = {"transformers:flash_attention_2": 40}
    program = Captured("train", {long: 30, decode: 10}, (), 0.4, "Made-up GPU", through)

    def time_of(case, backend):
        return backend == "flash4" and (200 if case.kv_len == 128 else 40)

    advice = advise(store, question(program, None), time_of)
    [found] = advice.recommendations
    assert (advice.question.engine.name, found.default.name) == (
        "transformers",
        "flash_attention_2",
    )
    assert found.setting == 'attn_implementation="flash_attention_4"'
    assert (found.gain, found.gpu_time_saved) == pytest.approx((4000 / 3200, 0.08))


@pytest.mark.parametrize(("phase", "best"), [("fwd", "vllm-flash"), ("fwd_bwd", None)])
def test_vllm_flash_stands_for_a_program_that_called_flash_attn_3(store, phase, best):
    """It has no backward pass, so nothing is known to beat a program that trains."""
    case = make_case({"seq_len": 4096, "heads": 4, "head_dim": 64, "dtype": "bf16", "phase": phase})
    program = Captured("train", {case: 30}, through={"flash3": 30})
    [found] = advise(store, question(program, None)).recommendations
    assert (found.default.name, found.best and found.best.name) == ("vllm-flash", best)


def test_what_was_not_measured_points_to_what_was(store):
    for traffic in ("chat", "long-context"):
        measure(store, question("llama-3.3-70b", traffic=MIXES[traffic]))
    assert not answer(question("llama-3.3-70b"), store).alternatives
    advice = answer(question("llama-3.3-70b", tensor_parallel=2), store)
    found = [each.question for each in advice.alternatives if each.question.engine.name == "vllm"]
    assert [(q.deployment.tensor_parallel, q.deployment.usage.traffic.name) for q in found] == [
        (4, "chat"),
        (4, "long-context"),
    ]
    others = answer(question("gemma-4-26b"), store).alternatives
    assert [each.question.model.name for each in others] == ["llama-3.3-70b", "qwen2.5-72b"]


def test_no_saving_is_claimed_against_a_backend_that_the_program_did_not_use(store):
    case = make_case({"seq_len": 4096, "heads": 4, "head_dim": 64, "dtype": "bf16"})
    program = Captured("train", {case: 30}, (), 0.4, "Made-up GPU", {"flash2": 30})
    asked = question(program, None, allowed=("sdpa", "flash4"))
    [found] = advise(store, asked, lambda _, backend: backend == "flash4" and 50).recommendations
    assert (found.default.name, found.gain, found.gpu_time_saved) == ("sdpa", 2, None)


@pytest.mark.parametrize("faster", [None, "vllm-triton"])
@pytest.mark.parametrize("model", ["gemma-3-27b", "llama-3.1-8b"])
def test_the_board_shows_the_flag_that_switches_images_off(store, model, faster):
    found = recommend(store, question(model), only(faster, 50))
    assert found.keeps_default == (faster is None)
    row = board_table([found])
    for words in ("--language-model-only", "with image inputs off"):
        assert (words in row) == (model == "gemma-3-27b")


@pytest.mark.parametrize(
    ("model", "has_notes"), [("llama-3.1-8b", False), ("llama-3-8b", True), ("qwen3.5-27b", True)]
)
def test_the_board_marks_a_model_whose_figures_have_a_warning(store, model, has_notes):
    """Llama 3 has a context of 8k, and most of Qwen3.5's layers are not timed."""
    found = recommend(store, question(model, traffic=MIXES["long-context"]))
    assert ("see its notes" in board_table([found], link=lambda each: "advisor")) == has_notes
