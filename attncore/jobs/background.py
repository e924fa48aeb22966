"""Jobs that outlive the page that started them: `python -m attncore.jobs.background FOLDER`.

A job is a folder under results/jobs with its request and its state. Its process holds a lock
while it lives, so a job that was killed is told from one that is running.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from attncore.errors import InputError, reporting_os_errors
from attncore.files import read_json, write_json
from attncore.jobs.execute import Progress
from attncore.jobs.launch import launch
from attncore.jobs.request import Request
from attncore.jobs.reuse import saved_already
from attncore.paths import child_environment
from attncore.store.run_file import Run
from attncore.store.runs import Store

ACTIVE = ("starting", "queued", "running")
_OF_PROGRESS = ("run_id", "done", "total", "cached", "seconds_left", "activity")
_START_LIMIT_S = 60
_POLL_S = 0.25
_MOST_REASONS = 3
_PROGRAMS = {"run": __spec__.name, "verification": "attncore.trials.job"}  # by a job's kind

Update = Callable[..., None]  # it takes some of a Job's fields
Work = Callable[[dict[str, Any], Store, Update], None]  # it carries out a request


@dataclass(frozen=True)
class Job:
    folder: Path
    state: str = "interrupted"  # or finished, cancelled, failed, or one of ACTIVE
    kind: str = "run"
    suite: str = ""
    label: str = ""
    request_id: str | None = None  # its plan's, once it has one
    run_id: str | None = None
    done: int = 0
    total: int = 0
    cached: int = 0
    seconds_left: float | None = None
    activity: str = ""
    error: str | None = None
    resume_note: str = ""

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    def cancel(self) -> None:
        """Rows that are finished stay."""
        (self.folder / "cancel").touch()

    def resume(self, store: Store) -> "Job":
        request = read_json(self.folder / "request.json") | {"resume": True}
        return submit(request, store, kind=self.kind, suite=self.suite, label=self.label)

    def finished_by(self, store: Store) -> Run | None:
        """For a job that was stopped, a later run that has done all of its work."""
        if self.active or self.state == "finished" or not self.request_id:
            return None
        with contextlib.suppress(OSError):  # it was dismissed just now
            asked_at = (self.folder / "request.json").stat().st_mtime
            for run in store.list(examples=False).runs:
                is_alike = (run.request_id, run.first_label) == (self.request_id, self.label)
                if is_alike and run.finished and run.started_at.timestamp() > asked_at:
                    return run
        return None

    def is_for(self, request: dict[str, Any]) -> bool:
        wanted = json.loads(json.dumps(request)) | {"resume": None}
        return bool(read_json(self.folder / "request.json") | {"resume": None} == wanted)

    def dismiss(self) -> None:
        """Forgets a job that has ended. Its results stay."""
        if not self.active:
            shutil.rmtree(self.folder, ignore_errors=True)


def start_job(request: Request, store: Store) -> Job:
    return submit(request.to_json(), store, "run", request.suite.name, request.label)


def submit(request: dict[str, Any], store: Store, kind: str, suite: str, label: str) -> Job:
    """If a job is at work on this very request, as after a second click, that one is returned.
    It takes the place of those that stopped short of it."""
    with reporting_os_errors(f"cannot save results in {store.root}"):
        (store.root / "jobs").mkdir(parents=True, exist_ok=True)
        with FileLock(store.root / "jobs" / "start.lock"):
            first = {"state": "starting", "kind": kind, "suite": suite, "label": label}
            job = active_job_for(request, store) or _new_job(request, store, first)
            for other in list_jobs(store):
                if other.id != job.id and other.state != "finished" and other.is_for(request):
                    other.dismiss()
            return job


def active_job_for(request: dict[str, Any], store: Store) -> Job | None:
    for job in list_jobs(store):
        if job.active and not (job.folder / "cancel").exists() and job.is_for(request):
            return job
    return None


def _new_job(request: dict[str, Any], store: Store, first: dict[str, str]) -> Job:
    folder = store.root / "jobs" / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"
    write_json(folder / "request.json", request)
    write_json(folder / "state.json", first)
    with (folder / "output.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", _PROGRAMS[first["kind"]], str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=child_environment(),
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return read_job(folder)


def list_jobs(store: Store) -> list[Job]:
    """Newest first."""
    states = sorted(store.root.glob("jobs/*/state.json"), reverse=True)
    return [read_job(path.parent) for path in states]


def read_job(folder: Path) -> Job:
    def read() -> Job:
        return Job(folder, **read_json(folder / "state.json"))

    job = read()
    if not job.active or _alive(job):
        return job
    job = read()  # it may have ended properly in between
    return replace(job, state="interrupted") if job.active else job


def _alive(job: Job) -> bool:
    try:
        if job.state == "starting":
            return time.time() - (job.folder / "state.json").stat().st_mtime < _START_LIMIT_S
        with FileLock(job.folder / "alive.lock", timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def nothing_can_run(reasons: Iterable[tuple[str, str | None]]) -> str:
    """Each reason comes after its backend's name."""
    commonest = [f"{name}: {why}" for (name, why), _ in Counter(reasons).most_common(_MOST_REASONS)]
    return "\n".join(["No chosen backend can run any of these cases.", *commonest])


def _measure(request: dict[str, Any], store: Store, update: Update) -> None:
    def report(progress: Progress) -> None:
        shown = {name: getattr(progress, name) for name in _OF_PROGRESS}
        update(state="queued" if progress.waiting else "running", **shown)

    with launch(Request.from_json(request), store) as (plan, carry_out):
        update(request_id=plan.request_id, resume_note=plan.resume_note)
        saved = saved_already(plan, store)
        run = saved or carry_out(report)
    if run.ran_nothing:  # which a cluster, or a user's kernel, shows only when it is tried
        rows = run.table(["backend", "reason"]).to_pylist()
        if not saved:
            store.delete(run)
        update(run_id=None, done=0, total=0)
        raise InputError(nothing_can_run((row["backend"], row["reason"]) for row in rows))
    update(run_id=run.id, done=run.rows, total=run.rows, cached=plan.cached_results)


def _serve(folder: Path, work: Work) -> None:
    store, state = Store(folder.parent.parent), read_json(folder / "state.json")

    def update(**changes: Any) -> None:
        state.update(changes)
        with contextlib.suppress(OSError):  # a full disk is reported when rows are saved
            write_json(folder / "state.json", state)

    try:
        threading.Thread(target=_interrupt_when_cancelled, args=(folder,), daemon=True).start()
        update(state="queued", activity="waiting for the jobs that were started before it")
        while any(job.active and job.id < folder.name for job in list_jobs(store)):
            time.sleep(_POLL_S)
        update(state="running", activity="getting ready")
        work(read_json(folder / "request.json"), store, update)
        update(state="finished", activity="")
    except KeyboardInterrupt:
        update(state="cancelled", activity="")
    except InputError as error:
        update(state="failed", error=str(error))
    except Exception:
        update(state="failed", error=traceback.format_exc())


def _interrupt_when_cancelled(folder: Path) -> None:
    while not (folder / "cancel").exists():
        time.sleep(_POLL_S)
    os.kill(os.getpid(), signal.SIGINT)


def main(folder: Path, work: Work) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with FileLock(folder / "alive.lock"):
        _serve(folder, work)


if __name__ == "__main__":
    main(Path(sys.argv[1]), _measure)
