"""PyTorch's scaled_dot_product_attention: free to choose any of its kernels, or pinned to one."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from attncore.backends.libraries.dense import gather_pages, reveal_blind_rows
from attncore.backends.libraries.prepared import Prepared


def version() -> str:
    return str(torch.__version__)


def prepare_dense(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool,
    scale: float,
    dropout: float,
    deterministic: bool,
    pin: str | None,
) -> Prepared:
    return _prepare(
        q,
        lambda: (k, v),
        _context(pin, deterministic),
        is_causal=causal,
        scale=scale,
        dropout_p=dropout,
    )


def prepare_bottom_right(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float,
    dropout: float,
    deterministic: bool,
    pin: str | None,
) -> Prepared:
    """With fewer queries than keys, `is_causal` would align the mask top-left."""
    from torch.nn.attention.bias import causal_lower_right  # slow, since it imports the compiler

    bias = causal_lower_right(q.shape[2], k.shape[2])
    return _prepare(
        q,
        lambda: (k, v),
        _context(pin, deterministic),
        attn_mask=bias,
        scale=scale,
        dropout_p=dropout,
    )


def prepare_masked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Tensor | None,
    bias: Tensor | None,
    page_table: Tensor | None,
    kv_len: int,
    k_scale: float,
    v_scale: float,
    scale: float,
    dropout: float,
    deterministic: bool,
    pin: str | None,
) -> Prepared:
    def keys_and_values() -> tuple[Tensor, Tensor]:
        if page_table is None:
            return k, v
        keys = gather_pages(k, page_table, kv_len, k_scale, q.dtype)
        return keys, gather_pages(v, page_table, kv_len, v_scale, q.dtype)

    context = _context(pin, deterministic)
    if mask is None and bias is None:
        return _prepare(q, keys_and_values, context, scale=scale)
    blind = None
    if mask is not None:
        seen, blind = reveal_blind_rows(mask)
        bias = torch.where(seen, q.new_zeros(()) if bias is None else bias, -torch.inf)
    plain = _prepare(q, keys_and_values, context, attn_mask=bias, scale=scale, dropout_p=dropout)
    note = "; ".join(filter(None, ("given an explicit mask", plain.note)))
    if blind is None:
        return replace(plain, note=note)
    return replace(plain, note=note, call=lambda: plain.call().masked_fill(blind, 0))


def _prepare(
    q: Tensor,
    keys_and_values: Callable[[], tuple[Tensor, Tensor]],
    context: Callable[[], Any],
    **options: Any,
) -> Prepared:
    group = q.shape[1] // keys_and_values()[0].shape[1]

    def grouped() -> Tensor:
        return scaled_dot_product_attention(q, *keys_and_values(), enable_gqa=group > 1, **options)

    def expanded() -> Tensor:
        k, v = (x.repeat_interleave(group, 1) for x in keys_and_values())
        return scaled_dot_product_attention(q, k, v, **options)

    if group > 1:  # only a call shows whether the pinned kernel takes grouped heads
        try:
            with context(), warnings.catch_warnings(action="ignore"):
                grouped()
        except RuntimeError as error:
            if not _is_refusal(error):
                raise
            note = "expands the KV heads on every call"
            return Prepared(expanded, note, {"expands_kv_heads": True}, context)
    return Prepared(grouped, context=context)


def _context(pin: str | None, deterministic: bool) -> Callable[[], Any]:
    @contextmanager
    def context() -> Iterator[None]:
        with ExitStack() as stack:
            if pin:
                stack.enter_context(sdpa_kernel(getattr(SDPBackend, pin)))
            if deterministic:  # this is the flag of torch.use_deterministic_algorithms
                stack.callback(torch.set_deterministic_debug_mode, "default")
                torch.set_deterministic_debug_mode("error")
            yield

    return context


def _is_refusal(error: RuntimeError) -> bool:
    phrases = ("No available kernel", "No viable backend", "No execution plans")
    return any(phrase in str(error) for phrase in phrases)


@contextmanager
def refusals() -> Iterator[None]:
    """SDPA says whether it takes a case only when called, and says why not in warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            yield
        except RuntimeError as error:
            if not _is_refusal(error):
                raise
            said = [re.sub(r"(?s)\s*\(Triggered internally.*", "", str(w.message)) for w in caught]
            headings = "not used because|runtime disabled"
            reasons = [text for text in said if not re.search(headings, text)]
            reason = reasons[0].strip() if reasons else str(error).splitlines()[0]
            raise NotImplementedError(f"SDPA refuses: {reason}") from None
