"""Which queries and keys a program takes. Each works this out for itself, from the lengths.

A tile is up to ROWS pairs of a query and a head, of one request and KV head. A tile that sees more
than an even share of all the keys is split into parts, which `join.py` puts together. Programs are
started in order, so the largest tiles come first and the smallest last, to fill the gaps. Where
there are too few small ones for that, the shares shrink towards the end. The host launches as many
programs as there can be, and those that are left over do nothing.

`batch` is the lengths, the queries' offsets, the number of requests, the most keys that the page
table can name, the query heads for each KV head, the window, and the fewest and the most rows of a
request that this launch takes.
"""

import triton
import triton.language as tl

from attncore.kernels.paged.workspace import NOTE_SIZE

# A tile is split from this many shares up. Lengths count as equal if none is over this × the mean.
SLACK = tl.constexpr(1.25)
FINEST = tl.constexpr(4.0)  # shares shrink by up to this factor
_FULL = tl.constexpr(0.8)  # of a wave
_BITS = tl.constexpr(21)  # three counts share an int64, so that one scan serves them all
_ONE_COUNT = tl.constexpr(2**21 - 1)
# The kernels' arguments for whose values Triton must not compile again.
UNSPECIALISED = (
    *("table_stride", "list_stride", "list_length", "requests", "tokens", "capacity", "group"),
    *("window", "fewest_rows", "most_rows", "heads_kv", "slots", "part_rows", "pieces"),
    *("most_parts", "slots_at_once", "waits"),
)


@triton.jit
def request_sizes(batch: tl.tuple, request: tl.tensor, PACKED: tl.constexpr) -> tl.tuple:
    """The first query, the queries and the keys, of one request or of a vector of them."""
    lens_ptr, starts_ptr, requests, capacity, _, _, _, _ = batch
    exists = request < requests
    keys = tl.minimum(tl.load(lens_ptr + request, exists, 0), capacity)
    if PACKED:
        first = tl.load(starts_ptr + request, exists, 0)
        return first, tl.load(starts_ptr + request + 1, exists, 0) - first, keys
    else:
        return request, exists.to(tl.int32), keys


