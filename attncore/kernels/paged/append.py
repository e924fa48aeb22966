"""Writes a decode's new keys and values to the cache, while `attend` finds its work."""

import triton
import triton.language as tl

from attncore.kernels.paged import chain
from attncore.kernels.paged.schedule import UNSPECIALISED


@triton.jit(do_not_specialize=UNSPECIALISED)
def append(
    k_ptr: tl.tensor, v_ptr: tl.tensor, new_k_ptr: tl.tensor, new_v_ptr: tl.tensor,
    places_ptr: tl.tensor, k_page: tl.tensor, k_slot: tl.tensor, k_head: tl.tensor,
    v_page: tl.tensor, v_slot: tl.tensor, v_head: tl.tensor,
    new_k_token: tl.tensor, new_k_head: tl.tensor, new_v_token: tl.tensor, new_v_head: tl.tensor,
    DIM: tl.constexpr, PAGE: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one request and KV head."""
    chain.begin(True, CHAINED)
    request, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    channel = tl.arange(0, DIM)
    k = tl.load(new_k_ptr + request * new_k_token + head * new_k_head + channel)
    v = tl.load(new_v_ptr + request * new_v_token + head * new_v_head + channel)
    place = tl.load(places_ptr + request)
    page, slot = place // PAGE, place % PAGE
    tl.store(k_ptr + page * k_page + slot * k_slot + head * k_head + channel, k, place >= 0)
    tl.store(v_ptr + page * v_page + slot * v_slot + head * v_head + channel, v, place >= 0)
