"""Putting the recorder in place once torch is loaded, and taking it out again."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from wrapt import register_post_import_hook

from attncore.recording.findings import COMPILED_ATTENTION, COMPILED_CODE, CUDA_GRAPHS, Findings
from attncore.recording.recorder import Recorder
from attncore.recording.sources import flash, flex, huggingface, sdpa
from attncore.recording.tensors import TensorSaver


def install(patches: ExitStack, findings: Findings, tensors: Path | None, layer: int) -> None:
    """Records into `findings` until `patches` is closed."""
    recorder = Recorder(patches, findings, TensorSaver(tensors, layer) if tensors else None)
    sources = dict.fromkeys(flash.MODULES, flash.intercept)
    sources[huggingface.MODULE] = huggingface.intercept
    sources[flex.MODULE] = flex.intercept

    def intercept(module: ModuleType) -> None:
        if recorder.active:
            sources[module.__name__](recorder, module)

    def precede(owner: type, name: str, before: Callable[[], None]) -> None:
        method = getattr(owner, name)

        @wraps(method)
        def preceded(*args: Any, **kwargs: Any) -> Any:
            before()
            return method(*args, **kwargs)

        patches.enter_context(patch.object(owner, name, preceded))

    def before_graph() -> None:
        findings.notes.add(CUDA_GRAPHS)
        recorder.gpu_time.give_way("the program uses CUDA graphs")

    def before_profiler() -> None:  # a process can have only one
        recorder.gpu_time.give_way("the program runs a profiler of its own")

    patches.callback(_finish, recorder)
    sdpa.intercept(recorder)
    precede(torch.cuda.CUDAGraph, "capture_begin", before_graph)
    precede(torch.cuda.CUDAGraph, "replay", before_graph)
    precede(torch.autograd.profiler.profile, "_prepare_trace", before_profiler)
    for name in sources:
        register_post_import_hook(intercept, name)


def _finish(recorder: Recorder) -> None:
    recorder.active = False
    findings, gpu_time, saver = recorder.findings, recorder.gpu_time, recorder.saver
    gpu_time.stop()
    findings.gpu_share, findings.timed_calls = gpu_time.share, gpu_time.calls
    findings.why_no_share = gpu_time.why_not
    findings.devices = {
        torch.cuda.get_device_name(d) if d.type == "cuda" else d.type for d in recorder.devices
    }
    findings.tensors_saved = bool(saver and saver.why_not is None)
    if saver and not findings.tensors_saved:
        findings.notes.add(f"No tensors were saved: {saver.why_not}.")
    dynamo = sys.modules.get("torch._dynamo.utils")
    has_compiled = dynamo and dynamo.counters["stats"]["unique_graphs"]
    is_explained = COMPILED_ATTENTION in findings.notes or flex.NAME in findings.through
    if has_compiled and not is_explained:
        findings.notes.add(COMPILED_CODE)
