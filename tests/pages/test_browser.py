"""The dashboard as a person uses it, in Chromium."""

import contextlib
import re
from itertools import pairwise

import psutil
import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from attncore.backends.table import BACKENDS
from attncore.jobs.background import list_jobs
from attncore.paths import APP_ROOT
from tests.synthetic import HOSTILE, result, save, sweep

PHASES = ("fwd", "bwd")
POINTS = ".scatterlayer .point"
# It waits at its third case for as long as a file beside it exists.
GATED_KERNEL = """
import pathlib, time, torch
def attention(q, k, v, *, causal, scale):
    while q.shape[2] == 64 and pathlib.Path(__file__).with_name("gate").exists():
        time.sleep(0.1)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
attention.layout = "bhsd"
"""


def button(page, name):
    return page.get_by_role("button", name=re.compile(rf"\b{name}\b")).first


def settled(page):
    expect(page.locator('[data-test-script-state="notRunning"]')).to_be_visible()
    expect(page.get_by_test_id("stException")).to_have_count(0)
    # Widgets load one by one, and each moves what is below it, so an early click can miss.
    expect(page.get_by_test_id("stSkeleton")).to_have_count(0)


def click_on(page, target, opens):
    """Plotly listens on a layer above its marks, and only once it has drawn them."""
    for _ in range(30):
        settled(page)
        target.hover(force=True)
        page.wait_for_timeout(200)
        target.click(force=True)
        with contextlib.suppress(PlaywrightTimeout):
            page.wait_for_url(re.compile("point="), timeout=1000)
            break
    expect(page.get_by_role("dialog")).to_contain_text(opens)


@pytest.mark.parametrize(
    ("link", "words", "charts"),
    [
        ("", "It wins 6 of 6 cases", 6),
        ("run", "cached: about", 1),
        ("explore?run=run-1&workload=decode&metric=gbps", "useful bandwidth (GB/s)", 1),
        ("correctness?view=where", "wrong: it is wrong", 1),
        ("video?view=mask&mask.tile_window=2x6x1", "235,995,136 pairs", 2),
        ("results", "Test GPU · measured", 0),
        ("backends", "✓ ready", 0),
    ],
)
def test_a_deep_link(dashboard, page, link, words, charts):
    save(dashboard.store, sweep())
    page.goto(f"{dashboard.url}/{link}")
    expect(page.get_by_text(words).first).to_be_visible()
    expect(page.locator(".js-plotly-plot")).to_have_count(charts)
    expect(page.get_by_test_id("stTopNavLink").filter(has_text="Backends").first).to_be_visible()
    settled(page)


def test_plotly_is_loaded_once_and_before_a_chart_asks_for_it(dashboard, page):
    save(dashboard.store, sweep())
    page.goto(f"{dashboard.url}/results")
    page.wait_for_function("window.Plotly !== undefined")
    page.get_by_test_id("stTopNavLink").filter(has_text="Overview").first.click()
    expect(page.locator(".js-plotly-plot")).to_have_count(6)
    expect(page.locator('script[src^="plotly-"]')).to_have_count(1)


def test_click_a_point_share_it_and_download_the_report(dashboard, page, tmp_path):
    hostile = result(f"{HOSTILE}.f", 500, columns={"note": HOSTILE, "kernels": [HOSTILE]})
    save(dashboard.store, [*sweep(), hostile], label=HOSTILE, suite=HOSTILE)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(dashboard.url)
    expect(page.locator(".js-plotly-plot")).to_have_count(6)
    settled(page)
    page.get_by_test_id("stPageLink").first.click()
    expect(page).to_have_url(re.compile(r"/explore\?.*run=run-1"))
    expect(page.get_by_text("a bar the geometric mean")).to_be_visible()
    click_on(page, page.locator(POINTS).first, opens="attncore run case.toml")
    page.reload()
    for words in ("Samples", "Kernels launched", "Test GPU", HOSTILE):
        expect(page.get_by_role("dialog")).to_contain_text(words)
    page.get_by_role("dialog").get_by_role("button", name="Close").click()
    expect(page).not_to_have_url(re.compile("point="))
    settled(page)

    button(page, "Export").click()
    with page.expect_download() as download:
        button(page, "HTML report").click()
    download.value.save_as(tmp_path / "report.html")
    assert download.value.suggested_filename == "run-1.html"
    assert page.evaluate("window.ran") is None
    expect(page.locator('img[src="x"], a[href*="x.invalid"]')).to_have_count(0)

    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("body")).to_contain_text(HOSTILE)
    expect(page.locator(".chart").last.locator(POINTS).first).to_be_attached()
    assert page.evaluate("window.ran") is None
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".main-svg").first).to_have_attribute("width", "360")
    page.wait_for_function("document.documentElement.scrollWidth <= 390")
    assert [url for url in fetched if url.startswith("http") and dashboard.url not in url] == []


