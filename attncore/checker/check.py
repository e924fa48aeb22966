"""One check, and how it is made on a kernel. `checks.py` lists those of a case."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from attncore.checker.error_map import SUBJECTS
from attncore.checker.inputs import Inputs, Outputs
from attncore.checker.runner import Runner
from attncore.checker.verdict import Verdict


@dataclass(frozen=True)
class Check:
    """Inputs, and how to judge a kernel's outputs on them. One serves every kernel of a case."""

    inputs: Inputs
    judge: Callable[[Outputs, str | None], Verdict]  # it also gets the kernel's precision
    with_dropout: bool = False  # the others check a case with dropout at p = 0
    forward_only: bool = False
    gated: bool = False  # hold the stream back, so that work on another stream comes out wrong
    repeats: int = 0  # further calls, which are compared with the first bit for bit


def run_check(check: Check, runner: Runner) -> Verdict:
    """The check's inputs must be loaded, and the runner's context entered."""

    def attempt(gated: bool) -> Verdict:
        outputs = runner.outputs(gated, check.forward_only)
        verdict = check.judge(outputs, runner.prepared.precision)
        if check.repeats and not verdict.problem:
            verdict = _after_repeats(check, runner, outputs, verdict)
        runner.poison(outputs)
        return verdict

    if not check.gated or runner.placement.device.type != "cuda":
        return attempt(gated=False)
    gated = attempt(gated=True)
    if not gated.problem or gated.accuracy.repeatable is False:  # the gated call itself passed
        return gated
    if (synchronised := attempt(gated=False)).problem:
        return synchronised
    why = "it is right only after a device-wide synchronisation, so it races or leaves work"
    return replace(gated, problem=f"{why} on another stream; without one, {gated.problem}")


def _after_repeats(check: Check, runner: Runner, first: Outputs, verdict: Verdict) -> Verdict:
    """Calls again. A result with other bits must pass too, and is wrong in deterministic mode."""
    accuracy = replace(verdict.accuracy, repeatable=True)
    for _ in range(check.repeats):
        again = runner.outputs(gated=False)
        differing = {name: int((x != first[name]).sum()) for name, x in again.items()}
        found = Verdict()
        if name := next((name for name, count in differing.items() if count), None):
            accuracy.repeatable = False
            found = check.judge(again, runner.prepared.precision)
            found = found.prefaced("right at first, but in another call on the same inputs")
            if runner.case.deterministic and not found.problem:
                found = Verdict(
                    f"it is not deterministic: {differing[name]:,} values of {SUBJECTS[name]} "
                    "differ between two calls on the same inputs"
                )
        runner.poison(again)
        if found.problem:
            return Verdict(None, accuracy).overruled_by(found)
    return Verdict(None, accuracy)
