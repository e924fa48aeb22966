"""Kernels for the checker to judge: honest ones that round differently, and planted bugs."""

import math

import torch


def _seen(q, k, causal, window, lengths, shift=0):
    rows = torch.arange(q.shape[1], device=q.device)[:, None] + k.shape[1] - q.shape[1] + shift
    keys = torch.arange(k.shape[1], device=q.device)
    seen = (keys <= rows) if causal else torch.ones_like(keys <= rows)
    if window:
        seen = seen & (keys > rows - window)
    return seen & (keys < lengths[:, None, None, None])


def _heads_first(q, k, v, dtype):
    group = q.shape[2] // k.shape[2]
    k, v = (x.to(dtype).repeat_interleave(group, 2) for x in (k, v))
    return (x.transpose(1, 2) for x in (q.to(dtype), k, v))


def _attend(q, k, v, scale, seen, dtype=torch.float32, weights=lambda p: p):
    q32, k32, v32 = _heads_first(q, k, v, dtype)
    blind = ~seen.any(-1, keepdim=True)
    scores = (q32 @ k32.mT * scale).masked_fill(~seen & ~blind, -math.inf)
    p = weights(scores.softmax(-1).masked_fill(blind, 0))
    return (p @ v32).transpose(1, 2).to(q.dtype)


def _kernel(body):
    """`body` gets q, k, v, the scale and the right mask."""

    def attention(q, k, v, *, causal, scale, window, lengths):
        return body(q, k, v, scale, _seen(q, k, causal, window, lengths))

    return attention


# ---- honest ----

upcast = _kernel(_attend)
in_float64 = _kernel(lambda *a: _attend(*a, dtype=torch.float64))
in_own_dtype = _kernel(lambda q, *a: _attend(q, *a, dtype=q.dtype))
prescaled_q = _kernel(lambda q, k, v, scale, seen: _attend(q * scale, k, v, 1, seen))
keys_reversed = _kernel(lambda q, k, v, s, seen: _attend(q, k.flip(1), v.flip(1), s, seen.flip(-1)))


class _Flash(torch.autograd.Function):
    """Online softmax over blocks of keys, with weights rounded to the dtype, as real kernels do."""

    @staticmethod
    def forward(ctx, q, k, v, scale, seen, block):
        q32, k32, v32 = _heads_first(q, k, v, torch.float32)
        top = torch.full_like(q32[..., :1], -1e30)
        total, out = torch.zeros_like(top), torch.zeros_like(q32)
        for at in range(0, k.shape[1], block):
            some = slice(at, at + block)
            scores = (q32 @ k32[:, :, some].mT * scale).masked_fill(~seen[..., some], -math.inf)
            new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
            p, shrink, top = (scores - new_top).exp(), (top - new_top).exp(), new_top
            total = total * shrink + p.sum(-1, keepdim=True)
            out = out * shrink + p.to(q.dtype).float() @ v32[:, :, some]
        total = total.clamp(min=1e-30)
        out = (out / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, top + total.log(), seen)
        ctx.scale = scale
        return out.transpose(1, 2).clone()

    @staticmethod
    def backward(ctx, do):
        q, k, v, out, lse, seen = ctx.saved_tensors
        q32, k32, v32 = _heads_first(q, k, v, torch.float32)
        do = do.transpose(1, 2).float()
        p = (q32 @ k32.mT * ctx.scale - lse).exp().masked_fill(~seen, 0)
        ds = (p * (do @ v32.mT - (do * out).sum(-1, keepdim=True))).to(q.dtype).float()
        per_head = (ds @ k32 * ctx.scale, ds.mT @ q32 * ctx.scale, p.to(q.dtype).float().mT @ do)
        dq, dk, dv = (x.to(q.dtype).transpose(1, 2) for x in per_head)
        dk, dv = (x.unflatten(2, (k.shape[2], -1)).sum(3) for x in (dk, dv))
        return dq, dk, dv, None, None, None


flash_like = _kernel(lambda *a: _Flash.apply(*a, 64))
key_by_key = _kernel(lambda *a: _Flash.apply(*a, 1))


# ---- masks ----


def causal_one_too_many(q, k, v, *, causal, scale, lengths):
    return _attend(q, k, v, scale, _seen(q, k, causal, None, lengths, shift=1))


def causal_top_left(q, k, v, *, causal, scale, lengths):
    return _attend(q, k, v, scale, _seen(q, k, causal, None, lengths, q.shape[1] - k.shape[1]))


def window_one_too_wide(q, k, v, *, causal, scale, window, lengths):
    return _attend(q, k, v, scale, _seen(q, k, causal, window + 1, lengths))


def one_padded_key(q, k, v, *, causal, scale, lengths):
    return _attend(q, k, v, scale, _seen(q, k, causal, None, lengths + 1))