def test_a_trend_follows_a_held_value_and_then_opens_its_results(dashboard, page):
    times = {("naive", 1): 300, ("flash2", 1): 100, ("naive", 16): 700, ("flash2", 16): 350}
    rows = [
        result(backend, time_us, workload="decode", batch=batch, kv_len=length)
        for (backend, batch), time_us in times.items()
        for length in (64, 512, 2048)
    ]
    save(dashboard.store, rows)
    page.goto(f"{dashboard.url}/explore?run=run-1&facet=none&batch=16")
    expect(page.get_by_text("2.00× the speed of")).to_be_visible()
    settled(page)
    page.get_by_role("combobox", name="batch").click()
    page.get_by_role("option", name="1", exact=True).click()
    expect(page.get_by_text("3.00× the speed of")).to_be_visible()
    expect(page).to_have_url(re.compile(r"batch=1\b"))
    settled(page)
    button(page, "Export").click()
    with page.expect_download() as download:
        button(page, "HTML report").click()
    assert "3.00× the speed of naive" in download.value.path().read_text("utf-8")
    page.keyboard.press("Escape")
    for _ in range(2):  # a result that was closed opens again
        click_on(page, page.locator(POINTS).first, opens="100 µs")
        page.get_by_role("dialog").get_by_role("button", name="Close").click()
        expect(page).not_to_have_url(re.compile("point="))


def test_charts_fit_a_phone_and_explain_their_backends(dashboard, page):
    rows = [result(name, 9, phase=phase) for name in list(BACKENDS)[:15] for phase in PHASES]
    save(dashboard.store, [row | {"dq_rel_error": 1e-4, "dq_rel_bound": 1e-3} for row in rows])
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{dashboard.url}/correctness")
    cells = page.locator(".barlayer .point")
    expect(cells).to_have_count(len(rows))
    last = max((cell.bounding_box() for cell in cells.all()), key=lambda box: box["x"])
    assert last["width"] > 10 and last["x"] + last["width"] <= 390
    expect(page.locator(".xtick title").first).to_have_text(BACKENDS["flash2"].about)

    page.set_viewport_size({"width": 700, "height": 800})
    expect(page.locator(".js-plotly-plot .main-svg").first).to_have_attribute("width", "640")
    ticks = [tick.bounding_box() for tick in page.locator(".xtick text").all()]
    assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(ticks))

    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_role("radio", name="Error and bound").click()
    titles = page.locator(".g-xtitle text, .g-x2title text")
    expect(titles).to_have_count(2)
    upper, lower = (title.bounding_box() for title in titles.all())
    assert upper["y"] + upper["height"] < lower["y"]


def test_on_a_phone_no_figure_is_cut_off_and_no_control_is_covered(dashboard, page):
    save(dashboard.store, [result("flashinfer", 361)], "old")
    save(dashboard.store, [result("flashinfer", 248)], "new")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{dashboard.url}/compare?old=old&new=new")
    change = page.locator("td[data-heading=change]")
    expect(change).to_have_text("-31.3%")
    assert change.evaluate("cell => cell.getBoundingClientRect().right") <= 390

    page.goto(f"{dashboard.url}/run?shapes=table")
    page.get_by_test_id("stDataFrame").hover()
    tab = page.get_by_role("radio", name="Model").bounding_box()
    toolbar = page.get_by_test_id("stElementToolbarButtonContainer").bounding_box()
    assert tab["y"] + tab["height"] <= toolbar["y"]


