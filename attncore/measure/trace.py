"""What the GPU really ran, from CUPTI, cut into one piece for each call."""

import ctypes
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import psutil
import torch
from torch._C._autograd import DeviceType
from torch._C._profiler import _ExperimentalConfig

_MARKER = "nextafter"  # a kernel that no attention uses


@dataclass(frozen=True)
class Activity:
    """A kernel, a copy or a fill, on any stream."""

    name: str
    start_us: float
    end_us: float
    launch: int  # the same for everything in one replay of a graph
    metadata: str = ""  # the inside of a JSON object, if it was asked for


def mark() -> None:
    """Launches the marker kernel, which goes before and after each call."""
    _scratch().nextafter_(_scratch())


@contextmanager
def traced(with_metadata: bool = False) -> Iterator[list[list[Activity]]]:
    """Yields a list that is filled on leaving. It comes out short if CUPTI lost records."""
    pieces: list[list[Activity]] = []
    _scratch()
    config = _ExperimentalConfig(expose_kineto_event_metadata=with_metadata)
    profile = torch.autograd.profiler.profile(
        use_device="cuda", use_cpu=False, use_kineto=True, experimental_config=config
    )
    with warnings.catch_warnings(action="ignore"):
        profile.__enter__()
    # Not in a `finally`: an exception here ends the process, whose context may be broken.
    yield pieces
    profile.__exit__(None, None, None)
    assert profile.kineto_results
    events = [e for e in profile.kineto_results.events() if e.device_type() == DeviceType.CUDA]
    events.sort(key=lambda event: event.start_ns())
    piece: list[Activity] | None = None
    for event in events:
        if _MARKER in event.name():
            if piece is not None:
                pieces.append(piece)
            piece = [] if piece is None else None
        elif piece is not None:
            start_us = (event.start_ns() - events[0].start_ns()) / 1e3
            end_us = start_us + event.duration_ns() / 1e3
            launch, metadata = event.correlation_id(), event.metadata_json()
            piece.append(Activity(event.name(), start_us, end_us, launch, metadata))


def detach() -> None:
    """CUPTI stays attached after a trace, and makes every later launch slower on the host."""
    torch.cuda.synchronize()
    if cupti := _cupti():
        cupti.cuptiFinalize()


def in_last_launch(piece: list[Activity]) -> list[Activity]:
    """Before a replay, PyTorch refreshes its random seeds with kernels of its own."""
    return [activity for activity in piece if activity.launch == piece[-1].launch]


def span_us(piece: list[Activity]) -> float:
    return max(activity.end_us for activity in piece) - piece[0].start_us


def busy_us(piece: list[Activity]) -> float:
    """The span less the gaps, which in eager launches are the host's."""
    busy, until = 0.0, piece[0].start_us
    for activity in piece:
        busy += max(activity.end_us - max(activity.start_us, until), 0)
        until = max(until, activity.end_us)
    return busy


def kernel_names(piece: list[Activity]) -> list[str]:
    """Graphs carry out copies and fills in ways of their own, so those are left out."""
    return sorted(a.name for a in piece if not a.name.lower().startswith(("memcpy", "memset")))


@cache
def _cupti() -> ctypes.CDLL | None:
    """The copy of CUPTI that PyTorch has loaded."""
    paths = (mapping.path for mapping in psutil.Process().memory_maps())
    return next((ctypes.CDLL(path) for path in paths if "libcupti.so" in path), None)


@cache
def _scratch() -> torch.Tensor:
    return torch.zeros(1, device="cuda")
