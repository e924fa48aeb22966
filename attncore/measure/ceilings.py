"""The roofline's ceilings, measured on the device itself. Good kernels may pass them a little."""

import time
from collections.abc import Callable
from functools import cache

import torch

from attncore.checker.inputs import DTYPES
from attncore.measure.guard import is_out_of_memory

_MATRIX = {"cuda": 8192, "cpu": 768}
_BYTES = {"cuda": 2**31, "cpu": 2**27}
_LAUNCHES = 50  # the host must have queued them all before the first one starts


def ceilings(dtype: str, device: torch.device) -> dict[str, float]:
    """The `ceiling_` fields of `DeviceState`. A CPU computes in fp32, whatever the inputs."""
    try:
        tflops = _matmul_tflops(dtype if device.type == "cuda" else "fp32", device)
        launch = {"ceiling_launch_us": _launch_us(device)} if device.type == "cuda" else {}
        return {"ceiling_tflops": tflops} | _bandwidths(device) | launch
    except RuntimeError as error:
        if is_out_of_memory(error):
            return {}
        raise


@cache
def _matmul_tflops(dtype: str, device: torch.device) -> float:
    n = _MATRIX[device.type]
    a, b, out = (torch.randn(n, n, dtype=DTYPES[dtype], device=device) for _ in range(3))
    return 2 * n**3 / _best_s(lambda: torch.mm(a, b.T, out=out), device) / 1e12


@cache
def _bandwidths(device: torch.device) -> dict[str, float]:
    size = _BYTES[device.type]
    if device.type == "cuda":
        size = min(size, torch.cuda.mem_get_info()[0] // 2**22 * 2**20)
    source, target = (torch.rand(size // 4, device=device) for _ in range(2))
    return {
        "ceiling_read_gbps": size / _best_s(source.sum, device) / 1e9,
        "ceiling_copy_gbps": 2 * size / _best_s(lambda: target.copy_(source), device) / 1e9,
    }


@cache
def _launch_us(device: torch.device) -> float:
    """What the GPU takes for each of a queue of kernels that have next to nothing to do."""
    one = torch.zeros(1, device=device)
    return 1e6 * _best_s(lambda: [one.add_(1) for _ in range(_LAUNCHES)], device) / _LAUNCHES


def _best_s(call: Callable[[], object], device: torch.device) -> float:
    return min(_seconds(call, device) for _ in range(6))


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    if device.type == "cpu":
        began = time.perf_counter()
        call()
        return time.perf_counter() - began
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(4_000_000)  # a rest, during which the host queues the call
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3
