"""The shipped runs answer for the models that the docs list, with no GPU."""

import pytest

from attncore.advice.board import board
from attncore.advice.traffic import MIXES
from attncore.advice.verdict import summary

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
    assert any("could cancel" in summary(entry.advice, entry.pick) for entry in entries)