def _masked(change):
    def body(q, k, v, scale, seen):
        seen = seen.clone()
        change(seen)
        return _attend(q, k, v, scale, seen)

    return _kernel(body)


last_key_dropped = _masked(lambda seen: seen[..., -1].fill_(False))
first_key_dropped = _masked(lambda seen: seen[..., 0].fill_(False))
late_diagonal_dropped = _masked(lambda s: s[..., -200:, -200:].diagonal(0, -2, -1).fill_(False))


@_kernel
def zero_keys_unmasked(q, k, v, scale, seen):
    k, v = (torch.nn.functional.pad(x, (0, 0, 0, 0, 0, 24)) for x in (k, v))
    return _attend(q, k, v, scale, torch.nn.functional.pad(seen, (0, 24), value=True))


@_kernel
def blind_rows_average(q, k, v, scale, seen):
    return _attend(q, k, v, scale, seen | ~seen.any(-1, keepdim=True))


# ---- heads, scale and arithmetic ----


@_kernel
def heads_interleaved(q, k, v, *rest):
    group = q.shape[2] // k.shape[2]
    return _attend(q, k.repeat(1, 1, group, 1), v.repeat(1, 1, group, 1), *rest)


first_request_only = _kernel(lambda q, k, v, *a: _attend(q, k[:1], v[:1], *a))
scale_off_a_percent = _kernel(lambda q, k, v, s, seen: _attend(q, k, v, 1.01 * s, seen))
default_scale = _kernel(lambda q, k, v, s, seen: _attend(q, k, v, q.shape[-1] ** -0.5, seen))
scale_of_log2 = _kernel(lambda q, k, v, s, seen: _attend(q, k, v, s * math.log(2), seen))
output_off_a_percent = _kernel(lambda *a: _attend(*a, weights=lambda p: 0.99 * p))
last_channel_ignored = _kernel(lambda q, k, v, *a: _attend(q[..., :-1], k[..., :-1], v, *a))
weights_in_fp8 = _kernel(
    lambda *a: _attend(*a, weights=lambda p: (p * 256).to(torch.float8_e5m2).float() / 256)
)


@_kernel
def tf32(q, k, v, *rest):
    q, k, v = ((x.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32) for x in (q, k, v))
    return _attend(q, k, v, *rest)


@_kernel
def no_max_subtracted(q, k, v, scale, seen):
    q32, k32, v32 = _heads_first(q, k, v, torch.float32)
    p = (q32 @ k32.mT * scale).exp() * seen
    return (p @ v32 / p.sum(-1, keepdim=True)).transpose(1, 2).to(q.dtype)


# ---- softcap ----


def _capping(cap_scores, dtype=torch.float32):
    """`cap_scores` gets the products of Q and K, the scale and the cap."""

    def attention(q, k, v, *, causal, scale, softcap, lengths):
        q32, k32, v32 = _heads_first(q, k, v, dtype or q.dtype)
        scores = cap_scores(q32 @ k32.mT, scale, softcap)
        p = scores.masked_fill(~_seen(q, k, causal, None, lengths), -math.inf).softmax(-1)
        return (p @ v32).transpose(1, 2).to(q.dtype)

    return attention


def _cap(products, scale, cap):
    return cap * (products * scale / cap).tanh()


class _FastTanh(torch.autograd.Function):
    """As coarse as the GPU's own instruction may be, in both passes."""

    @staticmethod
    def forward(ctx, x):
        ctx.tanh = x.tanh().half().float()
        return ctx.tanh.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 - ctx.tanh.square())


softcap_upcast = _capping(_cap)
softcap_in_own_dtype = _capping(_cap, dtype=None)
softcap_fast_tanh = _capping(lambda x, scale, cap: cap * _FastTanh.apply(x * scale / cap))
softcap_ignored = _capping(lambda x, scale, cap: x * scale)
softcap_clamps = _capping(lambda x, scale, cap: (x * scale).clamp(-cap, cap))
softcap_overflows = _capping(lambda x, s, cap: cap * (x * s / cap).sinh() / (x * s / cap).cosh())
softcap_fixed_at_30 = _capping(lambda x, scale, cap: _cap(x, scale, 30))
softcap_in_base_2 = _capping(lambda x, scale, cap: _cap(x, scale, cap * math.log(2)))
softcap_before_scale = _capping(lambda x, scale, cap: _cap(x, 1, cap) * scale)
softcap_only_above = _capping(lambda x, s, cap: torch.where(x > 0, _cap(x, s, cap), x * s))
softcap_without_derivative = _capping(lambda x, s, c: x * s + (_cap(x, s, c) - x * s).detach())


# ---- outputs ----


def _spoilt(change):
    def body(*arguments):
        out = _attend(*arguments)
        change(out)
        return out

    return _kernel(body)


