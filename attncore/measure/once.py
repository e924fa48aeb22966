"""`--once`: one plain call in this process, for a debugger or a profiler."""

from collections.abc import Iterator, Sequence

import torch

from attncore.backends.base import Unsupported, refuse_if
from attncore.backends.choice import Choice
from attncore.backends.load import load_adapter
from attncore.cases.case import Case
from attncore.measure.environment import open_device
from attncore.measure.placement import Placement
from attncore.measure.runner import Runner
from attncore.measure.sitting import timed_values


def call_once(
    case: Case, choices: Sequence[Choice], device_name: str, tensors: str | None
) -> Iterator[tuple[Choice, str | None]]:
    """Yields each choice, and why it was not called. Exceptions are left to the debugger."""
    device = open_device(device_name)
    values = timed_values(case, device, tensors)
    for choice in choices:
        try:
            refusal = None if choice.kernel else choice.backend.refusal(case)
            refuse_if(refusal, str(refusal))
            adapter = load_adapter(choice, device)
            layout = adapter.accept(case, device, **choice.options)
            place = Placement(case, layout, device)
            place.write(values)
            t = place.tensors(layout)
            with torch.set_grad_enabled(case.backward):
                prepared = adapter.prepare(case, t, **choice.options)
                with prepared.context():
                    Runner(prepared, t, layout, place).arm()()
        except Unsupported as why:
            yield choice, str(why)
            continue
        if device.type == "cuda":
            torch.cuda.synchronize()
        yield choice, None
