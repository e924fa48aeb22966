"""One backend's part in one case."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from time import perf_counter

from attncore.backends.base import Adapter, Layout
from attncore.backends.choice import Choice
from attncore.cases.case import Case
from attncore.measure.placement import Placement
from attncore.measure.runner import Runner
from attncore.measure.turns import Turns
from attncore.measure.verdict import Verdict
from attncore.store.schema import Row


@dataclass(eq=False)
class Contender:
    choice: Choice
    turns: Turns
    row: Row = field(default_factory=dict)  # has a status only once it is out of the running
    verdict: Verdict = field(default_factory=Verdict)  # the first that found a problem
    held_bytes: int = 0  # by what it prepared
    adapter: Adapter = field(init=False)
    layout: Layout = field(init=False)
    timed: Runner = field(init=False)
    exact: Runner = field(init=False)  # `timed`, or the same without dropout

    @property
    def running(self) -> bool:
        return "status" not in self.row

    @contextmanager
    def turn(self, stage: str = "run") -> Iterator[None]:
        with self.turns.turn(self.choice.name, self.row, stage), ExitStack() as stack:
            if hasattr(self, "timed"):
                stack.enter_context(self.timed.prepared.context())
            yield

    def prepare(self, case: Case, place: Placement) -> tuple[Runner, float]:
        """Also returns the seconds that it took."""
        t = place.tensors(self.layout)
        began = perf_counter()
        prepared = self.adapter.prepare(case, t, **self.choice.options)
        self.turns.wait()
        return Runner(prepared, t, self.layout, place), perf_counter() - began

    def record(self, verdict: Verdict) -> None:
        if verdict.problem and not self.verdict.problem:
            self.verdict = verdict

    def final_row(self) -> Row:
        problem = self.verdict.problem
        found = {"status": "wrong" if problem else "ok", "reason": problem}
        return found | {"error_map": self.verdict.error_map} | self.row


def each(contenders: list[Contender]) -> Iterator[Contender]:
    """Those still in the running, as of when each one's turn comes."""
    return (contender for contender in contenders if contender.running)
