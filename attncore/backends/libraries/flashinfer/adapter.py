"""FlashInfer: plan once for each step, and run once for each layer."""

import importlib.util
import itertools
import os
import shutil
from functools import partial
from typing import Any

import flashinfer
import torch
from flashinfer.jit.attention.variants import attention_sink_decl
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared
from attncore.backends.libraries.serving import chunks_as_requests

_FEW_QUERIES = 16  # up to here a request is a decode or a speculative step, and not a prefill


def version() -> str:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    has_nvcc = shutil.which("nvcc") or shutil.which(f"{toolkit}/bin/nvcc")
    if not (has_nvcc or importlib.util.find_spec("flashinfer_jit_cache")):
        raise NotImplementedError(
            "it compiles its kernels, so it needs nvcc or flashinfer-jit-cache"
        )
    return str(flashinfer.__version__)


def prepare_ragged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    tensor_cores: bool | None = None,
    backend: str = "auto",
) -> Prepared:
    if tensor_cores is False:
        raise NotImplementedError("FlashInfer's prefill always uses tensor cores")
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(_workspace(q), backend=backend)
    plan = partial(
        wrapper.plan,
        cu_seqlens_q.cpu(),  # it plans on the host
        cu_seqlens_k.cpu(),
        num_qo_heads=q.shape[1],
        num_kv_heads=k.shape[1],
        head_dim_qk=q.shape[2],
        head_dim_vo=v.shape[2],
        causal=causal,
        window_left=window_size[0],
        sm_scale=scale,
        logits_soft_cap=softcap,
        q_data_type=q.dtype,
    )
    plan()
    return Prepared(partial(wrapper.run, q, k, v), replan=plan)


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    window_size: tuple[int, int],
    chunk: int | None,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    k_scale: float,
    v_scale: float,
    tensor_cores: bool | None = None,
    backend: str = "auto",
) -> Prepared:
    """As in a server, the requests with few queries and the prefills go to different wrappers."""
    if chunk:
        cu_seqlens_q, kv_lens, page_table = chunks_as_requests(
            cu_seqlens_q, kv_lens, page_table, k.shape[1], chunk
        )
    options = {
        "window_left": window_size[0],
        "sm_scale": scale * k_scale,
        "logits_soft_cap": softcap,
        "q_data_type": q.dtype,
        "kv_data_type": k.dtype,
    }
    starts, parts = cu_seqlens_q.cpu(), []
    for first, stop in _runs_of_like_requests(starts.diff().tolist()):
        rows, own_starts = (
            slice(starts[first], starts[stop]),
            starts[first : stop + 1] - starts[first],
        )
        pages = _page_lists(page_table[first:stop], kv_lens[first:stop], k.shape[1])
        if own_starts[-1] == stop - first and sinks is None and backend != "fa3":
            part = _decode(q[rows], k, v, pages, options, tensor_cores)
        elif tensor_cores is False:
            raise NotImplementedError("FlashInfer's prefill always uses tensor cores")
        else:
            part = _prefill(q[rows], k, v, own_starts, pages, options, sinks, backend)
        parts.append((rows, part))
    scaled: dict[str, Any] = {} if v_scale == 1 else {"v_scale": v_scale}
    runs = [(rows, partial(part.call, **scaled)) for rows, part in parts]

    def run_all() -> Tensor:
        out = torch.empty_like(q)
        for rows, run in runs:
            run(out=out[rows])
        return out

    return Prepared(
        runs[0][1] if len(runs) == 1 else run_all,
        " and ".join(part.note for _, part in parts),
        {name: value for _, part in parts for name, value in part.settings.items()},
        replan=lambda: [part.replan() for _, part in parts if part.replan],
    )


def _runs_of_like_requests(query_lengths: list[int]) -> list[tuple[int, int]]:
    """The requests [first, stop) of each wrapper. A server sorts its batch, so there are two."""
    runs = itertools.groupby(query_lengths, key=lambda queries: queries <= _FEW_QUERIES)
    cuts = [0, *itertools.accumulate(len(list(run)) for _, run in runs)]
    return list(itertools.pairwise(cuts)) if len(cuts) <= 3 else [(0, len(query_lengths))]


def _decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pages: tuple[Tensor, ...],
    options: dict[str, Any],
    tensor_cores: bool | None,
) -> Prepared:
    (_, heads, dim), (_, page_size, kv_heads, _) = q.shape, k.shape
    group, release = heads // kv_heads, tuple(map(int, flashinfer.__version__.split(".")[:2]))
    if tensor_cores is None:
        tensor_cores = group >= 4 or k.dtype != q.dtype  # SGLang's rule
    if not (tensor_cores or group in (1, 2, 3, 4, 6, 8) or (group == 16 and release >= (0, 7))):
        raise NotImplementedError(f"FlashInfer needs tensor cores for {group} heads in a group")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        _workspace(q), use_tensor_cores=tensor_cores
    )
    plan = partial(wrapper.plan, *pages, heads, kv_heads, dim, page_size, **options)
    plan()
    note = "on tensor cores" if tensor_cores else "on CUDA cores"
    call = partial(wrapper.run, q, (k, v))
    return Prepared(call, note, {"tensor_cores": tensor_cores}, replan=plan)


