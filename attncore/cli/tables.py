"""A run as tables in a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.table import Column, Table
from rich.text import Text

from attncore.cases.describe import describe
from attncore.cases.workloads import TILED
from attncore.cli.common import output, printable
from attncore.cli.known_bugs import print_known_bugs
from attncore.report import findings, units
from attncore.report.speedups import geometric_means, with_speedups
from attncore.result import FAILURES
from attncore.store.runs import Run
from attncore.store.schema import case_of

_STYLES = {"ok": "green", "approximate": "cyan", "oom": "yellow"} | {
    str(status): "bold red" for status in FAILURES
}
_NOT_RUN = ("unsupported", "unavailable")
_MAX_REASONS = 25


def new_table(*headings: str, left: int = 1) -> Table:
    """The first `left` columns hold text, and the others numbers."""
    columns = (
        Column(heading, justify="left" if at < left else "right", overflow="fold")
        for at, heading in enumerate(headings)
    )
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    table = new_table(*headings, left=left)
    for row in rows:
        table.add_row(*map(printable, row))
    output.print(table)


def print_run(run: Run, every_row: bool, clock: str = "device") -> None:
    rated = with_speedups(run.frame(), clock=clock)
    rows: list[dict[Any, Any]] = rated.to_dict("records")
    names = {row["case_id"]: row for row in rows}
    cases = {case_id: describe(case_of(row)) for case_id, row in names.items()}
    about = [f"Run {run.id}", run.label, ", ".join(run.devices)]
    about.append({"example": "a shipped example", "imported": "imported"}.get(run.origin, ""))
    output.print()
    say(" · ".join(filter(None, [*about, "" if run.finished else "unfinished"])), "bold")
    if every_row:
        _print_rows(rows, cases)
    _print_summary(rated, clock)
    _print_reasons(rows, cases)
    print_known_bugs(rated)
    if not every_row:
        say(f"\nEvery row: attncore show {run.id}")


def _print_rows(rows: list[dict[Any, Any]], cases: dict[str, str]) -> None:
    """Plain lines, since a case's name spans the columns and a run may have thousands."""
    ran = [row for row in rows if row["status"] not in _NOT_RUN]
    width = max((len(row["backend"]) for row in ran), default=0)
    status_width = max([7, *(len(row["status"]) for row in ran)])

    def line(backend: str, status: str, *numbers: str) -> Text:
        cells = "".join(f" {x:>{w}}" for x, w in zip(numbers, (8, 8, 7, 8, 9, 7), strict=True))
        coloured = (f"{printable(status):<{status_width}}", _STYLES.get(status, ""))
        return Text.assemble(f"  {printable(backend):<{width}} ", coloured, cells)

    lines = [line("", "", "device", "call", "speedup", "TFLOP/s", "memory", "error")]
    for row, before in zip(ran, [None, *ran], strict=False):
        if not before or before["case_id"] != row["case_id"]:
            lines.append(Text(printable(cases[row["case_id"]]), "bold"))
        loose = "~" if row["converged"] is False else ""
        lines.append(
            line(
                row["backend"],
                row["status"],
                loose + units.duration(row["device_us"]),
                units.duration(row["call_us"]),
                units.times(row["speedup"]),
                units.number(row["tflops"]),
                units.memory(row["peak_bytes"]),
                units.error(row["rel_error"]),
            )
        )
        if units.known(lost := row["full_attention_error"]):
            lines[-1].append(f"  {units.share(lost)} from full attention")
    if any(row["converged"] is False for row in ran):
        lines.append(Text("~ the median's 95% interval is wider than 1%", "dim"))
    if ran:
        output.print(Text("\n").join(lines), soft_wrap=True)


def _print_summary(rated: pd.DataFrame, clock: str) -> None:
    table = new_table("workload", "backend", "results", "speedup", "cases", left=3)
    for (workload, _), part in rated.groupby(["workload", "device"], sort=False, dropna=False):
        means = {mean.backend: mean for mean in geometric_means(part)}
        for at, (backend, rows) in enumerate(part.groupby("backend", sort=False)):
            counts = Counter(rows["status"]).most_common()
            tally = Text(", ").join(
                Text(printable(f"{n} {s}"), _STYLES.get(s, "")) for s, n in counts
            )
            mean = means.get(str(backend))
            figures = (units.times(mean.speedup), str(mean.cases)) if mean else ("–", "–")
            table.add_row("" if at else printable(workload), printable(backend), tally, *figures)
    output.print()
    output.print(table)
    if rated["speedup"].notna().any():
        on_cpu = (rated["timing_method"] == "wall").any()
        timed = "wall time on a CPU" if on_cpu else f"{clock} time"
        has_video = rated["workload"].isin(TILED).any()
        video = " Video is against its full window." if has_video else ""
        say(
            f"Speedup: geometric mean against {rated['baseline'].iloc[0]} in {timed}, over the "
            f"cases where both passed.{video}",
            "dim",
        )
    for sentence in findings.approximations(rated) + findings.namesakes(rated):
        say(sentence, "cyan")
    for note in rated["baseline_note"].dropna().unique():
        say(f"{note}.", "yellow")
    if ((rated["other_processes"] > 0) & rated["device_us"].notna()).any():
        say("Another process was using the card, so some times may be too long.", "yellow")


def _print_reasons(rows: list[dict[Any, Any]], cases: dict[str, str]) -> None:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for row in sorted(rows, key=lambda row: row["status"] not in FAILURES):
        if row["status"] != "ok" and units.known(row["reason"]):
            key = (row["backend"], row["status"], row["reason"])
            groups.setdefault(key, []).append(cases[row["case_id"]])
    output.print(end="\n" if groups else "")
    for (backend, status, reason), where in list(groups.items())[:_MAX_REASONS]:
        which = where[0] if len(where) == 1 else f"{len(where)} cases"
        style = "red" if status in FAILURES else "dim"
        say(f"{backend}: {status} ({which}): {reason}", style)
    if len(groups) > _MAX_REASONS:
        say(f"The `reason` column has {len(groups) - _MAX_REASONS} more.", "dim")


def say(text: str, style: str = "") -> None:
    output.print(printable(text), style=style, soft_wrap=True)
