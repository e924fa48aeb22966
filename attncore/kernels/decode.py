"""`paged_decode`: its arguments, and launches that cost the host little."""

from typing import Any

import torch
import triton
from torch import Tensor

from attncore.kernels.arguments import LOG2_E, check_qkv, gpu_of, refuse_gradients, require
from attncore.kernels.decode_shape import choose_shape
from attncore.kernels.decode_triton import attend_split, join_splits

_MAX_PLANS = 4096
_JOIN_FLOATS = 256  # that one warp joins
_plans: dict[tuple[Any, ...], "_Plan"] = {}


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
    addresses = [x.data_ptr() for x in tensors]
    # Everything that the checks, and Triton's choice of a binary, depend on.
    key = (
        window,
        *[(x.shape, x.stride(), x.dtype, x.get_device()) for x in tensors],
        *[address & 15 for address in addresses],
    )
    if (plan := _plans.get(key)) is None:
        _check(*tensors, window)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        plan = _plans[key] = _Plan(q, k_cache, v_cache, page_table, window)
    scale_log2 = LOG2_E * (plan.default_scale if scale is None else scale)
    if plan.compiled and torch._C._cuda_getDevice() == plan.device_index:
        return plan.repeat(q, addresses, scale_log2)
    with torch.cuda.device(plan.device_index):
        return plan.launch(tensors, scale_log2)


class _Plan:
    def __init__(self, q: Tensor, k: Tensor, v: Tensor, table: Tensor, window: int | None) -> None:
        (batch, heads_q, dim), (_, page, heads_kv, _) = q.shape, k.shape
        group, capacity, gpu = heads_q // heads_kv, table.shape[1] * page, gpu_of(q.device)
        longest = min(capacity, window or capacity)
        shape = choose_shape(batch * heads_kv, group, longest, dim, gpu)
        splits, one_block = shape.splits, shape.splits * shape.keys >= longest
        chained = splits > 1 and gpu.major >= 9  # the join is launched while the splits run
        flat = len(k) * page < 2**31 and all(x.stride(0) == page * x.stride(1) for x in (k, v))
        self._attend = _Kernel(
            attend_split, (batch * heads_kv, splits, triton.cdiv(group, shape.rows)),
            (*q.stride()[:2], *k.stride()[:3], *v.stride()[:3], table.stride(0), capacity,
             heads_kv, group, window or 0, splits,
             dim, page, shape.rows, shape.keys, one_block, bool(window), splits > 1, chained,
             flat),
            num_warps=shape.warps, num_stages=shape.stages,
        )  # fmt: skip
        padded = triton.next_power_of_2(splits)
        channels = min(dim, max(_JOIN_FLOATS // padded, 16))
        self._join = _Kernel(
            join_splits, (batch * heads_q, dim // channels, 1),
            (splits, dim, padded, channels, chained), num_warps=1, launch_pdl=chained,
        )  # fmt: skip
        self._part_floats = batch * heads_q * splits * (dim + 1) if splits > 1 else 0
        self.default_scale, self.device_index, self.compiled = dim**-0.5, q.get_device(), False

    def launch(self, tensors: tuple[Tensor, ...], scale_log2: float) -> Tensor:
        out, parts = self._allocate(tensors[0])
        self._attend.launch(*tensors, parts, scale_log2)
        if self._part_floats:
            self._join.launch(parts, out)
        self.compiled = self._attend.binary is not None
        return out

    def repeat(self, q: Tensor, addresses: list[int], scale_log2: float) -> Tensor:
        out, parts = self._allocate(q)
        stream, parts_at = torch._C._cuda_getCurrentRawStream(self.device_index), parts.data_ptr()
        self._attend.repeat(stream, *addresses, parts_at, scale_log2)
        if self._part_floats:
            self._join.repeat(stream, parts_at, out.data_ptr())
        return out

    def _allocate(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and where the splits write: the output itself if there is only one."""
        out = torch.empty_like(q, memory_format=torch.contiguous_format)
        return out, q.new_empty(
            self._part_floats, dtype=torch.float32
        ) if self._part_floats else out


class _Kernel:
    def __init__(
        self, source: Any, grid: tuple[int, int, int], fixed: tuple[object, ...], **options: object
    ) -> None:
        self._source, self._grid, self._fixed, self._options = source, grid, fixed, options
        self.binary: Any = None  # stays so in Triton's interpreter

    def launch(self, *leading: object) -> None:
        self.binary = self._source[self._grid](*leading, *self._fixed, **self._options)

    def repeat(self, stream: int, *leading: object) -> None:
        """Past Triton's dispatch, which takes longer than a small decode does."""
        binary = self.binary
        handles = (binary.function, binary.packed_metadata, None, None, None)  # no launch hooks
        binary.run(*self._grid, stream, *handles, *leading, *self._fixed)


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
