"""One backend's part in one case."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from attncore.backends.choice import Choice
from attncore.backends.layout import Layout
from attncore.backends.load import Adapter
from attncore.checker.runner import Runner
from attncore.checker.signature import Signature
from attncore.checker.verdict import Verdict
from attncore.measure.guard import Guard
from attncore.result import Result, Status

_AUDIT_FIRST, _AUDIT_EVERY = 8, 3  # to check every sample would take as long as to time it


@dataclass(eq=False)
class Candidate:
    choice: Choice
    guard: Guard
    result: Result = field(default_factory=Result)
    active: bool = True  # until it fails in a way that ends its part; a wrong result does not
    held_bytes: int = 0  # by what it prepared
    timed_calls: int = 0
    signature: Signature | None = None  # of its checked result on the inputs that are timed
    adapter: Adapter = field(init=False)
    layout: Layout = field(init=False)
    runner: Runner = field(init=False)
    runner_without_dropout: Runner = field(init=False)

    @contextmanager
    def running(self, stage: str = "run") -> Iterator[None]:
        """Surrounds all of this backend's code. An exception there drops it, and is not raised."""
        with self.guard.watch(self.choice.name, stage, self.drop), ExitStack() as stack:
            if hasattr(self, "runner"):
                stack.enter_context(self.runner.prepared.context())
            yield

    def drop(self, failure: Result) -> None:
        self.active = False
        self.result.status, self.result.reason = failure.status, failure.reason
        self.result.detail = failure.detail

    def audit(self, returned: Any) -> None:
        """Checks what a timed call returned, and poisons it, so that no later call inherits it."""
        named = self.runner.named(returned)
        self.runner.check_forms(named)
        self.timed_calls += 1
        is_due = self.timed_calls <= _AUDIT_FIRST or self.timed_calls % _AUDIT_EVERY == 0
        signature, loaded = self.signature, self.runner.placement.workspace.inputs
        if (
            is_due
            and signature
            and signature.inputs is loaded
            and self.result.status != Status.WRONG
        ):
            self.record(signature.judge(named))
        self.runner.poison(named)

    def record(self, verdict: Verdict) -> None:
        """Keeps the first figure of each kind that any check measures."""
        kept, found = self.result.accuracy, verdict.accuracy
        kept.add_errors(found)
        for name, value in vars(found).items():
            if getattr(kept, name) is None:
                setattr(kept, name, value)
        if verdict.problem:
            self.result.status, self.result.reason = Status.WRONG, verdict.problem


def active(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Yields the candidates that have not been dropped, looking at each only when it is reached."""
    return (candidate for candidate in candidates if candidate.active)
