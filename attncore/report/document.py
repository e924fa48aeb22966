"""The HTML report: one file that opens offline, with the dashboard's own sentences and figures."""

import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

import pandas as pd

from attncore import __version__
from attncore.report import findings, known_bugs, units
from attncore.report.charts import correctness, roofline, winners
from attncore.report.charts.style import Figure
from attncore.report.charts.trend import trend_figure
from attncore.report.charts.video import EFFICIENCY_CAPTION, windows_figure
from attncore.report.fields import listed
from attncore.report.frames import View, load_frame, split_views, workloads_of
from attncore.report.headline import headline
from attncore.report.markup import paragraph, table
from attncore.report.metrics import default_metric
from attncore.report.slices import cut, default_slice, default_y
from attncore.report.wide import wide_table
from attncore.selection import TIE_RULE
from attncore.store.runs import Run

_MAX_TABLE_ROWS = 1000
_VERSIONS = ("torch", "cuda", "cudnn", "triton", "driver")


def html_report(runs: Sequence[Run], view: View | None = None) -> str:
    """Of a `view` of the runs, as a page shows it; without one, of each run in turn."""
    title = ", ".join(dict.fromkeys(run.suite or run.id for run in runs))
    return page(title, _view(runs, view) if view else _runs(runs))


def page(title: str, body: Iterable[str]) -> str:
    from plotly.offline import get_plotlyjs

    here = files(__package__)
    return Template((here / "document.html").read_text("utf-8")).substitute(
        title=escape(title),
        style=(here / "markup.css").read_text("utf-8"),
        body="\n".join(body),
        version=__version__,
        plotly=get_plotlyjs(),
    )


def _view(runs: Sequence[Run], view: View) -> Iterator[str]:
    rows = view.rows
    workloads = listed([findings.workload_title(name) for name in workloads_of(rows)])
    yield f"<h1>{escape(workloads)} on {escape(view.device)}</h1>"
    yield paragraph(f"Speedups are against {view.against}, by {view.clock_name}.")
    frames = [load_frame([run]) for run in runs]
    for run, frame in zip(runs, frames, strict=True):
        yield paragraph(f"{_name(run)} · {_about(run, frame)}", "small")
    yield from _cautions(runs, rows)
    whole = pd.concat(frames)
    alike = whole[(whole["device"] == view.device) & whole["workload"].isin(rows["workload"])]
    if left_out := sorted(set(alike["backend"]) - set(rows["backend"])):
        yield paragraph(f"Left out by choice: {', '.join(left_out)}.", "notice info")
    yield from _workload(view)
    yield _libraries(rows)


def _runs(runs: Sequence[Run]) -> Iterator[str]:
    frames = [load_frame([run]) for run in runs]
    if len(runs) > 1:
        yield f"<h1>{len(runs)} runs of attncore</h1>"
        for number, (run, frame) in enumerate(zip(runs, frames, strict=True), 1):
            tone = "bad" if findings.has_failures(frame) else "info"
            link = f'<a href="#run-{number}">{escape(_title(run, frame))}</a>'
            yield f'<p class="said notice {tone}">{link}: {escape(findings.verdict(frame))}</p>'
    for number, (run, frame) in enumerate(zip(runs, frames, strict=True), 1):
        yield f'<h1 id="run-{number}">{escape(_title(run, frame))}</h1>'
        yield paragraph(_about(run, frame), "small")
        yield from _cautions([run], frame)
        if bugs := known_bugs.outcomes(frame):
            yield paragraph(known_bugs.summary(bugs), "finding") + known_bugs.html_table(bugs)
        for (device, workload), view in split_views(frame).items():
            title = findings.workload_title(workload)
            if len(run.devices) > 1:
                title += f" on {device}"
            yield f"<h2>{escape(title)}</h2>"
            yield from _workload(view)
        yield _libraries(frame)


def _name(run: Run) -> str:
    return " · ".join(filter(None, (run.suite, run.label)))


def _title(run: Run, frame: pd.DataFrame) -> str:
    return f"{_name(run)} on {', '.join(frame['device'].unique())}"


def _about(run: Run, frame: pd.DataFrame) -> str:
    versions = [f"{n} {v}" for n in _VERSIONS for v in frame[n].dropna().unique()]
    return " · ".join([findings.provenance(run), run.id, *versions])


def _cautions(runs: Sequence[Run], rows: pd.DataFrame) -> list[str]:
    said = [f"{_name(run)} is unfinished, so it lacks cases." for run in runs if not run.finished]
    return [paragraph(warning, "notice warn") for warning in (*said, *findings.warnings(rows))]


def _libraries(rows: pd.DataFrame) -> str:
    versions = rows[["backend", "backend_version"]].dropna().drop_duplicates().to_numpy().tolist()
    return "<h2>Backends</h2>" + table(versions, swatch=True) if versions else ""


def _workload(view: View) -> Iterator[str]:
    top = headline(view, 340)
    yield paragraph(top.sentence, "finding") + paragraph(top.details, "details")
    tone = "bad" if findings.has_failures(view.rows) else "info"
    yield paragraph(findings.verdict(view.rows), f"notice {tone}")
    yield chart("", top.figure, top.caption)
    if view.is_video:
        part = cut(view, ["tile_window"])
        yield chart("Efficiency", windows_figure(part, "efficiency"), EFFICIENCY_CAPTION)
    part = default_slice(view)
    if default_metric(view) == "speedup" and not view.is_video:
        yield chart("Speedup", trend_figure(part, "speedup"), part.caption)
    yield chart("Time", trend_figure(part, "time_us"), part.caption)
    part = default_slice(view, default_y)
    caption = f"{part.caption}\n{winners.CAPTION} {TIE_RULE}"
    yield chart("Winner map", winners.winner_figure(part), caption)
    yield chart("Roofline", roofline.roofline_figure(view), roofline.CAPTION)
    yield chart("Errors", correctness.bounds_figure(view), correctness.BOUNDS_CAPTION)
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


def chart(title: str, figure: Figure | None, caption: str) -> str:
    if not figure:
        return ""
    heading = f"<h3>{title}</h3>" if title else ""
    holder = f'<div class="chart" data-figure="{escape(json.dumps(figure))}"></div>'
    return heading + holder + paragraph(caption, "small")
