"""SGLang's Triton decode kernel, driven as its server drives it."""

from importlib import metadata

import torch
from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
from sglang.kernels.ops.attention.metadata import get_num_kv_splits_triton
from torch import Tensor

from attncore.backends.base import Layout, Prepared, Tensors, need_program
from attncore.cases.case import Case

_SERVER_MAX_SPLITS = 8


def version(device: torch.device) -> str:
    need_program("a C compiler", "gcc", "clang")
    return metadata.version("sglang")


def accept(case: Case, device: torch.device, splits: int | None = None) -> Layout:
    return Layout("bshd")


def prepare(case: Case, t: Tensors, splits: int | None = None) -> Prepared:
    device, most = t.q.device, splits or _SERVER_MAX_SPLITS
    gpu = torch.cuda.get_device_properties(device)
    lengths, slots = _visible_slots(case, t)
    starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    per_request = torch.full_like(lengths, most)
    if splits is None:
        get_num_kv_splits_triton[(1,)](
            per_request,
            lengths.clamp(min=1),
            case.batch,
            1,
            case.heads_q,
            case.heads_kv,
            most,
            gpu.multi_processor_count,
            MAX_NUM_SEQ=max(256, 1 << (case.batch - 1).bit_length()),
        )
    partial_out = torch.empty(case.batch, case.heads_q, most, case.head_dim, device=device)
    partial_lse = torch.empty(case.batch, case.heads_q, most, device=device)
    q, k, v = t.q[:, 0], t.k.flatten(0, 1), t.v.flatten(0, 1)

    def call() -> Tensor:
        out = torch.empty_like(q)
        decode_attention_fwd(
            q,
            k,
            v,
            out,
            kv_indptr=starts,
            kv_indices=slots,
            attn_logits=partial_out,
            attn_lse=partial_lse,
            num_kv_splits=per_request,
            max_kv_splits=most,
            sm_scale=case.scale,
            k_scale=1.0,
            v_scale=1.0,
            use_pdl=gpu.major >= 9,
        )
        return out[:, None]

    return Prepared(
        call, f"up to {int(per_request.max())} KV splits; int64 slots, as its server has"
    )


def _visible_slots(case: Case, t: Tensors) -> tuple[Tensor, Tensor]:
    """SGLang takes a cache slot for each token, whatever the page size; a window lists fewer."""
    position = torch.arange(case.kv_len, device=t.q.device)
    slots = t.page_table[:, position // case.page_size] * case.page_size + position % case.page_size
    behind = t.kv_lens[:, None] - position
    seen = (behind > 0) & (behind <= (case.window or case.kv_len))
    return seen.sum(1).int(), slots[seen].long()
