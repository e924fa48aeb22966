"""Exports from the pages, and the Results page."""

import pytest

from attncore.store.runs import Store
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
