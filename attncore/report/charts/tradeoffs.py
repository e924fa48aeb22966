"""What speed costs in accuracy: for approximate kernels, and for sparse windows on real tensors."""

import pandas as pd

from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.style import Figure
from attncore.report.conclusions import Finding
from attncore.report.frames import View
from attncore.report.ranking import geometric_means
from attncore.result import PASSED, Status

APPROXIMATE_CAPTION = (
    "A dot is one result, on the cases that an approximate kernel ran. Error is the output's "
    "relative L2 error against a high-precision reference. Averages are geometric means."
)
QUALITY_CAPTION = (
    "A dot is one window on one backend. Its height is the relative L2 distance of that layer's "
    "output from full attention's, on your tensors. It is no score of the finished video."
)


def against_exact(view: View) -> pd.DataFrame:
    """The results of cases with both kinds of kernel, with `gain` over the fastest exact one."""
    rows = view.rows[view.rows["status"].isin(PASSED) & (view.rows["time_us"] > 0)]
    rows = rows[rows["case_id"].isin(rows.loc[rows["status"] == Status.APPROXIMATE, "case_id"])]
    exact_us = rows["time_us"].where(rows["status"] == Status.OK).groupby(rows["case_id"])
    rows = rows.assign(gain=exact_us.transform("min") / rows["time_us"])
    return rows.dropna(subset=["gain", "rel_error"])


def approximate_finding(rows: pd.DataFrame) -> Finding:
    """From `against_exact`."""
    approximate = rows[rows["status"] == Status.APPROXIMATE]
    gains = geometric_means(approximate["gain"], approximate["series"])
    (best, gain), *others = gains.items()
    own = approximate[approximate["series"] == best]
    exact_error = rows.loc[rows["status"] == Status.OK, "rel_error"].max()
    rest = ", ".join(f"{series} {units.times(gain)}" for series, gain in others)
    return Finding(
        f"{best} runs at {units.times(gain)} the speed of the best exact kernel, "
        f"and is up to {units.share(own['rel_error'].max())} off."
    ).with_details(
        f"The speed is its average over {units.count(len(own), 'case')}.",
        f"Exact kernels are up to {units.share(exact_error)} off.",
        f"The other approximate kernels, each on the cases that it ran: {rest}." if rest else "",
    )


def approximate_figure(rows: pd.DataFrame, height: int = 400) -> Figure:
    """From `against_exact`."""
    rows = rows.assign(percent=100 * rows["rel_error"].clip(lower=1e-8))
    key = style.key_entry("hollow: approximate", symbol="circle-open")
    return style.figure(
        [*style.dots(rows, "gain", "percent"), key],
        height,
        showlegend=True,
        xaxis=style.axis("speed ÷ the best exact kernel's (×)", rangemode="tozero"),
        yaxis=style.log_axis("error (%)", [*rows["percent"], rows["percent"].min() / 2]),
        shapes=[style.rule("x", 1)],
    )


def with_quality(view: View) -> pd.DataFrame:
    """The sparse results whose distance from full attention was measured."""
    return view.rows[view.rows["competes"]].dropna(subset=["full_attention_error", "speedup"])


def quality_finding(rows: pd.DataFrame, against: str) -> Finding:
    """From `with_quality`."""
    fastest_first = rows.sort_values("speedup", ascending=False).drop_duplicates("case_id")
    fast = fastest_first.iloc[0]
    close = fastest_first.sort_values("full_attention_error", kind="stable").iloc[0]

    def claim(row: "pd.Series[float]") -> str:
        return (
            f"{str(row['by_tile_window']).replace('x', '×')}, is {units.times(row['speedup'])} as "
            f"fast as {against} and {units.share(row['full_attention_error'])} off full attention."
        )

    closest = f"The closest, {claim(close)}" if close["case_id"] != fast["case_id"] else ""
    return Finding(f"The fastest window, {claim(fast)}", closest)


def quality_figure(rows: pd.DataFrame, against: str, height: int = 400) -> Figure:
    """From `with_quality`. Each window is named at its fastest result."""
    rows = rows.assign(percent=100 * rows["full_attention_error"])
    fastest = style.thinned(rows.sort_values("speedup").drop_duplicates("case_id", keep="last"), 40)
    names = {
        "type": "scatter",
        "mode": "text",
        "x": style.numbers(fastest["speedup"]),
        "y": style.numbers(fastest["percent"]),
        "text": [f"  {style.escape(window, 24)}" for window in fastest["by_tile_window"]],
        "textposition": "middle right",
        "hoverinfo": "skip",
        "showlegend": False,
    }
    return style.figure(
        [*style.dots(rows, "speedup", "percent"), names],
        height,
        showlegend=True,
        xaxis=style.axis(f"speedup over {against} (×)", range=[0, 1.2 * rows["speedup"].max()]),
        yaxis=style.axis("distance from full attention (%)", rangemode="tozero"),
    )
