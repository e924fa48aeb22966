"""The floats in which `attend` leaves the parts of split tiles for `join`.

Each set of requests that is shared out together has a section, with a slot for each part. A tile's
parts have slots that follow each other. The section starts with the number of slots in use and a
note on each. The parts follow, by slot, KV head and row. A row is its output, and then the
logarithm of its sum of weights.
"""

import triton
import triton.language as tl

# A note is the part's number, its tile's parts, the tile's rows, and the first of them in the step.
NOTE_SIZE = tl.constexpr(4)
_ROW_TAIL = tl.constexpr(8)  # keeps rows aligned to the 32 bytes that memory is read in


def section_floats(slots: int, heads_kv: int, rows: int, dim: int) -> int:
    notes = (slots // 2 + 1) * 2 * NOTE_SIZE.value
    return int(notes + slots * heads_kv * rows * (dim + _ROW_TAIL.value))


@triton.jit
def open_section(
    ptr: tl.tensor, slots: tl.tensor, heads_kv: tl.tensor, rows: tl.tensor, DIM: tl.constexpr
) -> tl.tuple:
    """Pointers to this program's notes and parts."""
    notes = (slots // 2 + 1) * 2 * NOTE_SIZE
    ptr += tl.program_id(1).to(tl.int64) * (notes + slots * heads_kv * rows * (DIM + _ROW_TAIL))
    return ptr.to(tl.pointer_type(tl.int32)), ptr + notes


@triton.jit
def row_offset(
    slot: tl.tensor, head: tl.tensor, row: tl.tensor, heads_kv: tl.tensor, rows: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return ((slot * heads_kv + head) * rows + row) * (DIM + _ROW_TAIL)
