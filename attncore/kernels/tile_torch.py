"""What the sliding tile kernels compute, in plain torch. It holds one head's scores at once."""

from collections.abc import Sequence

import torch
from torch import Tensor


def sliding_tile_reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    canvas: Sequence[int],
    tile: Sequence[int],
    window: Sequence[int] | Sequence[Sequence[int]],
    text_len: int | None = None,
    scale: float | None = None,
) -> Tensor:
    """`sliding_tile_attention` in float64."""
    heads, group = q.shape[2], q.shape[2] // k.shape[2]
    axes = [torch.arange(size) // step for size, step in zip(canvas, tile, strict=True)]
    # Each token's tile as (t, h, w). Sorting these puts the tokens tile by tile.
    tiles = torch.tensor(sorted(torch.cartesian_prod(*axes).tolist()), device=q.device)
    grid, tokens = tiles[-1] + 1, len(tiles)
    valid = q.shape[1] if text_len is None else tokens + text_len

    out = torch.zeros_like(q, dtype=torch.float64)
    for head, size in enumerate(torch.tensor(window, device=q.device).expand(heads, 3)):
        extent = torch.minimum(size // 2 * 2 + 1, grid)
        first = torch.minimum((tiles - size // 2).clamp(min=0), grid - extent)[:, None]
        seen = torch.ones(valid, valid, dtype=torch.bool, device=q.device)
        seen[:tokens, :tokens] = ((first <= tiles) & (tiles < first + extent)).all(-1)
        key, value = (x[:, :valid, head // group].double() for x in (k, v))
        scores = q[:, :valid, head].double() @ key.mT * (scale or q.shape[3] ** -0.5)
        out[:, :valid, head] = scores.masked_fill(~seen, -torch.inf).softmax(-1) @ value
    return out
