"""`device_us` on a GPU: what one call takes there, on a cold L2 and without launch gaps."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import torch

from attncore.measure import trace
from attncore.measure.candidate import Candidate, active
from attncore.measure.environment import ClockWatch
from attncore.measure.graphs import Graph, capture
from attncore.measure.resources import note_resources
from attncore.result import Timing

_FLUSH_BYTES = 256 * 2**20
_CYCLES_PER_US = 2000
_HEAD_START_US = 150  # the GPU is kept busy while the host queues the call
_MAX_KERNELS = 40
_REST_FROM_US, _MAX_REST_US = 500, 30_000


class DeviceClock:
    """Uses the best method that works for all the candidates: graph, profiler, or events."""

    def __init__(self, candidates: list[Candidate], graphs: bool) -> None:
        self.watches = {candidate: ClockWatch() for candidate in candidates}
        self._graphs: dict[Candidate, Graph] = {}
        self._last_us: dict[Candidate, float] = defaultdict(float)
        self._host_us: dict[Candidate, float] = defaultdict(float)
        self.method = "profiler"
        eager = self._trace(candidates, with_metadata=True)
        if eager is None or not all(eager.values()):
            self.method = "events"
            return
        for at, piece in eager.items():
            _note_kernels(candidates[at].result.timing, piece)
            note_resources(candidates[at].result.timing, piece, torch.cuda.get_device_properties())
        if graphs and self._capture_all(candidates):
            self.method = "graph"
            replayed = self._trace(candidates) or {}
            if any(
                trace.kernel_names(trace.in_last_launch(replayed.get(at, [])))
                != trace.kernel_names(piece)
                for at, piece in eager.items()
            ):
                self.method = "profiler"
        if self.method != "graph":
            self._graphs.clear()

    def sample(self, schedule: list[Candidate]) -> list[float | None] | None:
        """Times each entry, with None where it failed. Returns None if the profiler lost calls."""
        if self.method == "events":
            return [self._by_events(candidate) for candidate in schedule]
        pieces = self._trace(schedule)
        if pieces is None or not all(pieces.values()):
            return None
        if self.method == "graph":
            times = {at: trace.span_us(trace.in_last_launch(p)) for at, p in pieces.items()}
        else:
            times = {at: trace.busy_us(piece) for at, piece in pieces.items()}
        return [times.get(at) for at in range(len(schedule))]

    def cost_s(self, candidate: Candidate) -> float:
        """Roughly what one more sample of this candidate costs."""
        return (
            self._last_us[candidate]
            + _rest_us(self._last_us[candidate])
            + self._host_us[candidate]
            + 500
        ) / 1e6

    def close(self) -> None:
        self._graphs.clear()
        trace.detach()

    def _capture_all(self, candidates: list[Candidate]) -> bool:
        for candidate in active(candidates):
            with candidate.running("graph"):
                if graph := capture(candidate.runner):
                    self._graphs[candidate] = graph
            if candidate not in self._graphs:
                return False
        return True

    def _trace(
        self, schedule: list[Candidate], with_metadata: bool = False
    ) -> dict[int, list[trace.Activity]] | None:
        """What each call ran, by its place in the schedule. Dropped candidates are left out."""
        for _ in range(2):
            with trace.traced(with_metadata) as pieces:
                made = [
                    at
                    for at, candidate in enumerate(schedule)
                    if self._launch(candidate, trace.mark, trace.mark)
                ]
            if len(pieces) == len(made):
                return {at: p for at, p in zip(made, pieces, strict=True) if schedule[at].active}
        return None

    def _by_events(self, candidate: Candidate) -> float | None:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._launch(candidate, start.record, end.record)
        return 1e3 * start.elapsed_time(end) if candidate.active else None

    def _launch(
        self, candidate: Candidate, before: Callable[[], None], after: Callable[[], None]
    ) -> bool:
        """Makes one cold call between two marks, and says whether the marks were made."""
        marked = False
        if not candidate.active:
            return marked
        with candidate.running("graph" if self.method == "graph" else "run"):
            call = (
                self._graphs[candidate].replay if self.method == "graph" else candidate.runner.arm()
            )
            torch.cuda._sleep(
                int(_CYCLES_PER_US * (_HEAD_START_US + min(self._host_us[candidate], 2000)))
            )
            _flush_buffer().sum()  # writing it would leave dirty lines for the kernel to evict
            before()
            marked, began = True, time.perf_counter()
            try:
                returned = call()
                self._host_us[candidate] = 1e6 * (time.perf_counter() - began)
                self.watches[candidate].look()
                if self.method != "events":
                    torch.cuda.synchronize()  # so that work on other streams falls inside
            finally:
                after()
                candidate.runner.disarm()
            torch.cuda.synchronize()
            self._last_us[candidate] = 1e6 * (time.perf_counter() - began)
            candidate.audit(returned)
        time.sleep(_rest_us(self._last_us[candidate]) / 1e6)
        return marked


def _rest_us(call_us: float) -> float:
    """Without rests, one backend's heat would slow the clocks for the next."""
    return min(call_us, _MAX_REST_US) if call_us > _REST_FROM_US else 0


def _note_kernels(timing: Timing, piece: list[trace.Activity]) -> None:
    by_name: dict[str, list[float]] = defaultdict(list)
    for activity in piece:
        by_name[activity.name[:200]].append(activity.end_us - activity.start_us)
    listed = list(by_name.items())[:_MAX_KERNELS]
    timing.kernels = [name if len(us) == 1 else f"{len(us)} × {name}" for name, us in listed]
    timing.kernels_us = [round(sum(us), 3) for _, us in listed]


@cache
def _flush_buffer() -> torch.Tensor:
    l2_bytes = torch.cuda.get_device_properties().L2_cache_size
    return torch.ones(max(_FLUSH_BYTES, 4 * l2_bytes) // 4, device="cuda")
