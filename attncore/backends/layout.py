"""How a backend wants its inputs. The harness supplies them so, outside the clock."""

import math
from dataclasses import dataclass
from typing import Literal

from attncore.cases.case import Case
from attncore.cases.work import tensor_bytes

Order = Literal["bshd", "bhsd", "packed"]  # packed is [valid tokens, heads, dim]
AXES = {"bshd": "[batch, seq, heads, dim]", "bhsd": "[batch, heads, seq, dim]"}


@dataclass(frozen=True)
class Layout:
    """A paged cache is [pages, page_size, heads, dim] in memory; "bhsd" gets it transposed."""

    order: Order
    trim: bool = False  # leave out a video's padded text, so that no mask is needed
    documents: bool = False  # sequences of `pack_len` tokens, and a mask that parts their requests
    fused: bool = False  # differentiate with respect to `Tensors.qkv`, not to q, k and v
    cache_heads_first: bool = False  # a transposed cache, although Q is packed
    joined_cache: bool = False  # each head's key is followed by its value in memory, as in vLLM
    new_tokens: bool = False  # also give a step's own K and V apart from the cache
    fp8_query: bool = False  # also give Q rounded to FP8, which a server does in an earlier kernel
    scratch_bytes: int = 0  # the memory that a call is known to need

    def query_slots(self, case: Case) -> tuple[int, ...]:
        """The axes of Q that hold its tokens: [tokens] or [batch, slots]."""
        return self._slots(case, case.query_lengths, case.seq_len)

    def key_slots(self, case: Case) -> tuple[int, ...]:
        """The same for K and V, which may also be [pages, page_size]."""
        if not case.kind.paged:
            return self._slots(case, case.key_lengths, case.kv_len)
        pages = sum(pages_of(case, length) for length in case.key_lengths)
        # The unused entries of the page table all name one spare page.
        spare = pages < case.batch * pages_of(case, case.kv_len)
        return pages + spare, case.page_size

    def placed_bytes(self, case: Case) -> int:
        """The size of Q, K, V and the output in this layout, padding included."""
        queries, keys = self.query_slots(case), self.key_slots(case)
        return tensor_bytes(case, math.prod(queries), math.prod(keys))

    def _slots(self, case: Case, lengths: tuple[int, ...], padded: int) -> tuple[int, ...]:
        if self.order == "packed":
            return (sum(lengths),)
        if self.documents and case.pack_len:
            return sum(lengths) // case.pack_len, case.pack_len
        return case.batch, lengths[0] if self.trim and case.kind.tiled else padded


def pages_of(case: Case, length: int) -> int:
    return -(-length // case.page_size)
