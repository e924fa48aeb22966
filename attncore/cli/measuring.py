"""Carrying out a request in a terminal: its plan, its progress, its results and its exit code."""

import signal
from collections import Counter
from dataclasses import replace

import typer
from rich.text import Text

from attncore.analysis.caveats.device import CPU_TIMES
from attncore.analysis.defaults import has_status
from attncore.analysis.gate import run_gaps, without_verdict
from attncore.backends.series import Series
from attncore.cases.describe import describe
from attncore.cli.common import errors, printable, say, say_aside
from attncore.cli.tables import print_run
from attncore.jobs.estimate import plan_seconds
from attncore.jobs.execute import Progress
from attncore.jobs.launch import launch
from attncore.jobs.plan import Plan
from attncore.jobs.request import Request
from attncore.measure.messages import excerpt
from attncore.report.text.caveats import sentence, sentences
from attncore.report.text.runs import left_out_sentence
from attncore.report.units import count, expected_wait, roughly
from attncore.result import FAILURES, PASSED
from attncore.store.run_file import Run
from attncore.store.runs import Store

_EVERY_ROW_UP_TO = 120


def carry_out(request: Request, store: Store) -> Run:
    """Measures, and shows the progress on one line of a terminal, or else line by line."""

    def report(progress: Progress) -> None:
        left = f"about {roughly(progress.seconds_left)} left" if progress.seconds_left else ""
        done = f"{progress.done}/{progress.total}"
        line = ", ".join(filter(None, (done, left, progress.activity)))
        status.update(Text(printable(line), no_wrap=True, overflow="ellipsis"))
        # Tracebacks and compiler errors are shown at once, each only the first time.
        failed = [row for row in progress.rows if row.get("detail")]
        news = [f"{row['backend']}:\n{excerpt(row['detail'])}" for row in failed]
        if not errors.is_terminal and progress.activity:
            news.append(line)
        for text in news:
            if text not in shown:
                say_aside(text)
                shown.add(text)

    shown: set[str] = set()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with launch(request, store) as (plan, measure):
            introduce(plan)
            with errors.status("", refresh_per_second=2) as status:
                return measure(report)
    except KeyboardInterrupt:
        command = "the same command" + (" without --no-resume" if request.resume is False else "")
        say_aside(f"Stopped. Finished rows are saved; {command} measures the rest.")
        raise typer.Exit(130) from None


def introduce(plan: Plan) -> None:
    cards = Counter(machine.environment["device"] for machine in plan.machines)
    where = ", ".join(f"{n} × {card}" if plan.request.ray else card for card, n in cards.items())
    counts = f"{count(len(plan.tasks), 'case')}, {count(plan.results, 'result')}"
    line = f"{plan.request.suite.name} on {where}: {counts}, {plan.cached_results:,} cached"
    wait = expected_wait(plan_seconds(plan), plan.machine.device_type)
    say(f"{line}, {wait}" if plan.to_measure else line)
    if plan.left_out:
        say(left_out_sentence(plan.left_out), "warn")
    if plan.resume_note:
        say(plan.resume_note + (" To start afresh, add --no-resume." if plan.resumes else ""))
    if plan.machine.device_type == "cpu" and plan.request.device != "cpu":
        say(f"{plan.machine.why_no_gpu} {sentence(CPU_TIMES)}", "warn")
    if len(cards) > 1:
        say("The cards differ: times of different cases may come from different models.")


def print_saved(saved: Run, store: Store) -> None:
    print_run(saved, every_row=saved.rows <= _EVERY_ROW_UP_TO)
    say(f"\nSaved {saved.path}")
    if (log := store.log_path(saved.id)).exists():
        say(f"What the backends printed is in {log}")


def judge(saved: Run, request: Request, strict: bool, is_built_in: bool) -> None:
    """Exits with 1, and says why, if a result failed or what was asked for was not checked."""
    # Beside what the user names, a built-in suite's backends and the default ones are bystanders.
    lists_backends = not is_built_in and (request.suite.backends or request.suite.own_backend_names)
    asked = saved.backends if lists_backends else request.named_backends or saved.backends
    rows, request = saved.table(["backend", "status"]).to_pandas(), request.with_folder_kernels()
    unchecked = without_verdict(rows, request.named_backends)
    # Each of the user's kernels needs a verdict. Of the named backends, one is enough.
    needed = unchecked if unchecked.keys() == request.named_backends else request.kernel_names
    fatal = unchecked.keys() & needed
    for name, caveat in unchecked.items():
        say(sentence(caveat), "bold red" if name in fatal else "bold yellow")
    gaps = sentences(run_gaps(rows, asked) if strict else [])
    for gap in gaps:
        say(f"--strict: {gap}", "bold red")
    if fatal or gaps or has_status(saved, *FAILURES) or not has_status(saved, *PASSED):
        raise typer.Exit(1)


def list_cases(plan: Plan) -> None:
    for task in plan.tasks:
        cached = "  (cached)" if task.case.id in plan.cached else ""
        say(f"{task.case.id[:12]}  {describe(task.case)}{cached}")
    names = dict.fromkeys(choice.name for task in plan.tasks for choice in task.choices)
    say(f"Backends: {', '.join(names)}; baseline: {plan.baseline}")
    introduce(plan)


def call_once_each(plan: Plan) -> None:
    """Of the user's kernels if there are any, so that a profile holds nothing else."""
    from attncore.measure.functions import load_functions  # these load torch
    from attncore.measure.single_call import call_once

    request = plan.request
    functions = load_functions(request.functions)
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
        case = replace(task.case, functions=functions)
        for choice, why_not in call_once(case, choices, request.device, *tensors):
            outcome = f"unsupported: {why_not}" if why_not else "called once"
            say(f"{describe(task.case)}: {choice.name}: {outcome}")
            if why_not is None:
                called.add(choice)
    if not called or kernels - called:
        raise typer.Exit(1)
