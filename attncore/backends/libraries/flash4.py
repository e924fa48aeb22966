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

from attncore.backends.libraries.flash_family import window_size


def version() -> str:
    return metadata.version("flash-attn-4")  # flash-attn 2 ships an older `cute`, but no such name


def prepare_dense(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Tensor]:
    attend = partial(
        flash_attn_func,
        causal=causal,
        window_size=window_size(window, unlimited=None),
        softmax_scale=scale,
        softcap=softcap or 0.0,
    )
    return lambda: attend(q, k, v)[0]


def prepare_varlen(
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
    softcap: float | None,
) -> Callable[[], Tensor]:
    attend = partial(
        flash_attn_varlen_func,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        max_seqlen_q=max_seqlen_q,
        max_seqlen_k=max_seqlen_k,
        causal=causal,
        window_size=window_size(window, unlimited=None),
        softmax_scale=scale,
        softcap=softcap or 0.0,
    )
    return lambda: attend(q, k, v)[0]


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    kv_len: int,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Tensor]:
    attend = partial(
        flash_attn_varlen_func,
        seqused_k=kv_lens,
        page_table=page_table,
        max_seqlen_k=kv_len,
        num_splits=0,
        causal=causal,
        window_size=window_size(window, unlimited=None),
        softmax_scale=scale,
        softcap=softcap or 0.0,
    )
    return lambda: attend(q, k, v)[0]


def prepare_tiles(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    block_lists: Callable[..., list[Tensor]],
    zone_table: Callable[[], tuple[Tensor, Tensor]],
    scale: float,
) -> Callable[[], Tensor]:
    def blocks(transpose: bool) -> Any:
        return BlockSparseTensorsTorch(*block_lists(transpose), block_size=(128, 128))

    sparsity = {"block_sparse_tensors": blocks(transpose=False)}
    if q.requires_grad:
        sparsity["block_sparse_tensors_bwd"] = blocks(transpose=True)
    if sparsity["block_sparse_tensors"].mask_block_cnt.any():
        sparsity |= {"mask_mod": _look_up, "aux_tensors": list(zone_table())}
    return lambda: flash_attn_func(q, k, v, softmax_scale=scale, **sparsity)[0]


@cute.jit
def _look_up(batch: Any, head: Any, query: Any, key: Any, lengths: Any, tables: Any) -> Any:
    zone, sees = tables[0], tables[1]
    return utils.scalar_to_ssa(sees[zone[query[0]], zone[key[0]]], cutlass.Int32) != 0
