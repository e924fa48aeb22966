"""Verdicts, and errors against what is allowed."""

import re
import textwrap

import numpy as np
import pandas as pd

from attncore.report import fields, units
from attncore.report.charts import style
from attncore.report.charts.cells import Cell, Kind, cell_traces
from attncore.report.charts.result import TENSOR_NAMES
from attncore.report.charts.style import Figure, Part
from attncore.report.conclusions import Finding
from attncore.report.frames import View
from attncore.result import FAILURES
from attncore.store.schema import CASE_COLUMNS

SCALE_NOTE = "An error of zero is drawn at 0.001 and NaN at 10,000, as is anything beyond those."
BOUNDS_CAPTION = (
    f"{SCALE_NOTE} The error is the relative L2 error against a high-precision reference, as a "
    "multiple of the bound for that case. A result left of the line can still be wrong in single "
    "rows, or on a probe of its mask."
)
VERDICT_KEY = (
    "✓ correct · ≈ approximate, with its error · – the backend does not support the case, or was "
    "not installed. In a case's name, B is the batch, S the queries, KV the keys, H the heads and "
    "D their size."
)
_MARKS = {"ok": "✓", "unsupported": "–", "unavailable": "–"}
_FILLS = {
    "ok": "#A9D3EE",
    "approximate": "#CFE8D5",
    "wrong": "#C62F1B",
    "crashed": "#7A2A6B",
    "timeout": "#E69F00",
    "oom": "#F0E0A0",
    "unchecked": "#C9CED6",
}
_ENDS = (1e-3, 1e4)  # of the bound; a log axis has no place for 0 or infinity


def failures_first(view: View) -> list[str]:
    """Case ids."""
    failed = (view.rows.loc[view.rows["status"] == status, "case_id"] for status in FAILURES)
    return list(pd.concat([*failed, view.cases["case_id"]]).unique())


def verdict_figure(view: View, case_ids: list[str]) -> Figure:
    rows = view.rows[view.rows["case_id"].isin(case_ids)]
    series = sorted(view.rows["series"].unique())
    firsts = style.records(rows.drop_duplicates("case_id"), "case_id", *CASE_COLUMNS)
    names = {row["case_id"]: fields.case_name(row) for row in firsts}
    cells = []
    columns = ("case_id", "series", "status", "reason", "rel_error", "measurement_id")
    for row in style.records(rows, *columns):
        status = row["status"]
        kind = Kind(status, _FILLS.get(status, style.faded(style.GREY, 0.1)), in_legend=False)
        hover = style.lines(f"{row['series']}: {status}", names[row["case_id"]], row["reason"])
        place = series.index(row["series"]), case_ids.index(row["case_id"])
        word = _MARKS.get(status, style.escape(status, 12))
        if status == "approximate":
            word = f"≈ {units.share(row['rel_error'])}"
        cells.append(Cell(*place, kind, word, hover, row["measurement_id"]))
    across = style.labelled_axis("", series, side="top")
    down = [names[case_id] for case_id in case_ids]
    wrapped = [textwrap.wrap(name, 24, max_lines=3, placeholder="…") for name in down]
    narrow = {
        "height": 120 + 40 * len(down),
        "margin": {"l": 130, "r": 0, "t": 100},
        "xaxis": {"ticktext": across["ticktext"], "tickangle": -90, "tickfont": {"size": 11}},
        "yaxis": {
            "ticktext": ["<br>".join(map(style.escape, lines)) for lines in wrapped],
            "tickfont": {"size": 10},
        },
    }
    if len(series) > 6:
        across["ticktext"] = [re.sub("([-:.])", r"\1<br>", n, count=1) for n in across["ticktext"]]
    return style.figure(
        cell_traces(cells),
        50 + 24 * len(down),
        barmode="overlay",
        showlegend=False,
        xaxis=across,
        yaxis=style.downwards(down),
        meta={"narrow": narrow, "min_width": 130 + 13 * len(series)},
    )


