"""Which queries and keys a program takes. Each works this out for itself, from the lengths.

A tile is up to ROWS pairs of a query and a head, of one request and KV head. A tile that sees more
than an even share of all the keys is split into parts, which `join.py` puts together. Programs are
started in order, so the parts come first and the smallest tiles last, to fill the gaps. The host
launches as many programs as there can be, and those that are left over do nothing.

`batch` is the lengths, the queries' offsets, the number of requests, the most keys that the page
table can name, the query heads for each KV head, the window, and the fewest and the most rows of a
request that this launch takes.
"""

import triton
import triton.language as tl

# A tile is split from this many shares up. Lengths count as equal if none is over this × the mean.
SLACK = tl.constexpr(1.25)
NOTE_SIZE = tl.constexpr(4)  # the integers that tell `join.py` about one tile
_BITS = tl.constexpr(21)  # three counts share an int64, so that one scan serves them all
_ONE_COUNT = tl.constexpr(2**21 - 1)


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
def find_work(
    batch: tl.tuple, index: tl.tensor, program: tl.tensor, sharing: tl.tuple, notes_ptr: tl.tensor,
    takes_notes: tl.tensor, ROWS: tl.constexpr, PACKED: tl.constexpr, WINDOWED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """This program's request, its tile's first row, its part and the tile's parts, of which there
    are none if it has no work.

    `index` is 0, 1, 2, ... for the requests that are shared out together. `sharing` has fields of
    `settings.Sharing`.
    """
    _, _, _, _, group, window, fewest_rows, most_rows = batch
    at_once, shares, long_share, least_share = sharing
    first_request = tl.program_id(1) * index.shape[0]
    _, queries, keys = request_sizes(batch, first_request + index, PACKED)
    rows = queries * group
    tiles = tl.where((rows >= fewest_rows) & (rows <= most_rows), (rows + ROWS - 1) // ROWS, 0)
    seen = tl.maximum(keys - (queries - 1) // 2, 1)  # by the middle query
    if WINDOWED:
        seen = tl.minimum(seen, window + tl.minimum(queries - 1, ROWS // group))
    seen = tl.where(tiles > 0, seen, 0).to(tl.float32)

    total, longest, all_tiles = tl.reduce((tiles * seen, seen, tiles), 0, _sum_max_sum)
    share = tl.maximum(
        tl.minimum(total / at_once, long_share), tl.maximum(total / shares, least_share)
    )
    if (2 * all_tiles > at_once * SLACK) & (
        longest * all_tiles <= total * SLACK
    ):  # enough equal tiles
        share = longest
    parts = tl.maximum(tl.ceil(seen / share - (SLACK - 1)), 1.0).to(tl.int32)

    # The queues of split tiles, large ones and small ones follow each other.
    queue = tl.where(parts > 1, 0, tl.where(4 * seen > share, 1, 2))
    programs = tiles * parts
    counts = programs.to(tl.int64) << queue * _BITS
    all_counts = tl.reduce(counts, 0, _sum)
    in_earlier_queues = (all_counts << _BITS) + (all_counts << _BITS * 2)
    ends = (tl.associative_scan(counts, 0, _sum) + in_earlier_queues) >> queue * _BITS
    number = program - (ends.to(tl.int32) & _ONE_COUNT) + programs
    mine = ((number >= 0) & (number < programs)).to(tl.int32)
    found = (mine * (index + (parts << 16)), mine * number, mine * tiles)
    place_and_parts, number, my_tiles = tl.reduce(found, 0, _sums)
    place, my_parts = place_and_parts & 0xFFFF, place_and_parts >> 16
    tile, part = number // tl.maximum(my_parts, 1), number % tl.maximum(my_parts, 1)
    first_row = (my_tiles - 1 - tile) * ROWS  # late queries see the most keys, so they go first

    if takes_notes & (part == 0) & ((my_parts > 1) | (program == 0)):
        split = tl.where(parts > 1, tiles, 0)
        before = tl.reduce(tl.where(index < place, split, 0), 0, _sum)
        if program == 0:
            tl.store(notes_ptr, tl.reduce(split, 0, _sum))
        note_ptr = notes_ptr + (1 + before + tile) * NOTE_SIZE
        if my_parts > 1:
            first_query, my_queries, _keys = request_sizes(batch, first_request + place, PACKED)
            tl.store(note_ptr, program)
            tl.store(note_ptr + 1, my_parts)
            tl.store(note_ptr + 2, tl.minimum(my_queries * group - first_row, ROWS))
            tl.store(note_ptr + 3, first_query * group + first_row)
    return first_request + place, first_row, part, my_parts


@triton.jit
def key_range(
    batch: tl.tuple, work: tl.tuple, queries: tl.tensor, keys: tl.tensor, ROWS: tl.constexpr,
    KEYS: tl.constexpr, PACKED: tl.constexpr, WINDOWED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The keys [begin, end) of a part, which is whole blocks of KEYS unless it is the last, and the
    positions of its tile's first and last queries."""
    _, first_row, part, parts = work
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
    a0: tl.tensor, a1: tl.tensor, a2: tl.tensor, b0: tl.tensor, b1: tl.tensor, b2: tl.tensor
) -> tl.tuple:
    return a0 + b0, a1 + b1, a2 + b2


@triton.jit
def _sum_max_sum(
    a0: tl.tensor, a1: tl.tensor, a2: tl.tensor, b0: tl.tensor, b1: tl.tensor, b2: tl.tensor
) -> tl.tuple:
    return a0 + b0, tl.maximum(a1, b1), a2 + b2
