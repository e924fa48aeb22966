"""The Advisor page and the board of models, on made-up times."""

import gzip
import re
from html import unescape
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

from attncore.advice.advice import answer
from attncore.advice.question import ask
from attncore.advice.survey import for_presets
from attncore.jobs.background import list_jobs
from attncore.models.presets import PRESETS
from attncore.report.board import board_html
from attncore.report.charts.advice import breakdown_figure
from attncore.traffic.usage import Usage
from tests.advice.made_up import advise, measure, question
from tests.pages.test_browser import button, settled
from tests.pages.test_pages import control, markup, text_of, traces

LARGE = PRESETS["llama-3.3-70b"]
CARD = "Made-up GPU"


@pytest.fixture
def large_model(store):
    measure(store, question(LARGE), lambda case, name: name == "vllm-triton" and 50)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "transformers"])
def test_the_parts_of_a_bar_add_up_to_the_time_that_the_advice_states(store, engine):
    advice = advise(store, question("gemma-3-27b", engine), lambda c, name: len(name) + c.batch)
    for each in advice.recommendations:
        figure = breakdown_figure(each)
        *parts, _ = figure["data"]
        unit_us = {"ms": 1e3, "µs": 1}[figure["layout"]["xaxis"]["title"]["text"][-3:-1]]
        bars = [unit_us * sum(times) for times in zip(*(part["x"] for part in parts), strict=True)]
        default = figure["layout"]["yaxis"]["ticktext"].index(f"{each.default.name} (default)")
        assert bars[0] == pytest.approx(each.best.attention_us)
        assert bars[default] == pytest.approx(each.default.attention_us)


def test_the_board_lists_only_models_whose_steps_were_all_measured(store, examples, large_model):
    found = for_presets("vllm", "chat", store)
    gains = {each.question.model.name: each.gain for each in found}
    assert gains == pytest.approx({LARGE.name: 2, "qwen2.5-72b": 2})
    assert not for_presets("vllm", "long-context", store)
    assert not for_presets("sglang", "chat", store)


def test_a_row_of_the_board_opens_the_advice_that_it_states(large_model, open_page):
    rows = markup(open_page("overview", run="examples")).split("<tr>")
    [row] = [row for row in rows if LARGE.name in row and CARD in row]
    assert "TRITON_ATTN" in row and "50% less" in row and f"4 × {CARD}" in row
    link = unescape(re.search(r'href="advisor\?([^"]+)"', row)[1])
    app = open_page("advisor", **dict(parse_qsl(link)))
    assert app.code[0].value == "--attention-backend TRITON_ATTN" and "50% less" in text_of(app)


def test_the_board_and_the_command_write_one_page(
    store, examples, large_model, open_page, attncore, tmp_path, monkeypatch
):
    offered = {}
    monkeypatch.setattr(
        "streamlit.download_button", lambda label, data, *_, **__: offered.update({label: data})
    )
    open_page("overview")
    page = offered["As one page"]()
    assert page.count("50% less attention time") == 2 and "Predicted" in page and len(page) < 20_000
    command = ["advise", LARGE.name, "qwen2.5-72b", "--engine=vllm", f"--results={store.root}"]
    assert attncore(*command, "--out=board.html").returncode == 0
    assert (tmp_path / "board.html").read_text("utf-8") == page
    attncore(*command, "qwen3-8b", "--out=board.html")
    assert "qwen3-8b: Not measured" in (tmp_path / "board.html").read_text("utf-8")
    assert "must end in .html" in attncore(*command, "--out=board.json").stderr


def test_the_board_says_which_card_a_note_is_about_and_whose_kernel_it_advises(store):
    question = ask(PRESETS["llama-3.1-8b"], "vllm", Usage())
    page = board_html([answer(question, store, card) for card in ("H200", "H100")])
    assert "llama-3.1-8b on H200: Measured on" in page
    assert "llama-3.1-8b on H100 80GB HBM3: These steps were not measured" in page
    assert "ATTNCORE is this project&#x27;s own kernel" in page


