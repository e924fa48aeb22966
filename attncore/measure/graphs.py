"""Capturing a call as a CUDA graph, and making sure that the graph does what the call does."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from attncore.checker.runner import Runner

_SAME_RESULT = 0.02  # atomics reorder sums; a replay that misses work is far further off


@dataclass(frozen=True)
class Graph:
    captured: torch.cuda.CUDAGraph
    results: Any  # each replay writes them again
    call: Callable[[], Any]  # it keeps the forward pass, whose memory the graph uses

    def replay(self) -> Any:
        self.captured.replay()
        return self.results


def capture(runner: Runner) -> Graph | None:
    """Returns None if the call cannot be captured, or if its replay gives another result."""
    if runner.case.phase == "bwd" and runner.case.dropout:
        return None  # an eager forward pass keeps its seed where a captured backward cannot read
    try:
        wanted = {name: x.detach().clone() for name, x in runner.named(runner.arm()()).items()}
        torch.cuda.synchronize()
        # Autograd runs a backward pass on the stream of its forward pass.
        with torch.cuda.stream(_stream()), warnings.catch_warnings(action="ignore"):
            call = runner.arm()
            call()  # libraries allocate a workspace for each new stream
            torch.cuda.synchronize()
            graph, results = _record(call, draws_random_numbers=runner.case.dropout > 0)
    except Exception:  # whatever it is, the eager calls had no such trouble
        torch.cuda.synchronize()  # raises if the context is lost
        return None
    finally:
        runner.disarm()
    named = runner.named(results)
    runner.poison(named)
    graph.replay()
    for name, x in named.items():
        got, due = (runner.placement.take(name, y) for y in (x, wanted[name]))
        if not _alike(got, due, random=runner.case.dropout > 0):
            return None
    runner.poison(named)
    return Graph(graph, results, call)


def _alike(got: torch.Tensor, due: torch.Tensor, random: bool) -> bool:
    def size(x: torch.Tensor) -> float:
        return float(torch.linalg.vector_norm(x.nan_to_num_(1e4, 1e4, -1e4), dtype=torch.float32))

    wanted, found = size(due), size(got)
    if random:
        return abs(found - wanted) <= 0.5 * wanted
    return size(got.sub_(due)) <= _SAME_RESULT * wanted + 1e-4


def _record(
    call: Callable[[], Any], draws_random_numbers: bool
) -> tuple[torch.cuda.CUDAGraph, Any]:
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    graph.capture_begin(pool)
    # This stops most synchronisations before CUDA sees them. But newer PyTorch makes a harmless
    # one itself, when its generator is first used in a capture.
    torch.cuda.set_sync_debug_mode("default" if draws_random_numbers else "error")
    try:
        return graph, call()
    finally:
        torch.cuda.set_sync_debug_mode("default")
        try:
            graph.capture_end()
        except RuntimeError:
            _recover(pool)
            raise


def _recover(pool: Any) -> None:
    """A failed capture leaves the allocator and the random generator believing that it goes on."""
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
    with contextlib.suppress(RuntimeError):
        torch.ones(1, device="cuda")  # takes up the error that CUDA still holds
    empty = torch.cuda.CUDAGraph()
    empty.capture_begin()
    empty.capture_end()


@cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
