"""Steps that were not measured are estimated from a grid, whose times are made up here."""

import json
import random
from dataclasses import replace

import pytest

from attncore.advice.advice import answer
from attncore.advice.calls import Reason
from attncore.advice.survey import for_presets
from attncore.advice.timing import error_of_the_gap
from attncore.backends.cards import Card
from attncore.jobs import advice_run
from attncore.models.presets import PRESETS
from attncore.report.advice_json import advice_json
from attncore.report.text.advice_tables import figures
from attncore.report.text.recommendation import summary
from attncore.traffic.logs import parse_traffic
from attncore.traffic.mixes import MIXES
from benchmarks.estimates import table
from tests.advice.made_up import LLAMA, excluded, measure, measure_grid, question, roofline

LOG = parse_traffic(b"prompt,output,cached\n900,900,0\n7000,900,6000\n30000,900,0\n", "log.csv")


def faster(backend, share):
    return lambda case, name: roofline(case) * (share if name == backend else 1)


def serving(store, **usage):
    return answer(question(**{"traffic": LOG} | usage), store).recommendations[0]


def assert_on_the_roofline(result):
    for step, time in result.times.items():
        true_us = sum(count * roofline(case) for case, count in step.layers.items())
        assert time.us == pytest.approx(true_us, rel=0.02)


def test_a_grid_answers_for_any_traffic_until_its_own_steps_are_measured(store):
    measure_grid(store, question(), faster("attncore", 0.7))
    for traffic in (LOG, MIXES["chat"], MIXES["long-context"], MIXES["agent"]):
        found = serving(store, traffic=traffic)
        assert (found.best.name, found.estimated) == ("ATTNCORE", True)
        assert_on_the_roofline(found.default)
    [exported] = json.loads(advice_json(answer(question(traffic=LOG), store)))["recommendations"]
    assert exported["estimated"] and exported["error"] == serving(store).error < 0.02
    assert exported["measured_steps"] == 0
    on_the_board = {each.question.model.name for each in for_presets("vllm", "agent", store)}
    assert {"llama-3.1-8b", "qwen3-8b"} <= on_the_board and "qwen3-14b" not in on_the_board

    measure(store, question(traffic=LOG), faster("vllm-triton", 0.5))
    found = serving(store)
    assert (found.best.name, found.estimated, found.error) == ("TRITON_ATTN", False, None)


def test_a_few_tokens_after_a_cached_prefix_are_estimated(store):
    measure_grid(store, question())
    found = serving(store, traffic=parse_traffic(b"prompt,output,cached\n3000,100,2970\n", "a.csv"))
    assert found.estimated and any(step.stage != "decode" for step in found.default.times)
    assert_on_the_roofline(found.default)


@pytest.mark.parametrize(("engine", "name"), [("vllm", "ATTNCORE"), ("sglang", "flashinfer")])
def test_a_setting_whose_kernel_depends_on_the_lengths_is_estimated(store, engine, name):
    measure_grid(store, question(engine=engine))
    found = serving(store, engine=engine, traffic=MIXES["chat"])
    assert name in [each.name for each in found.ranked]


@pytest.mark.parametrize(("share", "advised"), [(0.9, "FLASH_ATTN"), (0.5, "TRITON_ATTN")])
def test_a_change_is_advised_only_if_its_gain_exceeds_the_error(store, share, advised):
    def noisy(case, name):
        slower = 1 if name in ("vllm-flash", "vllm-triton") else 3
        noise = random.Random(case.id).uniform(0.75, 1.25)
        return faster("vllm-triton", share)(case, name) * slower * noise

    measure_grid(store, question(), noisy)
    found = serving(store)
    [rival] = [each for each in found.results if each.name == "TRITON_ATTN"]
    assert rival.attention_us / found.default.attention_us == pytest.approx(share)
    assert found.best.name == advised and 0.1 < found.error < 0.5


def test_a_gain_within_the_error_stays_open_when_the_rival_plans_less_too(store):
    def noisy(case, name):
        share = {"vllm-flash": 1, "vllm-triton": 0.92}.get(name, 3)
        us = roofline(case) * share * random.Random(case.id).uniform(0.75, 1.25)
        return {"device_us": us, "plan_us": 10**5 if name == "vllm-flash" else None}

    measure_grid(store, question(), noisy)
    found = serving(store)
    assert found.keeps_default and "TRITON_ATTN" not in found.tied_with
    assert "TRITON_ATTN may be faster: it takes 8.0% less, but that is within" in summary(found)


