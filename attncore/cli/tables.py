"""Runs and verifications as tables in a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from attncore.analysis.caveats import caveats_of
from attncore.analysis.dimensions import records
from attncore.analysis.known_bugs import bug_results
from attncore.analysis.ranking import mean_ranking
from attncore.analysis.roofline import LIMIT_COLUMNS
from attncore.analysis.view_caveats import view_caveats
from attncore.analysis.views import View, load_frame, split_views
from attncore.backends.series import Series
from attncore.cli.common import output, printable, say
from attncore.report import units
from attncore.report.text import caveats, known_bugs, trials
from attncore.report.text.fields import case_names
from attncore.report.text.result import resources_of, result_cells
from attncore.report.text.runs import best_options_table, reasons, run_heading, summary_of_views
from attncore.result import FAILURES, NOT_RUN
from attncore.store.run_file import Run
from attncore.store.trials import Verification

_STYLES = {"ok": "green", "approximate": "cyan", "oom": "yellow"} | {
    str(status): "bold red" for status in FAILURES
}
_SHOWN = (
    *("case_id", "backend", "converged", "call_us", "speedup", "tflops", "peak_bytes"),
    *("rel_error", "full_attention_error", "registers", "shared_bytes", "occupancy"),
    *LIMIT_COLUMNS,
)
_HEADINGS = ("device", "call", "speedup", "TFLOP/s", "memory", "error", "reached")
_WIDTHS = (8, 8, 7, 8, 9, 7, 18, 0)
_ROWS_AT_ONCE = 2000


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str | Text]], left: int = 1
) -> None:
    """The first `left` columns hold text, and the others numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(cell) for cell in row))
    output.print(table)


def print_run(run: Run, every_row: bool) -> None:
    say(f"\nRun {run_heading(run)}", "title")
    frame = load_frame([run])
    views = split_views(frame)
    if every_row:
        rows = pd.concat(view.rows[list(_SHOWN)] for view in views.values())
        _print_rows(rows, case_names(frame))
    _print_means(views)
    for line in summary_of_views(views):
        say(*line)
    found = caveats_of(frame)
    for text in caveats.small_print(found):
        say(text, "cyan")
    found += [caveat for view in views.values() for caveat in view_caveats(view)]
    for text in caveats.warnings(found):
        say(text, "warn")
    output.print()
    for line in (*reasons(frame), *known_bugs.for_terminal(bug_results(frame))):
        say(*line)
    if lines := [line for view in views.values() for line in best_options_table(view)]:
        output.print()
        print_table(("case", "best options", "time", "against the next"), lines, left=2)
    if not every_row:
        say(f"\nEvery row: attncore show {run.id}")


def print_verification(verification: Verification) -> None:
    say(f"\nVerification {verification.id}", "title")
    say(f"{trials.verification_name(verification)} · {trials.where_and_when(verification)}\n")
    table = trials.trials_table(verification)
    print_table(table.headings, table.lines, left=4)
    say(trials.FIGURES_KEY, "small")
    for line in trials.limits(verification.trials):
        say(line)
    for line in trials.failures(verification):
        say(line, "bad")


def print_runs(runs: Sequence[Run]) -> None:
    rows = []
    for run in runs:
        remarks = [run.label, "" if run.origin == "measured" else f"({run.origin})"]
        label = " ".join(filter(None, (*remarks, "" if run.finished else "(unfinished)")))
        rows.append((run.id, label, ", ".join(run.devices), f"{run.rows:,}"))
    output.print()
    print_table(("other runs", "label", "device", "results"), rows, left=3)


def print_verifications(verifications: Sequence[Verification]) -> None:
    rows = [
        (each.id, trials.verification_name(each), trials.where_and_when(each), trials.tally(each))
        for each in verifications
    ]
    output.print()
    print_table(("verifications", "of", "where and when", "trials"), rows, left=3)


def _print_rows(rows: pd.DataFrame, cases: dict[str, str]) -> None:
    """Plain lines, some at a time, since a case's name spans the columns and a run may be huge."""
    rows = rows[~rows["status"].isin(NOT_RUN)].sort_index()
    if rows.empty:
        return
    width, status_width = (rows[name].str.len().max() for name in ("backend", "status"))

    def line(backend: str, status: str, *numbers: str) -> list[Segment]:
        cells = "".join(f" {x:>{w}}" for x, w in zip(numbers, _WIDTHS, strict=False))
        style = output.get_style(_STYLES.get(status, "none"))
        name, word = printable(backend).ljust(width), printable(status).ljust(status_width)
        return [Segment(f"  {name} "), Segment(word, style), Segment(f"{cells}\n")]

    lines, last_case = line("", "", *_HEADINGS), None
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        for row in records(rows.iloc[first : first + _ROWS_AT_ONCE], *_SHOWN):
            if row["case_id"] != last_case:
                last_case = row["case_id"]
                lines.append(Segment(f"{printable(cases[last_case])}\n", Style(bold=True)))
            lines += line(row["backend"], row["status"], *result_cells(row))
            if Series.parse(row["backend"]).is_kernel and (resources := resources_of(row)):
                lines.append(Segment(f"    {resources}\n", Style(dim=True)))
        output.print(Segments(lines), soft_wrap=True)
        lines = []
    if rows["converged"].eq(False).any():
        say("~ the median's 95% interval is wider than 1%", "small")


def _print_means(views: dict[tuple[str, str], View]) -> None:
    rows: list[Sequence[str | Text]] = []
    for (_, workload), view in views.items():
        ranking, by_backend = mean_ranking(view), view.rows.groupby("backend", sort=False)
        for at, (backend, statuses) in enumerate(by_backend["status"]):
            counts = Counter(statuses).most_common()
            tally = (Text(printable(f"{n} {word}"), _STYLES.get(word, "")) for word, n in counts)
            mean = ranking.means.get(str(backend))
            figures = (units.times(mean), str(ranking.cases)) if mean else ("–", "–")
            rows.append(("" if at else workload, str(backend), Text(", ").join(tally), *figures))
    output.print()
    print_table(("workload", "backend", "results", "speedup", "cases"), rows, left=3)