def bounds_figure(view: View, height: int = 420) -> Figure | None:
    """A panel for the output and for each gradient."""
    rows = view.rows
    shares = {tensor: _share(rows, tensor).dropna().clip(*_ENDS) for tensor in TENSOR_NAMES}
    shares = {tensor: share for tensor, share in shares.items() if len(share)}
    if not shares:
        return None
    series = sorted(rows.loc[_worst_share(rows).notna(), "series"].unique())
    looks, data = style.looks(rows), []
    for panel, share in enumerate(shares.values()):
        by_series = share.sort_values().groupby(rows["series"], observed=True)
        worst = by_series.tail(style.MAX_POINTS // len(series))
        dotted = style.points(rows.loc[worst.index]).assign(share=worst)
        dotted = dotted.sort_values("status", key=lambda status: status == "wrong")  # drawn on top
        for name, some in dotted.groupby("series", observed=True):
            spread = np.random.default_rng(0).uniform(-0.3, 0.3, len(some))
            trace = _dots(some, looks[str(name)]) | style.in_panel(panel)
            places = {
                "x": style.numbers(some["share"]),
                "y": (series.index(name) + spread).tolist(),
            }
            data.append(trace | places | {"showlegend": False})
    ends = [2, 0.1, *(end for share in shares.values() for end in (share.min(), share.max()))]
    across = style.log_axis(
        "error ÷ allowed error (×)", ends, sparse=len(shares) > 1, showgrid=True
    )
    return style.panels(
        data + _wrong_key(rows),
        [TENSOR_NAMES[tensor] for tensor in shares],
        across,
        style.downwards(series),
        max(110 + 24 * len(series), height),
        showlegend=True,
        shapes=[style.rule("x", 1, style.panel_ref(n), style.BAD) for n in range(len(shares))],
    )


def speed_figure(view: View, height: int = 420) -> Figure | None:
    """Wrong results are on it too, so its axis is a rate and not a speedup."""
    rows = view.rows.assign(share=_worst_share(view.rows).clip(*_ENDS))
    rows = rows[rows["share"].notna() & (rows["tflops"] > 0)]
    if rows.empty:
        return None
    wrong = rows["status"] == "wrong"
    rows = style.points(pd.concat([style.thinned(rows[~wrong]), style.thinned(rows[wrong])]))
    looks = style.looks(rows)
    data = [
        _dots(some, looks[str(series)])
        | {"x": style.numbers(some["tflops"]), "y": style.numbers(some["share"])}
        | {"name": style.escape(series)}
        for series, some in rows.groupby("series", observed=True)
    ]
    return style.figure(
        data + _wrong_key(rows),
        height,
        showlegend=True,
        xaxis=style.axis(f"useful arithmetic in {view.clock_name} (TFLOP/s)", rangemode="tozero"),
        yaxis=style.log_axis("largest error ÷ allowed error (×)", [2, *rows["share"]]),
        shapes=[style.rule("y", 1, shade=style.BAD)],
    )


def speed_finding(view: View) -> Finding:
    """What the fastest correct results cost in accuracy, and whether a wrong one beats them."""
    rows = view.rows.assign(share=_worst_share(view.rows))
    rows = rows[rows["share"].notna() & (rows["time_us"] > 0)].sort_values("time_us")
    fastest = rows[rows["status"] == "ok"].drop_duplicates("case_id")
    if fastest.empty:
        return Finding("No exact, correct result here has both a measured error and a time.")
    to_beat_us = rows["case_id"].map(fastest.set_index("case_id")["time_us"])
    tempting = rows[(rows["status"] == "wrong") & (rows["time_us"] < to_beat_us)]
    beaten = units.count(tempting["case_id"].nunique(), "case")
    return Finding(
        f"The fastest exact, correct kernel of each case has at most "
        f"{units.share(fastest['share'].max())} of the allowed error.",
        f"A wrong result is faster still in {beaten}." if len(tempting) else "",
    )


def closest_call(view: View) -> str:
    """How near the correct results come to what is allowed."""
    shares = _worst_share(view.rows)[view.rows["status"] == "ok"].dropna()
    if shares.empty:
        return ""
    series = view.rows.loc[[shares.idxmax()], "series"].iloc[0]
    return (
        f"Among correct results, the largest error is {units.share(shares.max())} of what is "
        f"allowed, from {series}."
    )


def wrong_within_bounds(view: View) -> str:
    """Such a result is drawn on the good side of the line, which needs explaining."""
    within = (view.rows["status"] == "wrong") & (_worst_share(view.rows) <= 1)
    if not within.any():
        return ""
    names = fields.listed(list(view.rows.loc[within, "series"].unique()), 4)
    results = units.count(int(within.sum()), "wrong result")
    return f"{results} ({names}) passed this bound and failed another check."


def tally(view: View) -> tuple[list[str], list[list[str]]]:
    """Headings, and a line for each series: its count of each status, and its largest error."""
    rows = view.rows
    counts = rows.groupby(["series", "status"], observed=True).size().unstack(fill_value=0)
    counts = counts[sorted(counts, key=lambda status: [*_FILLS, status].index(status))]
    worst = _worst_share(rows).groupby(rows["series"], observed=True).max()
    lines = [
        [str(series), *(f"{n:,}" if n else "–" for n in line), _largest(worst[series])]
        for series, *line in counts.itertuples()
    ]
    return ["backend", *counts.columns, "largest error ÷ allowed"], lines


def _largest(share: float) -> str:
    return "NaN or Inf" if share == np.inf else units.times(share)


def _share(rows: pd.DataFrame, tensor: str) -> "pd.Series[float]":
    """The error over its bound; infinite for a wrong result whose error is NaN."""
    error, bound = rows[f"{tensor}_rel_error"], rows[f"{tensor}_rel_bound"]
    return (error / bound).mask(error.isna() & bound.notna() & (rows["status"] == "wrong"), np.inf)


def _worst_share(rows: pd.DataFrame) -> "pd.Series[float]":
    return pd.concat([_share(rows, tensor) for tensor in TENSOR_NAMES], axis=1).max(axis=1)


def _dots(rows: pd.DataFrame, look: style.Look) -> Part:
    wrong = (rows["status"] == "wrong").tolist()
    marker = {
        "color": look.colour,
        "opacity": 0.8,
        "line": {"color": style.BAD, "width": [2.5 if is_wrong else 0 for is_wrong in wrong]},
        "symbol": ["x" if is_wrong else look.symbol for is_wrong in wrong],
        "size": [13 if is_wrong else 8 for is_wrong in wrong],
    }
    dots = {"type": "scatter", "mode": "markers", "marker": marker, "cliponaxis": False}
    return dots | style.hovers(rows)


def _wrong_key(rows: pd.DataFrame) -> list[Part]:
    key = style.key_entry("wrong", symbol="x", size=13, line={"color": style.BAD, "width": 2.5})
    return [key] if (rows["status"] == "wrong").any() else []
