"""Puts together the parts of the tiles that were split.

A step waits for this, so two things are kept short. Many parts are read at once, since each trip to
memory takes half a microsecond. And the code is small, since it too comes from memory: a version
with three times the instructions took 5 µs longer.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from attncore.kernels.paged.rows import natural
from attncore.kernels.paged.schedule import UNSPECIALISED
from attncore.kernels.paged.workspace import NOTE_SIZE, open_section, row_offset

SLOT_OUTPUTS = tl.constexpr(512)  # of a tile, which the programs of its slots divide among them
_MANY_PARTS = tl.constexpr(16)
_HALF, _SLICE = tl.constexpr(256), tl.constexpr(32)  # for a program, with few parts and with many
_NO_WEIGHT = tl.constexpr(-1e38)  # as a logarithm; it is below that of a part with no keys


@triton.jit(do_not_specialize=UNSPECIALISED)
def join_shared(
    out_ptr: tl.tensor, lse_ptr: tl.tensor, workspace_ptr: tl.tensor, tokens: tl.tensor,
    group: tl.tensor, heads_kv: tl.tensor, slots: tl.tensor, part_rows: tl.tensor,
    slots_at_once: tl.tensor, DIM: tl.constexpr, LSE: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """After keys that were shared out on the device, a program of one warp takes a slot, a KV head
    and SLOT_OUTPUTS values. A tile with more parts thus has more programs to work on it."""
    if CHAINED:
        gdc_launch_dependents()
    slot, head = tl.program_id(0) // heads_kv, tl.program_id(0) % heads_kv
    notes_ptr, parts_ptr = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    output, layout = (out_ptr, lse_ptr, tokens), (group, heads_kv, part_rows)
    if CHAINED:
        gdc_wait()
    slots_in_use = slots  # for now, so that the first note and their number are read together
    while slot < slots_in_use:
        note_ptr = notes_ptr + (1 + slot) * NOTE_SIZE
        slots_in_use, part, parts = tl.load(notes_ptr), tl.load(note_ptr), tl.load(note_ptr + 1)
        rows, first_row = tl.load(note_ptr + 2), tl.load(note_ptr + 3)
        tile = (slot - part, parts, head, rows, first_row)
        programs = tl.where(parts < _MANY_PARTS, 2, _MANY_PARTS)
        outputs = tl.where(parts < _MANY_PARTS, _HALF, _SLICE)
        first = tl.program_id(2) * SLOT_OUTPUTS + part * outputs
        if (slot < slots_in_use) & (part < programs) & (first < rows * DIM):
            if parts < _MANY_PARTS:
                _merge(output, parts_ptr, tile, layout, first, DIM, LSE, _HALF, 1, 8)
            else:
                _merge(output, parts_ptr, tile, layout, first, DIM, LSE, _SLICE, 4, 16)
        slot += slots_at_once


@triton.jit(do_not_specialize=UNSPECIALISED)
def join_fixed(
    out_ptr: tl.tensor, lse_ptr: tl.tensor, workspace_ptr: tl.tensor, tokens: tl.tensor,
    group: tl.tensor, heads_kv: tl.tensor, slots: tl.tensor, part_rows: tl.tensor,
    most_parts: tl.tensor, DIM: tl.constexpr, PARTS: tl.constexpr, OUTPUTS: tl.constexpr,
    LSE: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """After a decode whose tiles all have as many parts, a program takes OUTPUTS values of one."""
    request, head = tl.program_id(0) // heads_kv, tl.program_id(0) % heads_kv
    _, parts_ptr = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    first_row = tl.program_id(1) * part_rows
    tile = (request * most_parts, most_parts, head, group - first_row, request * group + first_row)
    layout, first = (group, heads_kv, part_rows), tl.program_id(2) * OUTPUTS
    output = (out_ptr, lse_ptr, tokens)
    _merge(output, parts_ptr, tile, layout, first, DIM, LSE, OUTPUTS, PARTS, 1, CHAINED)


@triton.jit
def _merge(
    output: tl.tuple, parts_ptr: tl.tensor, tile: tl.tuple, layout: tl.tuple, first: tl.tensor,
    DIM: tl.constexpr, LSE: tl.constexpr, OUTPUTS: tl.constexpr, ABREAST: tl.constexpr,
    LOADS: tl.constexpr, WAIT: tl.constexpr = False,
) -> None:  # fmt: skip
    """Writes OUTPUTS values of a tile from `first` on. The axes are parts, rows and channels.

    A trip to memory is LOADS loads of ABREAST parts each.
    """
    out_ptr, lse_ptr, tokens = output
    first_slot, parts, head, rows, first_row = tile
    group, heads_kv, part_rows = layout
    CHANNELS: tl.constexpr = min(OUTPUTS, DIM)
    ROWS: tl.constexpr = OUTPUTS // CHANNELS
    # Places past the last row or part repeat it.
    row = tl.minimum(first // DIM + tl.arange(0, ROWS), rows - 1)[None, :, None]
    channel = first % DIM // CHANNELS * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]
    query, member = (first_row + row) // group, (first_row + row) % group
    out_ptr += ((query.to(tl.int64) * heads_kv + head) * group + member) * DIM + channel
    first_ptr = parts_ptr + row_offset(first_slot, head, row, heads_kv, part_rows, DIM)
    stride = row_offset(1, 0, 0, heads_kv, part_rows, DIM)
    top = tl.full([ABREAST, ROWS, 1], _NO_WEIGHT, tl.float32)
    total = tl.zeros([ABREAST, ROWS, 1], tl.float32)
    out = tl.zeros([ABREAST, ROWS, CHANNELS], tl.float32)
    if WAIT:
        gdc_wait()
    for at in range(0, parts if LOADS > 1 else 1, ABREAST * LOADS):
        values, log_sums = tl.tuple([]), tl.tuple([])
        new_top = top
        for load in tl.static_range(LOADS):
            part = at + load * ABREAST + tl.arange(0, ABREAST)[:, None, None]
            offset = tl.minimum(part, parts - 1) * stride
            values += (tl.load(first_ptr + channel + offset),)
            log_sums += (tl.where(part < parts, tl.load(first_ptr + DIM + offset), -float("inf")),)
            new_top = tl.maximum(new_top, log_sums[load])
        shrink, top = tl.exp2(top - new_top), new_top
        total, out = total * shrink, out * shrink
        for load in tl.static_range(LOADS):
            weight = tl.exp2(log_sums[load] - top)
            total, out = total + weight, out + values[load] * weight
    highest = tl.max(top, 0, keep_dims=True)
    shrink = tl.exp2(top - highest)
    total = tl.sum(total * shrink, 0, keep_dims=True)
    tl.store(out_ptr, tl.sum(out * (shrink / total), 0, keep_dims=True))
    if LSE and first % DIM == 0:
        tl.store(
            lse_ptr + (head * group + member) * tokens + query, natural(highest + tl.log2(total))
        )
