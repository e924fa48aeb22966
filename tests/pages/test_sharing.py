"""Exports from the pages, and the Results page."""

import re

import pytest
from playwright.sync_api import expect

from attncore.exchange.export import export_runs
from attncore.exchange.importing import Reading
from attncore.store.runs import Store
from attncore.store.trash import list_trash, move_to_trash
from tests.pages.test_browser import settled
from tests.pages.test_pages import press, text_of
from tests.synthetic import save, sweep


@pytest.fixture
def offered(monkeypatch):
    """The runs and the view that a page last handed to its Export menu."""
    calls = []
    monkeypatch.setattr(
        "pages.widgets.downloads.export_menu",
        lambda runs, view=None, choices=None: calls.append((runs, view)),
    )
    return lambda: calls[-1]


def test_explore_exports_what_it_shows(store, open_page, offered):
    for name in "ab":
        save(store, sweep(), name)
    open_page("explore", run=["a", "b"], workload="decode", baseline="flash2", clock="call")
    runs, view = offered()
    assert [run.id for run in runs] == ["a", "b"]
    assert (view.baseline, view.clock) == ("flash2 · a", "call")
    assert (set(view.rows["run_id"]), set(view.rows["workload"])) == ({"a", "b"}, {"decode"})


def test_the_export_of_the_examples_keeps_their_wrong_results(open_page, offered):
    open_page("overview", run="examples")
    wrong = {run.id for run in Store().list().runs if "wrong" in dict(run.statuses)}
    assert wrong and wrong <= {run.id for run in offered()[0]}


def test_a_scripts_table_is_explained_previewed_and_imported(dashboard, page):
    dialog = page.get_by_role("dialog")
    add = dialog.get_by_role("button", name="Add to my runs")
    page.goto(f"{dashboard.url}/results")
    expect(page.get_by_role("button", name="Import")).to_be_visible()
    settled(page)
    page.get_by_role("button", name="Import").click()
    table = b"seq_len,triangular,time_ms\n128,yes,0.5\n256,no,1.5\nmany,no,2\n"
    page.locator("input[type=file]").set_input_files(
        {"name": "old.csv", "mimeType": "text/csv", "buffer": table}
    )
    expect(dialog).to_contain_text("Say what these columns hold")
    expect(dialog).to_contain_text("It holds yes, no.")
    expect(add).to_be_disabled()
    for name, typed in (("combobox", "causal"), ("textbox", "heads=8/2 head_dim=64")):
        settled(page)
        field = dialog.get_by_role(name, name=re.compile("Meaning|Held fixed"))
        field.fill(typed)
        field.press("Enter")
    expect(dialog).to_contain_text("This would import 2 results")
    expect(dialog).to_contain_text("1 row will be skipped")
    settled(page)
    add.click()
    expect(page.get_by_text("Imported old")).to_be_visible()
    [run] = dashboard.store.list(examples=False).runs
    rows = run.table().select(["seq_len", "causal", "heads_kv", "call_us"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [(128, True, 2, 500), (256, False, 2, 1500)]


def test_a_large_export_is_prepared_before_it_is_offered(store, open_page, monkeypatch):
    monkeypatch.setattr("pages.widgets.downloads._AT_ONCE_UP_TO", 3)
    app = open_page("explore", run=save(store, sweep(), "large").id)
    assert "CSV" not in [button.label for button in app.get("download_button")]
    press(app, "Prepare the CSV")
    assert "Save the CSV" in [button.label for button in app.get("download_button")]


def test_delete_removes_the_run_on_its_own_line_and_can_be_undone(dashboard, page, tmp_path):
    def line(label):
        return page.locator('[class*="st-key-run_line_"]').filter(has_text=f"made-up · {label}")

    def click(place, name):
        settled(page)
        place.get_by_role("button", name=re.compile(rf"\b{name}\b")).first.click()

    def labels():
        return {run.label for run in dashboard.store.list(examples=False).runs}

    for name in ("one", "two"):
        save(dashboard.store, sweep(), name, label=name)
    mailed = export_runs([save(Store(tmp_path / "theirs"), sweep(), "m", label="mailed")], "csv")
    dialog = page.get_by_role("dialog")
    page.goto(f"{dashboard.url}/results?run=two")
    expect(line("two").get_by_role("checkbox")).to_be_checked()
    click(page, "Import")
    file = {"name": "mailed.csv", "mimeType": "text/csv", "buffer": mailed}
    page.locator("input[type=file]").set_input_files(file)
    click(dialog, "Add to my runs")
    expect(line("mailed").get_by_role("checkbox")).to_be_checked()
    click(line("mailed"), "Label")
    dialog.get_by_role("textbox", name="Label").fill("theirs")
    click(dialog, "Save label")
    for label, left in (("two", {"one", "theirs"}), ("one", {"theirs"})):
        expect(dialog).to_have_count(0)
        click(line(label), "Delete")
        expect(dialog).to_contain_text(f"made-up · {label} · measured")
        click(dialog, "Delete run")
        expect(line(label)).to_have_count(0)
        assert labels() == left
    click(page, "Undo")
    expect(line("one")).to_be_visible()
    assert labels() == {"one", "theirs"}


def test_results_exports_the_ticked_runs_together(store, open_page, offered):
    for name in "abc":
        save(store, sweep(), name)
    open_page("results", run="a").checkbox("tick_c").check().run()
    assert [run.id for run in offered()[0]] == ["a", "c"]


def test_a_run_that_is_here_already_is_not_said_to_be_imported(store, open_page, monkeypatch):
    reading = Reading(save(store, sweep()).table())
    monkeypatch.setattr("pages.results.import_form.import_form", lambda: reading)
    app = open_page("results")
    press(app, "Import")
    press_in_dialog(app, "Import", "Add to my runs")
    assert "made-up is here already" in text_of(app) and "Imported" not in text_of(app)


def test_deleting_for_good_asks_first(store, open_page):
    move_to_trash(store, save(store, sweep()))
    app = open_page("results")
    press(app, "Delete for good")
    assert "This cannot be undone" in text_of(app) and list_trash(store)
    press_in_dialog(app, "Delete for good", "Yes, delete it")
    assert not list_trash(store)


def press_in_dialog(app, opener, label):
    """With no browser the whole page runs again, so the dialog has to be opened again too."""
    next(button for button in app.button if button.label == opener).click()
    press(app, label)
