"""Attention's share of the GPU's time, from a trace of the program's first steps.

Tiny marker kernels go into the program's stream. Each says whose the kernels after it are.
"""

import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._autograd import DeviceType, _get_sequence_nr, _profiler_enabled

# Each owner's marker is the torch function of that name, which models do not use.
PROGRAM, ATTENTION, RECORDER = "heaviside", "nextafter", "hypot"

# A trace holds every kernel, so it ends after MAX_CALLS, or after MIN_CALLS if they are slow.
MAX_CALLS, MIN_CALLS, MAX_SECONDS = 2000, 200, 10
_EDGE_S = 0.02  # the tracer drops kernels whose clock seems to fall outside the trace


class Kernel(NamedTuple):
    start_ns: int
    duration_ns: int
    stream: tuple[int, int]  # the device, and its stream
    name: str


def time_by_owner(kernels: Iterable[Kernel]) -> tuple[Counter[str], list[str]]:
    """The nanoseconds of each owner's kernels, and the markers that were found, in order."""
    totals: Counter[str] = Counter()
    markers: list[str] = []
    owners: dict[tuple[int, int], str] = {}
    for kernel in sorted(kernels):
        for marker in (PROGRAM, ATTENTION, RECORDER):
            if f"{marker}_kernel" in kernel.name:
                owners[kernel.stream] = marker
                markers.append(marker)
                break
        else:
            totals[owners.get(kernel.stream, PROGRAM)] += kernel.duration_ns
    return totals, markers


class GpuTime:
    def __init__(self) -> None:
        self.share: float | None = None
        self.calls = 0  # that the trace covers
        self.why_not = "no call ran on a GPU in the thread that began the capture"
        self._thread = threading.get_ident()  # a trace must end in the thread that started it
        self._may_start = True
        self._profile: Any = None
        self._started_at = 0.0
        self._markers = 0
        self._scratch: dict[torch.device, Tensor] = {}
        self._local = threading.local()

    def before_call(self, device: torch.device) -> None:
        """Starts the trace at the first call, and ends it when it is long enough."""
        if device.type != "cuda":
            return
        if self._profile:
            is_late = time.monotonic() - self._started_at > MAX_SECONDS
            if self.calls >= (MIN_CALLS if is_late else MAX_CALLS):
                self.stop()
        elif self._may_start and self._in_own_thread():
            self._start(device)
        self.calls += bool(self._profile)

    def give_way(self, reason: str) -> None:
        """Ends the trace, or rules one out, for something that cannot run beside it."""
        if self._may_start or self._profile:
            self._may_start = False
            self.stop()
            if self.calls < MIN_CALLS:  # these may be only a part of a step
                self.share, self.why_not = None, reason

    def stop(self) -> None:
        if not (self._profile and self._in_own_thread()):
            return
        profile, self._profile = self._profile, None
        try:
            try:
                for device in self._scratch:
                    torch.cuda.synchronize(device)
                self._launch(RECORDER, next(iter(self._scratch)))
                torch.cuda.synchronize(next(iter(self._scratch)))
                time.sleep(_EDGE_S)
            finally:
                with warnings.catch_warnings(action="ignore"):
                    profile.__exit__(None, None, None)
            self._read(profile.kineto_results.events())
        except RuntimeError as error:  # such as after the program's own illegal access
            self.why_not = f"the trace failed: {str(error).strip().splitlines()[0]}"

    @contextmanager
    def owned_by(self, owner: str, device: torch.device) -> Iterator[None]:
        self._enter(owner, device)
        try:
            yield
        finally:
            self._leave(device)

    def follow_backward(self, output: Tensor, first_node: int) -> None:
        """Marks the backward pass of the autograd nodes that were made since `first_node`."""
        device = output.device
        if not (self._profile and device.type == "cuda"):
            return
        for node in nodes_since(output, first_node):
            node.register_prehook(lambda *_: self._enter(ATTENTION, device))
            node.register_hook(lambda *_: self._leave(device))

    def _in_own_thread(self) -> bool:
        in_backward = torch._C._current_graph_task_id() != -1
        return threading.get_ident() == self._thread and not in_backward

    def _start(self, device: torch.device) -> None:
        self._may_start = False
        if _profiler_enabled():
            self.why_not = "the program runs a profiler of its own"
            return
        self.why_not = "PyTorch's profiler could not trace the GPU"
        profile = torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True)
        self._launch(PROGRAM, device)  # allocates its scratch outside the trace
        torch.cuda.synchronize(device)
        with warnings.catch_warnings(action="ignore"):
            profile.__enter__()
        time.sleep(_EDGE_S)
        self._profile, self._started_at, self._markers = profile, time.monotonic(), 0

    def _enter(self, owner: str, device: torch.device) -> None:
        # Sections nest: under checkpointing, a backward pass runs forward calls again.
        vars(self._local).setdefault("owners", []).append(owner)
        self._mark(owner, device)

    def _leave(self, device: torch.device) -> None:
        owners = self._local.owners
        owners.pop()
        self._mark(owners[-1] if owners else PROGRAM, device)

    def _mark(self, owner: str, device: torch.device) -> None:
        if self._profile and device.type == "cuda":
            self._launch(owner, device)

    def _launch(self, marker: str, device: torch.device) -> None:
        with torch._C._DisableTorchDispatch():
            if device not in self._scratch:
                with torch.inference_mode(False):
                    self._scratch[device] = torch.empty(1, dtype=torch.float32, device=device)
            scratch = self._scratch[device]
            getattr(scratch, f"{marker}_")(scratch)
        self._markers += 1

    def _read(self, events: list[Any]) -> None:
        totals, markers = time_by_owner(
            Kernel(
                e.start_ns(), e.duration_ns(), (e.device_index(), e.device_resource_id()), e.name()
            )
            for e in events
            if e.device_type() == DeviceType.CUDA and not e.is_user_annotation()
        )
        # A lost marker misplaces a few kernels, and a full buffer loses the end of the trace.
        is_whole = len(markers) >= 0.98 * self._markers and markers[-1:] == [RECORDER]
        if is_whole and totals[ATTENTION]:
            self.share = totals[ATTENTION] / (totals[ATTENTION] + totals[PROGRAM])
        else:
            self.why_not = (
                f"the GPU's tracer lost kernels ({len(markers):,} of {self._markers:,} markers "
                "came back), as it does under another profiler"
            )


def nodes_since(output: Tensor, first_node: int) -> set[Any]:
    """The autograd nodes behind `output` whose sequence number is `first_node` or later."""
    made = range(first_node, _get_sequence_nr())
    nodes: set[Any] = set()
    pending: list[Any] = [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes and node._sequence_nr() in made:
            nodes.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return nodes
