"""Measuring what a question of the advisor needs, on this machine or a cluster."""

import os

import pynvml

from attncore.advice.question import Question
from attncore.backends.capabilities import CPU
from attncore.errors import InputError
from attncore.jobs.request import Request


def local_arch() -> int:
    """The major compute capability of this machine's first GPU, found without importing torch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return CPU
    try:
        pynvml.nvmlInit()
        major, _ = pynvml.nvmlDeviceGetCudaComputeCapability(pynvml.nvmlDeviceGetHandleByIndex(0))
    except pynvml.NVMLError:
        return CPU
    return int(major)


def check_measuring_options(measure: bool, card: str | None, device: str, ray: str | None) -> None:
    if card and measure:
        raise InputError("--measure advises for the card it measures on, so leave out --card")
    if not measure and (ray or device != "auto"):
        raise InputError("--device and --ray say where to --measure; --card picks stored results")


def advice_request(question: Question, device: str = "auto", ray: str | None = None) -> Request:
    on_cpu = device == "cpu" or (not ray and local_arch() == CPU)
    if question.engine.serves and on_cpu:
        raise InputError(f"--measure: the kernels of {question.engine.title} need an NVIDIA GPU")
    return Request(question.suite(), device=device, ray=ray)
