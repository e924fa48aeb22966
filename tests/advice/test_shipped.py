"""The shipped runs answer for the models that the docs list, with no GPU."""

import pytest

from attncore.advice.board import board
from attncore.advice.traffic import MIXES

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
