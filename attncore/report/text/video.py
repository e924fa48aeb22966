"""What sliding windows gain in speed, and lose in quality."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from attncore.analysis.dimensions import case_records
from attncore.analysis.ranking import best_window, contests
from attncore.analysis.views import View
from attncore.models.model import Model
from attncore.models.presets import PRESETS
from attncore.report import units
from attncore.report.text import Finding, Table
from attncore.report.text.fields import against
from attncore.report.units import count

_MODEL_TITLES = {"hunyuanvideo": "HunyuanVideo", "wan2.1-14b": "Wan 14B", "wan2.1-1.3b": "Wan 1.3B"}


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
    return found.with_details(_clip(best), *peers, _beyond_theory(best, view), scope)


def _model_of(row: Mapping[Any, Any]) -> Model | None:
    """The model whose self-attention has a case's heads, and its room for text."""
    for model in map(PRESETS.__getitem__, _MODEL_TITLES):
        assert model.patching
        shape = model.layers[0].heads, model.layers[0].head_dim, model.patching.text_tokens or 0
        if shape == ((row["heads_q"], row["heads_kv"]), row["head_dim"], row["text_slots"]):
            return model
    return None


def _clip(row: Mapping[Any, Any]) -> str:
    if not (model := _model_of(row)):
        return ""
    assert model.patching and model.patching.frames
    times, height, width = map(int, row["canvas"].split("x"))
    frames, pixels = (times - 1) * model.patching.frames + 1, model.patching.pixels
    return (
        f"That is the shape of {_MODEL_TITLES[model.name]} on {count(frames, 'frame')} of "
        f"{width * pixels}×{height * pixels}."
    )


def canvas_titles(view: View, canvases: list[str]) -> dict[str, str]:
    """A canvas has a model's name if all of its cases have that model's shape."""
    cases, titles = case_records(view.rows), {}
    for canvas in canvases:
        model, *others = {_model_of(case) for case in cases if case["canvas"] == canvas}
        name = f"{_MODEL_TITLES[model.name]}, " if model and not others else ""
        titles[canvas] = name + canvas
    return titles


def _on_its_canvas(row: dict[Any, Any]) -> str:
    canvas, window = (row[f"by_{field}"].replace("x", "×") for field in ("canvas", "tile_window"))
    return f"on a {canvas} canvas with a {window} window"


def _beyond_theory(best: dict[Any, Any], view: View) -> str:
    if best["speedup"] <= best["theoretical_speedup"]:
        return ""
    return (
        f"The {units.times(best['speedup'])} exceeds the theoretical "
        f"{units.times(best['theoretical_speedup'])}, which assumes a kernel as fast as "
        f"{view.baseline}."
    )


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
