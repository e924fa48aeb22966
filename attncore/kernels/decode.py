"""`paged_decode`: its arguments, and launches that cost the host little."""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

from attncore.kernels.arguments import LOG2_E, check_qkv, gpu_of, refuse_gradients, require
from attncore.kernels.decode_shape import Shape, choose_shape
from attncore.kernels.decode_triton import attend_split, join_splits

_MAX_PLANS = 4096
_JOIN_FLOATS = 256  # that one warp joins
_plans: dict[tuple[Any, ...], "Plan"] = {}


def paged_decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
) -> Tensor:
    """Attention of one query for each request over a paged KV cache.

    q is [batch, heads, dim], as is the result. The caches are [pages, page_size, KV heads, dim],
    with any strides but the last. Request b has `kv_lens[b]` keys, in the pages that
    `page_table[b]` lists; both are int32. With `window`, it sees only the last so many. A request
    with no keys gives zeros. `scale` is 1/sqrt(dim) by default.

    Nothing is read on the host, so a CUDA graph can be replayed with new lengths and pages.
    """
    refuse_gradients(q, k_cache, v_cache)
    tensors = (q, k_cache, v_cache, page_table, kv_lens)
    # Everything that the checks, and Triton's choice of a binary, depend on.
    key = (window, *[(x.shape, x.stride(), x.dtype, x.device, x.data_ptr() & 15) for x in tensors])
    if (plan := _plans.get(key)) is None:
        _check(*tensors, window)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        plan = _plans[key] = Plan(q, k_cache, v_cache, page_table, window)
    scale_log2 = LOG2_E * (q.shape[2] ** -0.5 if scale is None else scale)
    if q.is_cuda and q.get_device() != torch.cuda.current_device():
        with torch.cuda.device(q.device):
            return plan.run(tensors, scale_log2)
    return plan.run(tensors, scale_log2)


class Plan:
    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, table: Tensor, window: int | None,
        shape: Shape | None = None,
    ) -> None:  # fmt: skip
        (batch, heads_q, dim), (_, page, heads_kv, _) = q.shape, k.shape
        group, capacity, gpu = heads_q // heads_kv, table.shape[1] * page, gpu_of(q.device)
        longest = min(capacity, window or capacity)
        shape = shape or choose_shape(batch * heads_kv, group, longest, dim, gpu)
        splits = shape.splits
        chained = splits > 1 and gpu.major >= 9  # the join is launched while the splits run
        self._attend = _Launch(
            attend_split, (batch * heads_kv, splits, triton.cdiv(group, shape.rows)),
            (*q.stride()[:2], *k.stride()[:3], *v.stride()[:3], table.stride(0), capacity,
             heads_kv, group, window or 0, splits,
             dim, page, shape.rows, shape.keys, splits * shape.keys >= longest, bool(window),
             splits > 1, chained),
            num_warps=shape.warps, num_stages=shape.stages,
        )  # fmt: skip
        self._part_floats = batch * heads_q * splits * (dim + 1) if splits > 1 else 0
        padded = triton.next_power_of_2(splits)
        channels = min(dim, max(_JOIN_FLOATS // padded, 16))
        self._join = _Launch(
            join_splits, (batch * heads_q, dim // channels, 1),
            (splits, dim, padded, channels, chained), num_warps=1, launch_pdl=chained,
        )  # fmt: skip

    def run(self, tensors: tuple[Tensor, ...], scale_log2: float) -> Tensor:
        q = tensors[0]
        out = torch.empty_like(q, memory_format=torch.contiguous_format)
        if not self._part_floats:
            self._attend(*tensors, out, scale_log2)
            return out
        parts = q.new_empty(self._part_floats, dtype=torch.float32)
        self._attend(*tensors, parts, scale_log2)
        self._join(parts, out)
        return out


class _Launch:
    """After the first call it goes straight to the binary, skipping Triton's dispatch."""

    def __init__(
        self, kernel: Any, grid: tuple[int, int, int], fixed: tuple[object, ...], **options: object
    ) -> None:
        self._kernel, self._grid, self._fixed, self._options = kernel, grid, fixed, options
        self._binary: Callable[..., None] | None = None

    def __call__(self, *leading: object) -> None:
        if self._binary:
            self._binary(*leading, *self._fixed)
        elif compiled := self._kernel[self._grid](*leading, *self._fixed, **self._options):
            self._binary = compiled[self._grid]


def _check(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lens: Tensor, window: object) -> None:
    require(q.ndim == 3, f"q must be [batch, heads, dim], not {list(q.shape)}")
    require(k.ndim == 4, f"k_cache must be [pages, page_size, heads, dim], not {list(k.shape)}")
    check_qkv(q, k, v)
    require(k.shape[1], "the page size must be at least 1")
    for name, x, axes in (("page_table", table, ", pages"), ("kv_lens", lens, "")):
        require(
            (x.ndim, x.shape[:1], x.dtype) == (2 if axes else 1, q.shape[:1], torch.int32),
            f"{name} must be int32 [{len(q)}{axes}], not {x.dtype} {list(x.shape)}",
        )
        require(x.device == q.device, f"{name} is on {x.device}, but q is on {q.device}")
        require(x.shape[-1] <= 1 or x.stride(-1) == 1, f"{name}'s last axis must be contiguous")
    require(table.shape[1] * k.shape[1] < 2**30, "a request may have fewer than 2^30 keys")
    valid_window = window is None or (isinstance(window, int) and 0 < window < 2**30)
    require(valid_window, f"window must be None or a number of keys above 0, not {window!r}")
