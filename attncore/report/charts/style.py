"""What every figure shares: colours, escaped text, axes and the grid of panels.

A layout's `meta` may hold `narrow`, which is laid over it on a phone and in less room than
`narrow_under`, and `min_width`, under which the figure scrolls sideways.
"""

import html
import math
import re
import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from attncore.analysis.dimensions import records, values_of
from attncore.analysis.slices import Slice
from attncore.backends.series import Series
from attncore.report import units
from attncore.report.text.fields import case_names, name

Figure = dict[str, Any]
Part = dict[str, Any]

GREY, GRID, CLEAR = "#868E99", "rgba(134,142,153,0.2)", "rgba(0,0,0,0)"
GOOD, BAD = "#3A8FC7", "#E4572E"
MAX_POINTS = 2000  # on one chart; a browser slows down beyond that
INK = "#010203"  # markup.css turns it into the colour of the page's text
_FOR_KERNELS = ("#E7298A", "#66A61E", "#00727A", "#B5651D")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "triangle-down")
_PATTERNS = ("", "/", ".", "\\", "x")
_PANEL_TITLE = {"xanchor": "center", "yanchor": "bottom", "showarrow": False, "font": {"size": 13}}
_BETWEEN_ROWS_PX = 108  # for one panel's ticks and axis title, and the next one's title
_HOVERED = (
    *("case_id", "series", "status", "reason", "note"),
    *("time_us", "call_us", "host_bound", "speedup", "tflops", "rel_error"),
)


@dataclass(frozen=True)
class Look:
    colour: str
    dash: str
    symbol: str
    pattern: str

    def symbols(self, statuses: Iterable[str]) -> list[str]:
        """Only an `ok` result is filled, and a wrong one is a cross."""
        special = {"ok": self.symbol, "wrong": "x"}
        return [special.get(status, f"{self.symbol}-open") for status in statuses]


def colour(backend: str) -> str:
    """The same on every page and in every report; a user's kernel gets one from its name."""
    backend = backend.partition(" · ")[0]  # a series may carry its run's label
    if (known := Series.parse(backend).backend) and known.colour:
        return known.colour
    return _FOR_KERNELS[zlib.crc32(backend.encode()) % len(_FOR_KERNELS)]


def looks(rows: pd.DataFrame) -> dict[str, Look]:
    """Series of one colour, such as two runs of a kernel, differ in dash, symbol and pattern."""
    used: Counter[str] = Counter()
    found = {}
    for series in rows["series"].cat.categories:
        shade = colour(series)
        n = used[shade] % len(_DASHES)
        found[series] = Look(shade, _DASHES[n], _SYMBOLS[n], _PATTERNS[n])
        used[shade] += 1
    return found


