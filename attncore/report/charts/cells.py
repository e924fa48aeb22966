"""Grids of labelled cells. They are drawn as bars, which unlike a heat map can be clicked."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from attncore.report.charts.style import Part, escape


@dataclass(frozen=True)
class Kind:
    """A line of the legend, and the look of its cells."""

    name: str
    fill: str
    pattern: str = ""
    in_legend: bool = True


@dataclass(frozen=True)
class Cell:
    x: int
    y: int
    kind: Kind
    text: str  # these two are escaped already
    hover: str
    measurement_id: str = ""


def cell_traces(cells: Iterable[Cell], shrink_text: bool = True) -> list[Part]:
    kinds = defaultdict(list)
    for cell in cells:
        kinds[cell.kind].append(cell)
    return [
        {
            "type": "bar",
            "name": escape(kind.name),
            "showlegend": kind.in_legend,
            "x": [cell.x for cell in some],
            "base": [cell.y - 0.46 for cell in some],
            "y": [0.92] * len(some),
            "width": 0.97,
            "marker": {"color": kind.fill, "line": {"width": 0}} | _pattern(kind),
            "text": [cell.text for cell in some],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            "constraintext": "inside" if shrink_text else "none",
            "textfont": {"size": 13 if shrink_text else 12} | _ink(kind.fill),
            "hovertext": [cell.hover for cell in some],
            "hoverinfo": "text",
            "customdata": [[cell.measurement_id] for cell in some],
        }
        for kind, some in sorted(kinds.items(), key=lambda item: item[0].name)
    ]


def _pattern(kind: Kind) -> Part:
    faint = {"fillmode": "overlay", "fgcolor": "#FFFFFF", "fgopacity": 0.25}
    return {"pattern": {"shape": kind.pattern} | faint} if kind.pattern else {}


def _ink(fill: str) -> Part:
    """Black or white on a solid fill; on a see-through one, a grey that suits both themes."""
    if not fill.startswith("#"):
        return {"color": "#7D8590"}
    red, green, blue = bytes.fromhex(fill[1:])
    return {"color": "#111111" if 0.299 * red + 0.587 * green + 0.114 * blue > 140 else "#FFFFFF"}
