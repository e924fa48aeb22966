"""On the shipped runs, Python, the terminal, the page, the HTML and the JSON give one answer."""

import json
from functools import cache
from html import unescape

import pytest
from typer.testing import CliRunner

import attncore
from attncore.advice.advice import answer
from attncore.cli import commands
from attncore.report.advice_json import advice_json
from attncore.report.text.recommendation import headline, summary
from attncore.report.units import percent
from attncore.store.run_file import Run
from tests.advice.made_up import measure_grid, question
from tests.pages.test_pages import text_of

SERVED = ["llama-3.1-8b", "llama-3.3-70b", "qwen3-235b-a22b", "deepseek-v3"]
SERVED += ["gpt-oss-120b", "gemma-3-27b"]
# These have the heads of one of the Llamas above, so one mix of traffic is enough.
LOOK_ALIKES = ["llama-3-8b", "qwen3-4b", "qwen3-8b", "mistral-7b-v0.3", "qwen2.5-72b"]
MEASURED = ["chat", "long-context", "speculative"]
DIFFUSION = ["flux", "wan2.1-1.3b", "wan2.1-14b", "wan2.2-14b"]
QUESTIONS = [
    *((m, e, mix) for m in SERVED for e in ("vllm", "sglang", "pytorch") for mix in MEASURED),
    *((model, e, "chat") for model in LOOK_ALIKES for e in ("vllm", "sglang", "pytorch")),
    ("llama-3.1-8b", "transformers", None),
    *((model, engine, None) for model in DIFFUSION for engine in ("diffusers", "pytorch")),
]


@pytest.fixture(autouse=True, scope="module")
def the_shipped_runs_are_read_once():
    read = cache(Run.table)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "table", lambda run, columns=None: read(run, columns and tuple(columns)))
        yield


@pytest.fixture(autouse=True)
def each_question_is_answered_once(monkeypatch):
    """A view that asks another question than the rest still gets the answer to its own."""
    answers = {}

    def remembered(question, store, card=None):
        asked = (question.deployment, question.engine.name, question.allowed, store.root, card)
        if asked not in answers:
            answers[asked] = answer(question, store, card)
        return answers[asked]

    monkeypatch.setattr("pages.advisor.form.answer", remembered)
    monkeypatch.setattr("attncore.advice.advice.answer", remembered)


@pytest.mark.parametrize(("model", "engine", "traffic"), QUESTIONS)
def test_every_view_gives_the_same_answer(open_page, tmp_path, model, engine, traffic):
    options = {"engine": engine} | ({"traffic": traffic} if traffic else {})
    advice = attncore.advise(model, **options)
    advised = [each for each in advice.recommendations if each.best]
    assert advice.recommendations[0].best

    command = ["advise", model, *(f"--{name}={value}" for name, value in options.items())]
    done = CliRunner().invoke(commands, [*command, f"--out={tmp_path / 'advice.html'}"])
    assert done.exit_code == 0, done.exception
    html = (tmp_path / "advice.html").read_text().partition("<script>")[0]
    page = open_page("advisor", model=model, **options)
    on_page = " ".join([text_of(page), *(code.value for code in page.code)])
    for view in (done.stdout, unescape(html), on_page):
        for each in advised:
            assert headline(each) in view and summary(each) in view
            assert (each.setting or "") in view

    exported = json.loads(advice_json(advice))["recommendations"]
    assert [(each["setting_name"], each["setting"], each["gain"]) for each in exported] == [
        (each.best and each.best.name, each.setting, each.gain) for each in advice.recommendations
    ]
    assert not any(" if " in each["headline"] for each in exported)


def test_every_view_labels_an_estimate_with_its_error(store, open_page, tmp_path, monkeypatch):
    monkeypatch.setattr("attncore.store.runs.EXAMPLES", tmp_path / "examples")
    measure_grid(store, question())
    options = {"engine": "vllm", "traffic": "agent"}
    [serving] = attncore.advise("llama-3.1-8b", **options, results=store.root).recommendations
    command = ["advise", "llama-3.1-8b", "--engine=vllm", "--traffic=agent"]
    command += [f"--results={store.root}", f"--out={tmp_path / 'advice.html'}"]
    printed = CliRunner().invoke(commands, command).stdout
    html = (tmp_path / "advice.html").read_text().partition("<script>")[0]
    for view in (printed, html, text_of(open_page("advisor", model="llama-3.1-8b", **options))):
        assert "(estimated)" in view and percent(serving.error) in view
        assert "Not measured" not in view
