"""What a chart is: a function from a view and the reader's choices to a finding and a figure."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from attncore.analysis.views import View
from attncore.report.charts.style import MAX_POINTS, Figure
from attncore.report.text import Finding, Table, fields
from attncore.result import PASSED


@dataclass(frozen=True)
class Controls:
    """A page draws a widget for each choice, and the report looks it up."""

    # Given a label, a key, a title for each value and the default, returns the value.
    choose: Callable[[str, str, Mapping[str, str], str], str]

    @classmethod
    def answering(cls, choices: Mapping[str, str]) -> "Controls":
        """`choices` are by each control's key, as in a page's URL."""
        return cls(
            lambda _, key, values, usual: choices[key] if choices.get(key) in values else usual
        )

    def field(self, label: str, key: str, options: Sequence[str], default: str | None) -> list[str]:
        """One field, or none if "none" is among the options and is chosen."""
        names = {field: "none" if field == "none" else fields.name(field) for field in options}
        chosen = self.choose(label, key, names, default or "none")
        return [] if chosen == "none" else [chosen]

    def hold(self, field: str, values: list[str], best: str) -> str:
        """The value at which a swept field is held."""
        titles = {v: "as Q" if (field, v) == ("kv_dtype", "none") else v for v in values}
        return self.choose(fields.name(field), field, titles, best)


@dataclass(frozen=True)
class Drawing:
    view: View  # the rows that it is of
    finding: Finding
    figure: Figure
    caption: Sequence[str]
    method: Sequence[str] = ()  # a page folds this away, so it must not change the finding
    table: Table | None = None


@dataclass(frozen=True)
class Chart:
    page: Literal["explore", "correctness", "video"]
    key: str  # the value of `view` in the page's URL
    title: str
    draw: Callable[[View, Controls], Drawing | None]
    if_empty: str = "There is nothing to draw for this choice."
    workloads: Collection[str] = ()  # the only ones that it is offered for, if any

    def suits(self, workload: str) -> bool:
        return not self.workloads or workload in self.workloads


def sampling_note(view: View) -> str:
    many = view.rows["status"].isin(PASSED).sum() > MAX_POINTS
    return f"The dots are a random sample of about {MAX_POINTS:,} results." if many else ""
