"""The pages without a browser."""

import html
import json
import re
from types import SimpleNamespace

import psutil
import pytest
import streamlit as st

from attncore.errors import InputError
from attncore.jobs.background import list_jobs
from attncore.paths import APP_ROOT, EXAMPLES
from attncore.store.trash import move_to_trash
from pages.server import access
from tests.synthetic import HOSTILE, import_results, result, save, sweep

VIEWS = [
    ("overview", ""),
    *(("explore", view) for view in ("trend", "winners", "ranking", "rivals", "roofline", "table")),
    *(("correctness", view) for view in ("verdicts", "bounds", "speed", "where")),
    *(("video", view) for view in ("measured", "efficiency", "theory")),
    ("results", ""),
]


def markup(app):
    """The page's own HTML, without its style sheets and scripts."""
    bodies = (element.proto.body for element in app.get("html"))
    return " ".join(body for body in bodies if not body.startswith(("<style", "<script")))


def text_of(app):
    return html.unescape(re.sub("<[^>]*>", " ", re.sub("</?abbr[^>]*>", "", markup(app))))


def traces(app):
    return json.loads(json.loads(app.get("bidi_component")[0].proto.json)["figure"])["data"]


def control(app, name):
    """The widget for a parameter of the URL. Its key gains a suffix when the page changes it."""
    widgets = (*app.selectbox, *app.multiselect, *app.text_input, *app.button_group)
    [found] = (each for each in widgets if str(each.key).partition("#")[0] == f"url_{name}")
    return found


def press(app, label):
    [button] = [button for button in app.button if button.label == label]
    assert not button.click().run().exception


def test_an_empty_page_says_nothing(open_page, monkeypatch):
    monkeypatch.setattr(st.Page, "run", lambda page: None)
    app = open_page("overview")
    assert app.get("html") and not text_of(app).strip()


@pytest.mark.parametrize("kind", ["untimed", "failed", "imported"])
def test_every_view_opens_on_unusual_runs(store, open_page, examples, kind):
    if kind == "imported":
        import_results(store, b"seq_len,heads,dim,fwd_ms\n64,2,8,1.5\n", "old.csv")
    else:
        status = "ok" if kind == "untimed" else "crashed"
        blank = {"status": status, "device_us": None, "call_us": None}
        save(store, [row | blank for row in sweep()])
    for page, view in [*VIEWS, ("correctness", "approximate"), ("video", "quality")]:
        assert len(text_of(open_page(page, view=view)).split()) > 5, (page, view)
    assert "so there is no ranking" in text_of(open_page("overview"))


def test_every_chart_view_draws_overlaid_runs_and_keeps_their_text_inert(store, open_page):
    for name in "ab":
        rows = [*sweep(), result(HOSTILE, 7, "wrong", {"reason": HOSTILE})]
        save(store, rows, name, label=HOSTILE + name, suite=HOSTILE, device=HOSTILE)
    for page, view in VIEWS:
        app = open_page(page, view=view, run=["a", "b"])
        assert page == "results" or app.dataframe or traces(app)
        assert not app.markdown
        assert not any("<img" in element.proto.body for element in app.get("html"))


def slow_unless_it_is_one_of(*suites):
    for path in sorted(EXAMPLES.glob("*.parquet")):
        is_usual = any(f"-{suite}-" in path.stem for suite in suites)
        yield pytest.param(path, id=path.stem, marks=() if is_usual else pytest.mark.slow)


@pytest.mark.parametrize(
    "path", list(slow_unless_it_is_one_of("quick", "masks", "sparse", "known-bugs"))
)
def test_every_shipped_example_has_a_finding_and_a_chart(store, open_page, path):
    app = open_page("overview", run=store.find(path).id)
    assert "shipped example" in text_of(app)
    assert traces(app)


def test_the_overview_opens_on_the_newest_run_or_else_the_examples(store, open_page, examples):
    assert "no results yet" in text_of(open_page("overview"))
    examples.mkdir()
    save(store, sweep(), "shipped").path.rename(examples / "shipped.parquet")
    assert "real runs, which come with attncore" in text_of(open_page("overview"))
    assert len(open_page("overview").get("bidi_component")) == 4
    save(store, [result("naive", 30), result("flex", 10)], "mine")
    assert "flex is fastest, at 3.00× the speed of naive." in text_of(open_page("overview"))
    assert "The run gone is not here" in text_of(open_page("overview", run="gone"))


