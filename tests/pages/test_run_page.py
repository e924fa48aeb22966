"""The Run page: its form, its preview, and what Start does."""

import re
import shlex
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from attncore.cases.suite import parse_suite
from attncore.errors import InputError
from attncore.files import read_json, write_json
from attncore.jobs.background import list_jobs, start_job
from attncore.jobs.probe import probe_machine
from attncore.jobs.request import Request
from pages.widgets import uploads
from tests.pages.conftest import wait_for_jobs
from tests.pages.test_browser import settled
from tests.pages.test_pages import control, press, text_of
from tests.synthetic import result, save

SWEEP = "\n[[sweep]]\nseq_len = 16\nheads = 2\nhead_dim = 8\ndtype = 'fp32'\n"
TINY = {"shapes": "sweep", "dtype": "fp32", "dense.seq_len": "16", "dense.heads": "2"}
KERNEL = """
import torch
def attention(q, k, v, *, causal):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
attention.layout = "bhsd"
"""


@pytest.fixture
def downloads(monkeypatch):
    """What the page's download buttons hold, by their labels."""
    held = {}
    monkeypatch.setattr(
        "streamlit.download_button", lambda label, data, *_, **__: held.update({label: data})
    )
    return held


def upload(app, head):
    reference = uploads._hold(uploads.File((head + SWEEP).encode(), "mine.toml"))
    app.session_state["queries"][app.session_state["query_page"]]["file"] = [reference]
    return app.button_group("url_shapes").set_value("file").run()


def test_an_uploaded_suite_keeps_its_backends_and_a_typo_is_refused(open_page, downloads):
    app = open_page("run", **TINY, backend="sdpa-math", baseline="sdpa-math")
    upload(app, 'backends = ["SDPA", "flash2"]\nbaseline = "naive"')
    suite = parse_suite(downloads["Suite file"].encode(), "x.toml")
    assert (suite.backends, suite.baseline) == (("naive", "sdpa", "flash2"), "naive")
    for head in ('backends = ["niave", "sdpa"]', 'baseline = "niave"'):
        assert "unknown backend 'niave'; did you mean 'naive'?" in text_of(upload(app, head))
        assert "Start" not in [each.label for each in app.button]
    app.button_group("url_shapes").set_value("sweep").run()
    assert control(app, "backend").value == ["sdpa-math"]


def test_a_kernel_as_baseline_reaches_the_suite_file_and_the_reproduce_command(
    open_page, downloads, store, attncore, tmp_path, monkeypatch
):
    kernel = tmp_path / "my kernels" / "mine.py"
    kernel.parent.mkdir()
    kernel.write_text(KERNEL)
    monkeypatch.setenv("ATTNCORE_KERNELS", str(kernel.parent))
    open_page("run", **TINY, backend=["naive", "sdpa", "mine.attention"], baseline="mine.attention")
    (tmp_path / "dense.toml").write_text(downloads["Suite file"])
    assert attncore("run", "dense.toml", "--check-only").returncode == 0
    rows = store.find().frame().set_index("backend")
    assert list(rows.index) == ["mine.attention", "naive", "sdpa"]
    assert set(rows["baseline"]) == {"mine.attention"}

    monkeypatch.delenv("ATTNCORE_KERNELS")
    assert "--kernel mine.py:attention" in attncore("run", "dense.toml").stderr
    comment = shlex.split(downloads["Suite file"].splitlines()[0])
    assert "baseline: mine.attention" in attncore(*comment[2:], "--dry-run").stdout
    point = {"run": store.find().id, "point": rows.loc["mine.attention", "measurement_id"]}
    command = open_page("explore", **point, baseline="sdpa").code[-1].value
    assert 'baseline = "sdpa"' in command and f"--kernel={kernel}:attention" in shlex.split(command)
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "1")
    assert str(tmp_path) not in open_page("explore", **point).code[-1].value


@pytest.mark.usefixtures("torch_free_worker")
def test_starting_twice_gives_one_job_and_one_run(open_page, store):
    first, second = (open_page("run", **TINY, backend="naive") for _ in range(2))
    press(first, "Start")
    press(second, "Start")
    assert wait_for_jobs(store) == ["finished"]
    [job] = list_jobs(store)
    assert "A saved run has all of this" in text_of(first.run())
    again = start_job(Request.from_json(read_json(job.folder / "request.json")), store)
    assert wait_for_jobs(store) == ["finished", "finished"]
    assert [run.id for run in store.list(examples=False).runs] == [job.run_id]
    assert (list_jobs(store)[0].id, list_jobs(store)[0].run_id) == (again.id, job.run_id)
    assert "A saved run" not in text_of(open_page("run", **TINY, backend="naive", label="v2"))


