"""PyTorch's scaled_dot_product_attention: left to choose, or pinned so that it cannot fall back."""

import re
import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from attncore.backends.base import Layout, Prepared, Tensors, Unsupported, refuse_if
from attncore.backends.masks import explicit_mask, unpaged
from attncore.cases.case import Case

_PINS = {
    "math": SDPBackend.MATH,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}
_MAX_VIDEO_MASK_TOKENS = 16_384
_REFUSALS = ("No available kernel", "No viable backend", "No execution plans")
_NOT_REASONS = ("not used because", "runtime disabled")


def version(device: torch.device) -> str:
    return str(torch.__version__)


def accept(case: Case, device: torch.device, pin: str | None = None) -> Layout:
    refuse_if(
        case.sparse and case.seq_len > _MAX_VIDEO_MASK_TOKENS,
        f"SDPA is dense: beyond {_MAX_VIDEO_MASK_TOKENS:,} tokens it runs only the full window",
    )
    fp32_scores = 4 * case.batch * case.heads_q * case.seq_len * case.kv_len
    scratch = 2 * fp32_scores if pin == "math" else 0
    return Layout("bhsd", trim=not case.sparse, scratch_bytes=scratch)


def prepare(case: Case, t: Tensors, pin: str | None = None) -> Prepared:
    mask, blind, notes = _mask(case, t, pin)
    if case.workload == "decode":
        notes.append("gathers the pages on every call")

    def call(expand: bool) -> Tensor:
        k, v = unpaged(case, t)
        if expand:
            k, v = k.repeat_interleave(case.group, 1), v.repeat_interleave(case.group, 1)
        out = scaled_dot_product_attention(
            t.q,
            k,
            v,
            attn_mask=mask,
            dropout_p=case.dropout,
            is_causal=case.causal and mask is None,
            enable_gqa=case.group > 1 and not expand,
        )
        return out if blind is None else out.masked_fill(blind, 0)

    pinned: Any = partial(sdpa_kernel, _PINS[pin]) if pin else nullcontext
    for expand in (False, True) if case.group > 1 else (False,):
        # SDPA says whether it takes a case only when called, and says why not in warnings.
        with pinned(), warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                call(expand)
            except RuntimeError as error:
                if not any(refusal in str(error) for refusal in _REFUSALS):
                    raise
                reason = _reason([str(warning.message) for warning in said], str(error))
                continue
        notes += ["expands the KV heads on every call"] * expand
        return Prepared(partial(call, expand), "; ".join(notes), pinned)
    raise Unsupported(reason)


def _mask(
    case: Case, t: Tensors, pin: str | None
) -> tuple[Tensor | None, Tensor | None, list[str]]:
    ragged = case.padded and case.workload != "video"  # the layout trims a video's padding
    shifted = case.causal and case.seq_len != case.kv_len  # is_causal would align it top-left
    if not (ragged or case.window or case.sparse):
        if not shifted:
            return None, None, []
        if t.q.is_cuda and pin in ("flash", "efficient", None) and case.seq_len < case.kv_len:
            from torch.nn.attention.bias import causal_lower_right  # imports the compiler: slow

            return causal_lower_right(case.seq_len, case.kv_len), None, []
    seen, blind = explicit_mask(case, case.kv_len, t.q.device)
    bias = torch.zeros_like(seen, dtype=t.q.dtype).masked_fill_(~seen, -torch.inf)
    return bias, blind, ["given an explicit mask"]


def _reason(said: list[str], error: str) -> str:
    reasons = [
        re.sub(r"\s*\(Triggered internally.*", "", text, flags=re.S).strip()
        for text in said
        if not any(phrase in text for phrase in _NOT_REASONS)
    ]
    return f"SDPA refuses: {reasons[0] if reasons else error.splitlines()[0]}"
