"""The shipped runs answer for the models that the docs list, with no GPU."""

import pytest

from attncore.advice.advise import advise
from attncore.advice.board import board
from attncore.advice.presets import PRESETS
from attncore.advice.steps import Usage
from attncore.advice.traffic import MIXES
from attncore.advice.verdict import headline, proviso, summary

SERVED = {
    *("llama-3-8b", "llama-3.1-8b", "llama-3.3-70b", "qwen2.5-72b", "qwen3-4b", "qwen3-8b"),
    *("qwen3-235b-a22b", "mistral-7b-v0.3", "deepseek-v3", "gpt-oss-120b", "gemma-3-27b"),
}


@pytest.mark.parametrize("traffic", MIXES)
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_servers_get_a_setting_at_each_models_usual_degree(store, engine, traffic):
    entries = board(engine, traffic, store.list().runs)
    assert {entry.advice.question.model.name for entry in entries} == SERVED
    assert all(entry.pick.gain >= 1 for entry in entries)


def test_a_gain_that_planning_could_cancel_says_so(store):
    entries = board("vllm", "chat", store.list().runs)
    for entry in entries:
        best, default = entry.pick.best, entry.pick.default
        warns = "could cancel the gain" in summary(entry.advice, entry.pick)
        if best.total() + best.total("plan_us") > 0.99 * default.total() and best is not default:
            assert warns
        assert not (warns and entry.pick.keeps_default)
        assert warns == ("planning" in (proviso(entry.advice, entry.pick) or ""))
    assert any("could cancel" in summary(entry.advice, entry.pick) for entry in entries)


def test_image_and_video_models_get_a_setting_to_paste(store):
    entries = board("diffusers", "chat", store.list().runs)
    names = {entry.advice.question.model.name for entry in entries}
    assert names == {"flux", "wan2.1-1.3b", "wan2.1-14b", "wan2.2-14b"}
    assert all("set_attention_backend" in entry.pick.best.setting.text for entry in entries)


def test_sdpa_ran_cudnn_even_beside_vllm(store):
    """Importing vLLM switches cuDNN off in SDPA, which would overstate every gain over it."""
    for run in store.list().runs:
        if {"sdpa", "vllm-flash"} <= set(run.backends):
            rows = run.frame().query("backend == 'sdpa' and workload == 'dense'")
            assert len(rows)
            assert all("cudnn" in " ".join(kernels) for kernels in rows["kernels"])


def test_advice_to_keep_sdpa_says_what_a_new_length_costs(store):
    advice = advise(PRESETS["llama-3.1-8b"], Usage(engine="transformers"), store.list().runs)
    said = {pick.mix.purpose: summary(advice, pick) for pick in advice.picks()}
    assert "first call at each new length took 60.2 ms or more" in said["generation"]
    assert headline(advice, advice.picks()[-1]) == "Keep the default, sdpa, if lengths repeat"
    assert "first call" not in said["training"]  # where it advises another setting


def test_the_board_keeps_the_warnings_that_could_overturn_a_row(store):
    entries = board("transformers", "chat", store.list().runs)
    assert {(each.pick.mix.purpose, proviso(each.advice, each.pick)) for each in entries} == {
        ("training", "if the GPU is kept busy"),
        ("prefill", "if the GPU is kept busy"),
        ("generation", "if lengths repeat"),
    }
