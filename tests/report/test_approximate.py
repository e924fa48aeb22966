"""Approximate results are always shown with their error, and ranked only where allowed."""

import json

import pytest

import attncore
from attncore.analysis.caveats import caveats_of
from attncore.analysis.compare.caveats import comparison_caveats
from attncore.analysis.compare.comparison import compare
from attncore.analysis.ranking import mean_ranking, wins
from attncore.analysis.slices import default_slice
from attncore.analysis.view_caveats import view_caveats
from attncore.analysis.views import has_failures
from attncore.report.charts.ranking import RANKING
from attncore.report.charts.trend import trend_figure
from tests.synthetic import draw, facts, result, save, view_of

ON_FP8 = {"workload": "decode", "kv_len": 64, "kv_dtype": "fp8"}


def rows(**fields):
    return [
        result("naive", 30, columns={"rel_error": 0.002}, **fields),
        result("flash2", 20, columns={"rel_error": 0.0021}, **fields),
        result("sage", 10, "approximate", {"rel_error": 0.0123, "precision": "int8"}, **fields),
    ]


@pytest.mark.parametrize(
    ("fields", "allowed", "winner"),
    [({}, False, "flash2"), ({}, True, "sage"), (ON_FP8, False, "sage")],
)
def test_it_is_ranked_if_allowed_or_on_an_fp8_cache(store, fields, allowed, winner):
    view = view_of(store, rows(**fields), allow_approximate=allowed)
    assert list(wins(view).alone) == [winner]
    ranking = mean_ranking(view)
    assert next(iter(ranking.means)) == winner
    assert ("up to 1.2% off" in json.dumps(draw(RANKING, view).figure)) == (winner == "sage")


def test_it_is_shown_with_its_speed_and_error_even_when_it_is_not_ranked(store):
    view = view_of(store, rows())
    drawn = trend_figure(default_slice(view), "speedup")["data"]
    [sage] = [trace for trace in drawn if trace["name"] == "sage"]
    assert sage["y"] == [3] and "error 1.2%" in sage["hovertext"][0]
    assert facts(caveats_of(view.rows)) == {
        "approximate_results": {"errors": {"sage": 0.0123}},
        "exact_beside_approximate": {"error": 0.0021},
    }
    assert not has_failures(view.rows) and not view_caveats(view)
    assert attncore.load(store.find().path)["speedup"].tolist() == [1, 1.5, 3]


def test_compare_times_it_and_says_when_a_kernel_became_approximate(store):
    old = save(store, [result("sage", 10), result("xqa", 10, "approximate")], "old")
    new = save(store, [result(name, 20, "approximate") for name in ("sage", "xqa")], "new")
    results = compare(old, new).results
    assert results["verdict"].tolist() == ["slower", "slower"]
    assert "approximate_in_one_run" in facts(comparison_caveats(compare(old, new)))


def test_the_warning_says_if_only_an_fp8_cache_makes_a_kernel_approximate(store):
    assert "approximate_on_fp8_only" in facts(caveats_of(view_of(store, rows(**ON_FP8)).rows))
