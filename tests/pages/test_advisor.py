"""The Advisor page and the board of models, on made-up times."""

import re
from dataclasses import replace
from html import unescape
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

from attncore.advice.advise import advise
from attncore.advice.board import board
from attncore.advice.breakdown import time_by_step
from attncore.advice.presets import PRESETS
from attncore.advice.steps import Usage
from attncore.jobs.background import list_jobs
from tests.advice.test_engines import SGLANG, VLLM, measure
from tests.pages.test_browser import button, settled
from tests.pages.test_pages import markup, said

LARGE = PRESETS["llama-3.3-70b"]
CARD = "Made-up GPU"


def triton_is_fastest(case, backend):
    return backend == "vllm-triton" and 50


@pytest.fixture
def large_model(store):
    return measure(store, LARGE, replace(VLLM, tensor_parallel=4), triton_is_fastest)


@pytest.mark.parametrize("usage", [VLLM, SGLANG, Usage(engine="transformers")])
def test_the_parts_of_a_bar_add_up_to_the_time_that_the_advice_states(store, usage):
    model = PRESETS["gemma-3-27b"]
    runs = measure(store, model, usage, lambda case, name: len(name) + case.batch)
    advice = advise(model, usage, runs)
    for pick in advice.picks():
        bars = time_by_step(advice, pick).groupby("choice")["us"].sum()
        [best] = [us for name, us in bars.items() if name.split(" (")[0] == pick.best.setting.name]
        assert best == pytest.approx(pick.best.total())
        assert bars[f"{pick.default.setting.name} (default)"] == pytest.approx(pick.default.total())


def test_the_board_lists_only_models_whose_steps_were_all_measured(large_model):
    entries = board("vllm", "chat", large_model)
    assert {entry.advice.question.model.name for entry in entries} == {LARGE.name, "qwen2.5-72b"}
    assert [entry.pick.gain for entry in entries] == pytest.approx([2, 2])
    assert board("vllm", "long-context", large_model) == board("sglang", "chat", large_model) == []


def test_a_row_of_the_board_opens_the_advice_that_it_states(large_model, open_page):
    rows = markup(open_page("overview", run="examples")).split("<tr>")
    [row] = [row for row in rows if LARGE.name in row and CARD in row]
    assert "TRITON_ATTN" in row and "50% less" in row and f"4 × {CARD}" in row
    link = unescape(re.search(r'href="advisor\?([^"]+)"', row)[1])
    app = open_page("advisor", **dict(parse_qsl(link)))
    assert app.code[0].value == "--attention-backend TRITON_ATTN" and "50% less" in said(app)


def test_with_an_engine_the_page_takes_the_models_usual_degree(large_model, open_page):
    assert "Each of 4 GPUs" in said(open_page("advisor", model=LARGE.name, engine="vllm"))
    assert "This is for one GPU" in said(open_page("advisor", model=LARGE.name))


def test_a_read_only_advisor_offers_no_upload(open_page, monkeypatch):
    assert len(open_page("advisor").get("file_uploader")) == 2
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    assert not open_page("advisor").get("file_uploader")


def test_back_returns_to_the_model_and_a_reload_keeps_its_job(store, large_model, serve, page):
    server = serve(store.root, CUDA_VISIBLE_DEVICES="")
    page.goto(f"{server.url}/advisor?model={LARGE.name}&engine=vllm")
    expect(page.get_by_test_id("stCode")).to_have_text("--attention-backend TRITON_ATTN")
    expect(page.locator(".js-plotly-plot")).to_contain_text("FLASH_ATTN (default)")
    for other, pinned in (("Compare", "new="), ("Overview", "run=")):
        settled(page)
        page.get_by_test_id("stTopNavLink").filter(has_text=other).first.click()
        expect(page).to_have_url(re.compile(rf"^(?!.*/advisor).*{pinned}"))
        settled(page)
        page.go_back()
        expect(page).to_have_url(f"{server.url}/advisor?model={LARGE.name}&engine=vllm")
        expect(page.get_by_text("Each of 4 GPUs")).to_be_visible()

    page.goto(f"{server.url}/advisor?model=qwen3-4b&context=77&backend=naive")
    try:
        expect(page.get_by_text("Not measured").first).to_be_visible()
        settled(page)
        button(page, "Measure here").click()
        expect(button(page, "Cancel")).to_be_visible()
        list_jobs(store)[0].cancel()
        page.reload()
        expect(page.get_by_text("qwen3-4b · cancelled")).to_be_visible()
    finally:
        for job in list_jobs(store):
            job.cancel()
