"""cuDNN through its own graph API, which, unlike SDPA, takes lengths and page tables."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cudnn
import torch
from torch import Tensor

_TYPES = {
    torch.float16: cudnn.data_type.HALF,
    torch.bfloat16: cudnn.data_type.BFLOAT16,
    torch.float32: cudnn.data_type.FLOAT,
    torch.int32: cudnn.data_type.INT32,
}


def version() -> str:
    return f"{cudnn.__version__} (cuDNN {cudnn.backend_version_string()})"


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    kv_lens: Tensor,
    page_table: Tensor | None,
    ragged: bool,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Tensor]:
    extras: dict[str, Tensor] = {}  # the inputs other than Q, K and V
    settings: dict[str, Any] = {"attn_scale": scale}
    if ragged or page_table is not None:
        settings["use_padding_mask"] = True
        extras["seq_len_q"] = cu_seqlens_q.diff().view(-1, 1, 1, 1)
        extras["seq_len_kv"] = kv_lens.view(-1, 1, 1, 1)
    if page_table is not None:
        settings["paged_attention_max_seq_len_kv"] = page_table.shape[1] * k.shape[2]
        table = page_table.view(len(page_table), 1, -1, 1)
        extras |= {"paged_attention_k_table": table, "paged_attention_v_table": table}
    if causal or window:
        square = torch.equal(cu_seqlens_q.diff(), kv_lens)
        alignments = cudnn.diagonal_alignment
        settings["diagonal_alignment"] = alignments.TOP_LEFT if square else alignments.BOTTOM_RIGHT
        settings |= {"diagonal_band_left_bound": window, "diagonal_band_right_bound": 0}
    if softcap:
        extras["softcap"] = torch.full((1, 1, 1, 1), softcap, device=q.device)
    if q.requires_grad:
        return _with_backward(q, k, v, extras, settings)
    out = q.new_empty(*q.shape[:3], v.shape[3], device="meta")
    inputs = {"q": q, "k": k, "v": v} | extras
    forward = _build("sdpa", inputs, [out], settings | {"generate_stats": False})
    return lambda: forward(*inputs.values())[0]


def _with_backward(
    q: Tensor, k: Tensor, v: Tensor, extras: dict[str, Tensor], settings: dict[str, Any]
) -> Callable[[], Tensor]:
    qkv = {"q": q, "k": k, "v": v}
    out = q.new_empty(*q.shape[:3], v.shape[3], device="meta")
    stats = out.new_empty(*out.shape[:3], 1, dtype=torch.float32)
    gradients = [x.new_empty(x.shape, device="meta") for x in qkv.values()]
    saved = {"o": out, "dO": out, "stats": stats}
    forward = _build("sdpa", qkv | extras, [out, stats], settings | {"generate_stats": True})
    backward = _build("sdpa_backward", qkv | saved | extras, gradients, settings)

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> Tensor:
            o, lse = forward(*inputs, *extras.values())
            ctx.save_for_backward(*inputs, o, lse)
            return o

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
            q, k, v, o, lse = ctx.saved_tensors
            return tuple(backward(q, k, v, o, grads[0].contiguous(), lse, *extras.values()))

    return lambda: Attention.apply(q, k, v)  # type: ignore[no-untyped-call]


def _build(
    operation: str, inputs: dict[str, Tensor], outputs: list[Tensor], settings: dict[str, Any]
) -> Callable[..., list[Tensor]]:
    """A function of tensors like `inputs`, in their order, that returns ones like `outputs`."""
    device, handle, fp32 = inputs["q"].device, _handle(), cudnn.data_type.FLOAT
    graph = cudnn.pygraph(
        io_data_type=_TYPES[inputs["q"].dtype],
        intermediate_data_type=fp32,
        compute_data_type=fp32,
        handle=handle,
    )
    ports = {
        name: graph.tensor(dim=x.shape, stride=x.stride(), data_type=_TYPES[x.dtype], name=name)
        for name, x in inputs.items()
    }
    arguments = ports | settings
    if (cap := arguments.pop("softcap", None)) is not None:
        arguments["score_mod"] = lambda g, scores: g.mul(g.tanh(g.div(scores, cap)), cap)
    results = getattr(graph, operation)(**arguments)[: len(outputs)]
    for port, x in zip(results, outputs, strict=True):
        port.set_output(True).set_dim(x.shape).set_stride(x.stride()).set_data_type(_TYPES[x.dtype])
    try:
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    except cudnn.cudnnGraphNotSupportedError as error:
        reason = str(error).strip().splitlines()[0]
        raise NotImplementedError(f"cuDNN refuses: {reason}") from None
    except RuntimeError as error:
        if "CUDNN_ATTR_OPERATION_RESHAPE_MODE" in str(error):
            raise NotImplementedError(
                f"the backward graph of frontend {cudnn.__version__} needs a newer cuDNN than "
                f"{cudnn.backend_version_string()}"
            ) from None
        raise
    workspace = torch.empty(max(graph.get_workspace_size(), 1), dtype=torch.uint8, device=device)
    uids = [port.get_uid() for port in (*ports.values(), *results)]

    def run(*tensors: Tensor) -> list[Tensor]:
        written = [torch.empty_like(x, device=device) for x in outputs]
        # The stream is set on every call, or a graph capture would miss the launch.
        cudnn.set_stream(handle=handle, stream=torch.cuda.current_stream().cuda_stream)
        graph.execute(dict(zip(uids, (*tensors, *written), strict=True)), workspace, handle=handle)
        return written

    return run


@cache
def _handle() -> Any:
    return cudnn.create_handle()
