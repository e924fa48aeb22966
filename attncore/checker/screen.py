"""Every row of the output in fp32, to find the rows that deserve the float64 reference.

The screen decides nothing. It has no yardsticks, and is many times cheaper than the reference.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks.functions import ScoreFunction, score_function
from attncore.backends.masks.queries import Queries, requests_of_one_size
from attncore.backends.masks.seen import seen_keys, spans_to_mask
from attncore.cases.case import Case
from attncore.cases.masks.mask import Ranges
from attncore.cases.spans import key_spans, row_runs
from attncore.checker.block import unit_error
from attncore.checker.inputs import Inputs
from attncore.checker.tokens import first_tokens

_SCORES = {"cuda": 2**27, "cpu": 2**21}  # held at once
_ROWS = {"cuda": 1024, "cpu": 128}
# A row's bound is at least 2.5 roundings of the row itself, which leaves 1 for the screen's error.
_SUSPECT_FROM_ROUNDINGS = 1.5


class Screen:
    def __init__(self, case: Case, inputs: Inputs) -> None:
        q = inputs.q
        self._out = q.new_zeros(len(q), case.heads_q, case.dim_v, dtype=torch.float32)
        with _tf32(allowed=q.dtype != torch.float32):
            for requests, queries, keys in requests_of_one_size(case):
                if queries and keys:
                    _attend(case, inputs, requests, self._out)
        info = torch.finfo(q.dtype)
        rounding = unit_error(case, q.dtype, q.device) * self._out.norm(dim=-1)
        self._limit = _SUSPECT_FROM_ROUNDINGS * rounding + max(
            info.smallest_normal * info.eps, 1e-30
        )

    def suspicion(self, out: Tensor) -> Tensor:
        """[tokens, heads]. A row is within its bound if this is at most 1, and may be if not."""
        ratio: Tensor = torch.linalg.vector_norm(self._out - out, dim=-1) / self._limit
        return ratio


@contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    """TF32 holds 16-bit inputs exactly, so it rounds only the weights."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def _attend(case: Case, inputs: Inputs, requests: range, out: Tensor) -> None:
    def own(x: Tensor, lengths: tuple[int, ...]) -> Tensor:
        """These requests' part of a tensor, as [requests, heads, tokens, dim]."""
        first = int(first_tokens(lengths[: requests.start])[-1])
        tokens = x[first : first + len(requests) * lengths[requests.start]]
        return torch.unflatten(tokens, 0, (len(requests), -1)).transpose(1, 2)

    q, out = (own(x, case.query_lengths) for x in (inputs.q, out))
    k, v = (own(x, case.key_lengths) for x in (inputs.k, inputs.v))
    room, masks = _SCORES[q.device.type], len(case.masks)
    step = max(min(_ROWS[q.device.type], room // (case.group * k.shape[2])), 1)
    for mask, first_row in itertools.product(range(masks), range(0, q.shape[2], step)):
        rows = slice(first_row, min(first_row + step, q.shape[2]))
        keys: slice | Tensor = slice(None)
        key_count = k.shape[2]
        if is_shared := isinstance(case.mask, Ranges) and not case.score_mod:
            keys, hidden = _keys_seen(case, requests.start, rows, mask, q.device)
            key_count = hidden.shape[1]
        for_a_key = max(case.group * (rows.stop - rows.start), 2 * case.head_dim)
        groups = max(room // max(for_a_key * key_count, 1), 1)
        for some, q_heads, kv_heads in _blocks(case, len(requests), mask, groups):
            heads, own_rows = range(case.heads_q)[q_heads], range(rows.start, rows.stop)
            queries = Queries.grid(requests[some], heads, own_rows)
            if not is_shared:
                hidden = ~seen_keys(case, queries, key_count, q.device)
            score_mod = score_function(case, queries, key_count, q.device)
            sinks = None if inputs.sinks is None else inputs.sinks[q_heads]
            seen_k, seen_v = (x[some, kv_heads][:, :, keys] for x in (k, v))
            out[some, q_heads, rows] = _block(
                case, q[some, q_heads, rows], seen_k, seen_v, hidden, sinks, score_mod
            )


def _keys_seen(
    case: Case, request: int, rows: slice, mask: int, device: torch.device
) -> tuple[slice | Tensor, Tensor]:
    """The keys that any of these rows sees, and booleans [rows, those keys] for the hidden."""
    cuts = np.unique(row_runs(case, request).clip(rows.start, rows.stop))
    start, stop = key_spans(case, request, cuts[:-1], mask)
    first, last = int(start.min()), int(stop.max())
    seen = spans_to_mask(start - first, stop - first, last - first, device)
    keys: slice | Tensor = slice(first, last)
    if start.shape[-1] > 1:
        used = seen.any(0).nonzero()[:, 0]
        keys, seen = used + first, seen[:, used]
    run_of_row = np.repeat(np.arange(len(start)), np.diff(cuts))
    return keys, ~seen[torch.from_numpy(run_of_row).to(device)]


def _blocks(
    case: Case, requests: int, mask: int, groups: int
) -> Iterator[tuple[slice, slice, slice]]:
    """Requests, query heads and KV heads: at most so many pairs of a request and a KV head."""
    if len(case.masks) > 1:
        heads = [(h, 1, h // case.group, 1) for h in range(mask, case.heads_q, len(case.masks))]
    else:
        heads = [
            (h * case.group, groups * case.group, h, groups)
            for h in range(0, case.heads_kv, groups)
        ]
    step = max(groups // case.heads_kv, 1)
    for at, (q, q_count, kv, kv_count) in itertools.product(range(0, requests, step), heads):
        yield slice(at, at + step), slice(q, q + q_count), slice(kv, kv + kv_count)


def _block(
    case: Case,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    hidden: Tensor,
    sinks: Tensor | None,
    score_mod: ScoreFunction | None,
) -> Tensor:
    """Plain attention on [requests, heads, tokens, dim]."""
    by_kv_head = (*k.shape[:2], q.shape[1] // k.shape[1] * q.shape[2])
    scores = q.float().reshape(*by_kv_head, q.shape[-1]) @ k.float().mT
    scores = scores.view(*q.shape[:3], k.shape[2]).mul_(case.softmax_scale)
    if case.softcap:
        scores.div_(case.softcap).tanh_().mul_(case.softcap)
    if score_mod:
        scores.copy_(score_mod(scores).detach())
    weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
    out = (weights.view(*by_kv_head, k.shape[2]) @ v.float()).view(*q.shape[:3], v.shape[-1])
    if sinks is not None:
        out *= torch.sigmoid(scores.logsumexp(-1) - sinks[:, None])[..., None]
    return out.nan_to_num_(0)  # the rows that see no key
