"""FlashInfer: plan once for each step, and run once for each layer."""

import importlib.util
import itertools
import os
import shutil
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import flashinfer
import torch
from flashinfer.jit.attention.variants import attention_sink_decl
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared
from attncore.backends.libraries.serving import as_token_pages, chunks_as_requests

_INVARIANT_SPLIT_KEYS = 2048  # as in SGLang's deterministic mode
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
    fixed_split_size: int | None = None,
    lse: bool = False,
) -> Prepared:
    if tensor_cores is False:
        raise NotImplementedError("FlashInfer's prefill always uses tensor cores")
    if fixed_split_size:
        raise NotImplementedError("fixed_split_size counts pages, so it needs a paged cache")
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
    return Prepared(_call(partial(wrapper.run, q, k, v), lse), replan=plan, lse_base=2)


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
    batch_invariant: bool,
    tensor_cores: bool | None = None,
    backend: str = "auto",
    fixed_split_size: int | None = None,
    token_pages: bool = False,
    lse: bool = False,
) -> Prepared:
    """As in a server, the requests with few queries and the prefills go to different wrappers.

    `fixed_split_size` is the pages in each split of the former's keys.
    """
    if token_pages:
        k, v, page_table = as_token_pages(k, v, page_table)
    if batch_invariant:
        fixed_split_size = fixed_split_size or max(_INVARIANT_SPLIT_KEYS // k.shape[1], 1)
    if fixed_split_size and (tensor_cores is False or backend == "fa3"):
        raise NotImplementedError("splits of a fixed size are for the fa2 kernel, on tensor cores")
    if chunk:
        cu_seqlens_q, kv_lens, page_table = chunks_as_requests(
            cu_seqlens_q, kv_lens, page_table, k.shape[1], chunk
        )
    rounds_q = backend == "fa3" and k.dtype != q.dtype  # it reads an FP8 cache only so
    options = {
        "window_left": window_size[0],
        "sm_scale": scale * k_scale,
        "logits_soft_cap": softcap,
        "q_data_type": k.dtype if rounds_q else q.dtype,
        "kv_data_type": k.dtype,
    }
    starts, parts = cu_seqlens_q.cpu(), []
    for first, stop in _runs_of_like_requests(starts.diff().tolist()):
        rows, own_starts = (
            slice(starts[first], starts[stop]),
            starts[first : stop + 1] - starts[first],
        )
        pages = _page_lists(page_table[first:stop], kv_lens[first:stop], k.shape[1])
        has_few = own_starts.diff().max() <= _FEW_QUERIES
        own = options | {"fixed_split_size": fixed_split_size if has_few else None}
        if own_starts[-1] == stop - first and sinks is None and backend != "fa3":
            part = _decode(q[rows], k, v, pages, own, tensor_cores)
        elif tensor_cores is False:
            raise NotImplementedError("FlashInfer's prefill always uses tensor cores")
        else:
            part = _prefill(q[rows], k, v, own_starts, pages, own, sinks, backend, v_scale)
        parts.append((rows, part))
    scaled: dict[str, Any] = {} if v_scale == 1 or rounds_q else {"v_scale": v_scale}
    runs = [(rows, partial(part.call, **scaled)) for rows, part in parts]

    def run_all(return_lse: bool = False) -> Any:
        out = torch.empty_like(q)
        sums = q.new_empty(q.shape[:2], dtype=torch.float32) if return_lse else None
        for rows, run in runs:
            run(out=out[rows], lse=None if sums is None else sums[rows], return_lse=return_lse)
        return out if sums is None else (out, sums)

    return Prepared(
        _call(runs[0][1] if len(runs) == 1 else run_all, lse),
        " and ".join(part.note for _, part in parts),
        {name: value for _, part in parts for name, value in part.settings.items()},
        replan=lambda: [part.replan() for _, part in parts if part.replan],
        precision="fp8" if rounds_q else None,
        lse_base=2,
    )


def _call(run: Callable[..., Any], lse: bool) -> Callable[[], Any]:
    """FlashInfer's log-sum-exp is [tokens, heads]."""

    def with_lse() -> tuple[Tensor, Tensor]:
        out, by_token = run(return_lse=True)
        return out, by_token.T

    return with_lse if lse else run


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
    split_pages = options["fixed_split_size"]
    if tensor_cores is None:
        tensor_cores = bool(split_pages) or group >= 4 or k.dtype != q.dtype  # SGLang's rule
    if not (tensor_cores or group in (1, 2, 3, 4, 6, 8) or (group == 16 and release >= (0, 7))):
        raise NotImplementedError(f"FlashInfer needs tensor cores for {group} heads in a group")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        _paged_workspace(q, pages, split_pages), use_tensor_cores=tensor_cores
    )
    step = (*pages, heads, kv_heads, dim, page_size)
    plan: Callable[[], object] = partial(wrapper.plan, *step, **options)
    plan()
    if not split_pages:  # which no graph can hold
        plan = _fast_plan(q, step, options, tensor_cores)
    note = "on tensor cores" if tensor_cores else "on CUDA cores"
    call = partial(wrapper.run, q, (k, v))
    return Prepared(call, note, {"tensor_cores": tensor_cores}, replan=plan)


