"""The work of `schedule.py`, written down for programs that each take one piece after another.

Each set of requests has a counter of the pieces that were taken, and then a record for each piece
and one more. A piece is done once for each KV head. The first record with no parts ends the work.
"""

import triton
import triton.language as tl

from attncore.kernels.paged import chain
from attncore.kernels.paged.schedule import UNSPECIALISED, find_work, key_range, request_sizes
from attncore.kernels.paged.workspace import open_section

_RECORD = tl.constexpr(16)  # int32s, as the counter also takes


def plan_floats(pieces: int) -> int:
    return int((pieces + 2) * _RECORD.value)


@triton.jit(do_not_specialize=UNSPECIALISED)
def plan(
    lens_ptr: tl.tensor, starts_ptr: tl.tensor, plan_ptr: tl.tensor, workspace_ptr: tl.tensor,
    requests: tl.tensor, capacity: tl.tensor, group: tl.tensor, window: tl.tensor,
    fewest_rows: tl.tensor, most_rows: tl.tensor, heads_kv: tl.tensor,
    at_once: tl.tensor, shares: tl.tensor, least_share: tl.tensor, taper: tl.tensor,
    most_parts: tl.tensor, slots: tl.tensor, part_rows: tl.tensor, pieces: tl.tensor,
    DIM: tl.constexpr, REQUESTS: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
    WINDOWED: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """A program writes one record."""
    chain.begin(True, CHAINED)
    piece, index = tl.program_id(0), tl.arange(0, REQUESTS)
    batch = (lens_ptr, starts_ptr, requests, capacity, group, window, fewest_rows, most_rows)
    notes_ptr, _ = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    sharing = (at_once, shares, least_share, taper, most_parts)
    work = find_work(batch, index, piece, sharing, notes_ptr, True, ROWS, True, WINDOWED)
    sizes = request_sizes(batch, work[0], True)
    record = work + sizes + key_range(batch, work, sizes[1], sizes[2], ROWS, KEYS, True, WINDOWED)
    counter_ptr = open_plan(plan_ptr, pieces)
    for field in tl.static_range(len(record)):
        tl.store(counter_ptr + (1 + piece) * _RECORD + field, record[field])
    if piece == 0:
        tl.store(counter_ptr, 0)


@triton.jit
def open_plan(ptr: tl.tensor, pieces: tl.tensor) -> tl.tensor:
    """A pointer to this program's counter."""
    return ptr.to(tl.pointer_type(tl.int32)) + tl.program_id(1) * (pieces + 2) * _RECORD


@triton.jit
def find_record(counter_ptr: tl.tensor, piece: tl.tensor, pieces: tl.tensor) -> tl.tensor:
    return counter_ptr + (1 + tl.minimum(piece, pieces)) * _RECORD


@triton.jit
def read_work(record_ptr: tl.tensor) -> tl.tuple:
    """As `find_work` gave it."""
    return _read(record_ptr, 5)


@triton.jit
def read_sizes(record_ptr: tl.tensor) -> tl.tuple:
    """As `request_sizes` gave them."""
    return _read(record_ptr + 5, 3)


@triton.jit
def read_span(record_ptr: tl.tensor) -> tl.tuple:
    """As `key_range` gave it."""
    return _read(record_ptr + 8, 4)


@triton.jit
def _read(ptr: tl.tensor, FIELDS: tl.constexpr) -> tl.tuple:
    values = tl.tuple([])
    for field in tl.static_range(FIELDS):
        values += (tl.load(ptr + field),)
    return values
