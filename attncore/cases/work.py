"""The useful work in a case, counted exactly from its mask."""

from collections import Counter

import numpy as np

from attncore.cases.case import Case
from attncore.cases.masks.tiles import Tiling
from attncore.cases.spans import key_spans, row_runs

# The matrix products of a pass that run over Q's channels, and over V's. Forward has the scores
# and the output. Backward has the scores again, dQ and dK, and then dP and dV.
_PRODUCTS = {"fwd": (1, 1), "bwd": (3, 2), "fwd_bwd": (4, 3)}
_TIMES_FORWARD_BYTES = {"fwd": 1, "bwd": 2, "fwd_bwd": 3}


def pairs(case: Case, head: int = 0) -> int:
    """The attended (query, key) pairs of one head, summed over the batch."""
    if isinstance(mask := case.masks[head % len(case.masks)], Tiling):
        return case.batch * mask.pairs(case.key_lengths[0])
    total = 0
    for request, copies in _distinct_requests(case):
        cuts = row_runs(case, request)
        start, stop = key_spans(case, request, cuts[:-1], head)
        total += copies * int((stop - start).sum(axis=-1) @ np.diff(cuts))
    return total


def pairs_of_all_heads(case: Case) -> int:
    masks = len(case.masks)
    return sum(pairs(case, head) * len(range(head, case.heads_q, masks)) for head in range(masks))


def flops(case: Case) -> int:
    over_q, over_v = _PRODUCTS[case.phase]
    channels = over_q * case.tensors["q"].dim + over_v * case.tensors["v"].dim
    return 2 * pairs_of_all_heads(case) * channels


def bytes_moved(case: Case) -> int:
    """The least traffic: Q, O and the visible K and V once; backward adds their gradients."""
    visible_keys = 0
    for request, copies in _distinct_requests(case):
        if case.query_lengths[request]:
            first_seen = key_spans(case, request, 0)[0].min()
            visible_keys += copies * (case.key_lengths[request] - int(first_seen))
    forward = tensor_bytes(case, sum(case.query_lengths), visible_keys)
    return _TIMES_FORWARD_BYTES[case.phase] * forward


def tensor_bytes(case: Case, queries: int, keys: int) -> int:
    """The size of Q, K, V and the output, for so many queries and keys."""
    q, k, v, out = case.tensors.values()
    return queries * (q.token_bytes + out.token_bytes) + keys * (k.token_bytes + v.token_bytes)


def theoretical_speedup(case: Case) -> float:
    """How many times fewer pairs a video case has than its full window."""
    return case.batch * case.heads_q * case.key_lengths[0] ** 2 / pairs_of_all_heads(case)


def _distinct_requests(case: Case) -> list[tuple[int, int]]:
    """One request of each size, and how many the batch has of that size."""
    sizes = list(zip(case.query_lengths, case.key_lengths, strict=True))
    example = {size: request for request, size in enumerate(sizes)}
    return [(example[size], copies) for size, copies in Counter(sizes).items()]
