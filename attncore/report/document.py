"""The HTML report: one file that opens offline, with the dashboard's own sentences and figures."""

import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

import pandas as pd

from attncore import __version__
from attncore.report import findings, units
from attncore.report.figures import correctness, roofline, winners
from attncore.report.figures.style import Figure
from attncore.report.figures.trend import trend_figure
from attncore.report.figures.video import EFFICIENCY_CAPTION, windows_figure
from attncore.report.frames import View, load_frame, split_views
from attncore.report.headline import headline
from attncore.report.markup import paragraph, table
from attncore.report.slices import cut, default_slice, default_y
from attncore.report.wide import wide_table
from attncore.store.runs import Run

_MAX_TABLE_ROWS = 1000
_VERSIONS = ("torch", "cuda", "cudnn", "triton", "driver")


def html_report(runs: Sequence[Run]) -> str:
    from plotly.offline import get_plotlyjs

    here = files(__package__)
    return Template((here / "document.html").read_text("utf-8")).substitute(
        title=escape(", ".join(run.suite or run.id for run in runs)),
        style=(here / "markup.css").read_text("utf-8"),
        body="\n".join(piece for run in runs for piece in _run(run)),
        version=__version__,
        plotly=get_plotlyjs(),
    )


def _run(run: Run) -> Iterator[str]:
    frame = load_frame([run])
    name = " · ".join(filter(None, (run.suite, run.label)))
    yield f"<h1>{escape(name)} on {escape(', '.join(frame['device'].unique()))}</h1>"
    versions = [f"{n} {v}" for n in _VERSIONS for v in frame[n].dropna().unique()]
    yield paragraph(" · ".join([findings.provenance(run), run.id, *versions]), "small")
    yield from (paragraph(warning, "notice warn") for warning in findings.warnings(frame))
    for (device, workload), view in split_views(frame).items():
        title = findings.workload_title(workload)
        if len(run.devices) > 1:
            title += f" on {device}"
        yield f"<h2>{escape(title)}</h2>"
        yield from _workload(view)
    libraries = frame[["backend", "backend_version"]].dropna().drop_duplicates()
    if len(libraries):
        yield "<h2>Backends</h2>" + table(libraries.to_numpy().tolist(), swatch=True)


def _workload(view: View) -> Iterator[str]:
    top = headline(view, 340)
    yield paragraph(top.sentence, "finding")
    tone = "bad" if findings.has_failures(view.rows) else "info"
    yield paragraph(findings.verdict(view.rows), f"notice {tone}")
    yield _chart("", top.figure, top.caption)
    if view.is_video:
        part = cut(view, ["tile_window"])
        yield _chart("Efficiency", windows_figure(part, "efficiency"), EFFICIENCY_CAPTION)
    part = default_slice(view)
    yield _chart("Time", trend_figure(part, "time_us"), part.caption)
    part = default_slice(view, default_y)
    yield _chart("Winner map", winners.winner_figure(part), f"{part.caption}\n{winners.CAPTION}")
    yield _chart("Roofline", roofline.roofline_figure(view), roofline.CAPTION)
    yield _chart("Errors", correctness.bounds_figure(view), correctness.BOUNDS_CAPTION)
    head, lines = correctness.tally(view)
    yield table(lines, head, swatch=True)
    remarks = [findings.host_bound(view), *findings.remarks(view), *findings.absences(view)]
    yield paragraph("\n".join(filter(None, remarks)), "small")
    wide = wide_table(view)
    cut_short = f", the first {_MAX_TABLE_ROWS:,}" if len(wide) > _MAX_TABLE_ROWS else ""
    yield f"<details><summary>Table of {units.count(len(wide), 'shape')}{cut_short}</summary>"
    yield table(_cells(wide.head(_MAX_TABLE_ROWS)), list(wide.columns)) + "</details>"


def _cells(wide: pd.DataFrame) -> Iterable[list[str]]:
    for row in wide.itertuples(index=False):
        yield [value if isinstance(value, str) else units.number(value) for value in row]


def _chart(title: str, figure: Figure | None, caption: str) -> str:
    if not figure:
        return ""
    heading = f"<h3>{title}</h3>" if title else ""
    holder = f'<div class="chart" data-figure="{escape(json.dumps(figure))}"></div>'
    return heading + holder + paragraph(caption, "small")
