"""flash-attn 2. It shares the `flash_attn` folder with version 4, so only its names prove it."""

from functools import partial

import flash_attn
import torch
from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

from attncore.backends import flash_family
from attncore.backends.base import AMPERE_ON, Layout, Prepared, Tensors, need_capability, refuse_if
from attncore.cases.case import Case


def version(device: torch.device) -> str:
    need_capability(device, *AMPERE_ON)
    return str(flash_attn.__version__)


def accept(case: Case, device: torch.device) -> Layout:
    flash_family.check_sizes(case)
    refuse_if(
        case.workload == "decode" and case.page_size % 256,
        f"flash-attn 2 needs pages that are a multiple of 256, not {case.page_size}",
    )
    order = "packed" if _uses_varlen(case) else "bshd"
    return Layout(order, fused=case.packed_qkv and case.group == 1)  # type: ignore[arg-type]


def prepare(case: Case, t: Tensors) -> Prepared:
    masking = flash_family.masking(case)
    if case.workload == "decode":
        paging = {"cache_seqlens": t.kv_lens, "block_table": t.page_table}
        return Prepared(partial(flash_attn_with_kvcache, t.q, t.k, t.v, **paging, **masking))
    if t.qkv is not None and _uses_varlen(case):
        packed = flash_attn.flash_attn_varlen_qkvpacked_func
        call = partial(packed, t.qkv, cu_seqlens=t.cu_seqlens_q, max_seqlen=max(case.q_lengths))
    elif t.qkv is not None:
        call = partial(flash_attn.flash_attn_qkvpacked_func, t.qkv)
    elif _uses_varlen(case):
        call = partial(flash_attn_varlen_func, t.q, t.k, t.v, **flash_family.ragged(case, t))
    else:
        call = partial(flash_attn_func, t.q, t.k, t.v)
    return Prepared(partial(call, dropout_p=case.dropout, **masking))


def _uses_varlen(case: Case) -> bool:
    return case.workload in ("varlen", "video")
