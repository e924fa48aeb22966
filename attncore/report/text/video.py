"""What sliding windows gain in speed, and lose in quality."""

from typing import Any

import pandas as pd

from attncore.analysis.ranking import best_window, contests
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.text import Finding, Table
from attncore.report.text.fields import against
from attncore.report.units import count


def window_finding(view: View, whole: View) -> Finding:
    best, overall = best_window(view), best_window(whole)
    assert best and overall
    found = Finding(
        f"{best['series']} is {units.times(best['speedup'])} as fast as {against(view)} "
        f"{_on_its_canvas(best)}."
    )
    scope = f"This is the best of {count(len(whole.cases), 'case')}."
    if units.times(overall["speedup"]) != units.times(best["speedup"]):
        scope = (
            f"The best in the whole run is {overall['series']}'s "
            f"{units.times(overall['speedup'])} over {against(view)}, {_on_its_canvas(overall)}."
        )
    peers = _runner_up(best, view), _against_dense(best, view)
    return found.with_details(*peers, _beyond_theory(best, view), scope)


def _on_its_canvas(row: dict[Any, Any]) -> str:
    canvas, window = (row[f"by_{field}"].replace("x", "×") for field in ("canvas", "tile_window"))
    return f"on a {canvas} canvas with a {window} window"


def _beyond_theory(best: dict[Any, Any], view: View) -> str:
    if best["speedup"] <= best["theoretical_speedup"]:
        return ""
    theory = units.times(best["theoretical_speedup"])
    return f"The theoretical {theory} is lower, as it assumes a kernel as fast as {view.baseline}."


def _runner_up(best: dict[Any, Any], view: View) -> str:
    contest = contests(view).loc[best["case_id"]]
    if contest["too_noisy"]:
        return f"With the same window, {contest['rival']} is too noisy to tell from it."
    if contest["tie"]:
        return f"With the same window, {contest['rival']} ties with it."
    if not units.known(contest["margin"]):
        return ""
    speedup = units.times(best["speedup"] / contest["margin"])
    return f"With the same window, {contest['runner_up']} reaches {speedup}."


def _against_dense(best: dict[Any, Any], view: View) -> str:
    """The baseline may be a slow dense kernel, which flatters any sparse one."""
    dense = contests(view).to_dict("index").get(best["baseline_case_id"])
    if not dense or dense["series"] == view.baseline:
        return ""
    gain = dense["time_us"] / best["time_us"]
    if gain < 1:
        speedup = units.times(best["speedup"] / gain)
        return f"But dense {dense['series']} is faster still, at {speedup}."
    return (
        f"Against the fastest dense kernel, {dense['series']}, {best['series']} gains "
        f"{units.times(gain)}."
    )


def quality_finding(rows: pd.DataFrame, baseline: str) -> Finding:
    """For the ranked results whose distance from full attention was measured."""
    fastest_first = rows.sort_values("speedup", ascending=False).drop_duplicates("case_id")
    fast = fastest_first.iloc[0]
    close = fastest_first.sort_values("full_attention_error", kind="stable").iloc[0]

    def claim(row: "pd.Series[float]") -> str:
        return (
            f"{str(row['by_tile_window']).replace('x', '×')}, is {units.times(row['speedup'])} as "
            f"fast as {baseline} and {units.share(row['full_attention_error'])} off full attention."
        )

    closest = f"The closest, {claim(close)}" if close["case_id"] != fast["case_id"] else ""
    return Finding(f"The fastest window, {claim(fast)}", closest)


def window_table(view: View) -> Table:
    """For each window its theoretical speedup beside the best that was measured."""
    rows = view.rows.assign(rated=view.rows["speedup"].where(view.rows["competes"]))
    best = rows.sort_values("rated", ascending=False).drop_duplicates("case_id")
    best = best.sort_values("theoretical_speedup")
    figures = best[["by_tile_window", "theoretical_speedup", "rated"]].to_numpy()
    lines = [
        [window, units.share(1 / theory), units.times(theory), units.times(actual)]
        for window, theory, actual in figures
    ]
    return Table(lines, ["window", "work left", "theoretical", "best actual"])
