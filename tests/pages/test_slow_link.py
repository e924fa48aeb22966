"""Edits that reach the server late, as they do over ssh."""

import re

import pytest
from filelock import FileLock
from playwright.sync_api import expect

from attncore.files import read_json, write_json
from attncore.jobs.background import list_jobs
from tests.pages.slow_link import slow_link
from tests.pages.test_browser import button, settled
from tests.pages.test_pages import control
from tests.synthetic import save, sweep


@pytest.fixture
def busy(dashboard):
    """A job is running, so the page polls, and any job that is started only waits."""
    folder = dashboard.store.root / "jobs" / "0"
    write_json(folder / "request.json", {})
    write_json(folder / "state.json", {"state": "running", "suite": "other"})
    with FileLock(folder / "alive.lock"):
        yield
        for job in list_jobs(dashboard.store):
            job.cancel()


def test_start_measures_what_was_typed_and_no_edit_is_undone(dashboard, busy, page):
    length, batch = (page.get_by_role("textbox", name=n) for n in ("Sequence length", "Batch"))
    with slow_link(dashboard.port) as url:
        page.goto(f"{url}/run?shapes=sweep&dense.seq_len=16&backend=naive")
        expect(page.get_by_text("other · running")).to_be_visible()
        # The second click comes while a job is measuring the form as it was before the edit.
        for jobs, typed in enumerate((21, 22), 1):
            settled(page)
            length.fill(str(typed))
            button(page, "Start").click(delay=60, force=True)
            expect(page.get_by_text(re.compile("dense · (starting|queued)"))).to_have_count(jobs)
            request = read_json(list_jobs(dashboard.store)[0].folder / "request.json")
            assert request["suite"]["sweep"][0]["seq_len"] == [typed]
        for pause_ms in (30, 90, 150):
            for field in (length, batch):
                field.fill(str(pause_ms))
                field.press("Enter")
                page.wait_for_timeout(pause_ms)
            expect(page).to_have_url(re.compile(rf"seq_len={pause_ms}&.*batch={pause_ms}"))
        settled(page)
        assert (length.input_value(), batch.input_value()) == ("150", "150")


def test_an_address_that_lags_behind_an_edit_does_not_undo_it(store, open_page):
    save(store, sweep())
    app = open_page("explore", workload="dense")
    app.selectbox("url_workload").set_value("decode").run()
    app.query_params["workload"] = "dense"
    app.run()
    assert app.selectbox("url_workload").value == "decode"


def test_a_widget_is_replaced_and_never_assigned_to(open_page):
    app = open_page("advisor", model="qwen3-8b", tp="2")
    before = {name: control(app, name).id for name in ("engine", "tp", "traffic")}
    control(app, "model").select("llama-3.3-70b")
    control(app, "context").set_value("77").run()  # which renames the usual traffic
    assert [name for name in before if control(app, name).id != before[name]] == ["tp", "traffic"]
    assert not any(widget.proto.set_value for widget in (*app.text_input, *app.selectbox))


def test_the_top_bar_leads_back_to_what_was_chosen_on_a_page(dashboard, page):
    save(dashboard.store, sweep())
    call_clock = page.get_by_role("radio", name="Call")
    with slow_link(dashboard.port) as url:
        page.goto(f"{url}/explore")
        expect(call_clock).to_be_visible()
        settled(page)
        call_clock.click()
        expect(page).to_have_url(re.compile("clock=call"))
        page.get_by_test_id("stTopNavLink").filter(has_text="Results").first.click()
        expect(call_clock).to_have_count(0)
        page.get_by_test_id("stTopNavLink").filter(has_text="Explore").first.click()
        expect(call_clock).to_be_checked()


def test_back_undoes_the_choice_of_a_run_for_the_other_pages_too(dashboard, page):
    for name in ("older", "newer"):
        save(dashboard.store, sweep(), name, suite=name)
    with slow_link(dashboard.port) as url:
        page.goto(f"{url}/correctness")
        expect(page).to_have_url(re.compile("run=newer"))
        settled(page)
        page.get_by_role("combobox", name="Run").click()
        page.get_by_role("option", name="older").click()
        expect(page).to_have_url(re.compile("chosen=older"))
        settled(page)
        page.go_back()
        # For a moment, the widget that is replaced stands beside the new one.
        expect(page.get_by_role("combobox", name="Run").first).to_have_value(re.compile("newer"))
        settled(page)
        page.get_by_test_id("stTopNavLink").filter(has_text="Explore").first.click()
        expect(page).to_have_url(re.compile(r"explore\?.*run=newer"))
