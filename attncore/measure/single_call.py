"""`--once`: one plain call in this process, for a debugger or a profiler."""

from collections.abc import Iterator, Sequence

import torch

from attncore.backends.choice import Choice
from attncore.backends.load import load_adapter
from attncore.cases.case import Case
from attncore.checker.checks import case_inputs
from attncore.checker.placement import Placement, Workspace
from attncore.checker.runner import Runner, synchronise
from attncore.measure.environment import open_device
from attncore.measure.guard import is_refusal


def call_once(
    case: Case, choices: Sequence[Choice], device_name: str, tensors: str | None, layout: str | None
) -> Iterator[tuple[Choice, str | None]]:
    """Yields each choice, and why it was not called. Exceptions are left to the debugger."""
    device = open_device(device_name)
    inputs = case_inputs(case, device, tensors, layout)
    for choice in choices:
        try:
            adapter = load_adapter(choice, device)
            placement = Placement(Workspace(case, inputs), adapter.accept(case))
            with torch.set_grad_enabled(case.backward):
                runner = Runner(case, adapter, placement)
                with runner.prepared.context():
                    runner.arm()()
        except NotImplementedError as why:
            if not is_refusal(why):
                raise
            yield choice, str(why) or "it is not implemented"
            continue
        synchronise(device)
        yield choice, None