def test_the_error_of_an_estimate_that_two_settings_share_hides_no_gain(store):
    def uncertain_prefills(case, name):
        noise = random.Random(case.id).uniform(0.3, 1.7) if case.workload == "paged" else 1
        share = {"vllm-flash": 1, "attncore": 0.7}.get(name, 3)
        return roofline(case) * share * noise

    measure_grid(store, question(), uncertain_prefills)
    long_prompts = parse_traffic(b"prompt,output\n30000,200\n", "log.csv")
    found = serving(store, traffic=long_prompts, decode_batches=(8,))
    assert found.best.name == "ATTNCORE" and 1 - 1 / found.gain < found.error
    assert error_of_the_gap(found.best, found.default) < 0.01
    assert "Without the steps that both run alike, it is" in summary(found)


def test_a_shared_estimate_cancels_only_as_far_as_both_settings_use_it(store):
    def uncertain_default(case, name):
        is_uncertain = name == "vllm-flash" and case.workload == "decode"
        return roofline(case) * (random.Random(case.id).uniform(0.5, 1.5) if is_uncertain else 1)

    measure_grid(store, question(), uncertain_default)
    found = serving(store, traffic=MIXES["chat"], decode_batches=(8,))
    [ours] = [each for each in found.results if each.name == "ATTNCORE"]
    assert found.default.errors_us.keys() <= ours.errors_us.keys()
    assert error_of_the_gap(ours, found.default) > 0.9 * found.default.error


def test_a_measured_step_is_not_called_an_estimate(store):
    measure_grid(store, question(), faster("attncore", 0.7))
    measure(store, question(decode_batches=(8,), stages=("decode",)), faster("attncore", 0.7))
    found = serving(store, traffic=MIXES["chat"], decode_batches=(8,))
    *_, by_step = figures(found)
    assert [row[-1].startswith("est.") for row in by_step.cells] == [False, False, True]
    assert "Some times are estimated." in summary(found)


def test_another_engines_grid_and_results_do_not_hide_that_the_default_has_no_time(store):
    measure_grid(store, question())
    measure(store, question())
    advice = answer(question(engine="sglang"), store)
    assert not advice.has_grid and len(advice.unmeasured) == len(advice.choices)


def test_planning_is_estimated_too_and_can_cancel_a_gain(store):
    def planned(case, name):
        us = faster("vllm-triton", 0.8)(case, name)
        return {"device_us": us, "plan_us": 10**6 if name == "vllm-triton" else None}

    measure_grid(store, question(), planned)
    found = serving(store)
    assert found.keeps_default
    assert [each.name for each in found.results if each.cancelled_by] == ["TRITON_ATTN"]


def test_nothing_is_estimated_outside_the_grid_or_for_other_layers(store):
    measure_grid(store, question())
    endless = replace(LLAMA, max_context=None)
    beyond = [
        {"model": endless, "traffic": parse_traffic(b"prompt,output\n300000,9\n", "long.csv")},
        {"decode_batches": (512,), "traffic": MIXES["chat"]},
        {"traffic": parse_traffic(b"prompt,output\n20,9\n", "short.csv")},
    ]
    for usage in beyond:
        found = serving(store, **usage)
        assert not found.best and found.default.exclusion.reason == Reason.OUTSIDE_GRID
    unlike = [{"model": "qwen3-14b"}, {"kv_dtype": "fp8"}, {"page_size": 16}, {"dtype": "fp16"}]
    for usage in unlike:
        advice = answer(question(traffic=LOG, **usage), store)
        assert not advice.has_grid and not advice.recommendations[0].best
    assert not serving(store, traffic=MIXES["speculative"]).best


def test_a_backend_is_estimated_only_below_the_lengths_at_which_it_failed(store):
    def wrong_when_long(case, name):
        is_wrong = name == "attncore" and case.kv_len > 100_000
        return "wrong" if is_wrong else faster("attncore", 0.7)(case, name)

    measure_grid(store, question(), wrong_when_long)
    assert serving(store, traffic=MIXES["chat"]).best.name == "ATTNCORE"
    found = serving(store, traffic=MIXES["agent"])
    assert found.keeps_default
    assert excluded(found)["ATTNCORE"].reason in (Reason.INEXACT_ON_GRID, Reason.OUTSIDE_GRID)
    longer = parse_traffic(b"prompt,output\n250000,9\n", "long.csv")
    found = serving(store, traffic=longer, model=replace(LLAMA, max_context=None))
    assert excluded(found)["ATTNCORE"].reason == Reason.INEXACT_ON_GRID


