"""A kernel with a backward pass of its own, and versions with one fault in that pass alone."""

import math

import torch


class _Attention(torch.autograd.Function):
    """On [batch, heads, tokens, dim]. `fault` may change any named step of the backward pass."""

    @staticmethod
    def forward(ctx, q, k, v, seen, scale, dropout, fault):
        scores = (q.float() @ k.float().mT * scale).masked_fill(~seen, -math.inf)
        if dropout and "scores under dropout" in fault:
            scores = fault["scores under dropout"](scores)
        keep = fault.get("mask", _mask)(scores, dropout)
        out = ((scores.softmax(-1) * keep).to(q.dtype).float() @ v.float()).to(q.dtype)
        ctx.saved = (q, k, v, out.clone(), scores, keep, scale, dropout, fault)
        return out

    @staticmethod
    def backward(ctx, do):
        *tensors, scores, keep, scale, dropout, fault = ctx.saved
        q, k, v, out, do = (x.float() for x in (*tensors, do))
        dtype = tensors[0].dtype

        def step(name, x):
            return fault[name](x, dropout) if name in fault else x

        p, do = step("scores", scores).softmax(-1), step("do", do)
        if "pads keys" in fault:  # with zeros, whose weight is then multiplied by zero
            p = p + 0 * (-scores.logsumexp(-1, keepdim=True)).exp().to(dtype)

        def ds(gradient):
            dp = do @ v.mT * step(f"mask of {gradient}", keep)
            whole = (p * (dp - (do * out).sum(-1, keepdim=True))).to(dtype).float()
            return step(f"ds of {gradient}", whole)

        kept = step("p of dv", (p * keep).to(dtype).float())
        gradients = (ds("dq") @ k * scale, ds("dk").mT @ q * scale, kept.mT @ do)
        return *(x.to(dtype) for x in gradients), None, None, None, None


def _mask(like, dropout):
    return (torch.rand_like(like) >= dropout) / (1 - dropout)


def _kernel(**fault):
    fault = {name.replace("_", " "): change for name, change in fault.items()}

    def attention(q, k, v, *, causal, scale, dropout):
        seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
        seen = seen.tril(k.shape[2] - q.shape[2]) if causal else seen
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        return _Attention.apply(q, k, v, seen, scale, dropout, fault)

    attention.layout = "bhsd"
    return attention


def _without(axis, place):
    return lambda x, _: x.index_fill(axis, torch.tensor([place], device=x.device), 0)


honest = _kernel()
rounds_p_to_8_bits = _kernel(mask=lambda x, p: _mask(x, round(256 * p) / 256))

dq_drops_a_key = _kernel(ds_of_dq=_without(-1, 9003))
dk_drops_a_query = _kernel(ds_of_dk=_without(-2, 9003))
dv_drops_a_query = _kernel(p_of_dv=_without(-2, 9003))
backward_clamps_its_scores = _kernel(scores=lambda x, _: x.clamp(max=80))

backward_in_fp16 = _kernel(do=lambda x, _: x.half().float())
tail_unmasked_in_backward = _kernel(pads_keys=True)
dropout_forgets_the_scale = _kernel(scores_under_dropout=lambda x: 1.2 * x)
one_mask_for_all_heads = _kernel(mask=lambda x, p: _mask(x[:, :1], p))
one_mask_for_all_requests = _kernel(mask=lambda x, p: _mask(x[:1], p))
one_mask_for_all_tiles = _kernel(mask=lambda x, p: _mask(x[:, :, :64], p).repeat(1, 1, 2, 1))


def _mask_by(number):
    """`number(request, head, row)` says which of many masks a row draws."""

    def mask(like, p):
        places = (torch.arange(n, device=like.device) for n in like.shape[:3])
        chosen = number(*torch.meshgrid(*places, indexing="ij"))
        return _mask(like.new_empty(int(chosen.max()) + 1, like.shape[3]), p)[chosen]

    return _kernel(mask=mask)


head_3_repeats_head_0 = _mask_by(lambda b, h, row: (4 * b + h % 3) * 256 + row)
request_3_repeats_request_1 = _mask_by(lambda b, h, row: (4 * (b - 2 * (b == 3)) + h) * 256 + row)
requests_overlap_by_a_head = _mask_by(lambda b, h, row: (3 * b + h) * 256 + row)
rows_repeat_after_96 = _mask_by(lambda b, h, row: (4 * b + h) * 256 + row % 96)

_IN_DROPOUT = {
    "no_mask": lambda keep, p: torch.ones_like(keep),
    "new_mask": _mask,
    "no_scaling": lambda keep, p: keep * (1 - p),
}
for _name in ("dq", "dk"):
    globals()[f"{_name}_zero"] = _kernel(**{f"ds_of_{_name}": lambda x, p: x * (p == 0)})
    for _fault, _change in _IN_DROPOUT.items():
        globals()[f"{_name}_{_fault}"] = _kernel(**{f"mask_of_{_name}": _change})
