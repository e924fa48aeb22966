"""The machine that a row was measured on, and the state of its GPU."""

import contextlib
import os
import platform
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil
import pynvml
import torch

from attncore import __version__
from attncore.errors import InputError
from attncore.result import METHOD_VERSION, DeviceState

_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}
_FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
_LOOK_EVERY_S = 0.02


def open_device(name: str) -> torch.device:
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if count and torch.version.hip:
        raise InputError(
            "device: this PyTorch is for ROCm, and attncore measures only NVIDIA GPUs and CPUs; "
            "choose the device cpu"
        )
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= count:
        seen = f"PyTorch {torch.__version__} sees {count} GPUs"
        raise InputError(f"device: there is no {name}; {unused_gpu() or seen}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def describe_machine(device: torch.device) -> dict[str, Any]:
    """The fields of `jobs.probe.Machine`."""
    columns: dict[str, Any] = {
        "device_type": device.type,
        "torch": str(torch.__version__),
        "triton": _installed("triton"),
        "python": platform.python_version(),
        "attncore_version": __version__,
        "method_version": METHOD_VERSION,
    }
    columns |= dict.fromkeys(("capability", "driver", "cuda", "cudnn", "cpu_threads"))
    devices, key = {"cpu": _cpu_name()}, "cpu"
    if device.type == "cpu":
        columns |= {"device": devices["cpu"], "cpu_threads": torch.get_num_threads()}
        columns["device_memory_bytes"] = psutil.virtual_memory().total
    else:
        gpu = torch.cuda.get_device_properties(device)
        columns |= {
            "device": gpu.name,
            "capability": f"{gpu.major}.{gpu.minor}",
            "device_memory_bytes": gpu.total_memory,
            "cuda": torch.version.cuda,
            "cudnn": _cudnn_version(),
            "driver": _card() and pynvml.nvmlSystemGetDriverVersion(),
        }
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        devices, key = {f"cuda:{i}": name for i, name in enumerate(names)} | devices, str(gpu.uuid)
    machine = {"environment": columns, "device_key": key, "devices": devices}
    return machine | {"unused_gpu": unused_gpu()}


def unused_gpu() -> str | None:
    """Why PyTorch cannot use a GPU that the driver has, if that is so."""
    if torch.cuda.is_available() or "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    try:
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0))
        driver = pynvml.nvmlSystemGetDriverVersion()
        newest_cuda = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    except pynvml.NVMLError:
        return None
    problem = f"PyTorch {torch.__version__} cannot use the {card}"
    if not torch.version.cuda:
        return f"{problem}, since it is a CPU build: install one for CUDA {newest_cuda}"
    needed_cuda = int(torch.version.cuda.partition(".")[0])
    if needed_cuda <= newest_cuda:
        return f"{problem}, although driver {driver} is new enough for it"
    upgrade = f" to {_FIRST_DRIVER[needed_cuda]} or later" if needed_cuda in _FIRST_DRIVER else ""
    return (
        f"{problem}: it is built for CUDA {needed_cuda}, and driver {driver} goes up to CUDA "
        f"{newest_cuda}. Upgrade the driver{upgrade}, or install a PyTorch for CUDA {newest_cuda}"
    )


def _cudnn_version() -> str | None:
    try:
        return str(torch.backends.cudnn.version())
    except RuntimeError:  # two copies of cuDNN clash, or some visible card is too old for it
        return None


@dataclass
class ClockWatch:
    """Reads the GPU's clocks while one backend's kernels run."""

    sm_mhz: list[int] = field(default_factory=list)
    throttles: int = 0
    looked_at: float = 0

    def look(self) -> None:
        if (card := _card()) and perf_counter() - self.looked_at > _LOOK_EVERY_S:
            with contextlib.suppress(pynvml.NVMLError):
                self.sm_mhz.append(pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM))
                self.throttles |= pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)
            self.looked_at = perf_counter()

    def report(self, state: DeviceState) -> None:
        if self.sm_mhz:
            reasons = [name for bit, name in _THROTTLES.items() if self.throttles & bit]
            state.sm_clock_mhz = statistics.median_low(self.sm_mhz)
            state.throttle_reasons = ", ".join(reasons)
            with contextlib.suppress(pynvml.NVMLError):
                memory_clock = pynvml.NVML_CLOCK_MEM
                state.memory_clock_mhz = pynvml.nvmlDeviceGetClockInfo(_card(), memory_clock)


def other_processes() -> int | None:
    """The other processes on this card. They are counted, since a container renumbers them."""
    try:
        listed = len(pynvml.nvmlDeviceGetComputeRunningProcesses(_card()))
    except pynvml.NVMLError:
        return None
    return listed - 1 if listed else None  # a list that lacks even this process says nothing


@cache
def _card() -> Any:
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties().uuid}")
    except pynvml.NVMLError:
        return None


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _cpu_name() -> str:
    name = platform.machine()
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            name = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
        elif found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    name = " ".join(re.sub(r"\((R|TM)\)", "", name).split())
    return name if "CPU" in name else f"{name} CPU"
