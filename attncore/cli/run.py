"""`attncore run`."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import progress as bars
from rich.table import Column

from attncore.cli.common import (
    DeviceOption,
    RayOption,
    ResultsOption,
    errors,
    output,
    printable,
    repeatable,
    say,
)
from attncore.errors import InputError
from attncore.report.units import count, roughly

if TYPE_CHECKING:
    import pandas as pd

    from attncore.jobs.execute import Progress
    from attncore.jobs.plan import Plan
    from attncore.jobs.request import Request
    from attncore.store.runs import Run, Store

_EVERY_ROW_UP_TO = 120


def run(
    suite: Annotated[
        str, typer.Argument(help="A built-in suite's name, a TOML file, or a CSV/xlsx of shapes.")
    ],
    backends: Annotated[
        list[str] | None, repeatable("--backend", "NAME", "Replaces the suite's list.")
    ] = None,
    kernels: Annotated[
        list[str] | None,
        repeatable(
            "--kernel",
            "FILE.py:FUNCTION[:NAME=A,B]",
            "Adds your own kernel, once for each value of its options. "
            "An installed MODULE may stand for FILE.py.",
        ),
    ] = None,
    tensors: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use your own Q, K and V.")
    ] = None,
    tensors_layout: Annotated[
        str | None,
        typer.Option(metavar="bshd|bhsd", help="Whether their tokens or their heads come first."),
    ] = None,
    only: Annotated[
        list[str] | None, repeatable("--only", "FIELD=VALUE", "Keeps the cases that match.")
    ] = None,
    label: Annotated[str, typer.Option(help="A name for this run, such as v2.")] = "",
    check_only: Annotated[bool, typer.Option("--check-only", help="Check; do not time.")] = False,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Also exit 1 if a result that you asked for did not run."),
    ] = False,
    once: Annotated[
        bool, typer.Option("--once", help="One plain call in this process, for a debugger.")
    ] = False,
    device: DeviceOption = "auto",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="For each result, imports aside.")
    ] = 300,
    force: Annotated[bool, typer.Option("--force", help="Measure cached cases again.")] = False,
    no_resume: Annotated[
        bool, typer.Option("--no-resume", help="Do not go on from an unfinished run.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cases; measure nothing.")
    ] = False,
    ray: RayOption = None,
    results: ResultsOption = None,
) -> None:
    """Check and time a suite, and save the results."""
    from attncore.analysis.gate import run_gaps
    from attncore.cases.suite import built_in_suites, load_suite
    from attncore.cli.tables import print_run
    from attncore.jobs.launch import launch
    from attncore.jobs.request import Request
    from attncore.report.text.caveats import sentences
    from attncore.result import FAILURES, PASSED
    from attncore.store.runs import Store

    request = Request(
        load_suite(suite),
        backends=tuple(backends or ()),
        kernels=tuple(kernels or ()),
        tensors=str(tensors.resolve()) if tensors else None,
        tensors_layout=tensors_layout,
        only=tuple(only or ()),
        label=label,
        check_only=check_only or once,
        device=device,
        timeout_s=timeout,
        force=force,
        resume=False if no_resume or once else None,
        ray=ray,
    )
    store = Store(results)
    if once and ray:
        raise InputError("--once calls in this process, so it cannot go with --ray")
    if strict and (dry_run or once):
        raise InputError("--strict needs verdicts, which --dry-run and --once do not give")
    if dry_run or once:
        with launch(request, store) as (plan, _):
            pass
        return _list_cases(plan) if dry_run else _call_once(plan)
    named = request.named_backends
    saved = carry_out(request, store)
    print_run(saved, every_row=saved.rows <= _EVERY_ROW_UP_TO)
    say(f"\nSaved {saved.path}")
    if (log := store.log_path(saved.id)).exists():
        say(f"What the backends printed is in {log}")
    rows = saved.table(["backend", "status"]).to_pandas()
    unchecked = _report_unchecked(rows, request)
    # Beside what the user names, a built-in suite's backends and the default ones are bystanders.
    listed = [*request.suite.backends, *request.suite.own_backend_names]
    lists_backends = listed and suite not in built_in_suites()
    asked = named if named and not lists_backends else saved.backends
    gaps = sentences(run_gaps(rows, asked) if strict else [])
    for gap in gaps:
        say(f"--strict: {gap}", "bold red")
    statuses = dict(saved.statuses)
    if unchecked or gaps or not statuses.keys() & set(PASSED) or statuses.keys() & set(FAILURES):
        raise typer.Exit(1)


def _report_unchecked(rows: "pd.DataFrame", request: "Request") -> bool:
    """Returns whether one of the user's kernels has no verdict, or no named backend has one."""
    from attncore.analysis.gate import without_verdict
    from attncore.backends.choice import choose_kernels
    from attncore.report.text.caveats import sentence

    request = request.with_folder_kernels()
    kernels = {kernel.name for text in request.kernels for kernel in choose_kernels(text)}
    named = set(request.named_backends)
    unchecked = without_verdict(rows, named)
    fatal = named if named == set(unchecked) else kernels & set(unchecked)
    for name, caveat in unchecked.items():
        say(sentence(caveat), "bold red" if name in fatal else "bold yellow")
    return bool(fatal)


