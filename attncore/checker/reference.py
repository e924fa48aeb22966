"""The float64 reference on a sample of rows, worked out one block of keys and values at a time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks.functions import score_function
from attncore.backends.masks.queries import Queries
from attncore.backends.masks.seen import seen_keys
from attncore.cases.case import Case
from attncore.checker.block import TIMES_NOISE_OF_A_NUMBER, Block, unit_error
from attncore.checker.inputs import Inputs
from attncore.checker.precision import declared_precision
from attncore.checker.sample import Part, Sample
from attncore.checker.tokens import first_tokens

_CHUNK = {"cuda": 2**25, "cpu": 2**20}
NAIVE_LIMIT = 0.02


@dataclass(frozen=True)
class Expected:
    """Vectors of one result, and where each belongs. The other tensors are [vectors]."""

    token: Tensor
    head: Tensor
    value: Tensor  # float64 [vectors, dim]
    naive_error: Tensor
    noise: Tensor
    slope: Tensor | None = None  # the same: how the output moves with the log of the softmax scale
    approximate: bool = False  # the yardsticks allow for a declared precision
    rounded_scores: bool = True  # they allow for scores in the case's dtype


def reference(
    case: Case,
    inputs: Inputs,
    sample: Sample,
    precision_name: str | None = None,
    naive_limit: float = NAIVE_LIMIT,
) -> dict[str, Expected]:
    """The results on the sampled rows, with the yardsticks for a kernel of this precision.

    Rounded scores count as honest while they put plain attention at most `naive_limit` off.
    """
    expected = reference_with(case, inputs, sample, precision_name, rounded_scores=True)
    out = expected["out"]
    if not out.naive_error.norm() <= naive_limit * out.value.norm():  # NaN too
        # An error that large would excuse real bugs.
        return reference_with(case, inputs, sample, precision_name, rounded_scores=False)
    return expected


def reference_with(
    case: Case, inputs: Inputs, sample: Sample, precision_name: str | None, rounded_scores: bool
) -> dict[str, Expected]:
    """The same, where it has been decided whether rounded scores count as honest."""
    precision = declared_precision(precision_name, case, inputs) if precision_name else None
    device = inputs.q.device
    # For each result, a list of chunks: which vectors are real, and then the fields of `Expected`.
    chunks: dict[str, list[list[Tensor]]] = defaultdict(list)
    query_starts, key_starts = first_tokens(case.query_lengths), first_tokens(case.key_lengths)
    for part, keys, row_slices in _chunks(case, sample, device):
        request, head = divmod(part.groups[:, None], case.heads_kv)
        start, stop, kv_head = (
            torch.from_numpy(x).to(device)
            for x in (key_starts[request], key_starts[request + 1], head)
        )
        key = start + torch.arange(keys, device=device)  # [groups, keys]
        key_at = (key.minimum(stop - 1), kv_head)  # a shorter request repeats its last key, unseen
        block = Block(case, inputs.k[key_at], inputs.v[key_at], precision, rounded_scores)
        q_head = head[..., None] * case.group + np.arange(case.group)[:, None]
        for some in row_slices:
            queries = Queries(request[..., None], q_head, part.rows[:, None, some])
            tokens = np.where(queries.row < 0, -1, query_starts[queries.request] + queries.row)
            shape = np.broadcast_shapes(tokens.shape, q_head.shape)  # [groups, g, rows]
            token, heads = (
                torch.from_numpy(index).to(device).expand(shape).flatten(1)
                for index in (tokens, q_head)
            )
            seen = seen_keys(case, queries, keys, device).expand(*shape, keys).flatten(1, 2)
            score_mod = score_function(case, queries, keys, device)
            do = None if inputs.do is None else inputs.do[token, heads].double()
            sinks = None if inputs.sinks is None else inputs.sinks[heads, None].double()
            attended = block.attend(inputs.q[token, heads].double(), do, seen, sinks, score_mod)
            for name, found in attended.items():
                chunks[name].append([token >= 0, token, heads, *found])
        if case.backward and sample.has_key_gradients:
            for name, found in block.key_gradients().items():
                chunks[name].append([key < stop, key, kv_head.expand_as(key), *found])
    sink_terms = chunks.pop("dsinks", None)
    if sink_terms and sample.has_key_gradients and sample.has_every_group(case):
        chunks["dsinks"] = [_sink_gradient(case, sink_terms, inputs.q.dtype)]
    return {
        name: _joined(pieces, precision is not None, rounded_scores)
        for name, pieces in chunks.items()
    }


def _sink_gradient(case: Case, chunks: list[list[Tensor]], dtype: torch.dtype) -> list[Tensor]:
    """Adds up the terms of each head's rows, as one chunk with a vector for each head."""
    is_real, _, head, *terms = (
        torch.cat([x.flatten() for x in column]) for column in zip(*chunks, strict=True)
    )
    value, variance = (
        x.new_zeros(case.heads_q).index_add_(0, head[is_real], x[is_real]) for x in terms
    )
    info = torch.finfo(dtype)
    variance += (unit_error(case, dtype, value.device) * value).square()
    # Each term may be rounded to the dtype's smallest step before they are added up.
    variance += max(info.smallest_normal * info.eps, 1e-30) ** 2 * is_real.sum() / case.heads_q
    heads = torch.arange(case.heads_q, device=value.device)
    noise = TIMES_NOISE_OF_A_NUMBER * variance.sqrt()
    fields = [heads >= 0, 0 * heads, heads, value[:, None], 0 * noise, noise]
    return [x[None] for x in fields]


def _chunks(
    case: Case, sample: Sample, device: torch.device
) -> Iterator[tuple[Part, int, list[slice]]]:
    """Some groups at a time, with their padded number of keys, and slices of their rows."""
    for part in sample.parts:
        keys = max(int(np.asarray(case.key_lengths)[part.groups // case.heads_kv].max()), 1)
        room, (groups, rows) = _CHUNK[device.type] // keys, part.rows.shape
        row_step = max(min(room // case.group, rows), 1)
        group_step = max(room // max(case.group * row_step, case.head_dim // 2), 1)
        row_slices = [slice(row, row + row_step) for row in range(0, rows, row_step)]
        for at in range(0, groups, group_step):
            some = slice(at, at + group_step)
            yield Part(part.groups[some], part.rows[some]), keys, row_slices


def _joined(chunks: list[list[Tensor]], approximate: bool, rounded_scores: bool) -> Expected:
    columns = zip(*chunks, strict=True)
    is_real, *fields = (torch.cat([x.flatten(0, 1) for x in column]) for column in columns)
    real = is_real.nonzero()[:, 0]
    token, head, value, naive_error, noise, *slope = (x[real] for x in fields)
    return Expected(
        token,
        head,
        value,
        naive_error,
        noise,
        slope[0] if slope else None,
        approximate,
        rounded_scores,
    )
