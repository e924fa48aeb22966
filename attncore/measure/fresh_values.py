"""A kernel that remembers its inputs is right on every call, but fast only on repeated values."""

import statistics
from collections import defaultdict
from collections.abc import Callable

from attncore.checker.inputs import perturbed
from attncore.checker.placement import Workspace
from attncore.checker.verdict import Verdict
from attncore.measure.candidate import Candidate, active
from attncore.result import Status

Samples = dict[Candidate, list[float]]
Take = Callable[[list[Candidate]], list[float | None] | None]

# How much longer a call on new values may take: a factor, and then microseconds.
_ALLOWANCE = {"cuda": (1.5, 5), "cpu": (2, 200)}
_ROUNDS = 6
_FEWEST_REPEATED = 3  # with fewer, one interrupted call would decide their median
_EXTRA_REPEATS = 16  # about as many calls as come before the timed ones


def check_on_fresh_values(timed: Samples, workspace: Workspace, take: Take, one_call: Take) -> None:
    """Finds a candidate wrong if it is much slower on values that it has not seen, every time.

    `take` gave the `timed` samples, and `one_call` times a single call with the same clock.
    """
    inputs, (factor, slack_us) = workspace.inputs, _ALLOWANCE[workspace.device.type]
    fresh: Samples = defaultdict(list)
    repeated: Samples = defaultdict(list)

    def sample(candidates: list[Candidate], draw: int, samples: Samples) -> None:
        workspace.load(perturbed(workspace.case, inputs, draw))
        for candidate, time_us in zip(candidates, one_call(candidates) or [], strict=False):
            samples[candidate] += [] if time_us is None else [time_us]

    def is_slower(candidate: Candidate) -> bool:
        usual_us = statistics.median(timed[candidate])
        if len(repeated[candidate]) >= _FEWEST_REPEATED:
            usual_us = max(usual_us, statistics.median(repeated[candidate]))
        return min(fresh[candidate], default=0) > factor * usual_us + slack_us

    suspects = [c for c in active(list(timed)) if c.result.status != Status.WRONG]
    for draw in range(_ROUNDS):
        if suspects:
            sample(suspects, draw, fresh)
        suspects = [c for c in active(suspects) if is_slower(c) or not fresh[c]]
        if suspects:
            # A busy machine and cold caches also slow a call. They slow this one as much, which is
            # made in the same way on values that have been seen.
            take([c for c in suspects for _ in range(len(timed[c]) + _EXTRA_REPEATS)])
            sample(suspects, draw, repeated)
    for candidate in filter(is_slower, active(suspects)):
        times = (
            f"{min(fresh[candidate]):,.1f} µs, and {statistics.median(timed[candidate]):,.1f} µs"
        )
        why = f"it remembers its inputs: a call takes {times} only on values that it has seen"
        candidate.record(Verdict(why))
    workspace.load(inputs)
