"""Backends in the order of a mean, with every case as a dot."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import pandas as pd

from attncore.analysis.ranking import mean_ranking, places, standings
from attncore.analysis.skew import MAX_WORK_RATIO, skew_costs
from attncore.analysis.slices import narrow
from attncore.analysis.views import View
from attncore.cases.workloads import WORKLOADS
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing, sampling_note
from attncore.report.charts.style import Figure
from attncore.report.text.fields import against, clock_name, scope
from attncore.report.text.speed import TIE_RULE, against_rivals, fastest, skew_finding
from attncore.report.units import count

_PLOT_PX, _LETTER_PX = 280, 6  # the least room for the bars, and for a letter of their title


def _ranking(view: View, controls: Controls) -> Drawing | None:
    view = narrow(view, controls.hold)
    result = mean_ranking(view)
    if not result.means:
        return None
    flags = _accuracy_flags(view, result.rows)
    for place in places(view):
        first, *others = place.series
        for series in others:
            how = "too noisy to tell from" if series in place.in_doubt else "ties with"
            flags[series].insert(0, f"{how} {first}")
    is_one = (result.rows["series"] == view.baseline) & (result.rows["speedup"] == 1)
    title = f"speedup over {against(view)} in {clock_name(view)} (×)"
    figure = _bars_with_dots(result.means, result.rows[~is_one], "speedup", title, flags)
    key = f"A dot is one case, and a bar the geometric mean of {count(result.cases, 'case')}."
    caption = [key, scope(view), sampling_note(view)]
    return Drawing(view, fastest(view), figure, caption, [TIE_RULE])


def _rivals(view: View, controls: Controls) -> Drawing | None:
    found = standings(narrow(view, controls.hold))
    if not found.means:
        return None
    view = found.view
    title = f"speed against the fastest other backend, in {clock_name(view)} (×)"
    flags, counts = _accuracy_flags(view, found.rows), _in_brackets(found.rows)
    figure = _bars_with_dots(found.means, found.rows, "lead", title, flags, counts)
    key = (
        "A dot is one case, and left of the line is a loss. A bar is the geometric mean of all of "
        "a backend's own cases, whose number is in brackets."
    )
    method = (
        "A time is set only against those of its own run, so a result that has no rival there is "
        "left out. Where several runs hold a case, each backend's worst result counts."
    )
    caption = [key, scope(view), sampling_note(view)]
    return Drawing(view, against_rivals(found), figure, caption, [method, TIE_RULE])


def _skew(view: View, controls: Controls) -> Drawing | None:
    costs = skew_costs(view)
    if not costs.means:
        return None
    title = "time per token, uneven ÷ equal lengths (×)"
    means = dict(reversed(costs.means.items()))
    counts = _in_brackets(costs.rows)
    figure = _bars_with_dots(means, costs.rows, "skew_cost", title, counts=counts)
    key = "A bar is the geometric mean of a backend's own batches, whose number is in brackets."
    method = (
        "Each dot is a batch of uneven lengths: its time per token read, over the same backend's "
        "on a batch of equal lengths. The two batches differ in nothing else, and hold the same "
        f"number of tokens within {MAX_WORK_RATIO}×."
    )
    view = view.only(costs.rows["case_id"])
    return Drawing(view, skew_finding(costs), figure, [key, scope(view)], [method])


RANKING = Chart("explore", "ranking", "Ranking", _ranking)
RIVALS = Chart(
    "explore", "rivals", "Best rival", _rivals, "No case has two correct times in one run."
)
SKEW = Chart(
    "explore",
    "skew",
    "Cost of skew",
    _skew,
    "This needs a batch of uneven lengths, and a like one of equal lengths in the same run.\n"
    "Measure some with: attncore run serving",
    workloads=[name for name, workload in WORKLOADS.items() if workload.one_query],
)


def _accuracy_flags(view: View, ranked: pd.DataFrame) -> dict[str, list[str]]:
    flags = defaultdict(list)
    for series, cases in Counter(view.rows.loc[view.rows["status"] == "wrong", "series"]).items():
        flags[series].append(f"wrong in {cases:,}")
    approximate = ranked[ranked["status"] == "approximate"]
    for series, errors in approximate.groupby("series", observed=True)["rel_error"]:
        flags[series].append(f"up to {units.share(errors.max())} off")
    return flags


def _in_brackets(rows: pd.DataFrame) -> dict[str, str]:
    """The number of each series' rows, for its label."""
    return {series: f"({number:,})" for series, number in Counter(rows["series"]).items()}


def _bars_with_dots(
    means: Mapping[str, float],
    rows: pd.DataFrame,
    column: str,
    title: str,
    flags: Mapping[str, list[str]] = {},
    counts: Mapping[str, str] = {},
) -> Figure:
    """A bar for each mean, and a dot for each row's value of `column`."""
    looks, dotted = style.looks(rows), style.points(style.thinned(rows))
    shades = [looks[series].colour for series in means]
    fill = {
        "color": [style.faded(shade, 0.45) for shade in shades],
        "pattern": {"shape": [looks[series].pattern for series in means]},
        "line": {"color": shades, "width": 1.5},
    }
    lines = range(len(means))
    bars = style.trace("bar", means.values(), lines, orientation="h", width=0.72, marker=fill)
    marker = {
        "color": [looks[series].colour for series in dotted["series"]],
        "size": 7 if len(dotted) < 30 * len(means) else 5,
        "opacity": 0.85,
    }
    heights = style.scattered(dotted["series"], list(means))
    dots = style.trace("markers", dotted[column], heights, marker=marker, **style.hovers(dotted))
    ticks, short_ticks = [], []
    for series, mean in means.items():
        figures = f" {counts.get(series, '')} <b>{units.times(mean)}</b> "
        flag = f"<br><i>{style.escape(', '.join(flags[series]))}</i> " if flags.get(series) else ""
        ticks.append(style.escape(series, 40) + figures + flag)
        name, _, options = series.partition(":")
        beneath = f"<br>{style.escape(options, 32)} " if options else ""
        short_ticks.append(style.escape(name, 28) + figures + beneath + flag)
    row_height = 36 if any(flags.get(series) for series in means) else 26
    across = style.axis(title, rangemode="tozero")
    up = style.downwards(list(means)) | {"ticktext": ticks}
    height = 80 + row_height * len(means)
    figure = style.figure([bars, dots], height, across, up, shapes=[style.rule("x", 1)])
    most_lines = 1 + max(tick.count("<br>") for tick in short_ticks)
    narrow = {
        "height": 100 + (12 + 14 * most_lines) * len(means),
        "margin": {"l": 110},
        "yaxis": {"ticktext": short_ticks, "tickfont": {"size": 11}},
    }
    needed = figure["layout"]["margin"]["l"] + max(_PLOT_PX, _LETTER_PX * len(title))
    figure["layout"]["meta"] = {"narrow": narrow, "narrow_under": needed}
    return figure
