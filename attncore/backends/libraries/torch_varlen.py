"""torch.nn.attention.varlen: PyTorch's own entry point for packed sequences."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn


def version() -> str:
    return str(torch.__version__)


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    window: int | None,
    scale: float,
) -> Callable[[], Any]:
    left = window - 1 if window else -1
    options: dict[str, Any] = {"window_size": (left, 0 if causal else -1), "scale": scale}
    if "enable_gqa" in inspect.signature(varlen_attn).parameters:  # implicit in torch 2.11
        options["enable_gqa"] = q.shape[1] > k.shape[1]
    lengths = (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    return partial(varlen_attn, q, k, v, *lengths, **options)