def faded(shade: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(shade[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def escape(text: object, most: int = 70) -> str:
    """Plotly reads tags in any label."""
    plain = str(text)
    return html.escape(plain if len(plain) <= most else plain[: most - 1] + "…", quote=False)


def lines(*texts: object) -> str:
    present = (str(text)[:400] for text in texts if units.known(text) and text)
    parts = (textwrap.wrap(text, 70) if len(text) > 70 else [text] for text in present)
    return "<br>".join(escape(line) for part in parts for line in part)


def points(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows, with the `hovertext` of each, and as `customdata` the id that a click reports."""
    names = case_names(rows)
    texts = [_hover(row, names) for row in records(rows, *_HOVERED)]
    ids = [[name] for name in rows["measurement_id"].tolist()]
    return rows.assign(hovertext=texts, customdata=pd.Series(ids, rows.index, dtype=object))


def hovers(rows: pd.DataFrame) -> Part:
    """A trace's share of `points`."""
    return {key: rows[key].tolist() for key in ("hovertext", "customdata")}


def dots(rows: pd.DataFrame, x: str, y: str, size: int = 6, **more: Any) -> list[Part]:
    """A trace for each series, of one column against another, and then the key to the marks."""
    wrong = rows["status"] == "wrong"
    drawn = points(pd.concat([thinned(rows[~wrong]), thinned(rows[wrong])]))  # wrong ones on top
    found, data = looks(rows), []
    for series, some in drawn.groupby("series", observed=True):
        look, is_wrong = found[str(series)], some["status"] == "wrong"
        marker = {
            "color": look.colour,
            "opacity": 0.8,
            "symbol": look.symbols(some["status"]),
            "size": np.where(is_wrong, 13, size).tolist(),
            "line": {"color": np.where(is_wrong, BAD, look.colour).tolist(), "width": 2},
        }
        marks = trace("markers", some[x], some[y], name=escape(series), **hovers(some))
        data.append(marks | {"marker": marker, "cliponaxis": False} | more)
    if wrong.any():
        data.append(key_entry("wrong", symbol="x", size=13, line={"color": BAD, "width": 2}))
    if others := sorted(set(rows["status"].unique()) - {"ok", "wrong"}):
        data.append(key_entry(escape(f"hollow: {' or '.join(others)}"), symbol="circle-open"))
    return data


def trace(mode: str, x: Iterable[Any], y: Iterable[Any], **more: Any) -> Part:
    """Markers, lines, text or a "bar". It has no hover unless it is given a `hovertext`."""
    kind = {"type": "bar"} if mode == "bar" else {"type": "scatter", "mode": mode}
    hover = "text" if "hovertext" in more else "skip"
    return kind | {"x": numbers(x), "y": numbers(y), "hoverinfo": hover} | more


def heatmap(grid: NDArray[Any], shades: Mapping[float, str], **more: Any) -> Part:
    """`shades` has the colours at some values, from the least to the largest. NaN is blank."""
    low, high = min(shades), max(shades)
    scale = [[(value - low) / (high - low), shade] for value, shade in shades.items()]
    colours = {"zmin": low, "zmax": high, "colorscale": scale, "showscale": False}
    return {"type": "heatmap", "z": list(map(numbers, grid)), "hoverinfo": "skip"} | colours | more


def numbers(values: Iterable[Any]) -> list[float | None]:
    return [float(v) if units.known(v) and math.isfinite(v) else None for v in values]


def scattered(series: "pd.Series[str]", order: Sequence[str]) -> NDArray[np.float64]:
    """Each row's place on an axis of series, moved a little so that its dots do not hide others."""
    places = pd.Index(order).get_indexer(pd.Index(series))
    return places + np.random.default_rng(0).uniform(-0.25, 0.25, len(places))


def thinned(rows: pd.DataFrame, most: int = MAX_POINTS) -> pd.DataFrame:
    return rows if len(rows) <= most else rows.sample(most, random_state=0).sort_index()


def axis(title: str = "", **more: Any) -> Part:
    base = {"gridcolor": GRID, "zeroline": False, "automargin": True, "fixedrange": True}
    words = {"text": escape(title), "font": {"size": 13}, "standoff": 8}
    return base | {"ticks": "", "ticklabelstandoff": 4, "title": words} | more


def labelled_axis(title: str, labels: Sequence[str], **more: Any) -> Part:
    """Places 0, 1, 2 and so on, with a label at each."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": [escape(x) for x in labels]}
    ends = [-0.5, len(labels) - 0.5]
    return axis(title, range=ends, showgrid=False, **ticks) | more


def with_companions(spec: Part, part: Slice, field: str, gap: str = "<br>") -> Part:
    """Writes under each tick the fields that change along with it, such as batch with length."""
    companions = dict(list(part.companions(field).items())[:2])
    extra = {
        escape(label): "".join(gap + escape(values[label]) for values in companions.values())
        for label in values_of(part.view.cases, field)
    }
    title = spec["title"]["text"] + "".join(f" / {name(other)}" for other in companions)
    ticks = [text + extra[text] for text in spec["ticktext"]]
    return spec | {"ticktext": ticks, "title": spec["title"] | {"text": title}}


def downwards(labels: Sequence[str], title: str = "") -> Part:
    return labelled_axis(title, labels, range=[len(labels) - 0.5, -0.5])


def log_axis(title: str, values: Iterable[Any], sparse: bool = False, **more: Any) -> Part:
    """Left to itself, Plotly would label each of 1 to 9 in a decade, and with a bare digit."""
    logs = [math.log10(v) for v in numbers(values) if v and v > 0] or [0.0]
    room = 0.06 + 0.03 * (max(logs) - min(logs))
    low, high = min(logs) - room, max(logs) + room
    spec = axis(title, type="log", range=[low, high], tickformat=",~r")
    if high - low > 3 or sparse:
        spec["dtick"] = math.ceil((high - low) / (5 if sparse else 8))  # in decades
    elif high - low > 0.8:
        spec["dtick"] = "D2"  # 1, 2 and 5
    return spec | more


def rule(along: str, value: float, ref: str = "", shade: str = GREY) -> Part:
    """A dotted line across a panel, at `value` on the axis `along`."""
    across = "y" if along == "x" else "x"
    return {
        "type": "line",
        "layer": "below",
        "line": {"color": shade, "width": 1.5, "dash": "dot"},
        f"{along}ref": f"{along}{ref}",
        f"{along}0": value,
        f"{along}1": value,
        f"{across}ref": f"{across}{ref} domain",
        f"{across}0": 0,
        f"{across}1": 1,
    }


def key_entry(label: str, **marker: Any) -> Part:
    """A line in the legend that explains a mark."""
    return trace("markers", [None], [None], name=label, marker={"color": GREY, "size": 10} | marker)


def figure(data: list[Part], height: int, xaxis: Part, yaxis: Part, **layout: Any) -> Figure:
    """It has a legend if any trace has a name. Bars lie over each other."""
    has_legend = layout.get("showlegend", any("name" in each for each in data))
    base = {
        "height": height,
        "xaxis": xaxis,
        "yaxis": yaxis,
        "margin": _margins(xaxis, yaxis, has_legend),
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "font": {"color": INK, "size": 13},
        "barmode": "overlay",
        "dragmode": False,
        "hoverlabel": {"align": "left"},
        "showlegend": has_legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return {"data": data, "layout": base | layout}


def panels(
    data: list[Part], titles: Sequence[str], x: Part, y: Part, height: int, **layout: Any
) -> Figure:
    """A grid of panels on shared scales. A trace joins panel n with `in_panel(n)`."""
    named = set()
    for each in (each for each in data if "name" in each):  # a name has one line in the legend
        each.setdefault("showlegend", each["name"] not in named)
        each["legendgroup"] = each["name"]
        named.add(each["name"])
    layout |= _grid(titles, y, len(titles) if len(titles) <= 4 else 3, height)
    notes = []
    for n, title in enumerate(titles):
        ref = panel_ref(n)
        layout[f"xaxis{ref}"] = dict(x)
        layout[f"yaxis{ref}"] = y | layout[f"yaxis{ref}"] | ({"matches": "y"} if n else {})
        above = {"xref": f"x{ref} domain", "yref": f"y{ref} domain", "x": 0.5, "y": 1}
        notes += [{"text": f"<b>{escape(title)}</b>"} | above | _PANEL_TITLE] if title else []
    meta = {"narrow": _grid(titles, y, 1, height)} if len(titles) > 1 else {}
    return figure(data, annotations=notes, meta=meta, **layout)


def _grid(titles: Sequence[str], y: Part, columns: int, height: int) -> Part:
    """Plotly places the panels. Only the first column labels the scale that they share."""
    rows = math.ceil(len(titles) / columns)
    if rows > 1:
        height = max(270, 110 + 20 * len(y.get("ticktext", ()))) * rows + 60
    grid = {
        "rows": rows,
        "columns": columns,
        "pattern": "independent",
        "xgap": 0.06,
        "ygap": _BETWEEN_ROWS_PX * rows / height,
        "domain": {"y": [0, 1 - (32 if any(titles) else 6) / height]},
    }
    layout: Part = {"height": height, "grid": grid}
    for n in range(len(titles)):
        is_first = n % columns == 0
        title = y["title"] if is_first else {"text": ""}
        layout[f"yaxis{panel_ref(n)}"] = {"title": title, "showticklabels": is_first}
    return layout


def panel_ref(n: int) -> str:
    return str(n + 1) if n else ""


def in_panel(n: int) -> Part:
    return {"xaxis": f"x{panel_ref(n)}", "yaxis": f"y{panel_ref(n)}"}


def _margins(x: Part, y: Part, has_legend: bool) -> Part:
    """Plotly widens a margin that is too small, but draws the whole figure again to do so."""
    tick_lines = (line for tick in y.get("ticktext", ()) for line in tick.split("<br>"))
    longest = max((len(re.sub("<.*?>", "", line)) for line in tick_lines), default=5)
    deep = 1 + max((tick.count("<br>") for tick in x.get("ticktext", ())), default=0)
    ticks = 12 + 17 * deep + 24 * bool(x["title"]["text"])
    legend = 32 if has_legend else 6
    top, bottom = (ticks, 6) if x.get("side") == "top" else (legend, ticks)
    left = 12 + min(round(6.6 * longest), 420) + 26 * bool(y["title"]["text"])
    return {"l": left, "r": 16, "t": top, "b": bottom}


def _hover(row: Mapping[str, Any], names: Mapping[str, str]) -> str:
    facts = [] if row["status"] == "ok" else [row["status"]]
    if units.known(row["time_us"]):
        facts += [units.duration(row["time_us"]), units.number(row["tflops"], " TFLOP/s")]
    if row["status"] == "approximate":
        facts.append(f"error {units.share(row['rel_error'])}")
    if units.known(row["speedup"]):
        facts.append(f"speedup {units.times(row['speedup'])}")
    bound = row["host_bound"] and f"host-bound: {units.duration(row['call_us'])} a call in a loop"
    body = lines(names[row["case_id"]], " · ".join(facts), bound, row["reason"], row["note"])
    return f"<b>{escape(row['series'])}</b><br>{body}"
