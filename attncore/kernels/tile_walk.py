"""Which queries a sliding-tile program takes, and where the keys that they see lie.

`geometry` is (batch, query heads, tiles along t, h and w, tokens in a tile, valid text tokens,
text slots). A window is a box of tiles, so its keys are runs along w, one for each (t, h).
"""

import triton
import triton.language as tl


@triton.jit
def locate(geometry: tl.tuple, extents_ptr: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """This program's request, head and rows [row, stop), and its window: the first key, the keys
    in a run, the runs at one t, and all runs."""
    batch, heads, grid_t, grid_h, grid_w, size, _, text_slots = geometry
    tiles, per_tile = grid_t * grid_h * grid_w, (size + ROWS - 1) // ROWS
    text_blocks = (text_slots + ROWS - 1) // ROWS
    # Text queries see every key. They go first, or their long programs would finish last, alone.
    number = tl.program_id(0) - batch * heads * text_blocks
    is_text = number < 0
    number = tl.where(is_text, tl.program_id(0), number)
    per_head = tl.where(is_text, text_blocks, tiles * per_tile)
    request, head, block = (
        number // per_head // heads,
        number // per_head % heads,
        number % per_head,
    )
    tile = tl.where(is_text, tiles, block // per_tile)
    row = tile * size + tl.where(is_text, block, block % per_tile) * ROWS
    stop = tile * size + tl.where(is_text, text_slots, size)

    t, extent_t = _axis(tile // grid_w // grid_h, grid_t, extents_ptr + 3 * head, is_text)
    h, extent_h = _axis(tile // grid_w % grid_h, grid_h, extents_ptr + 3 * head + 1, is_text)
    w, extent_w = _axis(tile % grid_w, grid_w, extents_ptr + 3 * head + 2, is_text)
    first = ((t * grid_h + h) * grid_w + w) * size
    return request, head, row, stop, first, extent_w * size, extent_h, extent_t * extent_h


@triton.jit
def run_start(
    geometry: tl.tuple, first: tl.tensor, run: tl.tensor, runs_at_t: tl.tensor
) -> tl.tensor:
    return first + (run // runs_at_t * geometry[3] + run % runs_at_t) * geometry[4] * geometry[5]


@triton.jit
def canvas_tokens(geometry: tl.tuple) -> tl.tensor:
    return geometry[2] * geometry[3] * geometry[4] * geometry[5]


@triton.jit
def _axis(x: tl.tensor, tiles: tl.tensor, extent_ptr: tl.tensor, whole: tl.tensor) -> tl.tuple:
    """A window shifts at the borders, and never shrinks."""
    extent = tl.where(whole, tiles, tl.load(extent_ptr))
    return tl.minimum(tl.maximum(x - extent // 2, 0), tiles - extent), extent
