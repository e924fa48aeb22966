"""What a run for a question of the advisor measures, and against which baseline."""

import pytest

import attncore
from attncore.advice.question import ask
from attncore.backends.cards import Card
from attncore.jobs import advice_run
from attncore.models.presets import PRESETS
from attncore.traffic.usage import Usage
from tests.advice.made_up import question


@pytest.mark.parametrize(
    ("options", "message"),
    [({"engine": "vllm"}, "what to --measure"), ({"measure": True}, "add --engine vllm")],
)
def test_a_grid_is_measured_and_is_a_servers(options, message):
    with pytest.raises(ValueError, match=message):
        attncore.advise("llama-3.1-8b", grid=True, **options)


def test_only_the_kernels_of_this_cards_settings_are_measured(monkeypatch):
    card = Card("NVIDIA H200", "GPU-made-up", "9.0", 140 * 2**30, "580")
    monkeypatch.setattr(advice_run, "visible_cards", lambda: [card])
    monkeypatch.setattr(advice_run, "local_arch", lambda: card.arch)
    suite = advice_run.advice_request(question(kv_dtype="fp8"), grid=True).suite
    names = {name for sweep in suite.sweeps for name in sweep.backends}
    assert "flashinfer:backend=fa3" in names and "flashinfer" not in names


@pytest.mark.parametrize(
    ("model", "engine", "cache", "baseline"),
    [
        ("llama-3.1-8b", "vllm", None, "vllm-flash"),
        ("llama-3.1-8b", "vllm", "fp8", "vllm-flash:version=4"),
        ("gemma-4-26b", "vllm", None, "vllm-flash:version=4"),
        ("deepseek-v3", "vllm", "fp8", "flashmla"),
        ("llama-3.1-8b", "sglang", "fp8", "vllm-flash:server=sglang,token_pages=true"),
        ("llama-3.1-8b", "transformers", None, "sdpa"),
    ],
)
def test_a_run_for_advice_is_set_against_the_engines_default(
    monkeypatch, model, engine, cache, baseline
):
    monkeypatch.setattr(advice_run, "local_arch", lambda: 9)
    asked = ask(PRESETS[model], engine, Usage(kv_dtype=cache))
    assert advice_run.advice_request(asked).suite.baseline == baseline
