"""One fuzzing session: the backends take turns on one worker until the time is up."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from attncore.backends.choice import Choice
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.cases.functions import HIDES_EVERY_KEY
from attncore.cases.only import Conditions
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.errors import InputError
from attncore.fuzz.draw import Drawer
from attncore.fuzz.recipe import PLAIN
from attncore.fuzz.search import Search
from attncore.jobs.execute import WAITING, device_to_ourselves, task_rows
from attncore.jobs.functions import identify
from attncore.jobs.plan import Task, plan_for
from attncore.jobs.probe import ask_availability, probe
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor
from attncore.result import Result, Status
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import Row
from attncore.store.writer import RunWriter


class OutOfTime(BaseException):
    """It is no Exception, so that nothing on its way up takes it for a failure."""


@dataclass
class Session:
    request: Request  # from `fuzz_request`
    pins: Conditions
    seconds: float
    seed: int
    report: Callable[[str], None] = lambda activity: None
    device: str = ""  # its name, once that is known
    searches: dict[Choice, Search] = field(default_factory=dict)
    unavailable: dict[Choice, str] = field(default_factory=dict)
    # What was under way when the time ran out, and for how many seconds it had been.
    cut_short: tuple[str, float] | None = None
    interrupted: bool = False
    # Each case that was drawn or tried, as it is with the user's functions.
    _identified: dict[Case, Case | None] = field(default_factory=dict)

    def run(self, store: Store) -> Run | None:
        """Returns the stored run, or None if no case ran."""
        shared = {"label": self.request.label or None}
        with (
            contextlib.closing(RunWriter(store, self.request.suite.name, shared)) as writer,
            Supervisor(self.request.device, self.request.timeout_s) as supervisor,
        ):
            try:
                with _time_limit(self.seconds):
                    self._search(supervisor)
            except OutOfTime:
                pass
            except KeyboardInterrupt:
                self.interrupted = True
            if not (rows := self._rows_to_store()):
                return None
            writer.append(rows)
            writer.save_log(supervisor.output())
            return writer.finish()

    def _search(self, supervisor: Supervisor) -> None:
        with self._doing("starting PyTorch and importing the kernels"):
            plan = self._plan = plan_for(self.request, lambda names: [probe(supervisor, names)])
            self.device = plan.machine.environment["device"]
            for choice in plan.tasks[0].choices:
                self._add_search(choice, supervisor)
        with contextlib.ExitStack() as stack:
            if plan.needs_device_alone:
                with self._doing(WAITING):
                    stack.enter_context(device_to_ourselves(plan.machine.device_key, lambda: None))
            spent_s = dict.fromkeys(self.searches, 0.0)
            while spent_s:
                choice, began = min(spent_s, key=lambda c: spent_s[c]), time.monotonic()
                if self.searches[choice].step():
                    spent_s[choice] += time.monotonic() - began
                else:
                    del spent_s[choice]

    def _add_search(self, choice: Choice, supervisor: Supervisor) -> None:
        machine, availability = self._plan.machine, self._plan.availability(choice)
        if choice.kernel:
            availability, _ = ask_availability(supervisor, choice)
        if reason := availability.reason:
            self.unavailable[choice] = reason
            return
        on_gpu = machine.device_type == "cuda"
        gpu_bytes = machine.environment["device_memory_bytes"] if on_gpu else 0
        names = self.request.functions.names

        def refusal(case: Case) -> str | None:
            return names.obstacle(case) or choice.refusal(names.given_to(case), machine.arch)

        self.searches[choice] = Search(
            Drawer(self.seed, self.pins, gpu_bytes),
            refusal=refusal,
            check=partial(self._check, choice, supervisor),
        )

    def _check(self, choice: Choice, supervisor: Supervisor, case: Case) -> Result:
        with self._doing(f"{choice.name} on {describe(case)}"):
            files = self.request.functions
            if case not in self._identified:
                named = [files.names.given_to(case)]
                [self._identified[case]] = (
                    identify(supervisor, files, named) if files.names else named
                )
            if not (whole := self._identified[case]):
                return Result(Status.UNSUPPORTED, HIDES_EVERY_KEY)
            results = supervisor.measure(whole, [choice], check_only=True, functions=asdict(files))
            return results[choice.name]

    def _rows_to_store(self) -> list[Row]:
        """The findings, and then every case that was drawn. Tries at shrinking are left out."""
        results = {}
        for choice, search in self.searches.items():
            for finding in search.findings:
                notes = (finding.result.note, f"a finding of the fuzzer, with seed {self.seed}")
                note = "; ".join(filter(None, notes))
                results[choice, finding.case] = replace(finding.result, note=note)
        for choice, search in self.searches.items():
            for case, result in search.drawn.items():
                results.setdefault((choice, case), result)
        return [
            row | {"baseline": choice.name}
            for (choice, case), result in results.items()
            for row in task_rows(
                self._plan, Task(self._identified[case] or case, (choice,)), {choice.name: result}
            )
        ]

    @contextlib.contextmanager
    def _doing(self, activity: str) -> Iterator[None]:
        began = time.monotonic()
        self.report(activity)
        try:
            yield
        except OutOfTime:
            self.cut_short = activity, time.monotonic() - began
            raise


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Raises OutOfTime wherever the program is then: in a wait for a compiler or a hang too."""

    def ring(*_: object) -> None:
        raise OutOfTime

    if not hasattr(signal, "SIGALRM"):
        raise InputError("on Windows attncore browses results; to fuzz, run it under WSL")
    before = signal.signal(signal.SIGALRM, ring)
    try:
        # It rings again each second, since Python ignores an exception inside a finaliser.
        signal.setitimer(signal.ITIMER_REAL, seconds, 1)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def fuzz_request(backends: list[str], kernels: list[str], **settings: Any) -> Request:
    """A request whose one case stands for all that will be drawn, and runs on just these."""
    suite = Suite("fuzz", (Sweep(PLAIN | {"seq_len": 1}, tuple(backends)),))
    return Request(suite, kernels=tuple(kernels), check_only=True, **settings)
