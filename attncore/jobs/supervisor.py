"""Keeps one worker alive for a sweep, and turns whatever kills it into one row."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from attncore.backends.choice import Choice
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.jobs.process import Event, WorkerProcess
from attncore.jobs.request import DEFAULT_TIMEOUT_S
from attncore.store.schema import Row

_UNTIMED_LIMIT_S = 3600.0  # imports, which may compile an extension, and the harness's own work
_MAX_OUTPUT_BYTES = 2**20


@dataclass
class Fault(Exception):
    """The worker is gone. `backend` had the turn, or None if the harness did."""

    backend: str | None
    stage: str
    row: Row
    killed: bool = False  # by SIGKILL, which may have come from anyone


class Supervisor:
    def __init__(self, device: str = "auto", timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self.device, self._timeout_s = device, timeout_s
        self.on_turn: Callable[[str, str], None] = lambda backend, stage: None
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by __exit__)
        self._worker: WorkerProcess | None = None
        self._unimportable: dict[str, Row] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._log.close()

    def output(self, start: int = 0) -> str:
        """What the workers have printed."""
        end = self._logged()
        start = max(start, end - _MAX_OUTPUT_BYTES)
        return os.pread(self._log.fileno(), end - start, start).decode(errors="replace").strip()

    def measure(self, case: Case, choices: Sequence[Choice], **options: Any) -> dict[str, Row]:
        """A row for each choice. After a fault, the others are measured afresh, together."""
        rows = {c.name: self._unimportable[c.name] for c in choices if c.name in self._unimportable}
        graphs, second_chance = True, True
        while left := [choice for choice in choices if choice.name not in rows]:
            try:
                rows |= self.ask(
                    "measure",
                    case=case.to_json(),
                    choices=[asdict(choice) for choice in left],
                    graphs=graphs,
                    **options,
                )
            except Fault as fault:
                if fault.stage == "graph" and graphs:  # an honest kernel need not survive a capture
                    graphs = False
                elif second_chance and (fault.killed or fault.backend is None):
                    second_chance = False
                elif fault.backend is None:
                    reason = f"outside any backend's turn: {fault.row['reason']}"
                    rows |= {choice.name: fault.row | {"reason": reason} for choice in left}
                else:
                    rows[fault.backend] = fault.row
                    if fault.stage == "import":
                        self._unimportable[fault.backend] = fault.row
        return rows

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
                event = _fault("timeout", f"it had not finished after {limit_s:g} s")
            if event is None:
                cause = worker.cause_of_death()
                event = _fault("crashed", f"the process ended with {cause}", cause == "SIGKILL")
            spent_s[backend] += (time.monotonic() - began) * timed
            if "answer" in event:
                return event["answer"]
            if "bad_input" in event:
                raise InputError(event["bad_input"])
            if "fault" in event:
                self._stop()
                row = event["fault"]
                row["detail"] = f"{self.output(printed)}\n{row.get('detail', '')}".strip() or None
                raise Fault(backend, stage, row, event.get("killed", False))
            backend, stage = event["turn"], event["stage"]
            if backend:
                printed = event["logged"]
                self.on_turn(backend, stage)

    def _logged(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def _stop(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = None


def _fault(status: str, reason: str, killed: bool = False) -> Event:
    return {"fault": {"status": status, "reason": reason}, "killed": killed}
