"""Both clocks, with the backends of a case taking turns so that drift falls on all alike."""

import gc
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter

import torch

from attncore.measure import memory
from attncore.measure.contender import Contender, each
from attncore.measure.device_clock import DeviceClock
from attncore.measure.intervals import MIN_SAMPLES, converged, median_interval
from attncore.store.schema import Row

_BUDGET_S = {"cuda": 0.08, "cpu": 0.25}  # for one result's samples, beyond the fewest
_MAX_SAMPLES = 150
_LOOP_S = {"cuda": 0.005, "cpu": 0.001}
_LOOPS, _LONG_LOOPS, _LONG_US = 5, 3, 20_000
_PLANS = 20  # in a loop; the first few after other work take several times as long

Samples = dict[Contender, list[float]]
Take = Callable[[list[Contender]], list[float | None] | None]


def time_together(contenders: list[Contender], device: torch.device, graphs: bool) -> None:
    """Adds times and memory to the row of each contender that is still running."""
    repeats: dict[Contender, int] = {}
    for c in each(contenders):
        with c.turn():
            call = c.timed.arm()
            c.row["peak_bytes"] = c.held_bytes + memory.peak_bytes(call, device)
            first_s = _loop_us(c, call, 1) / 1e6
            repeats[c] = math.ceil(_LOOP_S[device.type] / first_s)
            if replan := c.timed.prepared.replan:
                c.row["plan_us"] = _plan_us(c, replan)
            del call
            c.timed.disarm()

    def loops(schedule: list[Contender]) -> list[float | None]:
        return [_eager_loop_us(c, repeats[c]) for c in schedule]

    if device.type == "cpu":
        method = "wall"
        device_us = call_us = _until_converged(contenders, loops, None, _BUDGET_S["cpu"]) or {}
    else:
        method, device_us = _on_device(contenders, graphs)
        call_us = defaultdict(list)
        schedule = _rounds(
            {c: _LOOPS if device_us[c][0] < _LONG_US else _LONG_LOOPS for c in each(contenders)}
        )
        for c, time_us in zip(schedule, loops(schedule), strict=True):
            call_us[c] += [] if time_us is None else [time_us]
    for c in each(contenders):
        c.row |= _columns("device", device_us[c]) | _columns("call", call_us[c])
        c.row |= {"timing_method": method, "converged": converged(device_us[c])}


def _on_device(contenders: list[Contender], graphs: bool) -> tuple[str, Samples]:
    clock = DeviceClock(contenders, graphs)
    while True:
        samples = _until_converged(contenders, clock.sample, clock.cost_s, _BUDGET_S["cuda"])
        if samples is not None:
            break
        clock.method = "events"
    for c in each(contenders):
        c.row |= clock.watches[c].columns()
    clock.close()
    return clock.method, samples


def _until_converged(
    contenders: list[Contender],
    take: Take,
    cost_s: Callable[[Contender], float] | None,
    budget_s: float,
) -> Samples | None:
    samples: Samples = {c: [] for c in contenders}

    def more(c: Contender) -> int:
        have = samples[c]
        if not have:
            return MIN_SAMPLES
        each_s = cost_s(c) if cost_s else max(statistics.median(have) / 1e6, _LOOP_S["cpu"])
        room = min(int(budget_s / each_s), _MAX_SAMPLES) - len(have)
        return 0 if converged(have) else min(3 * len(have), room)

    while schedule := _rounds({c: more(c) for c in each(contenders)}):
        if (times := take(schedule)) is None:
            return None
        for c, time_us in zip(schedule, times, strict=True):
            samples[c] += [] if time_us is None else [time_us]
    return samples


def _rounds(counts: dict[Contender, int]) -> list[Contender]:
    """Every other round runs backwards, so that nobody always follows the same neighbour."""
    rounds = ([c for c in counts if counts[c] > n] for n in range(max(counts.values(), default=0)))
    return [c for n, turn in enumerate(rounds) for c in (turn[::-1] if n % 2 else turn)]


def _plan_us(c: Contender, replan: Callable[[], object]) -> float:
    return statistics.median(_loop_us(c, replan, _PLANS) for _ in range(_LOOPS))


def _eager_loop_us(c: Contender, repeats: int) -> float | None:
    time_us = None
    if c.running:
        with c.turn():
            time_us = _loop_us(c, c.timed.arm(), repeats)
            c.timed.disarm()
    return time_us


def _loop_us(c: Contender, call: Callable[[], object], repeats: int) -> float:
    gc.disable()
    try:
        c.turns.wait()
        began = perf_counter()
        for _ in range(repeats):
            call()
        c.turns.wait()
        return 1e6 * (perf_counter() - began) / repeats
    finally:
        gc.enable()


def _columns(clock: str, samples: list[float]) -> Row:
    samples = [round(sample, 3) for sample in samples]
    median, low, high = median_interval(samples)
    names = (f"{clock}{part}_us" for part in ("", "_low", "_high", "_samples"))
    return dict(zip(names, (median, low, high, samples), strict=True))