def _prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: Tensor,
    pages: tuple[Tensor, ...],
    options: dict[str, Any],
    sinks: Tensor | None,
    backend: str,
) -> Prepared:
    (_, heads, dim), (_, page_size, kv_heads, _) = q.shape, k.shape
    if (
        backend == "auto"
    ):  # its own rule takes fa3 on Hopper even for few queries, where that is slow
        on_hopper = torch.cuda.get_device_capability(q.device)[0] == 9
        suits_fa3 = on_hopper and k.dtype == q.dtype and starts.diff().max() > _FEW_QUERIES
        backend = "fa3" if suits_fa3 else "fa2"
    variant: dict[str, Any] = {}
    if sinks is not None:
        # Its own wrapper for sinks leaves the head size and the cache's dtype out of the name.
        windowed = options["window_left"] >= 0
        dtypes = "_".join(dict.fromkeys(str(x.dtype).removeprefix("torch.") for x in (q, k)))
        name = f"attncore_sinks_{backend}_{dtypes}_{dim}_{windowed}"
        types = [q.dtype, k.dtype, q.dtype, torch.int32, dim, dim]
        arguments = [["sink"], ["float"], ["sm_scale"], ["double"]]
        variant["jit_args"] = [
            name,
            *types,
            *arguments,
            "AttentionSink",
            attention_sink_decl[backend],
        ]
        variant["jit_kwargs"] = {"use_sliding_window": windowed}
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(
        _workspace(q), backend=backend, **variant
    )
    sizes = (heads, kv_heads, dim, page_size)
    plan = partial(wrapper.plan, starts, *pages, *sizes, causal=True, **options)
    plan()
    extras = () if sinks is None else (sinks, options["sm_scale"])
    call = partial(wrapper.run, q, (k, v), *extras)
    return Prepared(call, f"on its {backend} prefill kernel", {"backend": backend}, replan=plan)


def prepare_xqa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    max_seqlen_k: int,
    window_size: tuple[int, int],
    scale: float,
    sinks: Tensor | None,
    k_scale: float,
    v_scale: float,
) -> Prepared:
    call = partial(
        flashinfer.decode.xqa_batch_decode_with_kv_cache,
        q,
        (k, v),
        _workspace(q, mib=256),
        page_table,
        kv_lens,
        max_seqlen_k,
        bmm1_scale=scale * k_scale,
        bmm2_scale=v_scale,
        window_left=window_size[0],
        sinks=sinks,
    )
    in_fp8 = k.dtype != q.dtype and torch.cuda.get_device_capability(q.device)[0] == 9
    return Prepared(call, precision="fp8" if in_fp8 else None)


def prepare_mla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    causal: bool,
    scale: float,
    backend: str = "auto",
) -> Prepared:
    (_, heads, dim), (_, page_size, _, latent) = q.shape, v.shape
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(_workspace(q), backend=backend)
    page_starts, pages, _ = _page_lists(page_table, kv_lens, page_size)
    plan = partial(
        wrapper.plan,
        cu_seqlens_q.cpu(),
        page_starts,
        pages,
        kv_lens.cpu(),
        num_heads=heads,
        head_dim_ckv=latent,
        head_dim_kpe=dim - latent,
        page_size=page_size,
        causal=causal,
        sm_scale=scale,
        q_data_type=q.dtype,
        kv_data_type=k.dtype,
    )
    plan()
    parts = (q[..., :latent], q[..., latent:], v[:, :, 0], k[:, :, 0, latent:])
    return Prepared(partial(wrapper.run, *parts), replan=plan)


def _workspace(q: Tensor, mib: int = 128) -> Tensor:
    return torch.zeros(mib * 2**20, dtype=torch.uint8, device=q.device)


def _page_lists(page_table: Tensor, kv_lens: Tensor, page_size: int) -> tuple[Tensor, ...]:
    """Where each request's pages start, the pages in use, and how full each last one is.

    FlashInfer plans on the host, so that is where the lengths go.
    """
    pages = (kv_lens + page_size - 1) // page_size
    in_use = torch.arange(page_table.shape[1], device=pages.device) < pages[:, None]
    starts = torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int()
    last_page_lens = kv_lens - (pages - 1).clamp(min=0) * page_size
    return starts.cpu(), page_table[in_use], last_page_lens.cpu()
