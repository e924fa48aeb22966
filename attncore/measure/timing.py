"""Both clocks, with the backends of a case interleaved so that drift falls on all alike."""

import math
import statistics
from collections.abc import Callable
from time import perf_counter

from attncore.checker.placement import Workspace
from attncore.checker.runner import synchronise
from attncore.collector import collector_paused
from attncore.intervals import MIN_SAMPLES, converged
from attncore.measure import memory
from attncore.measure.candidate import Candidate, active
from attncore.measure.device_clock import DeviceClock
from attncore.measure.fresh_values import Samples, Take, check_on_fresh_values

_BUDGET_S = {"cuda": 0.05, "cpu": 0.25}  # for one result's samples on each clock, beyond the fewest
_MAX_SAMPLES = 150
_LOOP_S = {"cuda": 0.003, "cpu": 0.001}
_PLAN_LOOPS = 5
_PLANS = 20  # in a loop; the first few after other work take several times as long


def time_together(candidates: list[Candidate], workspace: Workspace, graphs: bool) -> None:
    """Adds times and memory to the result of each active candidate, and checks the timed calls."""
    device = workspace.device
    repeats: dict[Candidate, int] = {}
    for candidate in active(candidates):
        with candidate.running():
            call = candidate.runner.arm()
            candidate.result.timing.peak_bytes = candidate.held_bytes + memory.peak_bytes(
                call, device
            )
            first_s = _loop_us(candidate, call, 1)[0] / 1e6
            repeats[candidate] = math.ceil(_LOOP_S[device.type] / first_s)
            if replan := candidate.runner.prepared.replan:
                candidate.result.timing.plan_us = _plan_us(candidate, replan)
            del call
            candidate.runner.disarm()

    def loops(schedule: list[Candidate]) -> list[float | None]:
        return [_eager_loop_us(candidate, repeats[candidate]) for candidate in schedule]

    def single_calls(schedule: list[Candidate]) -> list[float | None]:
        return [_eager_loop_us(candidate, 1) for candidate in schedule]

    if device.type == "cpu":
        method = "wall"
        device_us = call_us = _until_converged(candidates, loops, None, device.type) or {}
        check_on_fresh_values(device_us, workspace, loops, single_calls)
    else:
        method, device_us = _on_device(candidates, workspace, graphs)
        call_us = _until_converged(candidates, loops, None, device.type) or {}
    for candidate in active(candidates):
        timing = candidate.result.timing
        timing.method = method
        timing.device_samples_us = [round(sample, 3) for sample in device_us[candidate]]
        timing.call_samples_us = [round(sample, 3) for sample in call_us[candidate]]


def _on_device(
    candidates: list[Candidate], workspace: Workspace, graphs: bool
) -> tuple[str, Samples]:
    clock = DeviceClock(candidates, graphs)
    while True:
        samples = _until_converged(candidates, clock.sample, clock.cost_s, "cuda")
        if samples is not None:
            break
        clock.method = "events"
    for candidate in active(candidates):
        clock.watches[candidate].report(candidate.result.device)
    check_on_fresh_values(samples, workspace, clock.sample, clock.sample)
    clock.close()
    return clock.method, samples


def _until_converged(
    candidates: list[Candidate],
    take: Take,
    cost_s: Callable[[Candidate], float] | None,
    device_type: str,
) -> Samples | None:
    """Without `cost_s`, a sample is a loop of calls, and costs as long as that takes."""
    samples: Samples = {candidate: [] for candidate in candidates}

    def more(candidate: Candidate) -> int:
        have = samples[candidate]
        if not have:
            return MIN_SAMPLES
        loop_s = max(statistics.median(have) / 1e6, _LOOP_S[device_type])
        each_s = cost_s(candidate) if cost_s else loop_s
        room = min(int(_BUDGET_S[device_type] / each_s), _MAX_SAMPLES) - len(have)
        return 0 if converged(have) else min(3 * len(have), room)

    while schedule := _rounds({candidate: more(candidate) for candidate in active(candidates)}):
        if (times := take(schedule)) is None:
            return None
        for candidate, time_us in zip(schedule, times, strict=True):
            samples[candidate] += [] if time_us is None else [time_us]
    return samples


def _rounds(counts: dict[Candidate, int]) -> list[Candidate]:
    """Every other round runs backwards, so that nobody always follows the same neighbour."""
    rounds = (
        [candidate for candidate in counts if counts[candidate] > n]
        for n in range(max(counts.values(), default=0))
    )
    return [
        candidate
        for n, order in enumerate(rounds)
        for candidate in (order[::-1] if n % 2 else order)
    ]


def _plan_us(candidate: Candidate, replan: Callable[[], object]) -> float:
    return statistics.median(_loop_us(candidate, replan, _PLANS)[0] for _ in range(_PLAN_LOOPS))


def _eager_loop_us(candidate: Candidate, repeats: int) -> float | None:
    time_us = None
    if candidate.active:
        with candidate.running():
            time_us, returned = _loop_us(candidate, candidate.runner.arm(), repeats)
            candidate.runner.disarm()
            candidate.audit(returned)
    return time_us


def _loop_us(
    candidate: Candidate, call: Callable[[], object], repeats: int
) -> tuple[float, object]:
    """The time of one call, and what the last one returned."""
    with collector_paused():
        synchronise(candidate.guard.device)
        began = perf_counter()
        for _ in range(repeats - 1):
            call()
        returned = call()
        synchronise(candidate.guard.device)
        return 1e6 * (perf_counter() - began) / repeats, returned
