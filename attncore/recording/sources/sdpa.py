"""PyTorch's scaled_dot_product_attention, intercepted in the dispatcher.

There it is seen however it was imported, in every thread, and after autocast. The Python function
stays what it was, which matters to tensor subclasses and compilers that look for it.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from attncore.recording.masks import read_mask, unmasked
from attncore.recording.reading import Reading, describe
from attncore.recording.recorder import Recorder

# Inference mode skips the autograd keys.
_DISPATCH_KEYS = ("AutogradCPU", "AutogradCUDA", "CPU", "CUDA")


def intercept(recorder: Recorder) -> None:
    operator = torch.ops.aten.scaled_dot_product_attention.default
    read = partial(_read, recorder, set())

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return recorder.observe("sdpa", operator.decompose, read, args, kwargs)

    library = torch.library.Library("aten", "IMPL")
    recorder.patches.callback(operator._dispatch_cache.clear)
    recorder.patches.callback(library._destroy)
    for key in _DISPATCH_KEYS:
        library.impl(operator, _disable_dynamo(kernel), key)
    operator._dispatch_cache.clear()  # the compiler's own record of which kernel to call


def _read(
    recorder: Recorder,
    tested_for_copies: set[tuple[int, int]],  # the KV heads and their size
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Reading:
    q, k, v, mask = _with_four_dims(query, key, value, attn_mask)
    sizes = (q.shape[0], q.shape[2], k.shape[2])
    if mask is None:
        pattern = unmasked(sizes, is_causal)
    else:
        pattern = recorder.read_once(
            attn_mask, lambda: read_mask(mask, sizes, is_causal), key=(sizes, is_causal)
        )
    if (shape := (k.shape[1], k.shape[3])) not in tested_for_copies:
        tested_for_copies.add(shape)
        _note_copied_heads(k, v, recorder.findings.notes)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return describe(q, k, v, pattern, scale=scale, dropout=dropout_p)


def _note_copied_heads(k: Tensor, v: Tensor, notes: set[str]) -> None:
    sample = torch.cat([k[0, :, :8], v[0, :, :8]], dim=-1).flatten(1).cpu()
    heads, distinct = len(sample), 1 + int((sample[1:] != sample[:-1]).any(dim=1).sum())
    is_constant = bool((sample == sample[0, 0]).all())  # as in a warm-up on zeros
    if distinct < heads and heads % distinct == 0 and not is_constant:
        notes.add(
            f"SDPA was given {heads} KV heads that are copies of {distinct}. The suite has them as "
            f"given; a kernel for grouped-query attention needs only the {distinct}."
        )


def _with_four_dims(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """SDPA takes any leading dimensions, and broadcasts them."""
    if q.ndim == k.ndim == v.ndim == 4 and len(q) == len(k):
        return q, k, v, mask
    dims = max(q.ndim, k.ndim)
    has_heads = dims > 3 or (dims == 3 and q.shape[0] != k.shape[0])
    kept = 3 if has_heads else 2
    leading = torch.broadcast_shapes(q.shape[:-kept], k.shape[:-kept])

    def flat(x: Tensor) -> Tensor:
        last = (1, 1, 1, *x.shape)[-kept:]
        return x.expand(*leading, *last).reshape(-1, *(1, *last)[-3:])

    return flat(q), flat(k), flat(v), None if mask is None else flat(mask)
