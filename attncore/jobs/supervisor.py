"""Keeps one worker alive for a sweep, and turns whatever kills it into one result."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from attncore.backends.choice import Choice
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.jobs.process import Event, WorkerProcess
from attncore.jobs.request import DEFAULT_TIMEOUT_S
from attncore.measure.messages import without_colour
from attncore.result import Result, Status
from attncore.store.loaded import LoadedFile

_UNTIMED_LIMIT_S = 3600.0  # imports, which may compile an extension, and the harness's own work
_MAX_OUTPUT_BYTES = 2**20


@dataclass
class Fault(Exception):
    """The worker is gone. `backend` was running, or None if the harness was."""

    backend: str | None
    stage: str
    result: Result
    killed: bool = False  # by SIGKILL, which may have come from anyone


class Supervisor:
    def __init__(self, device: str = "auto", timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self.device, self._timeout_s = device, timeout_s
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by __exit__)
        self._worker: WorkerProcess | None = None
        self._unimportable: dict[str, Result] = {}
        self._loaded: dict[Choice, set[LoadedFile]] = defaultdict(set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._log.close()

    def output(self, start: int = 0) -> str:
        """What the workers have printed."""
        end = self._logged()
        start = max(start, end - _MAX_OUTPUT_BYTES)
        printed = os.pread(self._log.fileno(), end - start, start).decode(errors="replace")
        return without_colour(printed).strip()

    def loaded(self, choices: Sequence[Choice]) -> set[LoadedFile]:
        """The files of code that the workers have loaded for these backends."""
        return {file for choice in choices for file in self._loaded[choice]}

    def measure(self, case: Case, choices: Sequence[Choice], **options: Any) -> dict[str, Result]:
        """A result for each choice. After a fault, the others are measured afresh, together."""
        names = [choice.name for choice in choices]
        results = {name: result for name, result in self._unimportable.items() if name in names}
        graphs, second_chance = True, True
        while left := [asdict(choice) for choice in choices if choice.name not in results]:
            try:
                answer = self.ask(
                    "measure", case=case.to_json(), choices=left, graphs=graphs, **options
                )
                results |= {name: Result.from_json(data) for name, data in answer.items()}
            except Fault as fault:
                if fault.stage == "graph" and graphs:  # an honest kernel need not survive a capture
                    graphs = False
                elif second_chance and (fault.killed or fault.backend is None):
                    second_chance = False
                elif fault.backend is None:
                    reason = f"outside any backend's code: {fault.result.reason}"
                    results = dict.fromkeys(names, replace(fault.result, reason=reason)) | results
                else:
                    results[fault.backend] = fault.result
                    if fault.stage == "import":
                        self._unimportable[fault.backend] = fault.result
        return results

    def ask(self, task: str, **arguments: Any) -> Any:
        """Runs one of the worker's tasks. Raises `Fault`, or the task's `InputError`."""
        worker = self._worker = self._worker or WorkerProcess(self.device, self._log)
        worker.send({"task": task, "arguments": arguments})
        spent_s: dict[str | None, float] = defaultdict(float)
        backend, stage, printed = None, "", self._logged()
        while True:
            timed, began = backend is not None and stage != "import", time.monotonic()
            limit_s = self._timeout_s if timed else max(self._timeout_s, _UNTIMED_LIMIT_S)
            try:
                event = worker.receive(limit_s - spent_s[backend] if timed else limit_s)
            except TimeoutError:
                event = _fault(Status.TIMEOUT, f"it had not finished after {limit_s:g} s")
            if event is None:
                cause = worker.cause_of_death()
                event = _fault(
                    Status.CRASHED, f"the process ended with {cause}", cause == "SIGKILL"
                )
            spent_s[backend] += (time.monotonic() - began) * timed
            if "answer" in event:
                return event["answer"]
            if "bad_input" in event:
                raise InputError(event["bad_input"])
            if "fault" in event:
                self._stop()
                result = Result.from_json(event["fault"])
                result.detail = f"{self.output(printed)}\n{result.detail or ''}".strip() or None
                raise Fault(backend, stage, result, event.get("killed", False))
            if "loaded" in event:
                choice, stamps = Choice(**event["choice"]), event["loaded"].items()
                self._loaded[choice] |= {LoadedFile(choice.name, *stamp) for stamp in stamps}
                continue
            backend, stage = event["running"], event["stage"]
            if backend:
                printed = event["logged"]

    def _logged(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def _stop(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = None


def _fault(status: Status, reason: str, killed: bool = False) -> Event:
    return {"fault": Result(status, reason).to_json(), "killed": killed}
