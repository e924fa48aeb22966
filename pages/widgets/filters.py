"""Controls that several pages put over their charts."""

import streamlit as st

from attncore.analysis.kinds import CaseKind
from attncore.analysis.statistics import competes
from attncore.analysis.topics import on_a_grid_without_ours
from attncore.analysis.views import View, baselines_of, clocks_of, versions
from attncore.report.text.fields import KIND_TITLES
from pages.widgets import data, url

_CLOCKS_HELP = (
    "**Device**: what the GPU spends on one call, on a cold cache and without launch gaps. "
    "**Call**: back-to-back calls as Python sees them. On a CPU both are wall time."
)
_APPROXIMATE_HELP = "They use FP8 or INT8 arithmetic, and have larger errors than exact kernels."
_GRIDS_HELP = (
    "A grid times only what an engine offers for one model, so its other cases have few rivals. "
    "The Overview's cards leave those out."
)


def pick_view(runs: data.Runs, device: str, workload: str, in_a_row: bool = False) -> View:
    """The baseline, the clock, and whether to rank approximate kernels if that changes anything."""
    rows = data.rows_of(runs, device, workload)
    above = st.container(width=160 if in_a_row else "stretch", gap="xsmall")
    clocks = {clock: clock.capitalize() for clock in clocks_of(rows)}
    width = "content" if in_a_row else "stretch"
    clock = url.switch("Clock", "clock", clocks, help=_CLOCKS_HELP, width=width)
    approximate = False
    if not competes(rows).equals(competes(rows, allow_approximate=True)):
        approximate = url.toggle("Rank approximate kernels", "approximate", help=_APPROXIMATE_HELP)
    with above:
        baseline = url.select("Baseline", "baseline", baselines_of(rows))
        view = data.view_of(runs, device, workload, baseline, clock, approximate)
        if len(series := versions(view.rows, baseline)) <= 1:
            return view
        baseline = url.select("Baseline's version", "baseline_version", series)
    return data.view_of(runs, device, workload, baseline, clock, approximate)


def pick_cases(view: View) -> View:
    """A kind of case, which of a grid's, and even lengths or not. Each only where there are two."""
    if len(view.by_kind) > 1:
        kinds = {"all": "All"} | {str(kind): KIND_TITLES[kind] for kind in view.by_kind}
        if (kind := url.select("Kind of case", "kind", kinds)) != "all":
            view = view.by_kind[CaseKind(kind)]
    without_ours = on_a_grid_without_ours(view.rows)
    label = "Only grid cases that attncore ran"
    if without_ours.nunique() > 1 and url.toggle(label, "with_ours", help=_GRIDS_HELP):
        view = view.filtered(~without_ours)
    if view.cases["uneven"].nunique() > 1:
        lengths = {"all": "All", "uneven": "Uneven", "equal": "Equal"}
        if (chosen := url.select("Request lengths", "batches", lengths)) != "all":
            view = view.filtered(view.rows["uneven"] == (chosen == "uneven"))
    return view
