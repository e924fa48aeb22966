"""Cutting a sweep down to one case for each place on a chart, so that nothing is averaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import pandas as pd

from attncore.analysis.dimensions import column, values_of
from attncore.analysis.views import View

MAX_PANELS = 24
_ALONG = ("tile_window", "requests", "seq_len", "kv_len", "batch")
_ACROSS = ("phase", "heads", "causal", "batch", "head_dim", "dropout", "text_len")

# Given a field, its values and the best of them, returns the value to hold it at.
Hold = Callable[[str, list[str], str], str]


@dataclass(frozen=True)
class Slice:
    view: View
    axes: tuple[str, ...]

    def companions(self, axis: str) -> dict[str, dict[str, str]]:
        """The fields that change in step with an axis, and their label at each of its own."""
        found = {}
        for field in (field for field in self.view.swept if field not in self.axes):
            pairs = self.view.cases[[column(axis), column(field)]].drop_duplicates()
            if pairs[column(axis)].is_unique:
                found[field] = dict(pairs.to_numpy())
        return found


def cut(view: View, axes: Sequence[str], hold: Hold = lambda field, values, best: best) -> Slice:
    """Holds every swept field that is not on an axis, unless it is tied to one."""
    cases, places = view.cases, [column(field) for field in axes]
    for field in (field for field in (*view.swept, "case_id") if field not in axes):
        if cases[column(field)].nunique() == 1:
            continue
        distinct = cases[[*places, column(field)]].drop_duplicates()
        if distinct.duplicated(places).any() or not _tied(distinct, places, column(field)):
            filled = distinct[column(field)].value_counts(sort=False)
            # Of the values that fill the most places, the largest; of phases, the first.
            best = str((filled if field == "phase" else filled[::-1]).idxmax())
            value = hold(field, values_of(cases, field), best)
            cases = cases[cases[column(field)] == value]
    return Slice(view.only(cases["case_id"]), tuple(axes))


@lru_cache(maxsize=4)
def default_x(view: View) -> str:
    counts = {field: view.cases[column(field)].nunique() for field in view.swept}
    usual = [field for field in _ALONG if field in counts]
    if "batch" in usual and view.cases["uneven"].mean() > 0.5:
        return "batch"  # a length on the axis would be the padded one, which says little
    return usual[0] if usual else max(counts, key=counts.__getitem__, default="phase")


@lru_cache(maxsize=4)
def default_facet(view: View, x: str) -> str | None:
    counts = _independent(view.cases, view.swept, x)
    for field in (field for field in _ACROSS if 1 < counts.get(field, 0) <= 4):
        others = [column(other) for other in view.swept if other != field]
        if view.cases.duplicated(others).any():  # or holding the others would leave one panel
            return field
    return None


def default_y(view: View, x: str) -> str | None:
    """The field that fills the most cells of a map, and leaves the fewest empty."""
    counts = _independent(view.cases, view.swept, x)

    def merit(field: str) -> float:
        return len(view.cases[[column(x), column(field)]].drop_duplicates()) ** 2 / counts[field]

    return max(counts, key=merit, default=None)


def default_slice(view: View) -> Slice:
    x = default_x(view)
    return cut(view, [x, *filter(None, [default_facet(view, x)])])


def _tied(distinct: pd.DataFrame, places: list[str], name: str) -> bool:
    """Whether holding this column would leave an axis with a single value."""
    left = distinct.groupby(name, observed=True)[places].nunique().max()
    return bool(((left == 1) & (distinct[places].nunique() > 1)).any())


def _independent(cases: pd.DataFrame, swept: list[str], x: str) -> dict[str, int]:
    """The number of values of each field that `x` does not determine."""
    return {
        field: cases[column(field)].nunique()
        for field in swept
        if field != x and cases.groupby(column(x), observed=True)[column(field)].nunique().max() > 1
    }


def narrow(view: View, hold: Hold) -> View:
    """For charts that take any number of cases: each swept field is one value, or `all`."""
    cases = view.cases
    for field in view.swept:
        values = values_of(cases, field)
        if len(values) > 1 and (value := hold(field, ["all", *values], "all")) != "all":
            cases = cases[cases[column(field)] == value]
    return view if cases is view.cases else view.only(cases["case_id"])
