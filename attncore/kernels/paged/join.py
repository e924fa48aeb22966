"""Puts together the parts of the tiles that were split."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from attncore.kernels.paged.schedule import NOTE_SIZE
from attncore.kernels.paged.workspace import open_section, row_offset


@triton.jit(do_not_specialize=["group", "heads_kv", "slots", "part_rows", "first_pass"])
def join(
    out_ptr: tl.tensor, workspace_ptr: tl.tensor, group: tl.tensor, heads_kv: tl.tensor,
    slots: tl.tensor, part_rows: tl.tensor, first_pass: tl.tensor,
    DIM: tl.constexpr, PARTS: tl.constexpr, OUTPUTS: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes OUTPUTS values of one tile and KV head, and PARTS parts at a time."""
    if CHAINED:
        gdc_launch_dependents()
    tile, head = tl.program_id(0) // heads_kv, tl.program_id(0) % heads_kv
    notes_ptr, parts_ptr = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    note_ptr = notes_ptr + (1 + tile) * NOTE_SIZE
    output = tl.program_id(2) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    row, channel = output // DIM, output % DIM
    # Pass 0 is a rehearsal that touches no memory. It fetches this code while `attend` still runs.
    for real in tl.range(first_pass, 2, num_stages=1):
        is_real = real > 0
        if CHAINED and is_real:
            gdc_wait()
        first_program, parts = tl.load(note_ptr, is_real, 0), tl.load(note_ptr + 1, is_real, 1)
        rows, first_row = tl.load(note_ptr + 2, is_real, 0), tl.load(note_ptr + 3, is_real, 0)
        if tile < tl.load(notes_ptr, is_real, 2**31 - 1):
            source = (parts_ptr, first_program, head, heads_kv, part_rows)
            out = _merge(source, parts, row, channel, row < rows, DIM, PARTS, OUTPUTS)
            query, member = (first_row + row) // group, (first_row + row) % group
            vector = (query.to(tl.int64) * heads_kv + head) * group + member
            tl.store(out_ptr + vector * DIM + channel, out, row < rows)


@triton.jit
def _merge(
    source: tl.tuple, parts: tl.tensor, row: tl.tensor, channel: tl.tensor, wanted: tl.tensor,
    DIM: tl.constexpr, PARTS: tl.constexpr, OUTPUTS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Each of the PARTS lines keeps a softmax of its own until the end."""
    parts_ptr, first_program, head, heads_kv, part_rows = source
    top = tl.full([PARTS, OUTPUTS], -1e37, tl.float32)
    total, out = tl.zeros_like(top), tl.zeros_like(top)
    for at in tl.range(0, parts, PARTS, num_stages=1):
        part = at + tl.arange(0, PARTS)[:, None]
        row_ptr = parts_ptr + row_offset(first_program + part, head, row, heads_kv, part_rows, DIM)
        used = (part < parts) & wanted
        values = tl.load(row_ptr + channel, used, 0.0)
        log_sums = tl.load(row_ptr + DIM, used, -1e38)
        new_top = tl.maximum(top, log_sums)
        shrink, weights, top = tl.exp2(top - new_top), tl.exp2(log_sums - new_top), new_top
        total, out = total * shrink + weights, out * shrink + values * weights
    weights = tl.exp2(top - tl.max(top, 0, keep_dims=True))
    sums = tl.maximum(tl.sum(total * weights, 0, keep_dims=True), 1e-30)
    return tl.sum(out * weights, 0, keep_dims=True) / sums
