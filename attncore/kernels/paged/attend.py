"""The kernel that reads the cache, on any GPU. `schedule.py` says what a tile and a part are.

An FP8 cache comes as int16, with two channels in each.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from attncore.kernels.paged.fp8 import FP8_FACTOR, split_channels, to_fp16, unpack
from attncore.kernels.paged.schedule import find_work, key_range, request_sizes
from attncore.kernels.paged.workspace import open_section, row_offset

NO_SCORE = tl.constexpr(-1e30)  # finite, so that a row with no keys makes no NaN
LOG2_E = tl.constexpr(1.4426950408889634)
UNSPECIALISED = (
    *("table_stride", "requests", "capacity", "group", "window", "fewest_rows", "most_rows"),
    *("heads_kv", "slots", "part_rows"),
)


@triton.jit(do_not_specialize=UNSPECIALISED)
def attend(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, table_ptr: tl.tensor,
    lens_ptr: tl.tensor, starts_ptr: tl.tensor, sinks_ptr: tl.tensor, out_ptr: tl.tensor,
    workspace_ptr: tl.tensor, scale: tl.tensor, softcap: tl.tensor, v_scale: tl.tensor,
    q_token: tl.tensor, q_head: tl.tensor, table_stride: tl.tensor,
    k_page: tl.tensor, k_slot: tl.tensor, k_head: tl.tensor,
    v_page: tl.tensor, v_slot: tl.tensor, v_head: tl.tensor,
    requests: tl.tensor, capacity: tl.tensor, group: tl.tensor, window: tl.tensor,
    fewest_rows: tl.tensor, most_rows: tl.tensor, heads_kv: tl.tensor,
    at_once: tl.tensor, shares: tl.tensor, least_share: tl.tensor, taper: tl.tensor,
    slots: tl.tensor, part_rows: tl.tensor, fixed_parts: tl.tensor,
    DIM: tl.constexpr, REQUESTS: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
    PAGE: tl.constexpr, FLAT: tl.constexpr, PACKED: tl.constexpr, WINDOWED: tl.constexpr,
    CAPPED: tl.constexpr, SINKS: tl.constexpr, BLOCKS: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """With REQUESTS = 0, nothing is shared out: each tile of a decode has `fixed_parts` parts.

    BLOCKS blocks of keys are loaded ahead of their use. It is 0 if every part is a single block.
    """
    if CHAINED:
        gdc_launch_dependents()
    program, head = tl.program_id(0) // heads_kv, tl.program_id(0) % heads_kv
    batch = (lens_ptr, starts_ptr, requests, capacity, group, window, fewest_rows, most_rows)
    notes_ptr, parts_ptr = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    if REQUESTS == 0:
        request, part = program // fixed_parts, program % fixed_parts
        work = (request, tl.program_id(1) * ROWS, part, fixed_parts, program)
    else:
        index, sharing = tl.arange(0, REQUESTS), (at_once, shares, least_share, taper)
        work = find_work(
            batch, index, program, sharing, notes_ptr, head == 0, ROWS, PACKED, WINDOWED
        )
    request, first_row, part, parts, slot = work
    if parts > 0:
        first_query, queries, keys = request_sizes(batch, request, PACKED)
        row, channel = first_row + tl.arange(0, ROWS), tl.arange(0, DIM)
        if PACKED:  # a request's rows are its queries in turn, each with the heads of one group
            query, member, is_real = row // group, row % group, row < queries * group
        else:
            query, member, is_real = 0 * row, row, row < group
        token, own_head = (first_query + query).to(tl.int64), head * group + member
        q_rows = q_ptr + token * q_token + own_head.to(tl.int64) * q_head
        q = tl.load(q_rows[:, None] + channel, is_real[:, None], 0.0)
        if SINKS:
            sink = tl.load(sinks_ptr + own_head, is_real).to(tl.float32) * LOG2_E

        cache = (
            k_ptr + head.to(tl.int64) * k_head, v_ptr + head.to(tl.int64) * v_head,
            table_ptr + request.to(tl.int64) * table_stride, k_page, k_slot, v_page, v_slot,
        )  # fmt: skip
        if BLOCKS == 0:  # the parts cover the table, so reading it need not wait for the length
            span = (part * KEYS, keys, keys - 1, keys - 1)
        else:
            span = key_range(batch, work, queries, keys, ROWS, KEYS, PACKED, WINDOWED)
        mask = ((keys - queries + query)[:, None], window, capacity)
        top, sums, out = _attend_keys(
            q, cache, span, mask, scale, softcap,
            KEYS, PAGE, FLAT, PACKED, WINDOWED, CAPPED, BLOCKS,
        )  # fmt: skip
        factor = v_scale
        if SINKS:  # in one part only
            sink = tl.where(part == 0, sink, 2 * NO_SCORE)
            new_top = tl.maximum(top, sink)
            shrink, top = tl.exp2(top - new_top), new_top
            sums, factor = sums * shrink + tl.exp2(sink - top), factor * shrink
        sums = tl.maximum(sums, 1e-30)
        out *= (factor / sums)[:, None]

        if parts == 1:
            vector = token * heads_kv * group + own_head
            tl.store(out_ptr + vector[:, None] * DIM + channel, out, is_real[:, None])
        else:
            rows_ptr = parts_ptr + row_offset(slot, head, row - first_row, heads_kv, part_rows, DIM)
            tl.store(rows_ptr[:, None] + channel, out, is_real[:, None])
            tl.store(rows_ptr + DIM, top + tl.log2(sums), is_real)
    # A kernel that waits for this one must not overtake the one before it.
    if CHAINED and tl.program_id(0) == tl.num_programs(0) - 1:
        gdc_wait()


@triton.jit
def _attend_keys(
    q: tl.tensor, cache: tl.tuple, span: tl.tuple, mask: tl.tuple, scale: tl.tensor,
    softcap: tl.tensor, KEYS: tl.constexpr, PAGE: tl.constexpr, FLAT: tl.constexpr,
    PACKED: tl.constexpr, WINDOWED: tl.constexpr, CAPPED: tl.constexpr, BLOCKS: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Each row's highest score, to base 2, its sum of weights, and its weighted sum of V."""
    FP8: tl.constexpr = cache[0].dtype.element_ty == tl.int16
    ROWS: tl.constexpr = q.shape[0]
    CHANNELS: tl.constexpr = q.shape[1] // 2 if FP8 else q.shape[1]
    begin, end, earliest, latest = span
    position, window, capacity = mask
    scale = tl.full([ROWS], 1.0, tl.float32) * scale
    if FP8:
        q, size = to_fp16(q)
        q, q_odd = split_channels(q)
        scale *= size * FP8_FACTOR
    if CAPPED:
        scale *= 2 / softcap

    top = tl.full([ROWS], NO_SCORE, tl.float32)
    # For a few rows, the sums are taken at the end, which spares each step a reduction.
    total = tl.zeros([ROWS, KEYS if ROWS < 64 else 1], tl.float32)
    out = tl.zeros([ROWS, CHANNELS], tl.float32)
    out_odd = tl.zeros([ROWS, CHANNELS], tl.float32)
    last = end - 1  # places past the end repeat the last key, and get no weight
    if (
        BLOCKS == 1
    ):  # the page numbers are loaded a step ahead; with more, Triton's pipeline does so
        page = _load_pages(cache, begin + tl.arange(0, KEYS), last, PAGE, begin <= last)
    # In a loop that starts at a window's edge, Triton 3.8 loads K and V one value at a time.
    FROM_ZERO: tl.constexpr = WINDOWED and BLOCKS > 0
    start, stop = begin, end if BLOCKS else begin + KEYS
    if FROM_ZERO:
        start, stop = 0, end - begin
    for place in range(start, stop, KEYS):
        at = begin + place if FROM_ZERO else place
        key = at + tl.arange(0, KEYS)
        valid = key < end
        if BLOCKS == 0:
            if WINDOWED:
                valid &= key >= end - window
            pages = _load_pages(cache, key, capacity - 1, PAGE, True)
            k_rows, v_rows = _find_rows(cache, pages, key, CHANNELS, PAGE, FLAT)
            k, v = tl.load(k_rows, valid[:, None], 0), tl.load(v_rows, valid[:, None], 0)
        else:
            pages = page if BLOCKS == 1 else _load_pages(cache, key, last, PAGE, True)
            k_rows, v_rows = _find_rows(cache, pages, tl.minimum(key, last), CHANNELS, PAGE, FLAT)
            k, v = tl.load(k_rows), tl.load(v_rows)
            if BLOCKS == 1:
                page = _load_pages(cache, key + KEYS, last, PAGE, True)
        if FP8:
            k, k_odd = unpack(k)
            scores = tl.dot(q_odd, tl.trans(k_odd), tl.dot(q, tl.trans(k)))
        else:
            scores = tl.dot(q, tl.trans(k))
        factor = scale  # it is applied after the maximum is taken, which saves a product
        if CAPPED:  # tanh(x) = 1 - 2 / (exp(2x) + 1)
            scores = 1 - 2 / (tl.exp2(scores * scale[:, None]) + 1)
            factor = tl.full([ROWS], LOG2_E, tl.float32) * softcap
        if not PACKED:
            scores = tl.where(valid[None, :], scores, -float("inf"))
        elif (ROWS < 64) | (at + KEYS > earliest + 1) | (WINDOWED & (at <= latest - window)):
            seen = key[None, :] <= position
            if WINDOWED:
                seen &= key[None, :] > position - window
            scores = tl.where(seen, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * factor)
        weights = tl.exp2(scores * factor[:, None] - new_top[:, None])
        shrink, top = tl.exp2(top - new_top)[:, None], new_top
        total = total * shrink + (weights if ROWS < 64 else tl.sum(weights, 1)[:, None])
        if FP8:
            v, v_odd = unpack(v)
            out_odd = tl.dot(weights.to(v.dtype), v_odd, out_odd * shrink)
        out = tl.dot(weights.to(v.dtype), v, out * shrink)
    if FP8:
        out = tl.interleave(out, out_odd) * FP8_FACTOR
    return top, tl.sum(total, 1), out


