"""Controls that several pages put over their charts."""

from typing import Literal

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attncore.report import fields
from attncore.report.frames import View, baselines_of, clocks_of
from attncore.selection import competes
from pages.widgets import url

_CLOCKS_HELP = (
    "**Device**: what the GPU spends on one call, on a cold cache and without launch gaps. "
    "**Call**: back-to-back calls as Python sees them. On a CPU both are wall time."
)
_PLAINER = {("kv_dtype", "none"): "as Q"}


def pick_baseline(rows: pd.DataFrame, width: int | Literal["stretch"] = "stretch") -> str:
    return url.select("Baseline", "baseline", baselines_of(rows), width=width)


def pick_clock(rows: pd.DataFrame, width: Literal["stretch", "content"] = "content") -> str:
    clocks = {clock: clock.capitalize() for clock in clocks_of(rows)}
    return url.switch("Clock", "clock", clocks, help=_CLOCKS_HELP, width=width)


def pick_approximate(rows: pd.DataFrame) -> bool:
    """Whether to rank approximate kernels. It is asked only where that changes something."""
    if competes(rows).equals(competes(rows, allow_approximate=True)):
        return False
    hint = "They use FP8 or INT8 arithmetic, and have larger errors than exact kernels."
    return url.toggle("Rank approximate kernels", "approximate", help=hint)


def hold(field: str, values: list[str], best: str) -> str:
    """The value at which a swept field is held."""
    width = max(92, 6 * len(fields.name(field)) + 14, 7 * max(map(len, values)) + 60)
    labels = {value: _PLAINER.get((field, value), value) for value in values}
    return url.select(fields.name(field), field, labels, best, width=min(width, 190))


def pick_batches(view: View, place: DeltaGenerator) -> View:
    """Uneven lengths, as real traffic has, or equal ones. It is asked only where both are there."""
    if view.cases["uneven"].nunique() < 2:
        return view
    options = {"all": "All", "uneven": "Uneven", "equal": "Equal"}
    with place:
        chosen = url.select("Request lengths", "batches", options)
    return view if chosen == "all" else view.filtered(view.rows["uneven"] == (chosen == "uneven"))


def narrowed(view: View) -> View:
    """For views that take any number of cases: each swept field is one value, or all."""
    cases = view.cases
    with st.container(horizontal=True, gap="xsmall"):
        for field in view.swept:
            values = fields.values_of(cases, field)
            if len(values) > 1 and (value := hold(field, ["all", *values], "all")) != "all":
                cases = cases[cases[fields.column(field)] == value]
    return view if cases is view.cases else view.only(cases["case_id"])
