"""PyTorch's global switches, which backends share with each other and with their caller."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch._functorch.config

_SDPA_KERNELS = ("cudnn", "flash", "mem_efficient", "math")


@dataclass(frozen=True)
class Arithmetic:
    """The switches that change what a matrix product computes. The defaults are a new process's."""

    matmul_precision: str = "highest"
    # The newer switches for the same thing: on CUDA, and on a CPU.
    fp32_precisions: tuple[str, ...] = ("ieee", "ieee")
    deterministic: bool = False
    only_warn: bool = False

    @classmethod
    def current(cls) -> Self:
        try:
            matmul_precision = torch.get_float32_matmul_precision()
        except RuntimeError:  # it cannot be read once a newer switch contradicts it
            matmul_precision = "highest"
        return cls(
            matmul_precision,
            tuple(matmul.fp32_precision for matmul in _matmuls()),
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = self.current()
        self.apply()
        try:
            yield
        finally:
            before.apply()

    def apply(self) -> None:
        torch.set_float32_matmul_precision(self.matmul_precision)
        for matmul, precision in zip(_matmuls(), self.fp32_precisions, strict=True):
            matmul.fp32_precision = "none"  # which follows `torch.backends.fp32_precision`
            if matmul.fp32_precision != precision:
                matmul.fp32_precision = precision
        now = self.current()
        if (now.deterministic, now.only_warn) != (self.deterministic, self.only_warn):
            torch.use_deterministic_algorithms(self.deterministic, warn_only=self.only_warn)


@dataclass(frozen=True)
class Switches:
    """All that changes which kernels PyTorch runs for attention."""

    arithmetic: Arithmetic
    sdpa_kernels: tuple[bool, ...]  # whether each of `_SDPA_KERNELS` is allowed

    @classmethod
    def current(cls) -> Self:
        allowed = (getattr(torch.backends.cuda, f"{name}_sdp_enabled")() for name in _SDPA_KERNELS)
        return cls(Arithmetic.current(), tuple(allowed))

    def apply(self) -> None:
        self.arithmetic.apply()
        for name, allowed in zip(_SDPA_KERNELS, self.sdpa_kernels, strict=True):
            getattr(torch.backends.cuda, f"enable_{name}_sdp")(allowed)


@contextmanager
def as_in_a_worker(device: torch.device) -> Iterator[None]:
    """Sets the caller's modes and defaults aside, and puts back its random state afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.random.fork_rng(gpus, device_type="cuda"),
        torch._functorch.config.patch(donated_buffer=False),  # as in `Service`
        _default_tensor_type(),
        Arithmetic().applied(),
    ):
        yield


@contextmanager
def _default_tensor_type() -> Iterator[None]:
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        if torch.get_default_device().type == "cpu":  # the context would slow every operation
            yield
        else:
            with torch.device("cpu"):
                yield
    finally:
        torch.set_default_dtype(dtype)


def _matmuls() -> tuple[Any, ...]:
    return torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
