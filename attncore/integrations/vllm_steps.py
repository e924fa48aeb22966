"""The steps on which ATTNCORE runs our kernels. Advice asks here too, so it imports no vLLM."""

import numpy as np
from numpy.typing import ArrayLike

HEAD_SIZES = (64, 128, 256)
MOST_SPECULATIVE_QUERIES = 8
LEAST_PREFILL_QUERIES = 65  # from here on, the number does not change which kernels run
LARGEST_PREFILL_HEAD = 128
# Our gain on a mixed step is in its decodes, and the default's prefill is the faster one. So a
# step needs many requests, and its prefills may have only so many pairs for each key of theirs.
LEAST_MIXED_REQUESTS = 64
_MOST_PAIRS_FOR_A_KEY = 200
# On an FP8 cache the default computes a prefill in FP8, and wins much sooner.
_MOST_FP8_PAIRS_FOR_A_KEY = 25


def takes_mixed_step(queries: ArrayLike, keys: ArrayLike, head_size: int, fp8_cache: bool) -> bool:
    """`queries` and `keys` have a length for each request."""
    queries, keys = np.asarray(queries, dtype=np.int64), np.asarray(keys, dtype=np.int64)
    if len(queries) < LEAST_MIXED_REQUESTS or queries.max() < LEAST_PREFILL_QUERIES:
        return False
    decodes = queries <= MOST_SPECULATIVE_QUERIES
    pairs = (queries * (keys - queries // 2))[~decodes].sum()
    limit = _MOST_FP8_PAIRS_FOR_A_KEY if fp8_cache else _MOST_PAIRS_FOR_A_KEY
    return head_size <= LARGEST_PREFILL_HEAD and bool(pairs <= limit * keys[decodes].sum())
