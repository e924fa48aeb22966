"""`attncore.check`: a function's verdicts, in the caller's process, with no clock and no store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from attncore.backends.footprint import needed_bytes
from attncore.backends.libraries.prepared import Prepared
from attncore.backends.tensors import Tensors
from attncore.backends.user.kernel import UserKernel
from attncore.backends.user.signature import name_of
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.cases.functions import FunctionNames, select_with
from attncore.cases.masks.function import Functions
from attncore.cases.suite import Suite
from attncore.checker.checks import check_kernel
from attncore.checker.layout_hint import add_layout_hint
from attncore.checker.runner import synchronise
from attncore.errors import InputError
from attncore.jobs.request import check_device
from attncore.measure.environment import describe_machine, open_device
from attncore.measure.functions import identified
from attncore.measure.guard import failure
from attncore.measure.memory import free_bytes
from attncore.measure.torch_settings import Arithmetic, as_in_a_worker
from attncore.result import FAILURES, PASSED, Result, Status
from attncore.store.schema import Row, case_columns, case_of, result_columns

_MAX_REASONS = 20


class _CallersKernel(UserKernel):
    """It runs with the caller's TF32 switches, which the reference does not."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, name_of(function), version="")
        self._arithmetic = Arithmetic.current()

    def prepare(self, tensors: Tensors) -> Prepared:
        return replace(super().prepare(tensors), context=self._arithmetic.applied)


def check_function(
    function: Callable[..., Any],
    suite: Suite,
    functions: Functions,
    only: Sequence[str],
    device_name: str,
) -> list[Row]:
    """A row for each case, up to one that leaves the GPU unusable."""
    kernel, rows = _CallersKernel(function), []
    given = (functions.mask_mod, functions.score_mod)
    names = FunctionNames(*(name_of(each, "function") if each else None for each in given))

    def identify(cases: Sequence[Case]) -> list[Case | None]:
        return [identified(replace(case, functions=functions), device) for case in cases]

    with _opened(device_name) as device, as_in_a_worker(device):
        if not (cases := suite.cases(device.type)):
            raise InputError(f"{suite.name}: only_on leaves no sweep for {device.type}")
        shared = describe_machine(device)["environment"]
        shared |= {"suite": suite.name, "backend": kernel.name}
        for case in select_with(names, cases, only, identify).cases.values():
            result = _check_case(case, kernel, device)
            if lost := _is_lost(device):
                reason = f"{result.reason}; the GPU is unusable in this process from here on"
                result = replace(result, status=Status.CRASHED, reason=reason)
            elif result.status in FAILURES:
                with suppress(RuntimeError):  # it may run out of memory
                    add_layout_hint(result, case, kernel, device)
            rows.append(shared | case_columns(case) | result_columns(result))
            if lost:
                break
    return rows


def complaint(rows: list[Row]) -> str | None:
    """Why the check fails, if it does: some case failed or ran out of memory, or none ran."""
    name = rows[0]["backend"]
    if failed := [row for row in rows if row["status"] in (*FAILURES, Status.OOM)]:
        accepted = len(failed) + sum(row["status"] in PASSED for row in rows)
        lines = [f"{name} failed {len(failed)} of the {accepted} cases that it accepts:"]
        lines += _reasons(failed)
        if detail := next((row["detail"] for row in failed if row["detail"]), None):
            lines += ["", "The first crash:", detail]
        return "\n".join(lines)
    if not any(row["status"] in PASSED for row in rows):
        return "\n".join([f"{name} ran no case of {rows[0]['suite']}:", *_reasons(rows)])
    return None


def _reasons(rows: list[Row]) -> list[str]:
    """A line for each reason, with the first case that has it and the `only` that selects that."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["status"], row["reason"]), []).append(row)
    lines = []
    for (status, reason), (first, *others) in list(groups.items())[:_MAX_REASONS]:
        where = f"{describe(case_of(first))} (case_id={first['case_id'][:8]})"
        more = f" and {len(others)} more" if others else ""
        lines.append(f"  {status} on {where}{more}: {reason}")
    if len(groups) > _MAX_REASONS:
        lines.append(f"  and {len(groups) - _MAX_REASONS} more reasons")
    return lines


def _check_case(case: Case, kernel: UserKernel, device: torch.device) -> Result:
    try:
        needed = needed_bytes(case, kernel.accept(case))
        # A GPU refuses what it cannot hold; a CPU would swap, or the process would be killed.
        if device.type == "cpu" and needed > free_bytes(device):
            return Result(Status.OOM, f"not tried: it needs about {needed / 1e9:,.1f} GB")
        verdict = check_kernel(case, kernel, device)
        synchronise(device)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        return failure(error)
    passed = Status.APPROXIMATE if kernel.precision else Status.OK
    status = Status.WRONG if verdict.problem else passed
    return Result(status, verdict.problem, precision=kernel.precision, accuracy=verdict.accuracy)


@contextmanager
def _opened(name: str) -> Iterator[torch.device]:
    """Without a number, the GPU is the caller's current one, and that is current again after."""
    check_device(name)
    if name == "cpu" or not torch.cuda.is_available():
        yield open_device(name)
        return
    current = torch.cuda.current_device()
    try:
        yield open_device(name if ":" in name else f"cuda:{current}")
    finally:
        torch.cuda.set_device(current)


def _is_lost(device: torch.device) -> bool:
    """After an illegal access, every later call on a GPU fails."""
    try:
        synchronise(device)
    except RuntimeError:
        return True
    return False
