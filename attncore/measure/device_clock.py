"""`device_us` on a GPU: what one call takes there, on a cold L2 and without launch gaps."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import torch

from attncore.measure import trace
from attncore.measure.contender import Contender, each
from attncore.measure.environment import ClockWatch
from attncore.measure.graphs import Graph, capture

_FLUSH_BYTES = 256 * 2**20
_CYCLES_PER_US = 2000
_HEAD_START_US = 150  # the GPU is kept busy while the host queues the call
_MAX_KERNELS = 40
_REST_FROM_US, _MAX_REST_US = 500, 30_000


class DeviceClock:
    """Uses the best method that works for all the contenders: graph, profiler, or events."""

    def __init__(self, contenders: list[Contender], graphs: bool) -> None:
        self.watches = {c: ClockWatch() for c in contenders}
        self._graphs: dict[Contender, Graph] = {}
        self._last_us: dict[Contender, float] = defaultdict(float)
        self._host_us: dict[Contender, float] = defaultdict(float)
        self.method = "profiler"
        eager = self._trace(contenders)
        if eager is None or not all(eager.values()):
            self.method = "events"
            return
        for at, piece in eager.items():
            contenders[at].row |= _kernel_columns(piece)
        if graphs and self._capture_all(contenders):
            self.method = "graph"
            replayed = self._trace(contenders) or {}
            if any(
                trace.kernel_names(trace.in_last_launch(replayed.get(at, [])))
                != trace.kernel_names(piece)
                for at, piece in eager.items()
            ):
                self.method = "profiler"
        if self.method != "graph":
            self._graphs.clear()

    def sample(self, schedule: list[Contender]) -> list[float | None] | None:
        """A time for each entry, None where it failed. None in all if the profiler lost calls."""
        if self.method == "events":
            return [self._by_events(c) for c in schedule]
        pieces = self._trace(schedule)
        if pieces is None or not all(pieces.values()):
            return None
        if self.method == "graph":
            times = {at: trace.span_us(trace.in_last_launch(p)) for at, p in pieces.items()}
        else:
            times = {at: trace.busy_us(piece) for at, piece in pieces.items()}
        return [times.get(at) for at in range(len(schedule))]

    def cost_s(self, c: Contender) -> float:
        """Of one more sample."""
        return (self._last_us[c] + _rest_us(self._last_us[c]) + self._host_us[c] + 400) / 1e6

    def close(self) -> None:
        self._graphs.clear()
        trace.detach()

    def _capture_all(self, contenders: list[Contender]) -> bool:
        for c in each(contenders):
            with c.turn("graph"):
                if graph := capture(c.timed):
                    self._graphs[c] = graph
            if c not in self._graphs:
                return False
        return True

    def _trace(self, schedule: list[Contender]) -> dict[int, list[trace.Activity]] | None:
        """By place in the schedule, for the contenders that are still running afterwards."""
        for _ in range(2):
            with trace.traced() as pieces:
                made = [
                    at for at, c in enumerate(schedule) if self._launch(c, trace.mark, trace.mark)
                ]
            if len(pieces) == len(made):
                return {at: p for at, p in zip(made, pieces, strict=True) if schedule[at].running}
        return None

    def _by_events(self, c: Contender) -> float | None:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._launch(c, start.record, end.record)
        return 1e3 * start.elapsed_time(end) if c.running else None

    def _launch(self, c: Contender, before: Callable[[], None], after: Callable[[], None]) -> bool:
        """One cold call between two marks. False if there are no marks."""
        marked = False
        if not c.running:
            return marked
        with c.turn("graph" if self.method == "graph" else "run"):
            call = self._graphs[c].replay if self.method == "graph" else c.timed.arm()
            torch.cuda._sleep(int(_CYCLES_PER_US * (_HEAD_START_US + min(self._host_us[c], 2000))))
            _flush_buffer().sum()  # writing it would leave dirty lines for the kernel to evict
            before()
            marked, began = True, time.perf_counter()
            try:
                call()
                self._host_us[c] = 1e6 * (time.perf_counter() - began)
                self.watches[c].look()
                if self.method != "events":
                    torch.cuda.synchronize()  # so that work on other streams falls inside
            finally:
                after()
                c.timed.disarm()
            torch.cuda.synchronize()
            self._last_us[c] = 1e6 * (time.perf_counter() - began)
        time.sleep(_rest_us(self._last_us[c]) / 1e6)
        return marked


def _rest_us(call_us: float) -> float:
    """Without rests, one backend's heat would slow the clocks for the next."""
    return min(call_us, _MAX_REST_US) if call_us > _REST_FROM_US else 0


def _kernel_columns(piece: list[trace.Activity]) -> dict[str, object]:
    by_name: dict[str, list[float]] = defaultdict(list)
    for activity in piece:
        by_name[activity.name[:200]].append(activity.end_us - activity.start_us)
    listed = list(by_name.items())[:_MAX_KERNELS]
    return {
        "kernels": [name if len(us) == 1 else f"{len(us)} × {name}" for name, us in listed],
        "kernels_us": [round(sum(us), 3) for _, us in listed],
    }


@cache
def _flush_buffer() -> torch.Tensor:
    l2_bytes = torch.cuda.get_device_properties().L2_cache_size
    return torch.ones(max(_FLUSH_BYTES, 4 * l2_bytes) // 4, device="cuda")
