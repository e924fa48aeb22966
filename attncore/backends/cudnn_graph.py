"""cuDNN through its own graph API, which, unlike SDPA, takes lengths and page tables."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cudnn
import torch
from torch import Tensor

from attncore.backends import flash_family
from attncore.backends.base import (
    AMPERE_ON,
    Layout,
    Prepared,
    Tensors,
    Unsupported,
    need_capability,
    refuse_if,
)
from attncore.cases.case import Case

_TYPES = {
    torch.float16: cudnn.data_type.HALF,
    torch.bfloat16: cudnn.data_type.BFLOAT16,
    torch.float32: cudnn.data_type.FLOAT,
    torch.int32: cudnn.data_type.INT32,
}


def version(device: torch.device) -> str:
    need_capability(device, *AMPERE_ON)
    return f"{cudnn.__version__} (cuDNN {cudnn.backend_version_string()})"


def accept(case: Case, device: torch.device) -> Layout:
    flash_family.check_sizes(case)
    refuse_if(
        case.workload == "decode" and case.page_size.bit_count() != 1,
        f"cuDNN needs pages that are a power of two, not {case.page_size}",
    )
    return Layout("bhsd", trim=True)


def prepare(case: Case, t: Tensors) -> Prepared:
    fixed, settings = _masking(case, t)
    qkv = {"q": t.q, "k": t.k, "v": t.v}
    out = t.q.new_empty(t.q.shape, device="meta")
    stats = out.new_empty((*out.shape[:3], 1), dtype=torch.float32)
    forward = _build(
        "sdpa",
        qkv | fixed,
        [out, stats] if case.backward else [out],
        settings | {"generate_stats": case.backward},
    )
    if not case.backward:
        return Prepared(lambda: forward(t.q, t.k, t.v, *fixed.values())[0])
    saved = {"o": out, "dO": out, "stats": stats}
    gradients = [x.new_empty(x.shape, device="meta") for x in qkv.values()]
    backward = _build("sdpa_backward", qkv | saved | fixed, gradients, settings)

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> Tensor:
            o, lse = forward(*inputs, *fixed.values())
            ctx.save_for_backward(*inputs, o, lse)
            return o

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
            q, k, v, o, lse = ctx.saved_tensors
            return tuple(backward(q, k, v, o, grads[0].contiguous(), lse, *fixed.values()))

    return Prepared(lambda: Attention.apply(t.q, t.k, t.v))  # type: ignore[no-untyped-call]


def _masking(case: Case, t: Tensors) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the settings that describe the mask and the paging."""
    fixed: dict[str, Tensor] = {}
    settings: dict[str, Any] = {"attn_scale": case.scale}
    if case.causal or case.window:
        aligned = "TOP_LEFT" if case.seq_len == case.kv_len else "BOTTOM_RIGHT"
        settings["diagonal_alignment"] = getattr(cudnn.diagonal_alignment, aligned)
        settings |= {"diagonal_band_left_bound": case.window, "diagonal_band_right_bound": 0}
    if case.lengths or case.workload == "decode":
        settings["use_padding_mask"] = True
        fixed["seq_len_q"] = t.cu_seqlens_q.diff().view(-1, 1, 1, 1)
        fixed["seq_len_kv"] = t.kv_lens.view(-1, 1, 1, 1)
    if case.workload == "decode":
        settings["paged_attention_max_seq_len_kv"] = t.page_table.shape[1] * case.page_size
        table = t.page_table.view(case.batch, 1, -1, 1)
        fixed |= {"paged_attention_k_table": table, "paged_attention_v_table": table}
    return fixed, settings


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
    results = getattr(graph, operation)(**ports, **settings)[: len(outputs)]
    for port, x in zip(results, outputs, strict=True):
        port.set_output(True).set_dim(x.shape).set_stride(x.stride()).set_data_type(_TYPES[x.dtype])
    try:
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    except cudnn.cudnnGraphNotSupportedError as error:
        raise Unsupported(f"cuDNN refuses: {str(error).strip().splitlines()[0]}") from None
    except RuntimeError as error:
        refuse_if(
            "CUDNN_ATTR_OPERATION_RESHAPE_MODE" in str(error),
            f"the backward graph of frontend {cudnn.__version__} needs a newer cuDNN than "
            f"{cudnn.backend_version_string()}",
        )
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
