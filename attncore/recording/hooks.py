"""Putting the recorder in place once torch is loaded, and taking it out again."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from attncore.recording.findings import Findings
from attncore.recording.patching import on_import, replaced
from attncore.recording.recorder import Recorder
from attncore.recording.sources import flash, huggingface, sdpa
from attncore.recording.tensors import TensorSaver


@contextmanager
def installed(findings: Findings, tensors: Path | None, layer: int) -> Iterator[None]:
    recorder = Recorder(findings, TensorSaver(tensors, layer, findings) if tensors else None)
    sources = dict.fromkeys(flash.MODULES, flash.intercepted)
    sources[huggingface.MODULE] = huggingface.intercepted

    def intercept(module: ModuleType) -> None:
        stack.enter_context(sources[module.__name__](recorder, module))

    def before_graph() -> None:
        findings.cuda_graphs = True
        recorder.gpu_time.give_way("the program uses CUDA graphs")

    def before_profiler() -> None:  # a process can have only one
        recorder.gpu_time.give_way("the program runs a profiler of its own")

    with ExitStack() as stack:
        stack.callback(_finish, recorder)
        stack.enter_context(sdpa.intercepted(recorder))
        stack.enter_context(_preceded(torch.cuda.CUDAGraph, "capture_begin", before_graph))
        stack.enter_context(_preceded(torch.cuda.CUDAGraph, "replay", before_graph))
        profiler = torch.autograd.profiler.profile
        stack.enter_context(_preceded(profiler, "_prepare_trace", before_profiler))
        for name in sources:
            stack.enter_context(on_import(name, intercept))
        yield


def _preceded(owner: type, name: str, before: Callable[[], None]) -> AbstractContextManager[None]:
    method = getattr(owner, name)

    @wraps(method)
    def preceded(*args: Any, **kwargs: Any) -> Any:
        before()
        return method(*args, **kwargs)

    return replaced(owner, name, preceded)


def _finish(recorder: Recorder) -> None:
    recorder.active = False
    findings, gpu_time = recorder.findings, recorder.gpu_time
    gpu_time.stop()
    findings.gpu_share, findings.timed_calls = gpu_time.share, gpu_time.calls
    findings.why_no_share = gpu_time.why_not
    findings.devices = sorted(
        {torch.cuda.get_device_name(d) if d.type == "cuda" else d.type for d in recorder.devices}
    )
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        findings.compiled_code = bool(dynamo.counters["stats"]["unique_graphs"])
