"""Carrying out a plan: one case after another, each saved as soon as it is measured."""

import contextlib
import os
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from attncore.backends.choice import Choice
from attncore.backends.user.files import kernel_files
from attncore.cases.describe import describe
from attncore.errors import InputError
from attncore.files import file_stamp, write_json
from attncore.jobs.estimate import seconds_left, task_seconds
from attncore.jobs.plan import Plan, Task
from attncore.jobs.supervisor import Supervisor
from attncore.result import Result, Status
from attncore.store.cache import drop_superseded
from attncore.store.loaded import LoadedFile
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import Row, case_columns, result_columns
from attncore.store.writer import RunWriter

WAITING = "waiting for another job on this device"


@dataclass
class Progress:
    run_id: str
    done: int  # results, cached ones included
    total: int
    cached: int
    seconds_left: float
    activity: str = ""
    waiting: bool = False  # for another job on this device
    rows: list[Row] = field(default_factory=list)  # just measured, with their paths left in


Report = Callable[[Progress], None]


def run_plan(
    plan: Plan, store: Store, supervisor: Supervisor, report: Report = lambda progress: None
) -> Run:
    def measure(writer: RunWriter, progress: Progress) -> None:
        def waiting() -> None:
            report(replace(progress, waiting=True, activity=WAITING))

        lock = device_to_ourselves(plan.machine.device_key, waiting)
        with lock if plan.needs_device_alone else contextlib.nullcontext():
            _measure_all(plan, supervisor, writer, progress, report)

    return save_run(plan, store, measure, supervisor.output)


def save_run(
    plan: Plan,
    store: Store,
    measure: Callable[[RunWriter, Progress], None],
    output: Callable[[], str],
) -> Run:
    """`measure` appends the cases that are not cached; `output` is what the backends printed."""
    request = plan.request
    shared: Row = {"label": request.label or None, "request_id": plan.request_id}
    shared |= {"baseline": plan.baseline, "baseline_note": plan.baseline_note}
    writer = RunWriter(store, request.suite.name, shared | {"forced": request.force}, plan.bugs)
    cached = plan.cached_results
    progress = Progress(writer.id, cached, plan.results, cached, 0)
    kernels = {c.name: c.kernel for task in plan.tasks for c in task.choices if c.kernel}
    if kernels:
        with contextlib.suppress(OSError):
            write_json(store.kernels_path(writer.id), kernels)
    printed_before = ""
    try:
        writer.add_loaded([*plan.loaded, *_kernel_sources(kernels)])
        if plan.cached:
            rows = [row for task in plan.tasks for row in plan.cached.get(task.case.id, ())]
            writer.append(rows)
            if plan.resumes and plan.resumes.label != request.label:
                writer.set_label(plan.resumes.label)
            printed_before = drop_superseded(store, plan.request_id, request.label, rows)
        if plan.to_measure:
            measure(writer, progress)
        return writer.finish()
    finally:
        writer.close()
        writer.save_log(printed_before + output())


def _kernel_sources(kernels: dict[str, str]) -> Iterator[LoadedFile]:
    """A kernel may compile the sources beside it, which no worker is seen to load."""
    files_of = cache(kernel_files)
    for name, text in kernels.items():
        file = Choice(name, text).spec.file
        for path in map(str, files_of(file) if file else ()):
            if stamp := file_stamp(path):
                yield LoadedFile(name, path, stamp)


def measure_task(plan: Plan, task: Task, supervisor: Supervisor) -> list[Row]:
    """Measures the case's backends together."""
    request = plan.request
    results = supervisor.measure(
        task.case,
        [choice for choice in task.choices if not plan.skip_reason(task.case, choice)],
        baseline=plan.baseline,
        check_only=request.check_only,
        functions=asdict(request.functions),
        tensors=request.tensors,
        tensors_layout=request.tensors_layout,
    )
    return task_rows(plan, task, results)


def task_rows(plan: Plan, task: Task, results: dict[str, Result]) -> list[Row]:
    """A whole row for each backend. One that is skipped needs no result."""
    shared = case_columns(task.case) | plan.machine.environment
    shared |= {"sitting_id": uuid.uuid4().hex[:16], "measured_at": datetime.now(UTC)}
    rows = []
    for choice in task.choices:
        if reason := plan.skip_reason(task.case, choice):
            status = Status.UNSUPPORTED if plan.availability(choice).ready else Status.UNAVAILABLE
            result = Result(status, reason)
        else:
            result = results[choice.name]
        if choice.kernel and not choice.spec.file:  # its name alone could be a file's
            result = replace(result, settings=result.settings | {"module": choice.spec.source})
        identity = {
            "backend": choice.name,
            "backend_version": result.backend_version or plan.availability(choice).version,
            "measurement_id": uuid.uuid4().hex[:16],
            "cache_key": plan.cache_key(task.case, choice),
        }
        rows.append(shared | result_columns(result) | identity)
    return rows


def _measure_all(
    plan: Plan, supervisor: Supervisor, writer: RunWriter, progress: Progress, report: Report
) -> None:
    tasks = plan.to_measure
    guesses_s = [task_seconds(plan, task) for task in tasks]
    spent_s: list[float] = []
    for task in tasks:
        progress.activity = describe(task.case)
        progress.seconds_left = seconds_left(guesses_s, spent_s)
        report(progress)
        began = time.monotonic()
        progress.rows = measure_task(plan, task, supervisor)
        writer.add_loaded(supervisor.loaded(task.choices))
        writer.append(progress.rows)
        spent_s.append(time.monotonic() - began)
        progress.done += len(progress.rows)
    progress.activity, progress.seconds_left = "", 0
    report(progress)


@contextlib.contextmanager
def device_to_ourselves(device_key: str, waiting: Callable[[], None]) -> Iterator[None]:
    """Two jobs that time on one device would spoil each other's numbers."""
    # All jobs must agree on the folder, and TMPDIR often differs from one user or job to the next.
    path = Path(os.environ.get("ATTNCORE_LOCKS") or "/tmp", f"attncore-{device_key}.lock")
    lock = FileLock(path, mode=0o666)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            waiting()
        except OSError as error:
            raise InputError(
                f"cannot lock the device with {path}: {error.strerror}; "
                "set ATTNCORE_LOCKS to a folder that every job on this machine can write to"
            ) from None
    try:
        yield
    finally:
        lock.release()