def test_on_a_phone_the_chart_comes_first_and_only_a_tap_opens_a_result(dashboard, page):
    def touch(*places):
        y = page.locator(".barlayer").bounding_box()["y"] + 20
        steps = zip(("touchStart", *["touchMove"] * len(places)), places, strict=False)
        for kind, x in steps:
            screen.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]}
            )
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    save(dashboard.store, sweep())
    page.set_viewport_size({"width": 390, "height": 800})
    screen = page.context.new_cdp_session(page)
    screen.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    try:
        page.goto(f"{dashboard.url}/explore?view=winners")
        expect(page.locator(".barlayer .point")).to_have_count(6)
        settled(page)
        assert page.locator(".chart").bounding_box()["y"] < 500
        touch(340, 300, 260, 220)
        page.wait_for_timeout(600)
        assert "point=" not in page.url
        touch(220)
        expect(page.get_by_role("dialog")).to_be_visible()
    finally:
        screen.detach()


@pytest.mark.slow
def test_a_run_survives_a_reload_and_a_restart_and_resumes(store, serve, page, tmp_path):
    (tmp_path / "gated.py").write_text(GATED_KERNEL)
    (tmp_path / "gate").touch()
    server = serve(store.root, ATTNCORE_KERNELS=str(tmp_path))
    form = "shapes=sweep&dense.seq_len=16..64&dense.heads=2&backend=naive&backend=gated.attention"
    try:
        page.goto(f"{server.url}/run?{form}&device=cpu")
        expect(page.get_by_text("3 cases, 6 results, 0 cached")).to_be_visible()
        settled(page)
        button(page, "Start").click()
        expect(page.get_by_text("4 of 6 results")).to_be_visible()
        assert "libtorch" not in str(psutil.Process(server.process.pid).memory_maps())
        server.stop()
        server.start()
        page.reload()
        expect(page.get_by_text("4 of 6 results")).to_be_visible()
        expect(page.get_by_text("4 of 4 checked results correct")).to_be_visible()
        expect(page.locator(".js-plotly-plot .point")).to_have_count(4)

        expect(page.get_by_text("A job is measuring this now")).to_be_visible()
        page.goto(f"{server.url}/run?{form}&device=cpu&force=True")
        expect(page.get_by_text("3 cases, 6 results, 0 cached")).to_be_visible()
        settled(page)
        button(page, "Start").dblclick(delay=50)
        expect(page.get_by_text("dense · queued")).to_have_count(1)
        for cancelled in (1, 2):
            page.get_by_role("button", name="Cancel").last.click()
            expect(page.get_by_text("dense · cancelled")).to_have_count(cancelled)
            settled(page)
        (tmp_path / "gate").unlink()
        button(page, "Resume").click()
        expect(page.get_by_text("a later run finished its cases")).to_be_visible()
        expect(page.get_by_role("button", name="Resume")).to_have_count(0)
        expect(page.get_by_text("6 of 6 checked results correct")).to_be_visible()
        page.get_by_test_id("stPageLink").filter(has_text="Explore").first.click()
        expect(page.get_by_text("These are CPU times")).to_be_visible()
        expect(page.locator(POINTS)).to_have_count(6)
    finally:
        for job in list_jobs(store):
            job.cancel()


def test_read_only(store, serve, page):
    save(store, sweep())
    server = serve(store.root, "--read-only")
    for link in ("run", "results"):
        page.goto(f"{server.url}/{link}")
        expect(page.get_by_text("This dashboard is read-only")).to_be_visible()
        settled(page)
        expect(page.get_by_role("button", name=re.compile("Start|Delete|Import"))).to_have_count(0)
    expect(button(page, "Export")).to_be_visible()
    answer = page.request.put(f"{server.url}/_stcore/upload_file/session/file", data="x")
    assert (answer.status, "read-only" in answer.text()) == (403, True)
    page.goto(f"{server.url}/correctness")
    click_on(page, page.locator(".barlayer .point").last, opens="wrong: it is wrong")


def test_browsing_needs_no_torch_and_may_start_with_a_deep_link(store, serve, page, tmp_path):
    save(store, sweep())
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    server = serve(store.root, PYTHONPATH=f"{APP_ROOT}:{tmp_path}")
    # A server's first request may be a deep link, which must get the menu too.
    page.goto(f"{server.url}/backends")
    expect(page.get_by_text("Results can be browsed here, but not measured")).to_be_visible()
    expect(page.get_by_test_id("stTopNavLink").filter(has_text="Backends").first).to_be_visible()
    page.goto(server.url)
    expect(page.locator(".js-plotly-plot")).to_have_count(6)
