"""flash-attn 4 (`flash_attn.cute`). Sliding tiles go through its block sparsity."""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import cutlass
from cutlass import cute
from flash_attn.cute import flash_attn_func, flash_attn_varlen_func, utils
from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch
from torch import Tensor


def version() -> str:
    own = metadata.version("flash-attn-4")  # flash-attn 2 ships an older `cute`, but no such name
    return f"{own} (CuTe DSL {cutlass.__version__} for CUDA {cutlass.CUDA_VERSION.major})"


def prepare_unpaged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    deterministic: bool,
    lse: bool = False,
) -> Callable[[], Any]:
    if q.ndim == 4:
        attend = partial(flash_attn_func)
    else:
        attend = partial(
            flash_attn_varlen_func,
            cu_seqlens_q=cu_seqlens_q,
            cu_seqlens_k=cu_seqlens_k,
            max_seqlen_q=max_seqlen_q,
            max_seqlen_k=max_seqlen_k,
        )
    attend = partial(
        attend,
        causal=causal,
        window_size=_window(window_size),
        softmax_scale=scale,
        softcap=softcap or 0.0,
        learnable_sink=sinks,
        deterministic=deterministic,
    )
    return _call(partial(attend, q, k, v), lse)


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    page_table: Tensor,
    kv_lens: Tensor,
    max_seqlen_k: int,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    mla: bool,
    lse: bool = False,
) -> Callable[[], Any]:
    if mla and lse:
        raise NotImplementedError("its MLA kernel gives the log-sum-exp in another layout")
    attend = partial(
        flash_attn_varlen_func,
        seqused_k=kv_lens,
        page_table=page_table,
        max_seqlen_k=max_seqlen_k,
        num_splits=0,
        causal=causal,
        window_size=_window(window_size),
        softmax_scale=scale,
        softcap=softcap or 0.0,
        learnable_sink=sinks,
    )
    if q.ndim == 3:
        attend = partial(attend, cu_seqlens_q=cu_seqlens_q, max_seqlen_q=max_seqlen_q)
    if mla:
        latent = v.shape[-1]
        attend = partial(attend, qv=q[..., :latent])
        q, k = q[..., latent:], k[..., latent:]
    return _call(partial(attend, q, k, v), lse)


def _call(attend: Callable[..., Any], lse: bool) -> Callable[[], Any]:
    return partial(attend, return_lse=True) if lse else lambda: attend()[0]


def _window(window_size: tuple[int, int]) -> tuple[int | None, ...]:
    return tuple(None if side < 0 else side for side in window_size)


def prepare_tiles(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    block_lists: Callable[..., list[Tensor]],
    zone_table: Callable[[], tuple[Tensor, Tensor]],
    scale: float,
    lse: bool = False,
) -> Callable[[], Any]:
    def blocks(transpose: bool) -> Any:
        return BlockSparseTensorsTorch(*block_lists(transpose), block_size=(128, 128))

    sparsity = {"block_sparse_tensors": blocks(transpose=False)}
    if q.requires_grad:
        sparsity["block_sparse_tensors_bwd"] = blocks(transpose=True)
    if sparsity["block_sparse_tensors"].mask_block_cnt.any():
        zone, sees = zone_table()
        if len(sees) == 1:
            sparsity |= {"mask_mod": _look_up, "aux_tensors": [zone, sees[0]]}
        else:
            sparsity |= {"mask_mod": _look_up_by_head, "aux_tensors": [zone, sees]}
    return _call(partial(flash_attn_func, q, k, v, softmax_scale=scale, **sparsity), lse)


@cute.jit
def _look_up(batch: Any, head: Any, query: Any, key: Any, lengths: Any, tables: Any) -> Any:
    zone, sees = tables[0], tables[1]
    return utils.scalar_to_ssa(sees[zone[query[0]], zone[key[0]]], cutlass.Int32) != 0


@cute.jit
def _look_up_by_head(batch: Any, head: Any, query: Any, key: Any, lengths: Any, tables: Any) -> Any:
    zone, sees = tables[0], tables[1]
    return utils.scalar_to_ssa(sees[head[0], zone[query[0]], zone[key[0]]], cutlass.Int32) != 0
