"""Whether a user's kernel that failed would be right with its heads and tokens exchanged."""

import contextlib
from dataclasses import replace

import torch
from torch import Tensor

from attncore.backends.layout import AXES
from attncore.backends.load import Adapter
from attncore.backends.user.kernel import UserKernel
from attncore.cases.case import Case
from attncore.checker import bounds
from attncore.checker.inputs import random_inputs
from attncore.checker.lse import output_and_lse
from attncore.checker.placement import Placement, Workspace
from attncore.checker.reference import reference
from attncore.checker.sample import some_rows
from attncore.result import Result

_GROSS_ERROR = 0.5


def add_layout_hint(result: Result, case: Case, adapter: Adapter, device: torch.device) -> None:
    """Puts any hint before a failure's reason. It calls the kernel again, if the error is gross."""
    if (
        not isinstance(adapter, UserKernel)
        or result.accuracy.rel_errors.get("out", 1) < _GROSS_ERROR
    ):
        return
    if hint := _hint(case, adapter, device):
        result.reason = f"{hint}. As it is: {result.reason}"


def _hint(case: Case, adapter: UserKernel, device: torch.device) -> str | None:
    case = replace(case, phase="fwd", dropout=0.0)
    layout = adapter.accept(case)
    if layout.order == "packed":
        return None
    inputs = random_inputs(case, device, "normal")
    placement = Placement(Workspace(case, inputs), layout)
    expected = reference(case, inputs, some_rows(case, device, draw=0), adapter.precision)
    given = placement.tensors(case)
    q, k, v = (x.transpose(1, 2).contiguous() for x in (given.q, given.k, given.v))

    def is_right(out: Tensor) -> bool:
        if out.shape != given.output_shape:
            return False
        outputs = {"out": placement.take("out", out)}
        return not bounds.judge(case, outputs, expected).problem

    own, other = layout.order, "bhsd" if layout.order == "bshd" else "bshd"
    set_layout = f'it would be right on inputs {AXES[other]}: set its attribute layout = "{other}"'
    with contextlib.suppress(Exception), torch.no_grad():  # it has failed already, and may again
        out, _ = output_and_lse(adapter.prepare(given)())
        if is_right(out):
            return None
        if is_right(out.transpose(1, 2)):
            return f"its output is right as {AXES[other]}: transpose it to {AXES[own]}"
    with contextlib.suppress(Exception), torch.no_grad():
        out, _ = output_and_lse(adapter.prepare(replace(given, q=q, k=k, v=v))())
        if is_right(out.transpose(1, 2)):
            return set_layout
        if is_right(out):
            return f"{set_layout}, and return that order too"
    return None
