"""What the kernels ask of their tensors and of the GPU."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

HEAD_DIMS = (64, 128, 256)
LOG2_E = 1.4426950408889634


@dataclass(frozen=True)
class Gpu:
    major: int
    multiprocessors: int
    shared_bytes: int  # that one program may use


@cache
def gpu_of(device: torch.device) -> Gpu:
    if device.type != "cuda":  # Triton's interpreter
        return Gpu(major=8, multiprocessors=8, shared_bytes=99 * 1024)
    found: Any = torch.cuda.get_device_properties(device)
    return Gpu(found.major, found.multi_processor_count, found.shared_memory_per_block_optin)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_qkv(
    q: Tensor, k: Tensor, v: Tensor, dims: tuple[int, ...] = HEAD_DIMS, allows_fp8: bool = False
) -> None:
    """Their last two axes are heads and channels."""
    require(k.shape == v.shape, f"K is {list(k.shape)}, but V is {list(v.shape)}")
    in_fp8 = allows_fp8 and k.dtype == v.dtype == torch.float8_e4m3fn
    dtypes = {q.dtype} if in_fp8 else {x.dtype for x in (q, k, v)}
    or_fp8 = ", unless K and V are float8_e4m3fn" if allows_fp8 else ""
    require(
        dtypes in ({torch.float16}, {torch.bfloat16}),
        f"Q, K and V must all be fp16 or all bf16{or_fp8}, not {q.dtype}, {k.dtype} and {v.dtype}",
    )
    devices = f"{q.device}, {k.device} and {v.device}"
    require(q.device == k.device == v.device, f"Q, K and V are on {devices}")
    require(q.is_cuda or triton.knobs.runtime.interpret, f"Q is on {q.device}, not on a GPU")
    (heads_q, dim), (heads_kv, dim_kv) = q.shape[-2:], k.shape[-2:]
    require(dim == dim_kv, f"Q has head size {dim}, but K has {dim_kv}")
    require(dim in dims, f"the head size must be {' or '.join(map(str, dims))}, not {dim}")
    require(
        heads_q and heads_kv and heads_q % heads_kv == 0,
        f"{heads_q} query heads do not divide among {heads_kv} KV heads",
    )
    require(all(x.stride(-1) == 1 for x in (q, k, v)), "the last axis must be contiguous")
    steps = (step for x in (k, v) for step in (x.storage_offset(), *x.stride()[:-1]))
    require(not in_fp8 or not any(step % 2 for step in steps), "an FP8 cache needs even strides")


def refuse_gradients(q: Tensor, k: Tensor, v: Tensor) -> None:
    if (q.requires_grad or k.requires_grad or v.requires_grad) and torch.is_grad_enabled():
        raise ValueError("this kernel has no backward pass: call it under torch.no_grad()")
