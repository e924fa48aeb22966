"""What it takes to give a mask or a paged cache to a library that knows only dense tensors."""

import torch
from torch import Tensor


def gather_pages(
    cache: Tensor, page_table: Tensor, keys: int, scale: float, dtype: torch.dtype
) -> Tensor:
    """Copies a cache [pages, heads, page_size, dim] to [batch, heads, keys, dim], in `dtype`."""
    if cache.dtype != dtype:
        cache = cache.to(dtype) * scale
    return cache.transpose(1, 2)[page_table].flatten(1, 2)[:, :keys].transpose(1, 2)


def reveal_blind_rows(mask: Tensor) -> tuple[Tensor, Tensor | None]:
    """A softmax over no keys is NaN, so a row that sees none is shown all of them.

    The second result marks those rows, if there are any, for their output to be set to zero.
    """
    blind = ~mask.any(dim=-1, keepdim=True)
    return (mask | blind, blind) if blind.any() else (mask, None)
