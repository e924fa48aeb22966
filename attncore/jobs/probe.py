"""What this machine can run. A worker finds out, and the answer is kept until something changes."""

import contextlib
import hashlib
import importlib.util
import os
import platform
import shutil
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pynvml

from attncore.backends.capabilities import arch_from
from attncore.backends.choice import Choice
from attncore.backends.table import BACKENDS
from attncore.cases.real import TensorShapes
from attncore.errors import InputError
from attncore.files import read_json, write_json
from attncore.jobs.supervisor import Fault, Supervisor
from attncore.measure.messages import excerpt
from attncore.paths import PACKAGE, cache_dir
from attncore.store.schema import Row

_VERSIONS = ("python", "torch", "cuda", "cudnn", "triton", "driver")
_METADATA = (".dist-info", ".egg-info", ".egg-link", ".egg", ".pth")
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH", "OMP_NUM_THREADS")


@dataclass(frozen=True)
class Availability:
    version: str | None = None
    reason: str | None = None  # why it cannot be used here
    origin: str = ""  # a hash of where its library lies

    @property
    def ready(self) -> bool:
        return self.reason is None


@dataclass(frozen=True)
class Machine:
    environment: Row  # result columns: device, driver, torch and so on
    device_key: str  # names the very card, for locks; never stored with results
    devices: dict[str, str]  # every device that could be chosen, and its name
    backends: dict[str, Availability]
    unused_gpu: str | None = None  # why PyTorch cannot use a GPU that is there

    @property
    def why_no_gpu(self) -> str:
        return f"{self.unused_gpu or 'No NVIDIA GPU was found'}."

    @property
    def device_type(self) -> str:
        return str(self.environment["device_type"])

    @property
    def arch(self) -> int:
        return arch_from(self.environment["capability"])

    @property
    def versions(self) -> list[str]:
        """The versions that it has, such as `torch 2.11.0`."""
        return [f"{name} {self.environment[name]}" for name in _VERSIONS if self.environment[name]]


def probe_machine(
    device: str = "auto", names: Iterable[str] = BACKENDS, afresh: bool = False
) -> Machine:
    with Supervisor(device) as supervisor:
        return probe(supervisor, names, afresh)


def probe(supervisor: Supervisor, names: Iterable[str], afresh: bool = False) -> Machine:
    """Starts the worker only for what is not known yet."""
    if "torch" not in sys.modules and not importlib.util.find_spec("torch"):
        raise InputError("PyTorch is not installed; `make run` or `pip install .` installs it.")
    path = cache_dir() / "probes" / f"{_fingerprint(supervisor.device)}.json"
    stored = {} if afresh else read_json(path)
    known = dict(stored)
    if "machine" not in known:
        try:
            known["machine"] = supervisor.ask("machine")
        except Fault as fault:
            cause = "\n".join(
                filter(None, (fault.result.reason, excerpt(fault.result.detail or "")))
            )
            raise InputError(f"PyTorch does not start here: {cause}") from None
    backends = {}
    for name in names:
        if name in known:
            backends[name] = Availability(**known[name])
        else:
            backends[name], is_certain = ask_availability(supervisor, Choice(name))
            known |= {name: asdict(backends[name])} if is_certain else {}
    if known != stored:
        with contextlib.suppress(OSError):
            write_json(path, known)
    return Machine(**known["machine"], backends=backends)


def ask_availability(supervisor: Supervisor, choice: Choice) -> tuple[Availability, bool]:
    """Also returns whether that is certain: a worker's death may have been bad luck."""
    try:
        return Availability(**supervisor.ask("availability", choice=asdict(choice))), True
    except Fault as fault:
        return Availability(reason=f"on import, {fault.result.reason}"), False


def tensor_shapes(supervisor: Supervisor, folder: str, layout: str | None) -> TensorShapes:
    try:
        return TensorShapes(**supervisor.ask("tensor_shapes", folder=folder, layout=layout))
    except Fault as fault:
        raise InputError(f"--tensors {folder}: {fault.result.reason}") from None


def _fingerprint(device: str) -> str:
    facts: list[Any] = [device, sys.executable, platform.node(), os.cpu_count(), _gpus()]
    facts += [os.environ.get(name) for name in _VARIABLES]
    facts += [shutil.which(name) for name in ("gcc", "g++", "clang", "nvcc")]
    facts += modification_times([*PACKAGE.glob("backends/**/*.py"), *PACKAGE.glob("measure/*.py")])
    facts += installed_packages()
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    facts += [entry for entry in given if entry and Path(entry).resolve() != PACKAGE.parent]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def installed_packages() -> list[tuple[str, int]]:
    """A list that changes whenever a package is installed, even at the same version."""
    files = []
    for folder in {Path(entry).resolve() for entry in sys.path if entry}:
        with contextlib.suppress(OSError):
            files += [folder / name for name in os.listdir(folder) if name.endswith(_METADATA)]
    return modification_times(files)


def modification_times(files: Iterable[Path]) -> list[tuple[str, int]]:
    times = []
    for file in sorted(files):
        with contextlib.suppress(OSError):
            times.append((str(file), file.stat().st_mtime_ns))
    return times


def _gpus() -> list[str]:
    try:
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [pynvml.nvmlSystemGetDriverVersion(), *map(pynvml.nvmlDeviceGetUUID, cards)]
    except pynvml.NVMLError:
        return []
