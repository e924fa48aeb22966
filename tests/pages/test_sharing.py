"""Exports from the pages, and the Results page."""

import re

import pytest
from playwright.sync_api import expect

from attncore.exchange.export import export_runs
from attncore.store.runs import Store
from tests.pages.test_browser import settled
from tests.synthetic import save, sweep


@pytest.fixture
def offered(monkeypatch):
    """The runs and the view that a page last handed to its Export menu."""
    calls = []
    monkeypatch.setattr(
        "pages.shared.downloads.export_menu", lambda runs, view=None: calls.append((runs, view))
    )
    return lambda: calls[-1]


def test_explore_exports_what_it_shows(store, open_page, offered):
    for name in "ab":
        save(store, sweep(), name)
    open_page("explore", run=["a", "b"], workload="decode", baseline="flash2", clock="call")
    runs, view = offered()
    assert ([run.id for run in runs], view.baseline, view.clock) == (["a", "b"], "flash2", "call")
    assert (set(view.rows["run_id"]), set(view.rows["workload"])) == ({"a", "b"}, {"decode"})


def test_the_export_of_the_examples_keeps_their_wrong_results(open_page, offered):
    open_page("overview", run="examples")
    wrong = {run.id for run in Store().list().runs if "wrong" in dict(run.statuses)}
    assert wrong and wrong <= {run.id for run in offered()[0]}


def test_delete_removes_the_run_on_its_own_line_and_can_be_undone(store, serve, page, tmp_path):
    def line(label):
        return page.locator('[class*="st-key-run_line_"]').filter(has_text=f"made-up · {label}")

    def press(place, name):
        settled(page)
        place.get_by_role("button", name=re.compile(rf"\b{name}\b")).first.click()

    def labels():
        return {run.label for run in store.list(examples=False).runs}

    for name in ("one", "two"):
        save(store, sweep(), name, label=name)
    mailed = export_runs([save(Store(tmp_path / "theirs"), sweep(), "m", label="mailed")], "csv")
    dialog = page.get_by_role("dialog")
    page.goto(f"{serve(store.root).url}/results?run=two")
    expect(line("two").get_by_role("checkbox")).to_be_checked()
    press(page, "Import")
    file = {"name": "mailed.csv", "mimeType": "text/csv", "buffer": mailed}
    page.locator("input[type=file]").set_input_files(file)
    press(dialog, "Add to my runs")
    expect(line("mailed").get_by_role("checkbox")).to_be_checked()
    press(line("mailed"), "Label")
    dialog.get_by_role("textbox", name="Label").fill("theirs")
    press(dialog, "Save label")
    for label, left in (("two", {"one", "theirs"}), ("one", {"theirs"})):
        expect(dialog).to_have_count(0)
        press(line(label), "Delete")
        expect(dialog).to_contain_text(f"labelled “{label}”")
        press(dialog, "Delete run")
        expect(line(label)).to_have_count(0)
        assert labels() == left
    press(page, "Undo")
    expect(line("one")).to_be_visible()
    assert labels() == {"one", "theirs"}


def test_results_exports_the_ticked_runs_together(store, open_page, offered):
    for name in "abc":
        save(store, sweep(), name)
    open_page("results", run="a").checkbox("tick_c").check().run()
    assert [run.id for run in offered()[0]] == ["a", "c"]