def _fast_plan(
    q: Tensor, step: tuple[Any, ...], options: dict[str, Any], tensor_cores: bool
) -> Callable[[], None]:
    """How a server plans a decode under a CUDA graph: it fills the graph's buffers itself.

    That takes a wrapper of its own, which is made late, so as not to count as the call's memory.
    """
    starts, pages, last_page_lens = step[:3]

    @cache
    def for_a_graph() -> tuple[Any, Tensor, Tensor]:
        starts_there, lens_there = starts.to(q.device), last_page_lens.to(q.device)
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            _workspace(q, mib=400 + 32 * q.nbytes // 2**20),
            use_cuda_graph=True,
            use_tensor_cores=tensor_cores,
            paged_kv_indptr_buffer=starts_there,
            paged_kv_indices_buffer=pages.clone(),
            paged_kv_last_page_len_buffer=lens_there,
        )
        wrapper.plan(*step, **options)
        return wrapper, starts_there, lens_there

    def plan() -> None:
        wrapper, starts_there, lens_there = for_a_graph()
        starts_there.copy_(starts, non_blocking=True)
        lens_there.copy_(last_page_lens, non_blocking=True)
        flashinfer.fast_decode_plan(wrapper, *step, **options)

    return plan


def _prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: Tensor,
    pages: tuple[Tensor, ...],
    options: dict[str, Any],
    sinks: Tensor | None,
    backend: str,
    v_scale: float,
) -> Prepared:
    (_, heads, dim), (_, page_size, kv_heads, _) = q.shape, k.shape
    if backend == "auto":
        # Its own rule takes fa3 on Hopper even for few queries, where that is slow.
        on_hopper = torch.cuda.get_device_capability(q.device)[0] == 9
        has_fa3 = on_hopper and k.dtype == q.dtype and dim <= 256
        backend = "fa3" if has_fa3 and starts.diff().max() > _FEW_QUERIES else "fa2"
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
    workspace = _paged_workspace(q, pages, options["fixed_split_size"], int(starts.diff().max()))
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, backend=backend, **variant)
    sizes = (heads, kv_heads, dim, page_size)
    plan = partial(
        wrapper.plan, starts, *pages, *sizes, causal=True, o_data_type=q.dtype, **options
    )
    plan()
    note = f"on its {backend} prefill kernel"
    if options["q_data_type"] != q.dtype:  # vLLM, too, rounds Q in a kernel of its own here
        return Prepared(
            lambda **more: wrapper.run(q.to(k.dtype), (k, v), 1.0, 1.0, v_scale, **more),
            f"{note}, after rounding Q to FP8",
            {"backend": backend},
            replan=plan,
        )
    extras = () if sinks is None else (sinks, options["sm_scale"])
    call = partial(wrapper.run, q, (k, v), *extras)
    return Prepared(call, note, {"backend": backend}, replan=plan)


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
    tensor_cores: bool | None = None,
    fixed_split_size: int | None = None,
    token_pages: bool = False,
    lse: bool = False,
) -> Prepared:
    if tensor_cores is False:
        raise NotImplementedError("XQA always uses tensor cores")
    if fixed_split_size or token_pages or lse:
        raise NotImplementedError("XQA takes none of fixed_split_size, token_pages and lse")
    queries, mask = len(q) // len(kv_lens), None
    if queries > 1:  # a bit for each of the step's keys that a query sees, in two 16-bit words
        seen = torch.tensor([2 ** (row + 1) - 1 for row in range(queries)], dtype=torch.int32)
        mask = seen.repeat(len(kv_lens), 1)[..., None].to(q.device).view(torch.uint16)
    attend = partial(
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
        q_len_per_req=queries,
        mask=mask,
    )
    in_fp8 = k.dtype != q.dtype and torch.cuda.get_device_capability(q.device)[0] == 9
    if queries > 1:  # most speculative steps go to its kernel with 16-bit arithmetic
        in_fp8 &= sinks is None and window_size[0] < 0 and queries * q.shape[1] > 32 * k.shape[2]
    return Prepared(lambda: attend().view(q.shape), precision="fp8" if in_fp8 else None)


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
    tensor_cores: bool | None = None,
    backend: str = "auto",
    fixed_split_size: int | None = None,
    token_pages: bool = False,
    lse: bool = False,
) -> Prepared:
    if tensor_cores is False:
        raise NotImplementedError("FlashInfer's MLA kernel always uses tensor cores")
    if fixed_split_size:
        raise NotImplementedError("FlashInfer's MLA kernel has no fixed_split_size")
    if token_pages:
        k, v, page_table = as_token_pages(k, v, page_table)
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
    return Prepared(_call(partial(wrapper.run, *parts), lse), replan=plan, lse_base=2)


def _workspace(q: Tensor, mib: int = 128) -> Tensor:
    return torch.zeros(mib * 2**20, dtype=torch.uint8, device=q.device)


def _paged_workspace(
    q: Tensor, pages: tuple[Tensor, ...], split_pages: int | None, queries: int = 1
) -> Tensor:
    """With splits of a fixed size, it needs room for a tile of fp32 outputs from each."""
    starts, in_use, _ = pages
    splits = len(in_use) // split_pages + len(starts) if split_pages else 0
    return _workspace(q, mib=128 + splits * max(16, 4 * queries) * q[0].numel() * 4 // 2**20)


def _page_lists(page_table: Tensor, kv_lens: Tensor, page_size: int) -> tuple[Tensor, ...]:
    """Where each request's pages start, the pages in use, and how full each last one is.

    FlashInfer plans on the host, so that is where the lengths go.
    """
    pages = (kv_lens + page_size - 1) // page_size
    in_use = torch.arange(page_table.shape[1], device=pages.device) < pages[:, None]
    starts = torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int()
    last_page_lens = kv_lens - (pages - 1).clamp(min=0) * page_size
    return starts.cpu(), page_table[in_use], last_page_lens.cpu()
