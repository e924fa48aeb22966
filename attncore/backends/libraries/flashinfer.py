"""FlashInfer: plan once for each step, and run once for each layer."""

from functools import partial

import flashinfer
import torch
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared

_CUDA_CORE_GROUPS = (1, 2, 3, 4, 8)


def version() -> str:
    return str(flashinfer.__version__)


def prepare_ragged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
    tensor_cores: bool | None = None,
) -> Prepared:
    if tensor_cores is False:
        raise NotImplementedError("FlashInfer's prefill always uses tensor cores")
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(_workspace(q), kv_layout="NHD")
    plan = partial(
        wrapper.plan,
        cu_seqlens_q.cpu(),  # it plans on the host
        cu_seqlens_k.cpu(),
        num_qo_heads=q.shape[1],
        num_kv_heads=k.shape[1],
        head_dim_qk=q.shape[2],
        causal=causal,
        window_left=window - 1 if window else -1,
        sm_scale=scale,
        logits_soft_cap=softcap,
        q_data_type=q.dtype,
    )
    plan()
    return Prepared(partial(wrapper.run, q, k, v), replan=plan)


def prepare_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    window: int | None,
    scale: float,
    softcap: float | None,
    tensor_cores: bool | None = None,
) -> Prepared:
    (_, heads, dim), (_, page_size, kv_heads, _) = q.shape, k.shape
    group = heads // kv_heads
    if tensor_cores is None:
        tensor_cores = group >= 4  # the rule that serving engines use
    if not tensor_cores and group not in _CUDA_CORE_GROUPS:
        raise NotImplementedError(f"FlashInfer needs tensor cores for {group} heads in a group")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        _workspace(q), kv_layout="NHD", use_tensor_cores=tensor_cores
    )
    plan = partial(
        wrapper.plan,
        *_page_lists(page_table, kv_lens, page_size),
        heads,
        kv_heads,
        dim,
        page_size,
        window_left=window - 1 if window else -1,
        sm_scale=scale,
        logits_soft_cap=softcap,
        q_data_type=q.dtype,
    )
    plan()
    note = "on tensor cores" if tensor_cores else "on CUDA cores"
    call = partial(wrapper.run, q, (k, v))
    return Prepared(call, note, {"tensor_cores": tensor_cores}, replan=plan)


def _workspace(q: Tensor) -> Tensor:
    return torch.zeros(128 * 2**20, dtype=torch.uint8, device=q.device)


def _page_lists(page_table: Tensor, kv_lens: Tensor, page_size: int) -> tuple[Tensor, ...]:
    """Where each request's pages start, the pages in use, and how full each last one is.

    FlashInfer plans on the host, so that is where the lengths go.
    """
    pages = (kv_lens + page_size - 1) // page_size
    in_use = torch.arange(page_table.shape[1], device=pages.device) < pages[:, None]
    starts = torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int()
    last_page_lens = kv_lens - (pages - 1).clamp(min=0) * page_size
    return starts.cpu(), page_table[in_use], last_page_lens.cpu()
