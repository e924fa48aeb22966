"""The kernel that reads the cache, on any GPU. `schedule.py` says what a tile and a part are.

An FP8 cache comes as int16, with two channels in each. In a latent cache, a key is its value and
then ROPE more channels, and so is a query.
"""

import triton
import triton.language as tl

from attncore.kernels.paged import chain
from attncore.kernels.paged.fp8 import split_channels, to_fp16, unpack
from attncore.kernels.paged.rows import LOG2_E, NO_SCORE, add_sink, natural, normalise
from attncore.kernels.paged.schedule import (
    UNSPECIALISED,
    find_work,
    fixed_work,
    key_range,
    request_sizes,
)
from attncore.kernels.paged.workspace import open_section, row_offset


@triton.jit(do_not_specialize=UNSPECIALISED)
def attend(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, table_ptr: tl.tensor,
    lens_ptr: tl.tensor, starts_ptr: tl.tensor, sinks_ptr: tl.tensor, lists_ptr: tl.tensor,
    new_k_ptr: tl.tensor, new_v_ptr: tl.tensor, places_ptr: tl.tensor,
    out_ptr: tl.tensor, lse_ptr: tl.tensor,
    workspace_ptr: tl.tensor, scale: tl.tensor, softcap: tl.tensor, v_scale: tl.tensor,
    q_token: tl.tensor, q_head: tl.tensor, table_stride: tl.tensor,
    k_page: tl.tensor, k_slot: tl.tensor, k_head: tl.tensor,
    v_page: tl.tensor, v_slot: tl.tensor, v_head: tl.tensor,
    new_k_token: tl.tensor, new_k_head: tl.tensor, new_v_token: tl.tensor, new_v_head: tl.tensor,
    list_stride: tl.tensor, list_length: tl.tensor, tokens: tl.tensor,
    requests: tl.tensor, capacity: tl.tensor, group: tl.tensor, window: tl.tensor,
    fewest_rows: tl.tensor, most_rows: tl.tensor, heads_kv: tl.tensor,
    at_once: tl.tensor, shares: tl.tensor, least_share: tl.tensor, taper: tl.tensor,
    most_parts: tl.tensor, slots: tl.tensor, part_rows: tl.tensor, waits: tl.tensor,
    DIM: tl.constexpr, REQUESTS: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
    PAGE: tl.constexpr, FLAT: tl.constexpr, PACKED: tl.constexpr, WINDOWED: tl.constexpr,
    CAPPED: tl.constexpr, SINKS: tl.constexpr, BLOCKS: tl.constexpr, CHAINED: tl.constexpr,
    ROPE: tl.constexpr, LISTED: tl.constexpr, LSE: tl.constexpr, HAS_FP8: tl.constexpr,
    APPENDED: tl.constexpr,
) -> None:  # fmt: skip
    """With REQUESTS = 0, nothing is shared out: each tile of a decode has `most_parts` parts.

    BLOCKS blocks of keys are loaded ahead of their use. It is 0 if every part is a single block.
    """
    # With no taper, every program starts at once, and `join_shared` would wait beside them all.
    # In vLLM, whose decodes append, holding it back gains 1 µs in a layer of a few long contexts.
    # It costs short ones up to 0.4 µs.
    chain.begin(waits, CHAINED, holds_next=APPENDED and REQUESTS > 0 and taper == 0)
    program, head = tl.program_id(0) // heads_kv, tl.program_id(0) % heads_kv
    batch = (lens_ptr, starts_ptr, requests, capacity, group, window, fewest_rows, most_rows)
    notes_ptr, parts_ptr = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    if REQUESTS == 0:
        work = fixed_work(program, most_parts, ROWS)
    else:
        index, sharing = tl.arange(0, REQUESTS), (at_once, shares, least_share, taper, most_parts)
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
        q_rope = None
        if ROPE:
            q_rope = tl.load(q_rows[:, None] + DIM + tl.arange(0, ROPE), is_real[:, None], 0.0)
            k_ptr += DIM
        if SINKS:
            sink = tl.load(sinks_ptr + own_head, is_real)

        cache = (
            k_ptr + head.to(tl.int64) * k_head, v_ptr + head.to(tl.int64) * v_head,
            table_ptr + request.to(tl.int64) * table_stride, k_page, k_slot, v_page, v_slot,
        )  # fmt: skip
        if LISTED:
            span = key_range(batch, work, queries, list_length, ROWS, KEYS, PACKED, WINDOWED)
        elif BLOCKS == 0:  # the parts cover the table, so reading it need not wait for the length
            span = (part * KEYS, keys, keys - 1, keys - 1)
        else:
            span = key_range(batch, work, queries, keys, ROWS, KEYS, PACKED, WINDOWED)
        mask = ((keys - queries + query)[:, None], window, capacity)
        listing = (lists_ptr + request.to(tl.int64) * list_stride, keys)
        new = None
        if APPENDED:
            new_k_ptr += request.to(tl.int64) * new_k_token + head.to(tl.int64) * new_k_head
            new_v_ptr += request.to(tl.int64) * new_v_token + head.to(tl.int64) * new_v_head
            new = (new_k_ptr + channel, new_v_ptr + channel, places_ptr + request)
        top, total, out = _attend_keys(
            q, q_rope, cache, new, span, mask, listing, scale, softcap,
            KEYS, PAGE, FLAT, PACKED, WINDOWED, CAPPED, LISTED, BLOCKS, HAS_FP8,
        )  # fmt: skip
        factor = v_scale
        if SINKS:
            top, total, shrink = add_sink(top, total, sink, part)
            factor *= shrink
        inverse, log_sum = normalise(top, total)
        out *= (factor * inverse)[:, None]

        if parts == 1:
            vector = token * heads_kv * group + own_head
            tl.store(out_ptr + vector[:, None] * DIM + channel, out, is_real[:, None])
            if LSE:
                tl.store(lse_ptr + own_head * tokens + token, natural(log_sum), is_real)
        else:
            rows_ptr = parts_ptr + row_offset(slot, head, row - first_row, heads_kv, part_rows, DIM)
            tl.store(rows_ptr[:, None] + channel, out, is_real[:, None])
            tl.store(rows_ptr + DIM, log_sum, is_real)
    chain.end(CHAINED)