def test_a_servers_steps_open_on_a_chart_that_holds_them_all(store, open_page, examples):
    steps = [
        result(name, time_us, workload="paged", requests=requests)
        for name, time_us in (("naive", 30), ("flex", 10))
        for requests in ("q64", "q64s128_4q1s64", "q128_2q1s32")
    ]
    save(store, [*sweep(), *steps])
    assert "the geometric mean of 3 cases" in text_of(open_page("explore", workload="paged"))
    assert control(open_page("explore", workload="decode"), "view").value == "trend"


def test_a_control_changes_the_url_and_the_url_restores_the_view(store, open_page):
    save(store, sweep())
    app = open_page("explore", workload="decode", facet="none", metric="time_us")
    app.selectbox("url_batch").set_value("1").run()
    again = open_page("explore", **app.query_params)
    assert again.query_params["run"] in ("run-1", ["run-1"])
    assert [trace["y"] for trace in traces(again)] == [[0.8, 1.0], [1.6, 2.0]]


def test_warnings_reach_the_page(store, open_page):
    doubts = {"other_processes": 1, "device_high_us": 11.0, "note": "timed apart", "call_us": 99.0}
    save(store, [result("naive", 9, columns=doubts)], baseline_note="flash2 is not available")
    text = text_of(open_page("explore"))
    for words in (
        "Another process",
        "Sampling ended",
        "timed apart",
        "Host-bound",
        "not available",
    ):
        assert words in text


def test_the_mask_needs_no_results_and_names_bad_input(open_page, examples):
    assert "9.10×" in text_of(open_page("video", view="mask", **{"mask.tile_window": "2x6x1"}))
    assert "of 180 tiles" in text_of(open_page("video", view="mask", **{"mask.tile": "5x8x8"}))
    assert "three sizes" in text_of(open_page("video", view="mask", **{"mask.tile": "8x8"}))


def test_the_mask_is_of_the_canvas_that_was_chosen_last(open_page):
    app = open_page("video", canvas="12x48x80", **{"mask.canvas": "12x16x16"})
    assert "the shape of HunyuanVideo on 45 frames of 1280×768" in text_of(app)
    assert "Wan 14B, 21x30x52" in control(app, "canvas").options
    control(app, "canvas").select("21x30x52").run()
    assert "the shape of Wan 14B on 81 frames of 832×480" in text_of(app)
    control(app, "view").set_value("mask").run()
    assert [control(app, f"mask.{f}").value for f in ("canvas", "text_len")] == ["21x30x52", "0"]


def test_the_run_form_counts_before_it_starts(open_page):
    query = {"shapes": "sweep", "backend": ["naive", "sdpa-flash"], "dense.seq_len": "64..512"}
    assert "4 cases, 8 results, 0 cached: about" in text_of(open_page("run", **query))
    half_refused = query | {"backend": ["naive", "attncore"]}
    assert "8 results (4 cannot run here)" in text_of(open_page("run", **half_refused))
    assert "do not divide" in text_of(open_page("run", **query, **{"dense.heads": "7/2"}))
    assert "8/2 heads" in text_of(open_page("run", shapes="model", model="llama-3.1-8b", tp="4"))
    assert "2 cases" in text_of(open_page("run", shapes="table"))
    step = {"shapes": "sweep", "workload": "paged", "paged.kv_dtype": "auto, fp8"}
    assert "4 cases" in text_of(open_page("run", **step))


@pytest.mark.parametrize(
    ("address", "told", "read_only"),
    [
        ("127.0.0.1", "", False),
        ("localhost", "", False),
        ("::1", "", False),
        ("0.0.0.0", "", True),
        (None, "", True),
        ("gpu-box", "", True),
        ("0.0.0.0", "0", False),
        ("127.0.0.1", "1", True),
    ],
)
def test_listening_beyond_localhost_is_read_only(monkeypatch, address, told, read_only):
    monkeypatch.setattr(st, "get_option", {"server.address": address}.get)
    monkeypatch.setattr(st, "context", SimpleNamespace(headers={"Host": "localhost:8501"}))
    monkeypatch.setenv("ATTNCORE_READ_ONLY", told)
    assert access.read_only() == read_only


