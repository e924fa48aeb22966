"""What servers do around their kernels."""

import torch
from torch import Tensor

FP8_QUERY = "takes Q already rounded to FP8, since vLLM fuses that into an earlier kernel"
LISTS_AS_SLOTS = "takes the lists as slots of the cache, which no time includes working out"


def chunks_as_requests(
    cu_seqlens_q: Tensor, kv_lens: Tensor, page_table: Tensor, page_size: int, chunk: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Makes each chunk that holds queries a request of its own, so that a causal kernel serves.

    It returns the first three arguments for those requests. A chunk is a whole number of pages.
    """
    pages = chunk // page_size
    padded_table = torch.nn.functional.pad(page_table, (0, pages))
    starts, lengths, tables = [0], [], []
    sizes = zip(cu_seqlens_q.diff().tolist(), kv_lens.tolist(), strict=True)
    for request, (queries, keys) in enumerate(sizes):
        first_query = keys - queries
        for first_key in range(max(first_query, 0) // chunk * chunk, max(keys, 1), chunk):
            stop = min(first_key + chunk, keys)
            starts.append(starts[-1] + (stop - max(first_key, first_query) if keys else queries))
            lengths.append(stop - first_key)
            tables.append(padded_table[request, first_key // page_size :][:pages])
    return kv_lens.new_tensor(starts), kv_lens.new_tensor(lengths), torch.stack(tables)


def as_token_pages(k: Tensor, v: Tensor, page_table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Views of the same cache with a page for each token, as SGLang mostly has it."""
    page_size = k.shape[1]
    places = torch.arange(page_size, dtype=page_table.dtype, device=page_table.device)
    slots = (page_table[:, :, None] * page_size + places).flatten(1)
    return k.flatten(0, 1)[:, None], v.flatten(0, 1)[:, None], slots


def listed_pages(
    indices: Tensor,
    block: int,
    cu_seqlens_q: Tensor,
    kv_lens: Tensor,
    page_table: Tensor,
    page_size: int,
    piece: int,
) -> tuple[Tensor, Tensor]:
    """Each query's top-k list as a page table of its own, and the number of keys that it sees.

    The table counts pieces of the cache of `piece` keys, which divides a page and a block.
    """
    request = torch.repeat_interleave(cu_seqlens_q.diff().long())
    tokens = torch.arange(len(request), device=indices.device)
    keys_so_far = ((kv_lens - cu_seqlens_q[1:])[request] + tokens + 1)[:, None]
    first_keys = torch.where(indices < 0, keys_so_far, indices * block)
    if block > 1:  # the query's own block is short, so it must come last
        first_keys = first_keys.sort().values
    pieces = torch.arange(0, block, piece, device=indices.device)
    first_keys = (first_keys[..., None] + pieces).flatten(1)
    keys_seen = (keys_so_far - first_keys).clamp(0, piece)
    pages = page_table[request[:, None], first_keys.where(keys_seen > 0, 0) // page_size]
    table = (pages * page_size + first_keys % page_size) // piece
    return table.where(keys_seen > 0, -1).int(), keys_seen.sum(1).int()


def descales(scale: float, requests: int, cache: Tensor) -> Tensor:
    """One scale as flash-attn takes it: for each request and KV head."""
    return torch.full([requests, cache.shape[-2]], scale, device=cache.device)
