"""Paged decode on the GPU: one program for each request, KV head and split, then a join."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

_NO_SCORE = tl.constexpr(-1e30)  # finite, so that a split with no keys makes no NaN


@triton.jit(do_not_specialize=["heads_kv", "group", "capacity", "table_stride", "window", "splits"])
def attend_split(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, table_ptr: tl.tensor,
    lens_ptr: tl.tensor, out_ptr: tl.tensor, scale_log2: tl.tensor,
    q_batch: tl.tensor, q_head: tl.tensor, k_page: tl.tensor, k_slot: tl.tensor, k_head: tl.tensor,
    v_page: tl.tensor, v_slot: tl.tensor, v_head: tl.tensor,
    table_stride: tl.tensor, capacity: tl.tensor, heads_kv: tl.tensor, group: tl.tensor,
    window: tl.tensor, splits: tl.tensor,
    DIM: tl.constexpr, PAGE: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
    ONE_BLOCK: tl.constexpr, WINDOWED: tl.constexpr, SPLIT: tl.constexpr, CHAINED: tl.constexpr,
    FLAT: tl.constexpr,
) -> None:  # fmt: skip
    """Split s takes blocks s, s + splits, ... of KEYS keys, which is even at any length."""
    if CHAINED:
        gdc_launch_dependents()
    request, head = tl.program_id(0) // heads_kv, tl.program_id(0) % heads_kv
    request, head, split = request.to(tl.int64), head.to(tl.int64), tl.program_id(1)
    length = tl.minimum(tl.load(lens_ptr + request), capacity)
    member = tl.program_id(2) * ROWS + tl.arange(0, ROWS)  # of the KV head's group
    channel = tl.arange(0, DIM)
    q_rows = q_ptr + request * q_batch + (head * group + member) * q_head
    q = tl.load(q_rows[:, None] + channel, mask=(member < group)[:, None], other=0.0)
    table_ptr += request * table_stride
    k_ptr += head * k_head
    v_ptr += head * v_head

    top = tl.full([ROWS], _NO_SCORE, tl.float32)
    total = tl.zeros([ROWS, KEYS], tl.float32)  # summed at the end, which spares a reduction
    out = tl.zeros([ROWS, DIM], tl.float32)
    first = split * KEYS
    if WINDOWED:
        first += tl.maximum(length - window, 0)
    if ONE_BLOCK:  # with no loop, reading the table need not wait for the length
        top, total, out = _attend_block(
            q, k_ptr, v_ptr, table_ptr, first, length, capacity, top, total, out, scale_log2,
            k_page, k_slot, v_page, v_slot, DIM, PAGE, KEYS, FLAT,
        )  # fmt: skip
    else:
        for at in range(first, length, splits * KEYS):
            top, total, out = _attend_block(
                q, k_ptr, v_ptr, table_ptr, at, length, capacity, top, total, out, scale_log2,
                k_page, k_slot, v_page, v_slot, DIM, PAGE, KEYS, FLAT,
            )  # fmt: skip
    total = tl.maximum(tl.sum(total, 1), 1e-30)
    out *= (1 / total)[:, None]
    row = (request * heads_kv + head) * group + member
    if SPLIT:  # the logarithms of the sums follow all the partial outputs
        row = row * splits + split
        rows = tl.num_programs(0).to(tl.int64) * group * splits
        tl.store(out_ptr + rows * DIM + row, top + tl.log2(total), mask=member < group)
    tl.store(out_ptr + row[:, None] * DIM + channel, out, mask=(member < group)[:, None])


@triton.jit
def _attend_block(
    q: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, table_ptr: tl.tensor, at: tl.tensor,
    length: tl.tensor, capacity: tl.tensor, top: tl.tensor, total: tl.tensor, out: tl.tensor,
    scale_log2: tl.tensor, k_page: tl.tensor, k_slot: tl.tensor, v_page: tl.tensor,
    v_slot: tl.tensor, DIM: tl.constexpr, PAGE: tl.constexpr, KEYS: tl.constexpr,
    FLAT: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    key, channel = at + tl.arange(0, KEYS), tl.arange(0, DIM)
    page = tl.load(table_ptr + key // PAGE, mask=key < capacity, other=0)
    slot, valid = key.to(tl.uint32) % PAGE, key < length
    if FLAT:  # pages follow each other, so one product finds a key
        token = (page * PAGE + slot.to(tl.int32)).to(tl.int64)
        k_at, v_at = token * k_slot, token * v_slot
    else:
        page, slot = page.to(tl.int64), slot.to(tl.int64)
        k_at, v_at = page * k_page + slot * k_slot, page * v_page + slot * v_slot
    k = tl.load(k_ptr + k_at[:, None] + channel, valid[:, None], 0.0)
    v = tl.load(v_ptr + v_at[:, None] + channel, valid[:, None], 0.0)
    scores = tl.where(valid[None, :], tl.dot(q, tl.trans(k)) * scale_log2, -float("inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights, shrink = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)[:, None]
    out = tl.dot(weights.to(v.dtype), v, out * shrink)
    return new_top, total * shrink + weights, out


@triton.jit(do_not_specialize=["splits"])
def join_splits(
    parts_ptr: tl.tensor, out_ptr: tl.tensor, splits: tl.tensor,
    DIM: tl.constexpr, SPLITS: tl.constexpr, CHANNELS: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each query head and CHANNELS channels."""
    row, split = tl.program_id(0).to(tl.int64), tl.arange(0, SPLITS)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    part, used = row * splits + split, split < splits
    logs_ptr = parts_ptr + tl.num_programs(0).to(tl.int64) * splits * DIM
    if CHAINED:
        gdc_wait()
    parts = tl.load(parts_ptr + part[:, None] * DIM + channel, mask=used[:, None], other=0.0)
    logs = tl.load(logs_ptr + part[:, None] + 0 * channel, mask=used[:, None], other=-float("inf"))
    weights = tl.exp2(logs - tl.max(logs, 0))
    tl.store(out_ptr + row * DIM + channel, tl.sum(parts * weights, 0) / tl.sum(weights, 0))
