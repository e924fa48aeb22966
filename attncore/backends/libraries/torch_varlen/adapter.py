"""torch.nn.attention.varlen: PyTorch's own entry point for packed sequences."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import AuxRequest, varlen_attn

from attncore.backends.libraries.prepared import Prepared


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
    page_table: Tensor | None,
    kv_lens: Tensor,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    splits: int | None = None,
    lse: bool = False,
) -> Prepared:
    left, right = window_size
    notes = []
    options: dict[str, Any] = {"window_size": (left, 0 if causal else right), "scale": scale}
    if lse:
        options["return_aux"] = AuxRequest(lse=True)
    takes = inspect.signature(varlen_attn).parameters
    if "enable_gqa" in takes:  # implicit in torch 2.11
        options["enable_gqa"] = q.shape[-2] > k.shape[-2]
    if page_table is not None:
        if "block_table" not in takes:
            raise NotImplementedError(f"varlen_attn reads no pages in torch {torch.__version__}")
        options |= {"block_table": page_table, "seqused_k": kv_lens, "num_splits": splits}
        # With split keys it writes all requests over the first (pytorch issue 194167), except in
        # an unmasked decode of grouped heads, which it reshapes into a plain batch.
        if max_seqlen_q == 1 and left < 0 and options["enable_gqa"]:
            options["window_size"] = (-1, -1)
        elif splits is None:
            options["num_splits"] = 1
            notes.append("keys are not split, since its own choice of splits can be wrong here")
    lengths = (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    call = partial(varlen_attn, q, k, v, *lengths, **options)
    kernel = _kernel_of(call)
    return Prepared(call, "; ".join([f"runs on {kernel}", *notes]), {"kernel": kernel})


def _kernel_of(call: Callable[[], object]) -> str:
    """PyTorch chooses between two kernels, and only the operators that it runs show which."""
    with torch.autograd.profiler.profile() as profile:
        call()
    on_cudnn = any("cudnn" in event.name for event in profile.function_events)
    return "cuDNN" if on_cudnn else "FlashAttention"
