"""The useful work in a case, counted exactly from its mask."""

import numpy as np

from attncore.cases.case import Case
from attncore.cases.masks.mask import Sizes

# The matrix products of a pass that run over Q's channels, and over V's. Forward has the scores
# and the output. Backward has the scores again, dQ and dK, and then dP and dV.
_PRODUCTS = {"fwd": (1, 1), "bwd": (3, 2), "fwd_bwd": (4, 3)}
_TIMES_FORWARD_BYTES = {"fwd": 1, "bwd": 2, "fwd_bwd": 3}


def pairs(case: Case, head: int = 0) -> int:
    """The attended (query, key) pairs of one head, summed over the batch."""
    return case.masks[head % len(case.masks)].total_pairs(_sizes(case), heads=1)


def pairs_of_all_heads(case: Case) -> int:
    sizes, heads = _sizes(case), range(case.heads_q)
    return sum(
        mask.total_pairs(sizes, len(heads[first :: len(case.masks)]))
        for first, mask in enumerate(case.masks)
    )


def flops(case: Case) -> int:
    over_q, over_v = _PRODUCTS[case.phase]
    channels = over_q * case.tensors["q"].dim + over_v * case.tensors["v"].dim
    return 2 * pairs_of_all_heads(case) * channels


def bytes_moved(case: Case) -> int:
    """The least traffic: Q, O and the visible K and V once; backward adds their gradients."""
    sizes = _sizes(case)
    queries = sizes.copies * int(sizes.queries.sum())
    forward = tensor_bytes(case, queries, case.mask.keys_read(sizes))
    return _TIMES_FORWARD_BYTES[case.phase] * forward


def tensor_bytes(case: Case, queries: int, keys: int) -> int:
    """The size of Q, K, V and the output, for so many queries and keys."""
    q, k, v, out = case.tensors.values()
    return queries * (q.token_bytes + out.token_bytes) + keys * (k.token_bytes + v.token_bytes)


def theoretical_speedup(case: Case) -> float:
    """How many times fewer pairs a video case has than its full window."""
    return case.batch * case.heads_q * case.key_lengths[0] ** 2 / pairs_of_all_heads(case)


def _sizes(case: Case) -> Sizes:
    count = case.batch if case.ragged else 1
    queries, keys = np.array([case.query_lengths[:count], case.key_lengths[:count]], dtype=np.int64)
    return Sizes(queries, keys, case.batch // count)
