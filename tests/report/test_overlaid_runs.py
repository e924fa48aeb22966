"""Overlaid runs share one denominator, so a ranking by speedup is one by time."""

import pytest

from attncore.analysis.ranking import mean_ranking, places
from attncore.analysis.views import View, load_frame
from attncore.report.document import html_report
from attncore.report.text.speed import fastest, most_wins
from attncore.report.wide import wide_table
from tests.synthetic import VIDEO, result, save


def labelled(store, **runs):
    return [save(store, rows, label, label=label) for label, rows in runs.items()]


@pytest.fixture
def slowed(store):
    """my.f became 300 times slower, and sdpa did not change."""
    return labelled(
        store,
        v1=[result("sdpa", 10), result("my.f", 20)],
        v2=[result("sdpa", 10), result("my.f", 6000)],
    )


@pytest.mark.parametrize("baseline", ["my.f", "my.f · v2", "sdpa"])
def test_an_unchanged_backend_ties_with_itself_under_any_baseline(slowed, baseline):
    view = View.of(load_frame(slowed), baseline)
    assert [sorted(place.series) for place in places(view)] == [
        ["sdpa · v1", "sdpa · v2"],
        ["my.f · v1"],
        ["my.f · v2"],
    ]
    assert mean_ranking(view).means[view.baseline] == 1


def test_the_report_and_the_table_name_the_one_baseline(slowed):
    view = View.of(load_frame(slowed), "my.f")
    report = html_report(slowed, view)
    assert "Speedups are against my.f · v1" in report
    assert "tie for fastest, at 2.00× the speed of my.f · v1" in report
    assert wide_table(view)["sdpa · v2 fwd: speedup over my.f · v1"].tolist() == [2]


def test_no_other_version_stands_in_where_the_baseline_failed(store):
    runs = labelled(
        store,
        v1=[result("my.f", 20, batch=1), result("my.f", 20, "wrong", batch=2)],
        v2=[result("my.f", 40, batch=1), result("my.f", 40, batch=2)],
    )
    assert View.of(load_frame(runs), "my.f").baseline == "my.f · v2"
    rows = View.of(load_frame(runs), "my.f · v1").rows
    assert rows.loc[rows["batch"] == 2, "speedup"].isna().all()


def test_sliding_tiles_are_against_one_dense_time(store):
    def rows(dense_us, sparse_us):
        return [
            result("my.f", dense_us, **VIDEO, tile_window=(2, 6, 10)),
            result("flex", sparse_us, **VIDEO, tile_window=(2, 6, 1)),
        ]

    runs = labelled(store, v1=rows(100, 20), v2=rows(30_000, 50))
    sentence = fastest(View.of(load_frame(runs), "my.f")).sentence
    assert sentence.startswith("flex · v1 is 5.00× as fast as dense my.f · v1")


@pytest.mark.parametrize(("new_us", "tie"), [(96.5, True), (90, False)])
def test_drift_between_runs_makes_no_winner(store, new_us, tie):
    runs = labelled(store, v1=[result("sdpa", 100)], v2=[result("sdpa", new_us)])
    view = View.of(load_frame(runs))
    assert ["tie" in found(view).sentence for found in (fastest, most_wins)] == [tie, tie]


def test_drift_between_runs_makes_no_best_window(store):
    dense = result("naive", 1000, **VIDEO, tile_window=(2, 6, 10))
    old, new = (result("flex", us, **VIDEO, tile_window=(2, 6, 1)) for us in (100, 96.5))
    view = View.of(load_frame(labelled(store, v1=[dense, old], v2=[new])))
    assert "flex · v1 ties with it" in fastest(view).details
