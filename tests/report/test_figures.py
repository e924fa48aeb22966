import json

import numpy as np
import plotly.graph_objects as go
import pytest

from attncore.analysis.slices import cut, default_slice
from attncore.analysis.views import load_frame, split_views
from attncore.backends.table import BACKENDS
from attncore.cases.build import make_case
from attncore.cases.work import pairs
from attncore.errors import InputError
from attncore.report.charts import correctness, video
from attncore.report.charts.catalogue import CHARTS
from attncore.report.charts.metrics import METRICS
from attncore.report.charts.result import error_map_figure, samples_figure
from attncore.report.charts.tile_mask import check_drawable, mask_figure, window_figure
from attncore.report.charts.trend import TREND, trend_figure
from attncore.report.charts.winners import winner_figure
from attncore.report.text.accuracy import bounds_finding, speed_finding, status_table
from tests.synthetic import HOSTILE, VIDEO, draw, result, save, sweep, view_of


def figures_of(run):
    for (_, workload), view in split_views(load_frame([run])).items():
        drawings = [draw(chart, view) for chart in CHARTS if chart.suits(workload)]
        drawings += [draw(TREND, view, metric=metric) for metric in METRICS]
        yield from (drawing.figure for drawing in drawings if drawing)


def test_every_backends_colour_stands_out_from_a_dark_page():
    def luminance(shade):
        parts = (value / 255 for value in bytes.fromhex(shade[1:]))
        linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts)
        return sum(c * weight for c, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    page = luminance("#10141B")
    contrasts = {n: (luminance(b.colour) + 0.05) / (page + 0.05) for n, b in BACKENDS.items()}
    assert [name for name, contrast in contrasts.items() if contrast < 3] == []


def test_figures_are_valid_keep_their_colours_and_keep_text_inert(store):
    rows = [*sweep(), result(HOSTILE, 5, columns={"note": HOSTILE})]
    rows.append(result("flex", None, HOSTILE, {"reason": HOSTILE}))
    figures = list(figures_of(save(store, rows)))
    assert len(figures) > 50
    for figure in figures:
        go.Figure(figure)
        assert "<img" not in json.dumps(figure, allow_nan=False)
        for trace in figure["data"]:
            if trace.get("name") in BACKENDS:
                assert BACKENDS[trace["name"]].colour in json.dumps(trace["marker"])


@pytest.mark.parametrize("row", [result("naive", None), result("flash2", None, "crashed")])
def test_runs_without_times_draw_what_they_can(store, row):
    drawn = [figure for figure in figures_of(save(store, [row])) if figure]
    words = [trace["text"][0] for figure in drawn for trace in figure["data"] if "text" in trace]
    assert words == (["not timed", "✓"] if row["status"] == "ok" else ["crashed", "crashed"])


def test_a_result_of_nans_is_drawn_beyond_its_bound(store):
    view = view_of(store, [result("flex", 5, "wrong", {"out_rel_error": np.nan})])
    assert draw(correctness.BOUNDS, view).figure["data"][0]["x"] == [1e4]
    assert status_table(view).lines == [["flex", "1", "NaN or Inf"]]


@pytest.mark.parametrize("chart", [correctness.BOUNDS, correctness.SPEED])
def test_a_dot_shows_its_status_and_the_legend_explains_it(store, chart):
    statuses = {"naive": "ok", "sage": "approximate", "flex": "wrong"}
    view = view_of(store, [result(name, 5, status) for name, status in statuses.items()])
    data = draw(chart, view).figure["data"]
    assert {trace["name"]: trace["marker"]["symbol"] for trace in data} == {
        "naive": ["circle"],
        "sage": ["circle-open"],
        "flex": ["x"],
        "hollow: approximate": "circle-open",
        "wrong": "x",
    }


def test_a_wrong_result_that_passed_the_bound_is_explained(store):
    rows = [result("flex", 5, "wrong", {"out_rel_error": 1e-4}), result("naive", 5, "wrong")]
    details = bounds_finding(view_of(store, rows)).details
    assert details == "1 wrong result (flex) passed this bound and failed another check."


def test_the_error_of_the_fastest_correct_result_leads_and_a_faster_wrong_one_is_named(store):
    def with_error(backend, time_us, error, **fields):
        return result(backend, time_us, columns={"out_rel_error": error}, **fields)

    rows = [with_error("naive", 100, 9e-4), with_error("flash2", 40, 2e-4)]
    rows += [with_error("naive", 100, 4e-4, batch=2), with_error("flash2", 200, 8e-4, batch=2)]
    rows += [result("flex", 10, "wrong"), result("flex", 150, "wrong", batch=2)]
    found = speed_finding(view_of(store, rows))
    assert "at most 40% of the allowed error" in found.sentence
    assert found.details == "A wrong result is faster still in 1 case."
    only_wrong = speed_finding(view_of(store, rows[-2:]))
    assert only_wrong.sentence.startswith("No exact, correct result")


def test_a_line_breaks_at_a_wrong_result_and_an_unchecked_one_is_hollow(store):
    statuses = {512: "ok", 1024: "wrong", 4096: "unchecked"}
    view = view_of(store, [result("flash2", 10, s, seq_len=n) for n, s in statuses.items()])
    figure = trend_figure(default_slice(view), "time_us")
    [line] = figure["data"]
    assert line["y"] == [10, None, 10]
    assert line["marker"]["symbol"][::2] == ["circle", "circle-open"]
    assert figure["layout"]["xaxis"]["ticktext"] == ["512", "1k", "4k"]
    assert figure["layout"]["yaxis"]["title"]["text"] == "device time (µs)"


def test_the_winner_map_shows_margins_ties_and_why_a_cell_is_empty(store):
    rows = [result("naive", 100), result("flash2", 40)]
    rows += [result("naive", 100, batch=2), result("flash2", 101, batch=2)]
    rows += [result("naive", None, "oom", seq_len=2048)]
    figure = winner_figure(cut(view_of(store, rows), ["seq_len", "batch"]))
    assert {trace["name"]: trace["text"] for trace in figure["data"]} == {
        "flash2": ["flash2<br><b>2.50×</b>"],
        "tie": ["naive<br>≈ flash2"],
        "no result": ["oom", "not run"],
    }


def test_efficiency_is_actual_over_theoretical(store):
    rows = [result("naive", 910, tile_window=(2, 6, 10), **VIDEO)]
    view = view_of(store, [*rows, result("flex", 200, tile_window=(2, 6, 1), **VIDEO)])
    figure = draw(video.EFFICIENCY, view).figure
    assert go.Figure(figure).data[0].y == pytest.approx([50], abs=0.05)


def test_the_mask_pictures_hold_exactly_the_attended_pairs():
    case = make_case(VIDEO | {"tile_window": (2, 6, 1), "heads": 1, "head_dim": 64})
    [heat] = go.Figure(mask_figure(case)).data
    assert (np.array(heat.z) * np.outer(np.diff(heat.y), np.diff(heat.x))).sum() == pairs(case)
    seen = np.array(go.Figure(window_figure(case, (0, 0, 9))).data[0].z, dtype=float)
    assert ((seen > 0).sum(), (seen == 2).sum()) == (12, 1)
    fine = VIDEO | {"tile": (1, 1, 1), "tile_window": (11, 47, 1), "heads": 1, "head_dim": 64}
    with pytest.raises(InputError, match="too many to draw"):
        check_drawable(make_case(fine))


def test_figures_of_one_result():
    row = sweep()[-1]
    assert go.Figure(samples_figure(row, "device")).data[0].y == (1.0,) * 6
    assert go.Figure(error_map_figure(row["error_map"])).data[0].z[1] == [None, 0]
    assert [error_map_figure(text) for text in (None, "[]", '{"ratio": 3}')] == [None] * 3


@pytest.mark.parametrize(
    ("rows", "panels"), [([[0.1], [50], [0.1]], 1), ([[0.1, 0.1], [50, 50], [0.1, None]], 2)]
)
def test_an_error_map_of_several_requests_has_an_axis_for_them(rows, panels):
    found = {"tensor": "out", "slot_step": 1, "head_step": 1, "request_step": 1, "ratio": [[50]]}
    found |= {"request_by_slot": rows, "request_by_head": [[0.1], [50], [0.1]]}
    figure = go.Figure(error_map_figure(json.dumps(found)))
    assert (figure.layout.yaxis.title.text, len(figure.data)) == ("request", panels)
    for heatmap in figure.data:
        assert [line[0] > 0 for line in heatmap.z] == [False, True, False]


@pytest.mark.parametrize(("step", "ending"), [(1, "of output"), (22, "the worst of 22")])
def test_an_error_map_says_how_many_rows_a_cell_holds(step, ending):
    found = {"tensor": "out", "slot_step": step, "head_step": 1, "ratio": [[50, 0.1]]}
    title = error_map_figure(json.dumps(found))["layout"]["xaxis"]["title"]["text"]
    assert title.endswith(ending)