def test_a_link_with_no_engine_opens_the_models_usual_engine_and_degree(large_model, open_page):
    app = open_page("advisor", model=LARGE.name)
    assert (app.session_state["url_engine"], app.session_state["url_tp"]) == ("vllm", "4")


def test_measuring_is_offered_only_where_it_can_give_advice(open_page, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for engine, offered in (("vllm", False), ("pytorch", True)):
        labels = [each.label for each in open_page("advisor", engine=engine).button]
        assert ("Measure here" in labels) == offered


def test_a_clips_size_gives_its_tokens(open_page):
    app = open_page("advisor", model="wan2.1-14b", resolution="832x480", frames="33")
    assert "14,040 tokens" in text_of(app)


def test_a_read_only_advisor_offers_no_upload(open_page, monkeypatch):
    assert len(open_page("advisor").get("file_uploader")) == 2
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    assert not open_page("advisor").get("file_uploader")


def test_an_uploaded_log_is_drawn_and_its_unread_columns_are_named(open_page):
    page = open_page("advisor", model="qwen3-14b", engine="vllm")  # it has no chart of advice
    log = gzip.compress(b'{"isl": 900, "osl": 40, "cached_tokens": 600, "<b>when": 1}')
    page.file_uploader[1].upload("trace.jsonl.gz", log).run()
    assert [set(curve["x"]) for curve in traces(page)] == [{900}, {300}, {40}]
    assert "&lt;b&gt;when" in markup(page)
    assert traces(open_page("advisor", **page.query_params)) == traces(page)


@pytest.mark.parametrize("key", ["model", "traffic"])
def test_nothing_stands_in_for_a_model_or_a_log_that_is_not_here(open_page, key):
    for name, words in ((f"upload-{'0' * 16}-a.json", "a.json was uploaded"), ("x", "unknown")):
        app = open_page("advisor", **{key: name})
        assert words in text_of(app) and not app.code


@pytest.mark.parametrize("card", ["NVIDIA H100 80GB HBM3", "H100"])
def test_a_chosen_card_is_kept_for_a_model_that_only_another_card_has(open_page, card):
    app = open_page("advisor", model="llama-3.3-70b", card=card)
    assert "llama-3.3-70b · NVIDIA H100" in text_of(app)
    control(app, "model").select("qwen3.5-27b").run()
    assert "Not measured on NVIDIA H100" in text_of(app) and "Use ATTNCORE" not in text_of(app)
    assert "Use ATTNCORE" in text_of(control(app, "card").select("NVIDIA H200").run())


def test_a_log_outlasts_a_look_at_a_mix_and_the_choice_of_an_alternative(open_page):
    app = open_page("advisor", model="llama-3.3-70b", tp="1")
    app.file_uploader[1].upload("mine.csv", b"prompt,output\n900,200\n4000,300\n").run()
    reference = control(app, "traffic").value
    control(control(app, "traffic").select("chat").run(), "traffic").select(reference).run()
    alternatives = app.selectbox(key="advisor_measured")
    assert "mine.csv" in alternatives.options[0]
    alternatives.select_index(0).run()
    assert (control(app, "traffic").value, control(app, "tp").value) == (reference, "4")
    assert "(estimated)" in text_of(app)


def test_the_form_is_found_as_it_was_left(open_page):
    app = open_page("advisor", model="qwen3-8b", tp="2")
    for page in ("compare.py", "advisor/advisor.py"):
        app.query_params.clear()
        app.switch_page(page).run()
    assert (app.session_state["url_model"], app.session_state["url_tp"]) == ("qwen3-8b", "2")


@pytest.mark.parametrize("page", ["advisor", "run"])
def test_another_model_starts_from_its_own_degree(open_page, page):
    app = open_page(page, shapes="model", model="qwen3-8b", tp="2")
    assert control(control(app, "model").select(LARGE.name).run(), "tp").value == "4"


@pytest.mark.slow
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

    page.goto(f"{server.url}/advisor?model=qwen3-4b&context=77&backend=naive&engine=pytorch")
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