def test_only_a_current_run_of_the_grid_suite_is_a_grid(store):
    measure(store, question(grid=True), lambda case, name: roofline(case))
    measure_grid(store, question(), method_version=0)
    assert not serving(store).best


def test_the_newest_grid_counts_unless_it_does_not_reach_the_step(store):
    measure_grid(store, question(), faster("attncore", 0.7))
    measure_grid(
        store, question(), lambda case, _: "oom" if case.kv_len > 50_000 else roofline(case)
    )
    assert serving(store, traffic=MIXES["chat"], stages=("decode",)).keeps_default
    assert serving(store, traffic=MIXES["agent"], stages=("decode",)).best.name == "ATTNCORE"


def test_a_newer_grid_of_other_backends_leaves_the_older_ones(store):
    measure_grid(store, question(), faster("attncore", 0.7))
    measure_grid(store, question(engine="sglang"))
    measure_grid(store, question(allowed=["flashinfer"]))
    assert serving(store).best.name == "ATTNCORE"


def test_a_default_that_is_kept_against_estimates_says_so(store):
    measure_grid(store, question())
    asked = question(traffic=LOG, allowed=["flashinfer"])
    measure(store, asked, lambda case, name: roofline(case) * (1 if name == "vllm-flash" else 2))
    found = serving(store)
    assert found.keeps_default and found.default.error is None and found.estimated


@pytest.mark.parametrize(("status", "is_replaced"), [("wrong", True), ("timeout", False)])
def test_a_default_is_replaced_only_if_it_was_wrong_on_the_grid(store, status, is_replaced):
    def failing(case, name):
        return status if name == "vllm-flash" and case.kv_len == 8192 else roofline(case)

    measure_grid(store, question(), failing)
    found = serving(store)
    assert bool(found.best) == is_replaced and not found.keeps_default


def test_steps_shorter_than_a_window_belong_to_its_grid(store):
    measure_grid(store, question("gemma-2-27b"))
    assert serving(store, model="gemma-2-27b", traffic=MIXES["chat"]).estimated


def test_another_engines_measurements_of_the_steps_leave_the_estimate(store):
    measure_grid(store, question())
    measure(store, question(engine="sglang", traffic=LOG))
    assert serving(store).estimated


@pytest.mark.parametrize(
    ("model", "engine", "usage"),
    [
        ("deepseek-v3", "vllm", {}),
        ("gpt-oss-120b", "vllm", {"kv_dtype": "fp8"}),
        ("llama-3.3-70b", "sglang", {"traffic": MIXES["speculative"]}),
    ],
)
def test_the_grid_that_is_measured_gives_an_estimate(store, monkeypatch, model, engine, usage):
    here = [Card("Made-up GPU", "GPU-0", "9.0", 140 * 2**30, "580")]
    monkeypatch.setattr("attncore.backends.cards.visible_cards", lambda: here)
    monkeypatch.setattr(advice_run, "visible_cards", lambda: here)
    asked = question(model, engine, **usage)
    suite = advice_run.advice_request(asked, grid=True).suite
    run = measure_grid(store, asked)
    assert run.suite == suite.name
    assert set(run.frame()["case_id"]) == {case.id for case in suite.cases()}
    assert max(case.kv_len for case in suite.cases()) == 2**18
    assert answer(asked, store).recommendations[0].estimated


def test_the_benchmark_sets_estimates_against_the_measured_steps(store):
    asked = question(PRESETS["llama-3.1-8b"], traffic=LOG)
    measure_grid(store, asked, lambda case, name: 1.25 * roofline(case))
    measure(store, asked, faster("vllm-triton", 0.5))
    line = table([asked], store).splitlines()[-1]
    *_, unestimated, median, worst, beyond, lost, _ = line.split("|")
    assert beyond == " 6 of 6 "
    figures = [float(each.strip(" %")) for each in (unestimated, median, worst, lost)]
    assert figures == pytest.approx([0, 25, 150, 100], rel=0.05)
