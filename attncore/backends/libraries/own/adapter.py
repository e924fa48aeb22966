"""The kernels of `attncore.kernels`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
from torch import Tensor

from attncore import __version__
from attncore.backends.libraries.prepared import Prepared
from attncore.kernels import paged_attention, paged_decode, paged_mla, sliding_tile_attention
from attncore.kernels.paged.functions import forget_shapes


def version() -> str:
    return f"{__version__} (Triton {triton.__version__})"


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    window: int | None,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    k_scale: float,
    v_scale: float,
    batch_invariant: bool,
    lse: bool = False,
) -> Prepared:
    options: dict[str, Any] = {"window": window, "scale": scale, "softcap": softcap, "sinks": sinks}
    options |= {"k_scale": k_scale, "v_scale": v_scale}
    options |= {"batch_invariant": batch_invariant, "return_lse": lse}
    tensors = (q, k, v, page_table, kv_lens)
    if max_seqlen_q == 1 and len(q) == len(kv_lens):
        return Prepared(partial(paged_decode, *tensors, **options))
    call = partial(paged_attention, *tensors, cu_seqlens_q, max_seqlen_q=max_seqlen_q, **options)
    return _with_its_kernel(call)


def prepare_mla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    cu_seqlens_q: Tensor,
    indices: Tensor | None,
    scale: float,
    batch_invariant: bool,
    lse: bool = False,
) -> Prepared:
    """Each query is a request of its own. Where one has several, their lists keep them causal."""
    request = torch.repeat_interleave(cu_seqlens_q.diff().long())
    attend = partial(paged_mla, q, k, page_table[request], kv_lens[request], scale=scale)
    call = partial(attend, indices=indices, batch_invariant=batch_invariant, return_lse=lse)
    return _with_its_kernel(call)


def prepare_tiles(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    canvas: tuple[int, ...],
    tile: tuple[int, ...],
    tile_window: tuple[int, ...] | None,
    head_windows: tuple[tuple[int, ...], ...] | None,
    text_len: int,
    scale: float,
    lse: bool = False,
) -> Prepared:
    if lse:
        raise NotImplementedError("sliding_tile_attention returns no log-sum-exp")
    window = head_windows or tile_window
    assert window
    attend = partial(sliding_tile_attention, canvas=canvas, tile=tile, window=window)
    call = partial(attend, q, k, v, text_len=text_len, scale=scale)
    return _with_its_kernel(call)


def _with_its_kernel(call: Callable[[], Tensor]) -> Prepared:
    if any("gluon" in name for name in _kernels_launched_by(call)):
        return Prepared(call, "runs the Gluon kernel", {"kernel": "gluon"})
    return Prepared(call, "runs the plain Triton kernel", {"kernel": "triton"})


def _kernels_launched_by(call: Callable[[], object]) -> list[str]:
    forget_shapes()
    names: list[str] = []
    runtime = triton.knobs.runtime
    hook_before = runtime.launch_enter_hook
    runtime.launch_enter_hook = lambda launch: names.append(launch.get()["name"])
    try:
        call()
    finally:
        runtime.launch_enter_hook = hook_before
    return names