@pytest.mark.usefixtures("torch_free_worker")
@pytest.mark.slow
def test_a_job_starts_on_ray(open_page, store, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    app = open_page("run", **TINY | {"dense.seq_len": "16..32"}, backend="naive", ray="nowhere")
    assert "ray: must be local" in text_of(app)
    assert "2 cases, on Ray at local" in text_of(app.text_input("url_ray").set_value("local").run())
    try:
        press(app, "Start")
        assert wait_for_jobs(store) == ["finished"]
    finally:
        for job in list_jobs(store):
            job.cancel()
    assert "dense · finished" in text_of(app.run())
    assert read_json(job.folder / "request.json")["ray"] == "local"
    assert dict(store.find().statuses) == {"ok": 2}


@pytest.mark.usefixtures("torch_free_worker")
def test_a_job_in_which_nothing_can_run_says_why_and_leaves_no_run(open_page, store):
    app = open_page("run", **TINY, backend="flash2", device="cpu")
    press(app, "Start")
    assert "No chosen backend can run" in text_of(app) and not list_jobs(store)
    start_job(Request(parse_suite(SWEEP.encode(), "x.toml"), ("flash2",), device="cpu"), store)
    assert wait_for_jobs(store) == ["failed"] and not store.list(examples=False).runs
    assert "any of these cases.\nflash2: " in list_jobs(store)[0].error


def test_a_run_in_which_nothing_ran_is_shown_only_when_asked_for(open_page, store, examples):
    save(store, [result("naive", 9)], "timed")
    save(store, [result("flash2", None, "unavailable")], "empty")
    for name in ("overview", "explore", "correctness"):
        assert open_page(name).query_params["run"] in ("timed", ["timed"])
        assert open_page(name, run="empty").query_params["run"] in ("empty", ["empty"])


@pytest.mark.usefixtures("torch_free_worker")
def test_a_stopped_job_whose_work_was_finished_cannot_be_resumed(open_page, store):
    def labels():
        return [each.label for each in open_page("run", panel="jobs", shapes="file").button]

    request = Request(parse_suite(SWEEP.encode(), "x.toml"), ("naive",), device="cpu", force=True)
    write_json(store.root / "jobs/0/request.json", request.to_json())
    write_json(store.root / "jobs/0/state.json", {"state": "cancelled"})
    job = start_job(request, store)
    assert wait_for_jobs(store) == ["finished"]

    # A job that is older than the run, as when a terminal has finished its work.
    state = read_json(job.folder / "state.json")
    write_json(job.folder / "state.json", state | {"state": "cancelled", "run_id": None})
    assert "Resume" not in labels()
    (job.folder / "request.json").touch()
    assert "Resume" in labels()


def test_a_job_whose_run_was_deleted_leads_to_no_other(open_page, store):
    def shown():
        app = open_page("run", panel="jobs", shapes="file")
        return len(app.get("page_link")), "Its run is no longer here" in text_of(app)

    run = save(store, [result("naive", 9)])
    request = Request(parse_suite(SWEEP.encode(), "x.toml"), ("naive",), device="cpu")
    write_json(store.root / "jobs/0/request.json", request.to_json())
    write_json(store.root / "jobs/0/state.json", {"state": "finished", "run_id": run.id, "done": 1})
    assert shown() == (1, False)
    store.delete(run)
    assert shown() == (0, True)


def test_a_gpu_that_does_not_start_can_be_left_for_another(open_page, monkeypatch):
    machine = replace(probe_machine("cpu"), devices={"cpu": "CPU", "cuda:0": "A", "cuda:1": "B"})

    def probe(device="auto"):
        if device == "cuda:1":
            raise InputError("It has fallen off the bus.")
        return machine

    monkeypatch.setattr("attncore.jobs.probe.probe_machine", probe)
    app = open_page("run", **TINY, backend="naive", device="cuda:1")
    assert "It has fallen off the bus." in text_of(app)
    assert "0 cached: about" in text_of(app.selectbox("url_device").set_value("cpu").run())


def test_an_active_job_has_a_line_above_the_preview(store, open_page):
    state = {"state": "starting", "suite": "dense", "done": 1, "total": 4}
    write_json(store.root / "jobs" / "one" / "state.json", state)
    words = text_of(open_page("run", **TINY, backend="naive", panel="preview"))
    assert "dense · starting · 1 of 4 results" in words and "The largest case" in words


def test_the_jobs_stay_in_view_when_the_last_one_ends(store, open_page):
    state = store.root / "jobs" / "one" / "state.json"
    write_json(state.with_name("request.json"), {})
    write_json(state, {"state": "starting", "suite": "dense"})
    app = open_page("run", **TINY, backend="naive")
    assert "dense · starting" in text_of(app)
    write_json(state, {"state": "failed", "suite": "dense", "error": "The disk is full."})
    assert "The disk is full." in text_of(app.run())
    assert "dense · failed" not in text_of(open_page("run", **TINY, backend="naive"))


def test_the_preview_says_what_cannot_run_and_what_will_not_fit(open_page):
    huge = TINY | {"dense.seq_len": "16, 8M", "dense.heads": "1", "dense.head_dim": "1"}
    words = text_of(open_page("run", **huge, backend=["naive", "sdpa-flash"]))
    assert "1 result will not fit" in words and "1 of 2: it needs more memory" in words
    on_a_cluster = TINY | {"dtype": "fp32", "ray": "local"}
    words = text_of(open_page("run", **on_a_cluster, backend=["naive", "flash2"]))
    assert "0 of 1: it takes fp16 and bf16 only" in words and "This assumes" in words


def test_the_form_survives_another_tab_and_another_page(dashboard, page):
    def go(name, role="radio"):
        settled(page)
        page.get_by_role(role, name=name, exact=True).first.click()

    case = page.get_by_role("combobox", name=re.compile("Case"))
    page.goto(f"{dashboard.url}/run?shapes=table&label=v2&ray=local")
    expect(page.get_by_text("2 cases, on Ray")).to_be_visible()
    settled(page)
    page.locator(".dvn-scroller").click(position={"x": 70, "y": 52})
    page.wait_for_timeout(300)
    page.keyboard.press("Enter")
    page.locator("#portal textarea").fill("7")
    page.keyboard.press("Enter")
    expect(case).to_have_value(re.compile(" B7 "))
    go("File")
    file = {"name": "mine.toml", "mimeType": "text/plain", "buffer": SWEEP.encode()}
    page.get_by_role("button", name="Upload a file").click()
    page.locator("input[type=file]").set_input_files(file)
    expect(case).to_have_value(re.compile(" S16 "))
    page.keyboard.press("Escape")
    go("Results", "link")
    expect(page.get_by_role("heading", name="Saved runs")).to_be_visible()
    go("Run", "link")
    expect(case).to_have_value(re.compile(" S16 "))
    expect(page.get_by_role("textbox", name="Label")).to_have_value("v2")
    go("Table")
    expect(case).to_have_value(re.compile(" B7 "))
    go("File")
    expect(case).to_have_value(re.compile(" S16 "))
    page.reload()
    expect(case).to_have_value(re.compile(" S16 "))


def test_a_mask_in_the_folder_is_drawn_and_a_link_can_name_no_other(
    open_page, downloads, tmp_path, monkeypatch
):
    (tmp_path / "mine.py").write_text("def mask_past(b, h, q, k):\n    return k <= q\n")
    monkeypatch.setenv("ATTNCORE_KERNELS", str(tmp_path))
    drawn = []
    monkeypatch.setattr("pages.run.preview.chart", lambda figure, *_, **__: drawn.append(figure))
    open_page("run", **TINY, mask_mod="mine.mask_past", backend=["naive"])
    picture = drawn[0]["data"][0]["z"]
    assert picture[0][-1] == 0 and picture[-1][0] == 1
    assert f"--mask={tmp_path}/mine.py:mask_past" in downloads["Suite file"]
    open_page("run", **TINY, mask_mod="os.getcwd", backend=["naive"])
    assert "--mask" not in downloads["Suite file"]


def test_a_path_among_a_kernels_options_is_kept_for_the_run(
    open_page, downloads, tmp_path, monkeypatch
):
    (tmp_path / "mine.py").write_text(KERNEL)
    monkeypatch.setenv("ATTNCORE_KERNELS", str(tmp_path))
    series = "mine.attention:table=/data/t.json"
    open_page("run", **TINY, backend=["naive", series])
    assert f'"{series}"' in downloads["Suite file"]
