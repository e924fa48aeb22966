"""Which queries a sliding-tile program takes, and where the keys that they see lie.

Both kernels read the table of `tile_table.py` through these functions. `table` points to each
head's extent, to the programs and to the blocks of keys. `sizes` is the batch, the query heads, a
head's programs on the canvas, the canvas's tokens, the valid text tokens and the text slots.
"""

import triton
import triton.language as tl

# As plain integers, so that another prompt or batch does not compile a kernel again.
SIZES = ("batch", "heads", "group", "programs", "tokens", "text_len", "text_slots")


@triton.jit
def locate(
    table: tl.tuple, sizes: tl.tuple, ROWS: tl.constexpr, PIECES: tl.constexpr, KEYS: tl.constexpr
) -> tl.tuple:
    """This program's request and head, its queries (for `piece_rows`) and its keys (for
    `count_blocks` and `key_block`)."""
    head_extents_ptr, programs_ptr, blocks_ptr = table
    batch, heads, programs, tokens, text_len, text_slots = sizes
    text_programs = (text_slots + ROWS * PIECES - 1) // (ROWS * PIECES)
    # Text queries see every key. They go first, or their long programs would finish last, alone.
    number = tl.program_id(0) - batch * heads * text_programs
    is_text = number < 0
    number = tl.where(is_text, tl.program_id(0), number)
    per_head = tl.where(is_text, text_programs, programs)
    request, head = number // per_head // heads, number // per_head % heads
    program = number % per_head

    entry = tl.load(head_extents_ptr + head) * programs + tl.where(is_text, 0, program)
    entry_ptr = programs_ptr + entry * (3 + 2 * PIECES)
    first = tl.where(is_text, 0, tl.load(entry_ptr))
    listed = tl.where(is_text, (tokens + KEYS - 1) // KEYS, tl.load(entry_ptr + 1))
    short = tl.where(is_text, tl.minimum(tokens % KEYS, 1), tl.load(entry_ptr + 2))
    queries = (entry_ptr + 3, is_text, tokens + program * ROWS * PIECES, tokens + text_slots)
    return request, head, queries, (blocks_ptr + 2 * first, listed, short, tokens, text_len)


@triton.jit
def piece_rows(queries: tl.tuple, PIECE: tl.constexpr, ROWS: tl.constexpr) -> tl.tuple:
    """A piece's first row, and the row from which it must not write."""
    rows_ptr, is_text, text_row, text_stop = queries
    row = tl.where(is_text, text_row + PIECE * ROWS, tl.load(rows_ptr + 2 * PIECE))
    return row, tl.where(is_text, text_stop, tl.load(rows_ptr + 2 * PIECE + 1))


@triton.jit
def count_blocks(keys: tl.tuple, KEYS: tl.constexpr) -> tl.tuple:
    """The blocks that are short, and all blocks. The short ones come first."""
    _, listed, short, _, text_len = keys
    return short + tl.minimum(text_len % KEYS, 1), listed + (text_len + KEYS - 1) // KEYS


@triton.jit
def key_block(keys: tl.tuple, block: tl.tensor, KEYS: tl.constexpr) -> tl.tuple:
    """A block's first key and its number of keys. It is safe to ask for one past the last.

    The text's short block is first, if it has one, then the window's, then the text's whole ones.
    """
    blocks_ptr, listed, _, tokens, text_len = keys
    tail = text_len % KEYS
    index = block - tl.minimum(tail, 1)
    entry_ptr = blocks_ptr + 2 * tl.minimum(tl.maximum(index, 0), listed - 1)
    start = tl.where(index < listed, tl.load(entry_ptr), tokens + (index - listed) * KEYS)
    length = tl.where(index < listed, tl.load(entry_ptr + 1), KEYS)
    return tl.where(index < 0, tokens + text_len - tail, start), tl.where(index < 0, tail, length)