@triton.jit
def _load_pages(
    cache: tl.tuple, key: tl.tensor, last: tl.tensor, PAGE: tl.constexpr, wanted: tl.tensor
) -> tl.tensor:
    return tl.load(cache[2] + tl.minimum(key, last).to(tl.uint32) // PAGE, wanted)


@triton.jit
def _find_rows(
    cache: tl.tuple, page: tl.tensor, key: tl.tensor, CHANNELS: tl.constexpr, PAGE: tl.constexpr,
    FLAT: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Pointers to a block of K and of V."""
    k_ptr, v_ptr, _, k_page, k_slot, v_page, v_slot = cache
    slot = (key.to(tl.uint32) % PAGE).to(tl.int32)
    if FLAT:  # pages follow each other, so one product finds a key
        token = _widen(page * PAGE + slot)
        k_at, v_at = token * _widen(k_slot), token * _widen(v_slot)
    else:
        page, slot = page.to(tl.int64), slot.to(tl.int64)
        k_at, v_at = page * k_page + slot * k_slot, page * v_page + slot * v_slot
    channel = tl.arange(0, CHANNELS)
    return k_ptr + k_at[:, None] + channel, v_ptr + v_at[:, None] + channel


@triton.jit
def _widen(x: tl.tensor) -> tl.tensor:
    """Known to be under 2^32, two factors multiply in one instruction."""
    return tl.cast(tl.cast(x, tl.uint32), tl.int64)
