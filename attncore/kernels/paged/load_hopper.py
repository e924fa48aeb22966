"""The warp group of `attend_hopper.py` that takes pieces of work and loads their Q, K and V.

It uses cp.async, since pages may be too small for TMA, and leaves zeros for the keys past a part's
end. An FP8 cache is copied to a buffer of its own, and from there into the rings as fp16.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

from attncore.kernels.hopper import GROUP_ROWS, VECTORS, async_load, claim, sync_threads
from attncore.kernels.paged.plan import find_record, read_sizes, read_span, read_work

ONE_VALUE = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
_WIDENED_AT_ONCE = gl.constexpr(4096)  # values, so that few registers hold them


@gluon.jit
def tile_rows(record_ptr: gl.tensor, head: gl.tensor, group: gl.tensor, row: gl.tensor) -> gl.tuple:
    """The token and the query head of some rows of a tile, and whether each row exists."""
    first_query, queries, _ = read_sizes(record_ptr)
    row = (read_work(record_ptr)[1] + row).to(gl.uint32)
    query, member = (row // group.to(gl.uint32)).to(gl.int32), row % group.to(gl.uint32)
    return first_query + query, head * group + member.to(gl.int32), query < queries


@gluon.jit
def count_blocks(span: gl.tuple, KEYS: gl.constexpr) -> gl.tuple:
    """The blocks of a part, and the first key of the last one."""
    blocks = gl.maximum((span[1] - span[0] + KEYS - 1) // KEYS, 1)
    return blocks, span[0] + (blocks - 1) * KEYS


@gluon.jit
def load(
    rings: gl.tuple, queue: gl.tuple, queries: gl.tuple, caches: gl.tuple, table: gl.tuple,
    PAGE: gl.constexpr, FLAT: gl.constexpr,
) -> None:  # fmt: skip
    tickets, q_ring, k_ring, v_ring = rings
    KEYS: gl.constexpr = k_ring[0].shape[1]
    FP8: gl.constexpr = caches[0][0].dtype.element_ty == gl.int16
    if FP8:
        PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
        DTYPE: gl.constexpr = gl.float8e4nv
        k_bytes = gl.allocate_shared_memory(DTYPE, [KEYS, k_ring[0].shape[2]], PLAIN)
        v_bytes = gl.allocate_shared_memory(DTYPE, [KEYS, k_ring[0].shape[2]], PLAIN)
    turn, block = 0, 0  # of all that this program has taken
    record_ptr, head = _take_a_piece(tickets, turn, queue)
    while read_work(record_ptr)[3] > 0:
        _load_queries(q_ring, turn, record_ptr, head, queries)
        span = read_span(record_ptr)
        blocks, last = count_blocks(span, KEYS)
        pages = (table[0] + read_work(record_ptr)[0].to(gl.int64) * table[1], span[1])
        k_cache, v_cache = _of_head(caches[0], head), _of_head(caches[1], head)
        if FP8:
            BYTES: gl.constexpr = _whole_rows(k_bytes.shape[1], 16)
            keys = _find_keys(pages, last, KEYS, PAGE, BYTES, True)
            _copy(k_bytes, k_cache, keys, PAGE, FLAT, BYTES)
            async_copy.commit_group()
            _copy(v_bytes, v_cache, keys, PAGE, FLAT, BYTES)
            async_copy.commit_group()
            for step in range(blocks):
                goes_on = step + 1 < blocks
                keys = _find_keys(pages, last - (step + 1) * KEYS, KEYS, PAGE, BYTES, goes_on)
                _widen(k_ring, block + step, k_bytes)
                if goes_on:
                    _copy(k_bytes, k_cache, keys, PAGE, FLAT, BYTES)
                async_copy.commit_group()
                _widen(v_ring, block + step, v_bytes)
                if goes_on:
                    _copy(v_bytes, v_cache, keys, PAGE, FLAT, BYTES)
                async_copy.commit_group()
        else:
            for step in range(blocks):
                # The page numbers arrive during the wait for a free buffer, ahead of their use.
                keys = _find_keys(pages, last - step * KEYS, KEYS, PAGE, VECTORS, True)
                _fill(k_ring, block + step, k_cache, keys, PAGE, FLAT)
                _fill(v_ring, block + step, v_cache, keys, PAGE, FLAT)
        turn, block = turn + 1, block + blocks
        record_ptr, head = _take_a_piece(tickets, turn, queue)


@gluon.constexpr_function
def _whole_rows(dim: int, width: int) -> gl.BlockedLayout:
    """Threads that follow each other take `width` values each that follow each other."""
    lanes = dim // width
    return gl.BlockedLayout([1, width], [32 // lanes, lanes], [4, 1], [1, 0])


@gluon.jit
def _take_a_piece(tickets: gl.tuple, turn: gl.tensor, queue: gl.tuple) -> gl.tuple:
    """Its record and its KV head. The other warp groups are told of it."""
    counter_ptr, pieces, heads_kv = queue
    buffer, loaded = claim(tickets, turn)
    ticket = gl.atomic_add(counter_ptr, 1, sem="relaxed")
    buffer.store(gl.full([1], ticket, gl.int32, ONE_VALUE))
    sync_threads()
    mbarrier.arrive(loaded)
    return find_record(counter_ptr, ticket // heads_kv, pieces), ticket % heads_kv


@gluon.jit
def _load_queries(
    ring: gl.tuple, turn: gl.tensor, record_ptr: gl.tensor, head: gl.tensor, queries: gl.tuple
) -> None:
    """The ring has a buffer for each warp group."""
    q_ptr, q_token, q_head, group = queries
    GROUPS: gl.constexpr = ring[0].shape[0]
    channel = gl.arange(0, ring[0].shape[2], gl.SliceLayout(0, VECTORS))[None, :]
    for own in range(GROUPS):
        row = own * GROUP_ROWS + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, VECTORS))
        token, own_head, is_real = tile_rows(record_ptr, head, group, row)
        rows = _advance(_advance(q_ptr, token, q_token), own_head, q_head)
        buffer, loaded = claim(ring, turn * GROUPS + own)
        async_load(buffer, rows[:, None] + channel, is_real[:, None])
        async_copy.mbarrier_arrive(loaded, increment_count=False)


@gluon.jit
def _of_head(cache: gl.tuple, head: gl.tensor) -> gl.tuple:
    """An FP8 cache's pointer is to single values from here on. Its strides still count pairs."""
    ptr, page_stride, slot_stride, head_stride = cache
    ptr += head.to(gl.int64) * head_stride
    if ptr.dtype.element_ty == gl.int16:
        ptr = ptr.to(gl.pointer_type(gl.float8e4nv))
    return ptr, page_stride, slot_stride


