"""The useful work in a case, counted exactly from its mask."""

from collections import Counter

import numpy as np

from attncore.cases.case import ITEM_BYTES, Case
from attncore.cases.mask import key_spans, row_runs

_FLOPS_PER_PAIR_AND_CHANNEL = {"fwd": 4, "bwd": 10, "fwd_bwd": 14}
_TIMES_FORWARD_BYTES = {"fwd": 1, "bwd": 2, "fwd_bwd": 3}


def pairs(case: Case) -> int:
    """Attended (query, key) pairs of one head, summed over the batch."""
    total = 0
    for request, copies in _distinct_requests(case):
        cuts = row_runs(case, request)
        start, stop = key_spans(case, request, cuts[:-1])
        total += copies * int((stop - start).sum(axis=-1) @ np.diff(cuts))
    return total


def flops(case: Case) -> int:
    return _FLOPS_PER_PAIR_AND_CHANNEL[case.phase] * case.heads_q * pairs(case) * case.head_dim


def bytes_moved(case: Case) -> int:
    """The least traffic: Q, O and the visible K and V once; backward adds their gradients."""
    keys = 0
    for request, copies in _distinct_requests(case):
        first_seen = key_spans(case, request, 0)[0].min()
        keys += copies * (case.kv_lengths[request] - int(first_seen))
    vectors = 2 * (sum(case.q_lengths) * case.heads_q + keys * case.heads_kv)
    return _TIMES_FORWARD_BYTES[case.phase] * vectors * case.head_dim * ITEM_BYTES[case.dtype]


def padded_bytes(case: Case) -> int:
    """The size of Q, K, V and O as padded tensors."""
    vectors = 2 * case.batch * (case.seq_len * case.heads_q + case.kv_len * case.heads_kv)
    return vectors * case.head_dim * ITEM_BYTES[case.dtype]


def theoretical_speedup(case: Case) -> float:
    """How many times fewer pairs a video case has than its full window."""
    return case.batch * case.kv_lengths[0] ** 2 / pairs(case)


def _distinct_requests(case: Case) -> list[tuple[int, int]]:
    """One request of each length, and how many the batch has of that length."""
    example = {length: request for request, length in enumerate(case.kv_lengths)}
    return [(example[length], copies) for length, copies in Counter(case.kv_lengths).items()]
