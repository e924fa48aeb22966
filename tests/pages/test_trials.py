"""Verifications on the pages, with a pretended vLLM and a pretended card."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from attncore.advice.advice import answer
from attncore.cli import commands
from attncore.jobs.background import list_jobs
from attncore.models.config import parse_config
from attncore.report.advice_html import advice_html
from attncore.report.charts.advice import throughput_figure
from attncore.store import trials
from attncore.traffic.logs import parse_traffic
from attncore.traffic.mixes import MIXES
from attncore.trials.job import start_verification
from tests.advice.made_up import LLAMA, measure, question
from tests.pages.test_pages import press, text_of, traces
from tests.trials.host import CARD, are_gone, wait_until
from tests.trials.test_saved import PASSED, SHIPPED, save_verification


def labels(app):
    return [button.label for button in app.button]


@pytest.fixture
def card(monkeypatch, tmp_path):
    """A job is a process of its own, which finds the card through this stand-in for NVML."""
    (tmp_path / "nvml").mkdir()
    (tmp_path / "nvml" / "pynvml.py").write_text(f"""
import types
NVMLError = OSError
nvmlInit, nvmlDeviceGetCount, nvmlDeviceGetHandleByIndex = lambda: None, lambda: 1, int
nvmlDeviceGetName, nvmlDeviceGetUUID = lambda _: {CARD.name!r}, lambda _: {CARD.uuid!r}
nvmlDeviceGetCudaComputeCapability = lambda _: (9, 0)
nvmlDeviceGetMemoryInfo = lambda *_: types.SimpleNamespace(total={CARD.memory_bytes}, reserved=0)
nvmlMemory_v2 = 2
nvmlSystemGetDriverVersion = lambda: {CARD.driver!r}
""")
    folders = (tmp_path / "nvml", Path(__file__).parents[1] / "trials" / "pretend")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)), os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("attncore.trials.verify.visible_cards", lambda: [CARD])


def test_verifying_is_offered_only_where_it_can_be_done(card, examples, open_page, monkeypatch):
    assert "Verify in vLLM" in labels(open_page("advisor", model=LLAMA.name))
    assert "Verify in vLLM" not in labels(open_page("advisor", model=LLAMA.name, engine="sglang"))
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    assert "Verify in vLLM" not in labels(open_page("advisor", model=LLAMA.name))


def test_a_cancelled_job_leaves_no_engine_and_resumes_with_the_servers_python(
    store, card, examples, open_page, monkeypatch, tmp_path
):
    pids, python = tmp_path / "pids", tmp_path / "python"
    monkeypatch.setenv("PRETEND", json.dumps({"FLASH_ATTN": {"hang": str(pids)}}))
    app = open_page("advisor", model="qwen3-0.6b", backend=["attncore", "vllm-flash"])
    try:
        press(app, "Verify in vLLM")
        wait_until(lambda: pids.exists() and pids.read_text())
        assert "0 of 4 trials" in text_of(app.run())
        press(app, "Cancel")
        wait_until(lambda: list_jobs(store)[0].state == "cancelled" and are_gone(pids))

        python.write_text(f'#!/bin/sh\ntouch "$0.used"\nexec "{sys.executable}" "$@"\n')
        python.chmod(0o755)
        monkeypatch.setenv("ATTNCORE_ENGINE_PYTHON", str(python))
        monkeypatch.setenv("PRETEND", json.dumps({"ATTNCORE": {"step_ms": 5}}))
        press(app.run(), "Resume")
        wait_until(lambda: not list_jobs(store)[0].active)
    finally:
        for job in list_jobs(store):
            job.cancel()
    [job] = list_jobs(store)
    assert (job.state, job.error, job.done, job.total) == ("finished", None, 4, 4)
    assert python.with_suffix(".used").exists()
    assert app.run().code[0].value == "--attention-backend ATTNCORE"


def test_the_app_takes_the_engines_python(monkeypatch):
    started = []
    monkeypatch.setattr(os, "execve", lambda *arguments: started.append(arguments[-1]))
    refused = CliRunner().invoke(commands, ["app", "--engine-python", "nowhere"])
    assert "neither a Python nor an environment" in str(refused.exception)
    CliRunner().invoke(commands, ["app", "--engine-python", sys.executable])
    assert [variables["ATTNCORE_ENGINE_PYTHON"] for variables in started] == [sys.executable]


def test_a_job_is_given_the_very_question_of_the_page(store, card, examples, monkeypatch):
    """The model and the traffic may have been uploaded, so that the job cannot read them again."""
    uploaded = parse_config(LLAMA.config.encode(), "mine.json")
    lengths = parse_traffic(b"prompt,output\n100,20\n3000,50\n", "lengths.csv")
    asked = question(uploaded, traffic=lengths, kv_dtype="fp8", allowed=["vllm-triton"])
    monkeypatch.setattr("attncore.trials.job.submit", lambda request, *_: json.dumps(request))
    default, rival, other_cache = json.loads(start_verification(asked, store))["trials"]
    assert (default["config"], default["load"]["output_tokens"]) == (uploaded.config, 35)
    assert default["fields"]["subject_id"] == asked.subject_id
    assert rival["arguments"][:4] == [
        "--attention-backend",
        "TRITON_ATTN",
        "--kv-cache-dtype",
        "fp8",
    ]
    assert other_cache["fields"]["kv_dtype"] is None


def test_the_overview_names_a_trial_on_a_log(store, examples, open_page):
    measure(store, question())
    trials.save(store, [replace(PASSED, model=LLAMA.name, traffic="<b>mine.csv")])
    lead = text_of(open_page("overview")).partition("Serving")[0]
    assert "The Results page has trials of llama-3.1-8b on <b>mine.csv." in lead


def test_the_pages_draw_what_was_verified_beside_the_prediction(store, examples, open_page):
    asked = question(traffic=MIXES["chat"])
    measure(store, asked)
    assert "Verified in" not in text_of(open_page("overview"))
    served = {"FLASH_ATTN": [990, 1000, 1005], "TRITON_ATTN": [1090, 1100, 1120]}
    rows = [
        vars(PASSED)
        | {"setting": name, "flags": f"--attention-backend {name}", "subject_id": asked.subject_id}
        | {"model": LLAMA.name, "traffic": "chat", "tokens_per_s_samples": samples}
        for name, samples in served.items()
    ]
    trials.save(store, [trials.Trial(**row) for row in rows])
    lead = text_of(open_page("overview")).partition("Serving")[0]
    assert "10% more tokens/s" in lead and "1,100 output tokens/s" in lead
    assert "has trials of" not in lead

    app, advice = open_page("advisor", model=LLAMA.name), answer(asked, store)
    bars = traces(app)[0]
    assert bars == throughput_figure(advice.recommendations[0])["data"][0]
    assert bars["x"] == [1100, 1000]
    assert (bars["error_x"]["arrayminus"], bars["error_x"]["array"]) == ([10, 10], [20, 5])
    assert "That is 10% more than with FLASH_ATTN (default)." in text_of(app)
    assert len(app.get("bidi_component")) == advice_html(advice).count('<div class="chart"') == 2


def test_results_deletes_only_the_users_verification_and_undoes_it(store, open_page, monkeypatch):
    mine = save_verification(store)
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    app = open_page("results")
    assert "my-model in vLLM" in text_of(app) and SHIPPED[0].stem in text_of(app)
    assert "Delete" not in labels(app)
    offered = [each for each in app.get("download_button") if "mine" in each.proto.id]
    assert [each.label for each in offered] == ["Excel workbook", "CSV", "JSON", "Parquet"]

    monkeypatch.setenv("ATTNCORE_READ_ONLY", "0")
    press(app.run(), "Delete")
    app.button(key="delete_mine").click()  # with no browser, a dialog is drawn only on its click
    press(app, "Delete verification")
    assert not mine.path.exists()
    press(app, "Undo")
    assert trials.find_saved(store, "mine") == mine
