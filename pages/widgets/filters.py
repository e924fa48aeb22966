"""Controls that several pages put over their charts."""

from typing import Literal

import pandas as pd

from attncore.analysis.kinds import CaseKind
from attncore.analysis.statistics import competes
from attncore.analysis.views import View, baselines_of, clocks_of
from attncore.report.text.fields import KIND_TITLES
from pages.widgets import url

_CLOCKS_HELP = (
    "**Device**: what the GPU spends on one call, on a cold cache and without launch gaps. "
    "**Call**: back-to-back calls as Python sees them. On a CPU both are wall time."
)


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


def pick_cases(view: View) -> View:
    """A kind of case, and uneven lengths or equal ones. Each is asked only where there are two."""
    if len(view.by_kind) > 1:
        kinds = {"all": "All"} | {str(kind): KIND_TITLES[kind] for kind in view.by_kind}
        if (kind := url.select("Kind of case", "kind", kinds)) != "all":
            view = view.by_kind[CaseKind(kind)]
    if view.cases["uneven"].nunique() > 1:
        lengths = {"all": "All", "uneven": "Uneven", "equal": "Equal"}
        if (chosen := url.select("Request lengths", "batches", lengths)) != "all":
            view = view.filtered(view.rows["uneven"] == (chosen == "uneven"))
    return view
