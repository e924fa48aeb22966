"""The floats in which `attend` leaves the parts of split tiles for `join`.

Each set of requests that is shared out together has a section. It starts with the number of split
tiles and a note on each. The parts follow, by program, KV head and row. A row is its output, and
then the logarithm of its sum of weights.
"""

import triton
import triton.language as tl

from attncore.kernels.paged.schedule import NOTE_SIZE

_ROW_TAIL = tl.constexpr(4)  # keeps rows 16-byte aligned


def section_floats(slots: int, heads_kv: int, rows: int, dim: int) -> int:
    """`slots` is the most programs of one KV head that may take a part."""
    return int((1 + slots) * NOTE_SIZE.value + slots * heads_kv * rows * (dim + _ROW_TAIL.value))


@triton.jit
def open_section(
    ptr: tl.tensor, slots: tl.tensor, heads_kv: tl.tensor, rows: tl.tensor, DIM: tl.constexpr
) -> tl.tuple:
    """Pointers to this program's notes and parts."""
    notes = (1 + slots) * NOTE_SIZE
    ptr += tl.program_id(1).to(tl.int64) * (notes + slots * heads_kv * rows * (DIM + _ROW_TAIL))
    return ptr.to(tl.pointer_type(tl.int32)), ptr + notes


@triton.jit
def row_offset(
    program: tl.tensor, head: tl.tensor, row: tl.tensor, heads_kv: tl.tensor, rows: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return ((program * heads_kv + head) * rows + row) * (DIM + _ROW_TAIL)
