"""Honest kernels for top-k lists and for a user's functions, and versions with one fault each."""

import torch


def _attend(q, k, v, scale, seen, modify=lambda scores: scores):
    """One request: Q is [queries, heads, dim], and `seen` broadcasts to [heads, queries, keys]."""
    k, v = (x.float().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = modify(torch.einsum("qhd,khd->hqk", q.float(), k) * scale)
    weights = scores.masked_fill(~seen, -1e30).softmax(-1) * seen
    return torch.einsum("hqk,khd->qhd", weights, v).to(q.dtype)


def top_k_kernel(change_lists=lambda lists: lists, causal_in_block=True):
    def attention(q, k, v, *, indices, top_k_block, page_table, kv_lens, cu_seqlens_q=None, scale):
        sizes = [1] * len(q) if cu_seqlens_q is None else cu_seqlens_q.diff().tolist()
        tokens, lists = q.flatten(0, -3).split(sizes), change_lists(indices).split(sizes)
        outputs = []
        for own_q, own, pages, keys in zip(tokens, lists, page_table, kv_lens, strict=True):
            key = torch.arange(keys, device=q.device)
            seen = own.new_zeros(len(own), int(keys) + 2, dtype=bool)
            seen = seen.scatter_(1, own.long() + 1, True)[:, key // top_k_block + 1]
            if causal_in_block:
                seen &= key <= torch.arange(keys - len(own), keys, device=q.device)[:, None]
            own_k, own_v = (x[pages].flatten(0, 1)[:keys] for x in (k, v))
            outputs.append(_attend(own_q, own_k, own_v, scale, seen))
        return torch.cat(outputs).view(*q.shape[:-1], -1)

    return attention


def _without_entry(lists, slot):
    return lists.index_fill(1, torch.tensor([slot], device=lists.device), -1)


top_k = top_k_kernel()
drops_one_entry = top_k_kernel(lambda lists: _without_entry(lists, lists.shape[1] // 3))
reads_padding_as_a_key = top_k_kernel(
    lambda lists: lists.where(lists >= 0, lists.amax(1, True) + 1), False
)
shares_the_first_list = top_k_kernel(lambda lists: lists[:1].expand_as(lists))
not_causal_in_its_block = top_k_kernel(causal_in_block=False)
sorts_the_lists_in_place = top_k_kernel(lambda lists: lists.copy_(lists.sort().values))


def function_kernel(mask_fault=None, score_fault=None):
    """A fault takes the function, and returns another. The functions must broadcast."""

    def attention(q, k, v, *, causal, scale, mask_mod, score_mod):
        mask_mod = mask_fault(mask_mod) if mask_fault else mask_mod
        score_mod = score_fault(score_mod) if score_fault else score_mod
        head = torch.arange(q.shape[2], device=q.device)[:, None, None]
        row, key = (torch.arange(x.shape[1], device=q.device) for x in (q, k))
        outputs = []
        for request in torch.arange(len(q), device=q.device):
            place = (request, head, row[:, None], key)
            seen = (key <= row[:, None] + len(key) - len(row)) | (not causal)
            seen = seen & mask_mod(*place) if mask_mod else seen

            def modify(scores, place=place):
                return score_mod(scores, *place) if score_mod else scores

            outputs.append(_attend(q[request], k[request], v[request], scale, seen, modify))
        return torch.stack(outputs)

    return attention


with_functions = function_kernel()
hides_one_pair = function_kernel(
    lambda f: lambda b, h, q, k: f(b, h, q, k) & ((q != 601) | (k != 500))
)
masks_as_head_0 = function_kernel(lambda f: lambda b, h, q, k: f(b, 0 * h, q, k))
masks_as_request_0 = function_kernel(lambda f: lambda b, h, q, k: f(0 * b, h, q, k))
biases_as_the_kv_head = function_kernel(
    None, lambda f: lambda s, b, h, q, k: f(s, b, h // 2 * 2, q, k)
)
biases_one_key_late = function_kernel(None, lambda f: lambda s, b, h, q, k: f(s, b, h, q, k + 1))
forgets_the_derivative = function_kernel(
    None, lambda f: lambda s, *at: s + (f(s, *at) - s).detach()
)


def with_a_scaled_q(q, k, v, *, causal, scale, score_mod):
    """It is honest, but its rounding moves some scores across a kink of the function."""
    return with_functions(
        q * scale, k, v, causal=causal, scale=1, mask_mod=None, score_mod=score_mod
    )


def fused_alibi(q, k, v, *, causal, scale, score_mod):
    """As a Triton kernel would, it has its own copy of the function that it is checked against."""

    def alibi(scores, b, h, q, k):
        return scores - 2 ** (-(h + 1) / 4) * (q - k).abs()

    return with_functions(q, k, v, causal=causal, scale=scale, mask_mod=None, score_mod=alibi)
