"""Reading a mask tensor on its own device, so that only a few numbers for each query leave it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_mask

from attncore.recording.call import Batch
from attncore.recording.patterns import BIAS, BY_HEAD, OTHER_MASK, Pattern, Rows, recognise

_HIDDEN_BELOW = -9000  # older models hide a key by adding -10,000
_ELEMENTS_AT_ONCE = 2**24


def read_mask(mask: Tensor, sizes: tuple[int, int, int], top_left_causal: bool = False) -> Pattern:
    """`mask` is boolean or additive, and broadcasts to [requests, heads, queries, keys]."""
    _, queries, keys = sizes
    mask = mask[(None,) * (4 - mask.ndim)][..., :keys]
    for dim in range(3):  # what was only expanded is read once
        mask = mask.narrow(dim, 0, 1) if mask.stride(dim) == 0 else mask
    mask = mask.expand(-1, -1, queries if top_left_causal else -1, keys)
    has_bias = torch.zeros((), dtype=torch.bool, device=mask.device)

    def visible(start: int, stop: int) -> Tensor:
        nonlocal has_bias
        seen = part = mask[:, :, start:stop]
        if part.is_floating_point():
            seen = part > _HIDDEN_BELOW
            has_bias = has_bias | (seen & (part != 0)).any()
        return seen.tril(start) if top_left_causal else seen

    pattern = _pattern(visible, mask.shape[2], mask[:, :, 0].numel(), sizes)
    return pattern.remarking(BIAS) if has_bias else pattern


def read_block_mask(mask: BlockMask, sizes: tuple[int, int, int]) -> Pattern:
    """FlexAttention's mask. It computes the listed blocks, and asks its function about some."""
    (requests, queries, keys), device = sizes, mask.kv_indices.device
    listed, heads = mask.to_dense().bool(), mask.kv_indices.shape[1]
    whole = torch.zeros_like(listed)
    if mask.full_kv_num_blocks is not None and mask.full_kv_indices is not None:
        whole = (
            BlockMask.from_kv_blocks(mask.full_kv_num_blocks, mask.full_kv_indices)
            .to_dense()
            .bool()
        )
    column = torch.arange(keys, device=device) // mask.BLOCK_SIZE[1]

    def visible(start: int, stop: int) -> Tensor:
        def shifted(request: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return mask.mask_mod(request, head, query + start, key)

        row = torch.arange(start, stop, device=device)[:, None] // mask.BLOCK_SIZE[0]
        allowed = create_mask(shifted, requests, heads, stop - start, keys, device)
        return whole[:, :, row, column] | (listed[:, :, row, column] & allowed)

    return _pattern(visible, queries, requests * heads * keys, sizes)


def unmasked(sizes: tuple[int, int, int], top_left_causal: bool) -> Pattern:
    """SDPA's `is_causal` lines the first query up with the first key, and a suite the last."""
    requests, queries, keys = sizes
    if top_left_causal and queries > keys:
        remark = "were causal with more queries than keys. The suite has no mask there"
        return Pattern(Batch.dense(*sizes), remarks=(remark, OTHER_MASK))
    seen = queries if top_left_causal else keys
    return Pattern(Batch.dense(requests, queries, seen), top_left_causal)


def _pattern(
    visible: Callable[[int, int], Tensor], rows: int, row_size: int, sizes: tuple[int, int, int]
) -> Pattern:
    """`visible(start, stop)` gives those rows, as [requests or 1, heads or 1, rows, keys]."""
    requests, queries, keys = sizes
    spans, columns, differs_by_head = [], [], []
    step = max(_ELEMENTS_AT_ONCE // row_size, 1)
    for start in range(0, rows, step):
        by_head = visible(start, min(start + step, rows))
        seen = by_head.any(dim=1)
        if by_head.shape[1] > 1:
            differs_by_head.append((seen != by_head.all(dim=1)).any())
        ones = seen.to(torch.uint8)  # argmax gives the first of equal values
        first, last = ones.argmax(dim=-1), keys - 1 - ones.flip(-1).argmax(dim=-1)
        spans.append(torch.stack([first, last, ones.sum(dim=-1, dtype=torch.int32).long()]))
        columns.append(seen.any(dim=1))
    table = np.broadcast_to(torch.cat(spans, dim=-1).cpu().numpy(), (3, requests, queries))
    valid_keys = torch.stack(columns).any(dim=0).cpu().numpy()
    valid_keys = np.broadcast_to(valid_keys, (requests, keys))
    pattern = recognise(Rows(table[0], table[1], table[2], valid_keys))
    return pattern.remarking(BY_HEAD) if any(differs_by_head) else pattern