@gluon.jit
def _find_keys(
    pages: gl.tuple, first: gl.tensor, KEYS: gl.constexpr, PAGE: gl.constexpr,
    LAYOUT: gl.constexpr, wanted: gl.tensor,
) -> gl.tuple:  # fmt: skip
    """For each key of a block: its page, its slot in that, and whether it exists."""
    pages_ptr, end = pages
    key = first + gl.arange(0, KEYS, gl.SliceLayout(1, LAYOUT))
    place, valid = key.to(gl.uint32), (key < end) & wanted
    return gl.load(pages_ptr + place // PAGE, valid, 0), (place % PAGE).to(gl.int32), valid


@gluon.jit
def _fill(
    ring: gl.tuple, block: gl.tensor, cache: gl.tuple, keys: gl.tuple, PAGE: gl.constexpr,
    FLAT: gl.constexpr,
) -> None:  # fmt: skip
    buffer, loaded = claim(ring, block)
    _copy(buffer, cache, keys, PAGE, FLAT, VECTORS)
    async_copy.mbarrier_arrive(loaded, increment_count=False)


@gluon.jit
def _widen(ring: gl.tuple, block: gl.tensor, in_fp8: gl.shared_memory_descriptor) -> None:
    """Fills a ring's buffer from the older of the two copies that are under way."""
    ROWS: gl.constexpr = _WIDENED_AT_ONCE // in_fp8.shape[1]
    buffer, loaded = claim(ring, block)
    async_copy.wait_group(1)
    sync_threads()
    for piece in gl.static_range(in_fp8.shape[0] // ROWS):
        values = in_fp8.slice(piece * ROWS, ROWS).load(_whole_rows(in_fp8.shape[1], 8))
        buffer.slice(piece * ROWS, ROWS).store(values.to(buffer.dtype))
    fence_async_shared()
    sync_threads()
    mbarrier.arrive(loaded)


@gluon.jit
def _copy(
    buffer: gl.shared_memory_descriptor, cache: gl.tuple, keys: gl.tuple, PAGE: gl.constexpr,
    FLAT: gl.constexpr, LAYOUT: gl.constexpr,
) -> None:  # fmt: skip
    """Starts to copy a block. Keys that do not exist are never read, and become zeros."""
    ptr, page_stride, slot_stride = cache
    page, slot, valid = keys
    if FLAT:  # pages follow each other, so one product finds a key
        rows = _advance(ptr, page * PAGE + slot, slot_stride)
    else:
        rows = _advance(_advance(ptr, page, page_stride), slot, slot_stride)
    channel = gl.arange(0, buffer.shape[1], gl.SliceLayout(0, LAYOUT))
    async_load(buffer, rows[:, None] + channel[None, :], valid[:, None])


@gluon.jit
def _advance(ptr: gl.tensor, count: gl.tensor, stride: gl.tensor) -> gl.tensor:
    """Adds `count * stride` 16-bit values in one instruction. The compiler's six make it spill.

    It is marked impure so that the compiler does not keep K's and V's addresses at once.
    """
    gl.static_assert(stride.dtype == gl.int32)
    arguments = [count, 2 * stride.to(gl.uint32), ptr.to(gl.int64)]
    address = gl.inline_asm_elementwise(
        "mad.wide.u32 $0, $1, $2, $3;", "=l,r,r,l", arguments, gl.int64, is_pure=False, pack=1
    )
    return gl.multiple_of(address.to(ptr.dtype), [16])