def carry_out(request: "Request", store: "Store") -> "Run":
    """Measures, with a progress bar."""
    from attncore.jobs.launch import launch

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with launch(request, store) as (plan, measure):
            _introduce(plan)
            with _progress_bar() as report:
                return measure(report)
    except KeyboardInterrupt:
        errors.print("Stopped. Finished rows are saved; the same command measures the rest.")
        raise typer.Exit(130) from None


def _introduce(plan: "Plan") -> None:
    from attncore.analysis.caveats import CPU_TIMES
    from attncore.jobs.estimate import plan_seconds
    from attncore.report.text.caveats import sentence

    cards = Counter(machine.environment["device"] for machine in plan.machines)
    where = ", ".join(f"{n} × {card}" if plan.request.ray else card for card, n in cards.items())
    wait = f", about {roughly(plan_seconds(plan))}" if plan.to_measure else ""
    counts = f"{count(len(plan.tasks), 'case')}, {count(plan.results, 'result')}"
    counts += f", {plan.cached_results:,} cached"
    say(f"{plan.request.suite.name} on {where}: {counts}{wait}")
    if plan.resume_note:
        hint = " To start afresh, add --no-resume." if plan.resumes else ""
        say(plan.resume_note + hint)
    if plan.machine.device_type == "cpu" and plan.request.device != "cpu":
        say(f"{plan.machine.why_no_gpu} {sentence(CPU_TIMES)}", "warn")
    if len(cards) > 1:
        output.print("The cards differ: times of different cases may come from different models.")


def _list_cases(plan: "Plan") -> None:
    from attncore.cases.describe import describe

    for task in plan.tasks:
        cached = "  (cached)" if task.case.id in plan.cached else ""
        say(f"{task.case.id[:12]}  {describe(task.case)}{cached}")
    names = dict.fromkeys(choice.name for task in plan.tasks for choice in task.choices)
    say(f"Backends: {', '.join(names)}; baseline: {plan.baseline}")
    _introduce(plan)


def _call_once(plan: "Plan") -> None:
    """Of the user's kernels if there are any, so that a profile holds nothing else."""
    from attncore.backends.series import Series
    from attncore.cases.describe import describe
    from attncore.measure.single_call import call_once

    request = plan.request
    kernels = {choice for task in plan.tasks for choice in task.choices if choice.kernel}
    called = set()
    named = {Series.parse(name.strip().lower()).base for name in request.backends}
    for task in plan.tasks:
        choices = [choice for choice in task.choices if choice.kernel] or [
            choice
            for choice in task.choices
            if plan.availability(choice).ready and (not named or choice.backend.name in named)
        ]
        tensors = (request.tensors, request.tensors_layout)
        for choice, why_not in call_once(task.case, choices, request.device, *tensors):
            outcome = f"unsupported: {why_not}" if why_not else "called once"
            say(f"{describe(task.case)}: {choice.name}: {outcome}")
            if why_not is None:
                called.add(choice)
    if not called or kernels - called:
        raise typer.Exit(1)


@contextmanager
def _progress_bar() -> Iterator[Callable[["Progress"], None]]:
    from attncore.measure.messages import excerpt

    one_line = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    columns = (
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[left]}", markup=False),
        bars.TextColumn("{task.description}", markup=False, table_column=one_line),
    )
    shown: set[str] = set()
    with bars.Progress(
        *columns,
        console=errors,
        transient=True,
        expand=True,
        refresh_per_second=2,
        disable=not errors.is_terminal,
    ) as bar:
        task = bar.add_task("", total=None, left="")

        def report(p: "Progress") -> None:
            left = f"about {roughly(p.seconds_left)} left" if p.seconds_left else ""
            bar.update(task, completed=p.done, total=p.total, description=p.activity, left=left)
            # Tracebacks and compiler errors are shown at once, each only the first time.
            failed = [row for row in p.rows if row.get("detail")]
            news = [f"{row['backend']}:\n{excerpt(row['detail'])}" for row in failed]
            if not errors.is_terminal and p.activity:
                news.append(", ".join(filter(None, (f"{p.done}/{p.total}", left, p.activity))))
            for text in news:
                if text not in shown:
                    errors.print(printable(text), soft_wrap=True)
                    shown.add(text)

        yield report