@triton.jit
def _attend_keys(
    q: tl.tensor, q_rope: tl.tensor, cache: tl.tuple, new: tl.tuple, span: tl.tuple,
    mask: tl.tuple, listing: tl.tuple, scale: tl.tensor, softcap: tl.tensor, KEYS: tl.constexpr,
    PAGE: tl.constexpr, FLAT: tl.constexpr, PACKED: tl.constexpr, WINDOWED: tl.constexpr,
    CAPPED: tl.constexpr, LISTED: tl.constexpr, BLOCKS: tl.constexpr, HAS_FP8: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Each row's highest score, to base 2, its sum of weights, and its weighted sum of V."""
    FP8: tl.constexpr = cache[0].dtype.element_ty == tl.int16
    ROWS: tl.constexpr = q.shape[0]
    CHANNELS: tl.constexpr = q.shape[1] // 2 if FP8 else q.shape[1]
    K_CHANNELS: tl.constexpr = CHANNELS if q_rope is None else q_rope.shape[1]
    begin, end, earliest, latest = span
    position, window, capacity = mask
    scale = tl.full([ROWS], 1.0, tl.float32) * scale
    if FP8:
        q, size = to_fp16(q)
        q, q_odd = split_channels(q)
        scale *= size
    if CAPPED:
        scale *= 2 / softcap

    top = tl.full([ROWS], NO_SCORE, tl.float32)
    # For a few rows, the sums are taken at the end, which spares each step a reduction.
    total = tl.zeros([ROWS, KEYS if ROWS < 64 else 1], tl.float32)
    out = tl.zeros([ROWS, CHANNELS], tl.float32)
    out_odd = tl.zeros([ROWS, CHANNELS], tl.float32)
    last = end - 1  # places past the end repeat the last key, and get no weight
    # With one block, page numbers are loaded a step ahead. With more, Triton's pipeline does so.
    BY_HAND: tl.constexpr = BLOCKS == 1 and not LISTED
    if BY_HAND:
        page = _load_pages(cache, begin + tl.arange(0, KEYS), last, PAGE, begin <= last)
    # In a loop that starts at a window's edge, Triton 3.8 loads K and V one value at a time.
    FROM_ZERO: tl.constexpr = WINDOWED and BLOCKS > 0
    start, stop = begin, end if BLOCKS else begin + KEYS
    if new is not None and (start <= latest) & (latest < stop):
        _append(cache, new, PAGE)
    if FROM_ZERO:
        start, stop = 0, end - begin
    for place in range(start, stop, KEYS):
        at = begin + place if FROM_ZERO else place
        key = at + tl.arange(0, KEYS)
        valid = key < end
        if LISTED:
            key = tl.load(listing[0] + key, valid, -1)
            valid = (key >= 0) & (key < listing[1])
        if BLOCKS == 0 or LISTED:
            if WINDOWED:
                valid &= key >= end - window
            pages = _load_pages(cache, key, capacity - 1, PAGE, valid if LISTED else True)
            k_rows, v_rows = _find_rows(cache, pages, key, K_CHANNELS, CHANNELS, PAGE, FLAT)
            k, v = tl.load(k_rows, valid[:, None], 0), tl.load(v_rows, valid[:, None], 0)
        else:
            pages = page if BY_HAND else _load_pages(cache, key, last, PAGE, True)
            read = tl.minimum(key, last)
            k_rows, v_rows = _find_rows(cache, pages, read, K_CHANNELS, CHANNELS, PAGE, FLAT)
            k, v = tl.load(k_rows), tl.load(v_rows)
            if BY_HAND:
                page = _load_pages(cache, key + KEYS, last, PAGE, True)
        if FP8:
            k, k_odd = unpack(k, HAS_FP8)
            scores = tl.dot(q_odd, tl.trans(k_odd), tl.dot(q, tl.trans(k)))
        elif q_rope is not None:
            scores = tl.dot(q_rope, tl.trans(k), tl.dot(q, tl.trans(v)))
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
            v, v_odd = unpack(v, HAS_FP8)
            out_odd = tl.dot(weights.to(v.dtype), v_odd, out_odd * shrink)
        out = tl.dot(weights.to(v.dtype), v, out * shrink)
    if FP8:
        out = tl.interleave(out, out_odd)
    return top, tl.sum(total, 1), out


@triton.jit
def _append(cache: tl.tuple, new: tl.tuple, PAGE: tl.constexpr) -> None:
    """Writes a request's last key and value. Only the programs that do so will read them."""
    k_ptr, v_ptr, _, k_page, k_slot, v_page, v_slot = cache
    k, v, place = tl.load(new[0]), tl.load(new[1]), tl.load(new[2])
    page, slot, channel = place // PAGE, place % PAGE, tl.arange(0, k.shape[0])
    tl.store(k_ptr + page * k_page + slot * k_slot + channel, k, place >= 0)
    tl.store(v_ptr + page * v_page + slot * v_slot + channel, v, place >= 0)
    tl.debug_barrier()


@triton.jit
def _load_pages(
    cache: tl.tuple, key: tl.tensor, last: tl.tensor, PAGE: tl.constexpr, wanted: tl.tensor
) -> tl.tensor:
    return tl.load(cache[2] + tl.minimum(key, last).to(tl.uint32) // PAGE, wanted)


@triton.jit
def _find_rows(
    cache: tl.tuple, page: tl.tensor, key: tl.tensor, K_CHANNELS: tl.constexpr,
    V_CHANNELS: tl.constexpr, PAGE: tl.constexpr, FLAT: tl.constexpr,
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
    k_rows = k_ptr + k_at[:, None] + tl.arange(0, K_CHANNELS)
    return k_rows, v_ptr + v_at[:, None] + tl.arange(0, V_CHANNELS)


@triton.jit
def _widen(x: tl.tensor) -> tl.tensor:
    """Known to be under 2^32, two factors multiply in one instruction."""
    return tl.cast(tl.cast(x, tl.uint32), tl.int64)
