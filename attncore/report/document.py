"""The HTML report: one file that opens offline, with the dashboard's own sentences and figures."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

import pandas as pd

from attncore import __version__
from attncore.analysis.caveats import caveats_of
from attncore.analysis.known_bugs import bug_results
from attncore.analysis.view_caveats import view_caveats
from attncore.analysis.views import View, has_failures, load_frame, split_views, workloads_of
from attncore.report import units
from attncore.report.charts.catalogue import CHARTS
from attncore.report.charts.chart import Controls
from attncore.report.charts.style import Figure
from attncore.report.markup import paragraph, table
from attncore.report.text import caveats, known_bugs
from attncore.report.text.accuracy import verdict
from attncore.report.text.fields import against, clock_name, workload_title
from attncore.report.text.runs import provenance, run_name
from attncore.report.text.speed import fastest
from attncore.report.units import listed
from attncore.report.wide import wide_table
from attncore.store.run_file import Run

_MAX_TABLE_ROWS = 1000
_VERSIONS = ("torch", "cuda", "cudnn", "triton", "driver")


def html_report(
    runs: Sequence[Run], view: View | None = None, choices: Mapping[str, str] = {}
) -> str:
    """Of a `view` of the runs, as a page with these `choices` shows it;
    without one, of each run in turn."""
    title = ", ".join(dict.fromkeys(run.suite or run.id for run in runs))
    return page(title, _view(runs, view, choices) if view else _runs(runs))


def page(title: str, body: Iterable[str]) -> str:
    from plotly.offline import get_plotlyjs

    here, content = files(__package__), "\n".join(body)
    return Template((here / "document.html").read_text("utf-8")).substitute(
        title=escape(title),
        style=(here / "markup.css").read_text("utf-8"),
        plot=(here / "plot.js").read_text("utf-8"),
        body=content,
        version=__version__,
        plotly=get_plotlyjs() if '<div class="chart"' in content else "",  # it is megabytes
    )


def _view(runs: Sequence[Run], view: View, choices: Mapping[str, str]) -> Iterator[str]:
    rows = view.rows
    workloads = listed([workload_title(name) for name in workloads_of(rows)])
    yield f"<h1>{escape(workloads)} on {escape(view.device)}</h1>"
    yield paragraph(f"Speedups are against {against(view)}, by {clock_name(view)}.")
    frames = [load_frame([run]) for run in runs]
    for run, frame in zip(runs, frames, strict=True):
        yield paragraph(f"{run_name(run)} · {_about(run, frame)}", "small")
    yield from _notices(rows)
    whole = pd.concat(frames)
    alike = whole[(whole["device"] == view.device) & whole["workload"].isin(rows["workload"])]
    if (cases := alike["case_id"].nunique()) > len(view.cases):
        yield paragraph(f"This covers {len(view.cases):,} of {cases:,} cases.", "notice info")
    on_these_cases = alike.loc[alike["case_id"].isin(rows["case_id"]), "backend"]
    if left_out := sorted(set(on_these_cases) - set(rows["backend"])):
        yield paragraph(f"Left out by choice: {', '.join(left_out)}.", "notice info")
    yield from _workload(view, choices)
    yield _libraries(rows)


def _runs(runs: Sequence[Run]) -> Iterator[str]:
    frames = [load_frame([run]) for run in runs]
    if len(runs) > 1:
        yield f"<h1>{len(runs)} runs of attncore</h1>"
        for number, (run, frame) in enumerate(zip(runs, frames, strict=True), 1):
            tone = "bad" if has_failures(frame) else "info"
            link = f'<a href="#run-{number}">{escape(_title(run, frame))}</a>'
            yield f'<p class="prose notice {tone}">{link}: {escape(verdict(frame))}</p>'
    for number, (run, frame) in enumerate(zip(runs, frames, strict=True), 1):
        yield f'<h1 id="run-{number}">{escape(_title(run, frame))}</h1>'
        yield paragraph(_about(run, frame), "small")
        yield from _notices(frame)
        if bugs := bug_results(frame):
            yield paragraph(known_bugs.summary(bugs), "finding") + known_bugs.html_table(bugs)
        for (device, workload), view in split_views(frame).items():
            title = workload_title(workload)
            if len(run.devices) > 1:
                title += f" on {device}"
            yield f"<h2>{escape(title)}</h2>"
            yield from _workload(view, {})
        yield _libraries(frame)


def _title(run: Run, frame: pd.DataFrame) -> str:
    return f"{run_name(run)} on {', '.join(frame['device'].unique())}"


def _about(run: Run, frame: pd.DataFrame) -> str:
    versions = [f"{n} {v}" for n in _VERSIONS for v in frame[n].dropna().unique()]
    return " · ".join([provenance(run), run.id, *versions])


def _notices(rows: pd.DataFrame) -> Iterator[str]:
    found = caveats_of(rows)
    yield paragraph("\n".join(caveats.warnings(found)), "notice warn")
    yield paragraph(" ".join(caveats.small_print(found)), "details")


def _libraries(rows: pd.DataFrame) -> str:
    versions = rows[["backend", "backend_version"]].dropna().drop_duplicates().to_numpy().tolist()
    return "<h2>Backends</h2>" + table(versions, swatch=True) if versions else ""


def _workload(view: View, choices: Mapping[str, str]) -> Iterator[str]:
    main, found = fastest(view), view_caveats(view)
    yield paragraph(main.sentence, "finding") + paragraph(main.details, "details")
    yield paragraph(verdict(view.rows), "notice bad" if has_failures(view.rows) else "notice info")
    yield paragraph("\n".join(caveats.warnings(found)), "notice warn")
    for each in (each for each in CHARTS if any(map(each.suits, workloads_of(view.rows)))):
        if drawing := each.draw(view, Controls.answering(choices)):
            yield f"<h3>{escape(each.title)}</h3>"
            yield paragraph(f"{drawing.finding.sentence} {drawing.finding.details}")
            yield chart(drawing.figure, *drawing.caption, *drawing.method)
            if drawing.table:
                yield table(*drawing.table)
    yield paragraph("\n".join(caveats.small_print(found)), "small")
    wide = wide_table(view)
    cut_short = f", the first {_MAX_TABLE_ROWS:,}" if len(wide) > _MAX_TABLE_ROWS else ""
    yield f"<details><summary>Table of {units.count(len(wide), 'shape')}{cut_short}</summary>"
    first = wide.head(_MAX_TABLE_ROWS).astype(object)
    cells = first.map(lambda value: value if isinstance(value, str) else units.number(value))
    yield table(cells.to_numpy(), list(wide.columns)) + "</details>"


def chart(figure: Figure | None, *caption: str) -> str:
    holder = f'<div class="chart" data-figure="{escape(json.dumps(figure))}"><div></div></div>'
    return holder + paragraph("\n".join(filter(None, caption)), "small") if figure else ""