@pytest.mark.parametrize(
    ("headers", "read_only"),
    [
        ({"Host": "127.0.0.1:8501", "Origin": "http://127.0.0.1:8501"}, False),
        ({"Host": "[::1]:9000"}, False),
        ({}, True),
        ({"Host": "[::1"}, True),
        ({"Host": "localhost.example:8501"}, True),
        ({"Host": "127.0.0.1:8501", "Origin": "https://dashboard.example"}, True),
        *(({"Host": "localhost", name: "x"}, True) for name in ("Forwarded", "Via", "X-Real-Ip")),
        *(({"Host": "localhost", f"X-Forwarded-{name}": "x"}, True) for name in ("For", "Proto")),
    ],
)
def test_only_a_direct_request_on_loopback_may_write(monkeypatch, headers, read_only):
    monkeypatch.setattr(st, "get_option", {"server.address": "127.0.0.1"}.get)
    monkeypatch.setattr(st, "context", SimpleNamespace(headers=headers))
    monkeypatch.delenv("ATTNCORE_READ_ONLY", raising=False)
    assert access.read_only() == read_only
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "0")
    assert not access.read_only()


@pytest.mark.parametrize(("page", "label"), [("run", "Start"), ("results", "Restore")])
def test_read_only_refuses_a_press_of_a_button_that_is_gone(
    store, open_page, monkeypatch, page, label
):
    move_to_trash(store, save(store, sweep()))
    app = open_page(page)
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    press(app, label)
    assert access.REFUSAL in text_of(app)
    assert (list_jobs(store), store.list(examples=False).runs) == ([], [])
    with pytest.raises(InputError, match="read-only"):
        access.writable_store()


def test_no_page_imports_torch(dashboard):
    save(dashboard.store, sweep())
    shell = (APP_ROOT / "pages" / "_shell.py").read_text()
    for page, title in re.findall(r'(\w+)\.py", title="(\w+)"', shell):
        drawn = dashboard.draw(page)
        assert f"{title} · attncore".encode() in drawn
        assert b'<h1 class="prose title">' in drawn, page
    libraries = str(psutil.Process(dashboard.process.pid).memory_maps())
    assert "libarrow" in libraries and "libtorch" not in libraries


def test_a_list_of_failures_that_is_cut_says_so(store, open_page):
    save(store, [result("flash2", 10, "wrong", batch=batch) for batch in range(1, 502)])
    assert "The first 500 of 501 failures" in text_of(open_page("correctness", view="where"))


def test_explore_says_that_a_run_has_no_times(store, open_page):
    save(store, [result("naive", None)])
    assert "Nothing was timed" in text_of(open_page("explore"))


def test_one_backend_alone_is_set_against_the_baseline(store, open_page):
    save(store, [result("naive", 90), result("flash2", 30), result("flash4", 10)])
    app = open_page("explore", backend="flash2")
    assert "flash2 is fastest, at 3.00× the speed of naive." in text_of(app)
    assert "compared only with the baseline" in text_of(app)
    assert [trace["name"] for trace in traces(app)] == ["flash2", "naive"]
    assert "naive is the baseline. To compare it" in text_of(open_page("explore", backend="naive"))
    rivals = text_of(open_page("explore", backend="flash2", view="rivals"))
    assert "flash4 is fastest in 1 of 1 case" in rivals and "Every backend is shown" in rivals


@pytest.mark.parametrize("view", ["trend", "table"])
def test_a_mean_over_half_of_a_chart_is_not_its_headline(store, open_page, view):
    rows = [result(name, us, seq_len=64) for name, us in (("naive", 9), ("flex", 3), ("sdpa", 6))]
    save(store, [*rows, result("naive", 90, seq_len=128), result("sdpa", 9, seq_len=128)])
    words = text_of(open_page("explore", view=view))
    assert "flex and sdpa are each fastest in 1 of 2 cases." in words
    assert "passed (only sequence length 64): flex is fastest, at 3.00×" in words
