"""How a trial starts, drives and ends a pretended vLLM, and when it refuses to."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from attncore.advice.calls import Reason
from attncore.intervals import median_interval
from attncore.paths import child_environment
from attncore.trials import engine_run
from tests.advice.made_up import excluded
from tests.trials.host import CARD, are_gone, wait_until
from tests.trials.verifying import own_trials, try_the_default, verify


def test_a_setting_that_fails_is_a_result_with_the_engines_reason(store, pretend):
    pretend(
        ATTNCORE={"raise": f"CUDA out of memory in {Path.home()}/x/a.py"},
        TRITON_ATTN={"die": "bad PTX"},
    )
    [serving] = verify(store).recommendations
    assert serving.keeps_default and not serving.verified
    assert excluded(serving)["ATTNCORE"].reason == Reason.FAILED_IN_ENGINE
    failed = {
        trial.setting: (trial.status, trial.reason) for trial in own_trials(store) if trial.reason
    }
    assert failed == {
        "ATTNCORE": ("oom", "ValueError: CUDA out of memory in .../a.py"),
        "TRITON_ATTN": ("crashed", "SIGABRT: bad PTX"),
    }
    pretend(ATTNCORE={"step_ms": 5})  # a failure is tried again
    assert verify(store).recommendations[0].best.name == "ATTNCORE"


@pytest.mark.parametrize(("drift", "repeats"), [(1e-5, 3), (1e-4, 8)])
def test_repeats_that_disagree_are_followed_by_more(store, pretend, drift, repeats):
    pretend(FLASH_ATTN={"drift": drift})
    samples = try_the_default(store).tokens_per_s_samples
    assert len(samples) == repeats
    assert median_interval(samples)[1:] == (min(samples), max(samples))  # as the tables say


def test_a_batch_is_halved_until_it_fits_the_cache(store, pretend):
    pretend(FLASH_ATTN={"cache_tokens": 100_000})
    assert try_the_default(store).decode_batches == [16, 32]


def test_a_cached_prefix_is_found_in_the_engines_cache(store, pretend):
    pretend(ATTNCORE={"step_ms": 8}, TRITON_ATTN={"caches_prefixes": False})
    advice = verify(store, traffic="agent")
    [serving] = advice.recommendations
    assert (serving.verified, serving.best.name) == (True, "ATTNCORE")
    assert "found 0 tokens cached" in excluded(serving)["TRITON_ATTN"].detail
    # The steps are those of the trial's card, of which there is no run that gives its memory.
    sizes = {len(batch.decodes) for batch in advice.question.plan.schedule.batches}
    assert sorted(sizes) == serving.best.verified.decode_batches == [1, 4]


def test_an_engine_that_hangs_is_a_result_and_is_ended(store, pretend, monkeypatch, tmp_path):
    pids, receive = tmp_path / "pids", engine_run.WorkerProcess.receive

    def once_it_hangs(process, timeout_s):
        wait_until(lambda: pids.exists() and pids.read_text())
        return receive(process, timeout_s)

    monkeypatch.setattr(engine_run.WorkerProcess, "receive", once_it_hangs)
    monkeypatch.setattr(engine_run, "PATIENCE_S", 0.2)
    pretend(FLASH_ATTN={"hang": str(pids)})
    assert try_the_default(store).status == "timeout"
    wait_until(lambda: are_gone(pids))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_engine_outlives_the_command(store, pretend, tmp_path, number):
    pids = tmp_path / "pids"
    pretend(FLASH_ATTN={"hang": str(pids)})
    program = f"""
import signal, attncore.trials.verify as trials
from attncore.cli import commands
from attncore.backends.cards import Card
signal.signal(signal.SIGINT, signal.default_int_handler)
trials.visible_cards = lambda: [{CARD!r}]
commands(["advise", "qwen3-4b", "--engine=vllm", "--verify", "--results", {str(store.root)!r}])
"""
    with subprocess.Popen([sys.executable, "-c", program], env=child_environment()) as command:
        wait_until(lambda: pids.exists() and pids.read_text())
        command.send_signal(number)
    assert command.returncode == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: are_gone(pids))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("llama-3.3-70b", {}, "on 4 GPUs, and this machine has 1"),
        ("llama-3.3-70b", {"tp": 1}, "take about 139 GB on each GPU"),
        ("gemma-3-27b", {}, "describes only its attention"),
        ("llama-3-8b", {"traffic": "long-context"}, "leaves no room in the context"),
        ("llama-3.1-8b", {"traffic": "speculative"}, "needs a draft model"),
        ("llama-3.1-8b", {"eager": True}, "leave out --eager"),
        ("llama-3.1-8b", {"engine": "sglang"}, "add --engine vllm"),
        ("llama-3.1-8b", {"engine_python": "nowhere"}, "neither a Python nor an environment"),
    ],
)
def test_what_cannot_be_verified_is_refused_before_anything_starts(
    store, pretend, model, options, message
):
    with pytest.raises(ValueError, match=message):
        verify(store, model, **options)
    assert not (store.root / "trials").exists()
