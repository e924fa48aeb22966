"""Standard attention: every score is stored, in the case's dtype."""

import torch
from einops import einsum, rearrange
from torch import Tensor

from attncore.backends.base import Layout, Prepared, Tensors
from attncore.backends.masks import explicit_mask, unpaged
from attncore.cases.case import ITEM_BYTES, Case


def version(device: torch.device) -> str:
    return str(torch.__version__)


def accept(case: Case, device: torch.device) -> Layout:
    scores = case.batch * case.heads_q * case.seq_len * case.kv_len * ITEM_BYTES[case.dtype]
    return Layout("bhsd", scratch_bytes=scores * (3 if case.backward else 2))


def prepare(case: Case, t: Tensors) -> Prepared:
    hidden, blind = None, None
    if case.causal or case.window or case.padded or case.sparse:
        seen, blind = explicit_mask(case, case.kv_len, t.q.device)
        hidden = ~seen[:, :, None]

    def call() -> Tensor:
        k, v = unpaged(case, t)
        q = rearrange(t.q, "b (h g) s d -> b h g s d", g=case.group)
        scores = einsum(q, k, "b h g s d, b h t d -> b h g s t") * case.scale
        if hidden is not None:
            scores = scores.masked_fill(hidden, -torch.inf)
        weights = torch.nn.functional.dropout(scores.softmax(-1), case.dropout)
        out = einsum(weights, v, "b h g s t, b h t d -> b h g s d").flatten(1, 2)
        return out if blind is None else out.masked_fill(blind, 0)

    return Prepared(call, "gathers the pages on every call" if case.workload == "decode" else "")
