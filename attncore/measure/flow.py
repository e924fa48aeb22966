"""One case, start to finish: prepare every backend, check it, time them together, check again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

import torch
from torch import Tensor

from attncore.backends.choice import Choice
from attncore.backends.footprint import needed_bytes
from attncore.backends.load import load_adapter
from attncore.cases.case import Case
from attncore.checker.check import Check, run_check
from attncore.checker.checks import case_inputs, first_checks, later_checks
from attncore.checker.inputs import Outputs
from attncore.checker.invariance import InvarianceCheck, requests_to_try
from attncore.checker.layout_hint import add_layout_hint
from attncore.checker.placement import Placement, Workspace
from attncore.checker.runner import Runner
from attncore.checker.signature import Signature
from attncore.checker.verdict import Verdict
from attncore.measure import memory
from attncore.measure.candidate import Candidate, active
from attncore.measure.guard import Guard, failure, is_out_of_memory
from attncore.measure.timing import time_together
from attncore.result import FAILURES, Result, Status


@dataclass(frozen=True)
class Settings:
    baseline: str = ""
    check_only: bool = False
    tensors: str | None = None
    tensors_layout: str | None = None
    graphs: bool = True


def measure_case(
    case: Case, choices: Sequence[Choice], guard: Guard, settings: Settings
) -> dict[str, Result]:
    """Measures the backends together, and then alone any that ran out of memory."""
    results, out_of_memory = _measure_together(case, choices, guard, settings)
    if len(choices) > 1:  # the others' memory must not be what makes a backend run out
        methods = {result.timing.method for result in results.values()}
        apart = replace(settings, graphs=settings.graphs and methods <= {None, "graph"})
        for choice in out_of_memory:
            results |= _measure_together(case, [choice], guard, apart)[0]
            if (result := results[choice.name]).timing.method:
                notes = (result.note, "timed apart from the other backends, for lack of memory")
                result.note = "; ".join(filter(None, notes))
    return results


def _measure_together(
    case: Case, choices: Sequence[Choice], guard: Guard, settings: Settings
) -> tuple[dict[str, Result], list[Choice]]:
    """Returns the results, and the choices that ran out of memory when they were tried."""
    candidates = [Candidate(choice, guard) for choice in choices]
    for candidate in candidates:
        _admit(case, candidate)
    admitted = list(active(candidates))
    memory.tidy(guard.device)
    began = perf_counter()
    guard.seconds.clear()
    try:
        if admitted:
            with torch.set_grad_enabled(case.backward):
                _check_and_time(case, admitted, guard.device, settings)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        for candidate in active(admitted):
            candidate.drop(failure(error))
    for candidate in admitted:
        if candidate.result.status in FAILURES:
            _add_layout_hint(case, candidate)
    shared_s = (perf_counter() - began - sum(guard.seconds.values())) / max(len(admitted), 1)
    for candidate in admitted:
        candidate.result.wall_ms = 1e3 * (shared_s + guard.seconds[candidate.choice.name])
    out_of_memory = [c.choice for c in admitted if c.result.status == Status.OOM]
    return {c.choice.name: c.result for c in candidates}, out_of_memory


def _check_and_time(
    case: Case, candidates: list[Candidate], device: torch.device, settings: Settings
) -> None:
    workspace = Workspace(
        case, case_inputs(case, device, settings.tensors, settings.tensors_layout)
    )
    for candidate in candidates:
        _prepare(case, candidate, Placement(workspace, candidate.layout))
        if not candidate.active:
            workspace.restore()

    precisions = {candidate.result.precision for candidate in active(candidates)}
    for check in first_checks(case, workspace.inputs, precisions):
        _run_on_all(
            check,
            candidates,
            workspace,
            settings.baseline,
            is_timed=check.with_dropout or not case.dropout,
        )
    if not settings.check_only:
        time_together(candidates, workspace, settings.graphs)
    for check in later_checks(case, device, precisions):
        if all(candidate.result.status == Status.WRONG for candidate in active(candidates)):
            break
        _run_on_all(check, candidates, workspace)
    if requests_to_try(case):
        _check_invariance(case, candidates, workspace)

    for candidate in active(candidates):
        if (result := candidate.result).status != Status.WRONG:
            result.status = Status.APPROXIMATE if result.precision else Status.OK


def _admit(case: Case, candidate: Candidate) -> None:
    """Drops a backend that does not import, declines the case, or would not fit in memory."""
    device = candidate.guard.device
    with candidate.running("import"):
        candidate.adapter = load_adapter(candidate.choice, device)
        candidate.result.backend_version = candidate.adapter.version
    if candidate.active:
        with candidate.running():
            candidate.layout = candidate.adapter.accept(case)
    if candidate.active and (why := memory.shortage(needed_bytes(case, candidate.layout), device)):
        candidate.drop(Result(Status.OOM, why))


def _prepare(case: Case, candidate: Candidate, placement: Placement) -> None:
    """Prepares a backend, and makes its first call, which may compile."""
    result, before = candidate.result, memory.in_use(placement.device)
    with candidate.running("prepare"):
        runner = candidate.runner = Runner(case, candidate.adapter, placement)
        with runner.prepared.context():
            runner.outputs(gated=False)
        candidate.held_bytes = max(memory.in_use(placement.device) - before, 0)
        candidate.runner_without_dropout = runner
        if case.dropout:
            without = replace(case, dropout=0.0)
            candidate.runner_without_dropout = Runner(without, candidate.adapter, placement)
        result.setup_ms = 1e3 * (runner.prepare_s + runner.last_call_s)
        result.input_bytes = placement.input_bytes
        result.precision = runner.prepared.precision
        result.note, result.settings = runner.prepared.note or None, runner.prepared.settings


def _run_on_all(
    check: Check,
    candidates: list[Candidate],
    workspace: Workspace,
    baseline: str = "",
    is_timed: bool = False,
) -> None:
    """Runs a check on the backends that no check has yet found wrong.

    With a `baseline`, which comes first, it also notes how far each output is from that one's.
    If the check's call `is_timed` later, it keeps a signature of each result.
    """
    workspace.load(check.inputs)
    baseline_out: Tensor | None = None

    def judge(candidate: Candidate, outputs: Outputs, precision: str | None) -> Verdict:
        nonlocal baseline_out
        verdict = check.judge(outputs, precision)
        if is_timed:
            placement = candidate.runner.placement
            candidate.signature = Signature(placement, outputs, verdict.accuracy.rel_bounds)
        if candidate.choice.name == baseline and not check.with_dropout:
            baseline_out = outputs["out"].clone()
        if baseline_out is not None:
            verdict.accuracy.max_abs_diff = float((outputs["out"] - baseline_out).abs_().max())
        return verdict

    for candidate in active(candidates):
        if candidate.result.status == Status.WRONG:
            continue
        runner = candidate.runner if check.with_dropout else candidate.runner_without_dropout
        with candidate.running():
            candidate.record(run_check(replace(check, judge=partial(judge, candidate)), runner))
        if not candidate.active:
            workspace.restore()


def _check_invariance(case: Case, candidates: list[Candidate], workspace: Workspace) -> None:
    """Unless the case asks for it, this spares the backends that compile for every shape."""
    check = InvarianceCheck(case, workspace.device)
    workspace.load(check.inputs)
    for candidate in active(candidates):
        choice = candidate.choice
        is_slow = not choice.kernel and choice.backend.compile_s
        if candidate.result.status != Status.WRONG and (case.batch_invariant or not is_slow):
            runner, accuracy = candidate.runner_without_dropout, candidate.result.accuracy
            with candidate.running():
                candidate.record(check.run(candidate.adapter, runner, accuracy.repeatable))


def _add_layout_hint(case: Case, candidate: Candidate) -> None:
    guard = candidate.guard
    with guard.watch(candidate.choice.name, "run", on_failure=lambda _: None):
        add_layout_hint(candidate.result, case, candidate.adapter, guard.device)
