"""How much memory there is, and how much a call takes."""

import gc
import itertools
import resource
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
import torch

_CGROUP = Path("/sys/fs/cgroup")


def shortage(needed_bytes: int, device: torch.device) -> str | None:
    if needed_bytes > free_bytes(device):
        tidy(device)
    if needed_bytes <= (free := free_bytes(device)):
        return None
    return f"not tried: it needs about {needed_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} are free"


def tidy(device: torch.device) -> None:
    """Frees what the last case left behind."""
    gc.collect()
    gc.freeze()  # what is left is modules and caches; later collections need not walk them
    if device.type == "cpu":
        _limit_to_free_memory()
    elif torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] / 3:
        torch.cuda.empty_cache()


def in_use(device: torch.device) -> int:
    if device.type == "cpu":
        return 0
    gc.collect()
    return _requested("current")


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most that one call holds at once, its result included."""
    if device.type == "cpu":
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            call()
        assert profile.kineto_results
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        changes = [event.nbytes() for event in events if event.name() == "[memory]"]
        return max(itertools.accumulate(changes, initial=0))
    before = _requested("current")
    torch.cuda.reset_peak_memory_stats()
    call()
    return _requested("peak") - before


def _requested(kind: str) -> int:
    return int(torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"][kind])


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + cached
    free = int(psutil.virtual_memory().available)
    try:  # a container may be allowed less than its host has
        limit = int((_CGROUP / "memory.max").read_text())
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return min(free, limit - int(used["anon"]))
    except (OSError, ValueError, KeyError):
        return free


def _limit_to_free_memory() -> None:
    """An allocation that is too large then fails, where it would have frozen the machine."""
    if sys.platform == "linux":
        limit = psutil.Process().memory_info().data + int(0.9 * free_bytes(torch.device("cpu")))
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
