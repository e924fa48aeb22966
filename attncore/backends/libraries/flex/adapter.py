"""Compiled FlexAttention."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch._dynamo
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention


def version() -> str:
    return str(torch.__version__)


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    block_mask: BlockMask | None,
    scale: float,
    softcap: float | None,
    score_mod: Callable[..., Tensor] | None,
    sinks: Tensor | None,
    autotune: bool = False,
    backend: str = "triton",
    lse: bool = False,
) -> Callable[[], Any]:
    grouped = q.shape[1] > k.shape[1]
    options: dict[str, Any] = {"block_mask": block_mask, "scale": scale, "enable_gqa": grouped}
    if softcap:
        then = score_mod or (lambda score, b, h, q, k: score)
        options["score_mod"] = lambda score, b, h, q, k: then(
            softcap * torch.tanh(score / softcap), b, h, q, k
        )
    elif score_mod:
        options["score_mod"] = score_mod
    if backend == "flash":
        try:
            importlib.import_module("flash_attn.cute")
        except ImportError as error:
            raise NotImplementedError(f"its flash backend needs flash-attn 4: {error}") from None
        options["kernel_options"] = {"BACKEND": "FLASH"}
    mode = "max-autotune-no-cudagraphs" if autotune else None
    if lse and not q.is_cuda:
        raise NotImplementedError("FlexAttention gives no log-sum-exp on a CPU")
    if lse:
        return partial(_compiled(_with_lse, mode), q, k, v, sinks, **options)
    if sinks is None:
        return partial(_compiled(flex_attention, mode), q, k, v, **options)
    return partial(_compiled(_with_sinks, mode), q, k, v, sinks, **options)


def _with_sinks(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor, **options: Any) -> Any:
    return _with_lse(q, k, v, sinks, **options)[0]


def _with_lse(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, **options: Any) -> Any:
    """A sink takes its share of each row's weight, which the row's log-sum-exp gives."""
    out, extras = flex_attention(q, k, v, return_aux=AuxRequest(lse=True), **options)
    assert extras.lse is not None
    if sinks is None:
        return out, extras.lse
    keys_share = torch.sigmoid(extras.lse - sinks[:, None])
    return (out * keys_share[..., None]).to(q.dtype), extras.lse.logaddexp(sinks[:, None])


@cache
def _compiled(function: Callable[..., Any], mode: str | None) -> Callable[..., Any]:
    # Past its recompile limit, a compiled function silently runs unfused; fullgraph makes it raise.
    torch._dynamo.config.recompile_limit = 1_000_000
    torch._dynamo.config.accumulated_recompile_limit = 1_000_000
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