@triton.jit
def fixed_work(program: tl.tensor, parts: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """As `find_work`, for a decode whose tiles all have as many parts."""
    return program // parts, tl.program_id(1) * ROWS, program % parts, parts, program


@triton.jit
def find_work(
    batch: tl.tuple, index: tl.tensor, program: tl.tensor, sharing: tl.tuple, notes_ptr: tl.tensor,
    takes_notes: tl.tensor, ROWS: tl.constexpr, PACKED: tl.constexpr, WINDOWED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """This program's request, its tile's first row, its part, the tile's parts, of which there
    are none if it has no work, and the part's slot in the workspace.

    `index` is 0, 1, 2, ... for the requests that are shared out together. `sharing` has fields of
    `sharing.Sharing`.
    """
    _, _, _, _, group, window, fewest_rows, most_rows = batch
    at_once, shares, least_share, taper, most_parts = sharing
    first_request = tl.program_id(1) * index.shape[0]
    _, queries, keys = request_sizes(batch, first_request + index, PACKED)
    rows = queries * group
    tiles = tl.where((rows >= fewest_rows) & (rows <= most_rows), (rows + ROWS - 1) // ROWS, 0)
    seen = tl.maximum(keys - (queries - 1) // 2, 1)  # by the middle query
    if WINDOWED:
        seen = tl.minimum(seen, window + tl.minimum(queries - 1, ROWS // group))
    seen = tl.where(tiles > 0, seen, 0).to(tl.float32)

    total, longest, all_tiles = tl.reduce((tiles * seen, seen, tiles), 0, _sum_max_sum)
    share = total / shares
    even_parts = tl.floor((at_once + 0.5) / tl.maximum(all_tiles, 1))
    if (longest * all_tiles <= total * SLACK) & (even_parts * all_tiles >= at_once * _FULL):
        # Equal tiles fill one wave of programs, with as many parts each.
        share, taper = longest / even_parts, 0.0
    share = tl.maximum(share, least_share)

    # The queues of tiles that are longer than a share, of large ones and of small ones.
    queue = tl.where(seen > share * SLACK, 0, tl.where(seen * FINEST > share, 1, 2))
    own_share = 0 * seen + share
    if taper > 0:
        work = tiles * seen
        long, large = tl.where(queue == 0, work, 0.0), tl.where(queue == 1, work, 0.0)
        up_to_long = tl.associative_scan(long, 0, _sum)
        up_to_large = tl.associative_scan(large, 0, _sum) + tl.reduce(long, 0, _sum)
        left = total - tl.where(queue == 0, up_to_long, up_to_large) + work
        tapered = tl.maximum(taper * left / shares, tl.maximum(share / FINEST, least_share))
        own_share = tl.where(queue < 2, tl.minimum(tapered, share), share)
    parts = tl.ceil(seen / own_share - (SLACK - 1)).to(tl.int32)
    parts = tl.minimum(tl.maximum(parts, 1), most_parts)

    programs = tiles * parts
    program_ends, _ = _ends_in_queues(programs, queue)
    number = program - program_ends + programs
    mine = ((number >= 0) & (number < programs)).to(tl.int32)
    slots = tl.where(parts > 1, programs, 0)
    slot_ends, all_slots = _ends_in_queues(slots, queue)
    found = (index + (parts << 16), number, tiles, slot_ends - slots + number)
    found = (mine * found[0], mine * found[1], mine * found[2], mine * found[3])
    place_and_parts, number, my_tiles, slot = tl.reduce(found, 0, _sums)
    request, my_parts = first_request + (place_and_parts & 0xFFFF), place_and_parts >> 16
    tile, part = number // tl.maximum(my_parts, 1), number % tl.maximum(my_parts, 1)
    first_row = (my_tiles - 1 - tile) * ROWS  # late queries see the most keys, so they go first

    if takes_notes & (program == 0):
        tl.store(notes_ptr, all_slots)
    if takes_notes & (my_parts > 1):
        first_query, my_queries, _keys = request_sizes(batch, request, PACKED)
        note_ptr = notes_ptr + (1 + slot) * NOTE_SIZE
        tl.store(note_ptr, part)
        tl.store(note_ptr + 1, my_parts)
        tl.store(note_ptr + 2, tl.minimum(my_queries * group - first_row, ROWS))
        tl.store(note_ptr + 3, first_query * group + first_row)
    return request, first_row, part, my_parts, slot


@triton.jit
def _ends_in_queues(counts: tl.tensor, queue: tl.tensor) -> tl.tuple:
    """The running sum of `counts` with the three queues one after another, and their total."""
    packed = counts.to(tl.int64) << queue * _BITS
    totals = tl.reduce(packed, 0, _sum)
    in_earlier_queues = (totals << _BITS) + (totals << _BITS * 2)
    ends = (tl.associative_scan(packed, 0, _sum) + in_earlier_queues) >> queue * _BITS
    total = (totals + in_earlier_queues) >> _BITS * 2
    return ends.to(tl.int32) & _ONE_COUNT, total.to(tl.int32) & _ONE_COUNT


@triton.jit
def key_range(
    batch: tl.tuple, work: tl.tuple, queries: tl.tensor, keys: tl.tensor, ROWS: tl.constexpr,
    KEYS: tl.constexpr, PACKED: tl.constexpr, WINDOWED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The keys [begin, end) of a part, which is whole blocks of KEYS unless it is the last, and the
    positions of its tile's first and last queries."""
    _, first_row, part, parts, _ = work
    group, window = batch[4], batch[5]
    # Masks are aligned bottom-right: the last query has the position of the last key.
    earliest, latest = keys - 1, keys - 1
    if PACKED:
        earliest = keys - queries + first_row // group
        latest = tl.minimum(keys - queries + (first_row + ROWS - 1) // group, latest)
    begin, end = 0 * keys, latest + 1
    if WINDOWED:
        begin = tl.maximum(earliest - window + 1, 0)
    if parts > 1:
        blocks_in_a_part = (tl.maximum(end - begin, 0) + KEYS - 1) // KEYS / parts
        if part + 1 < parts:
            end = tl.minimum(begin + KEYS * ((part + 1) * blocks_in_a_part + 0.5).to(tl.int32), end)
        begin += KEYS * (part * blocks_in_a_part + 0.5).to(tl.int32)
    return begin, end, earliest, latest


@triton.jit
def _sum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def _sums(
    a0: tl.tensor, a1: tl.tensor, a2: tl.tensor, a3: tl.tensor,
    b0: tl.tensor, b1: tl.tensor, b2: tl.tensor, b3: tl.tensor,
) -> tl.tuple:  # fmt: skip
    return a0 + b0, a1 + b1, a2 + b2, a3 + b3


@triton.jit
def _sum_max_sum(
    a0: tl.tensor, a1: tl.tensor, a2: tl.tensor, b0: tl.tensor, b1: tl.tensor, b2: tl.tensor
) -> tl.tuple:
    return a0 + b0, tl.maximum(a1, b1), a2 + b2