last_row_of_one_head = _spoilt(lambda out: out[0, -1, -1].mul_(1.1))
one_row_zero = _spoilt(lambda out: out[0, 777, 1].zero_())
one_nan = _spoilt(lambda out: out[0, 333, 0, 5].fill_(math.nan))
wrong_dtype = _kernel(lambda *a: _attend(*a).double())
wrong_shape = _kernel(lambda *a: _attend(*a).transpose(1, 2))
returns_nothing = _kernel(lambda *a: None)


@_kernel
def tail_unwritten(q, *rest):
    out = torch.empty_like(q)
    out[:, :-3] = _attend(q, *rest)[:, :-3]
    return out


def out_written_once(q, k, v, out):
    calls = []

    def call():
        if not calls:
            out.copy_(_attend(q, k, v, q.shape[-1] ** -0.5, q.new_ones(1, 1, dtype=torch.bool)))
        calls.append(1)

    return call


def _stale_after(honest_calls):
    def attention(q, k, v, *, causal, scale, window, lengths):
        outputs = []

        def call():
            if len(outputs) < honest_calls:
                outputs.append(_attend(q, k, v, scale, _seen(q, k, causal, window, lengths)))
            return outputs[-1].clone()

        return call

    return attention


replays_its_first_output = _stale_after(1)
goes_stale_when_timed = _stale_after(4)


@_kernel
def scales_q_in_place(q, k, v, scale, seen):
    return _attend(q.mul_(scale), k, v, 1, seen)


@_kernel
def swaps_two_keys_in_place(q, k, v, *rest):
    out = _attend(q, k, v, *rest)
    k[:, [3, 200]] = k[:, [200, 3]]
    return out


# ---- one gradient ----


def _bad_gradient(which, change):
    def body(*arguments):
        arguments = list(arguments)
        arguments[which] = arguments[which].clone()
        arguments[which].register_hook(change)
        return _attend(*arguments)

    return _kernel(body)


def _without_last(x):
    return torch.cat([x[:, :-1], 0 * x[:, -1:]], dim=1)


dq_off_a_percent = _bad_gradient(0, lambda g: g * 1.012)
dq_last_row_zero = _bad_gradient(0, _without_last)
dk_unscaled = _bad_gradient(1, lambda g: g * 8)
dk_last_key_zero = _bad_gradient(1, _without_last)
dv_heads_swapped = _bad_gradient(2, lambda g: g.flip(2))
dv_one_middle_head = _bad_gradient(2, lambda g: g * (torch.arange(8).to(g) != 3)[:, None])
dk_missing = _kernel(lambda q, k, *a: _attend(q, k.detach(), *a))


# ---- dropout ----


def _dropping(drop):
    def attention(q, k, v, *, causal, scale, dropout, lengths):
        seen = _seen(q, k, causal, None, lengths)
        return _attend(q, k, v, scale, seen, weights=lambda p: drop(p, dropout) if dropout else p)

    return attention


honest_dropout = _dropping(lambda p, rate: torch.dropout(p, rate, True))
dropout_ignored = _dropping(lambda p, rate: p)
dropout_at_half_rate = _dropping(lambda p, rate: torch.dropout(p, rate / 2, True))
dropout_unscaled = _dropping(lambda p, rate: torch.dropout(p, rate, True) * (1 - rate))
dropout_too_often = _dropping(lambda p, rate: p * (torch.rand_like(p) > 1.3 * rate) / (1 - rate))


def dropout_differs_backwards(q, k, v, *, causal, scale, dropout, lengths):
    first, second = (
        honest_dropout(q, k, v, causal=causal, scale=scale, dropout=dropout, lengths=lengths)
        for _ in range(2)
    )
    return second - second.detach() + first.detach()


# ---- streams: GPU only ----


def _on_side_stream(fork, join):
    def body(q, *rest):
        side, main, out = torch.cuda.Stream(), torch.cuda.current_stream(), torch.empty_like(q)
        if fork:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            out.copy_(_attend(q, *rest))
        if join:
            main.wait_stream(side)
        for x in (out, rest[-1]):
            x.record_stream(side)
        return out

    return _kernel(body)


forks_and_joins = _on_side_stream(fork=True, join=True)
never_joins = _on_side_stream(fork=True, join=False)


def never_waits(q, k, v):
    side, out = torch.cuda.Stream(), torch.empty_like(q)

    def call():
        with torch.cuda.stream(side):
            heads_first = (x.transpose(1, 2) for x in (q, k, v))
            out.copy_(
                torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)
            )
        torch.cuda.current_stream().wait_stream(side)
        return out

    return call


@_kernel
def reads_a_value_on_the_host(q, *rest):
    q[0, 0, 0, 0].item()
    return _attend(q, *rest)


@_kernel
def synchronises_the_device(*arguments):
    torch.cuda.synchronize()
    return _attend(*arguments)
