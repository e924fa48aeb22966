"""cuDNN through its own graph API, which, unlike SDPA, takes lengths and page tables."""

import contextlib
import inspect
from collections.abc import Callable
from functools import cache, partial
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
_MOST_CANDIDATES = 4  # of the plans that its heuristics offer, the best first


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
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    deterministic: bool,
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
    left, right = window_size
    if causal or left >= 0:
        square = torch.equal(cu_seqlens_q.diff(), kv_lens)
        alignments = cudnn.diagonal_alignment
        settings["diagonal_alignment"] = alignments.TOP_LEFT if square else alignments.BOTTOM_RIGHT
        settings["diagonal_band_left_bound"] = left + 1 if left >= 0 else None
        settings["diagonal_band_right_bound"] = max(right, 0)
    if softcap:
        extras["softcap"] = torch.full((1, 1, 1, 1), softcap, device=q.device)
    if sinks is not None:
        extras["sink_token"] = sinks.view(1, -1, 1, 1)
    if q.requires_grad:
        return _with_backward(q, k, v, extras, settings, deterministic)
    out = q.new_empty(*q.shape[:3], v.shape[3], device="meta")
    inputs = {"q": q, "k": k, "v": v} | extras
    forward = _build("sdpa", inputs, [out], settings | {"generate_stats": False})
    return lambda: forward(*inputs.values())[0]


def _with_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    extras: dict[str, Tensor],
    settings: dict[str, Any],
    deterministic: bool,
) -> Callable[[], Tensor]:
    qkv = {"q": q, "k": k, "v": v}
    out = q.new_empty(*q.shape[:3], v.shape[3], device="meta")
    stats = out.new_empty(*out.shape[:3], 1, dtype=torch.float32)
    gradients = [x.new_empty(x.shape, device="meta") for x in qkv.values()]
    saved = {"o": out, "dO": out, "stats": stats}
    forward = _build("sdpa", qkv | extras, [out, stats], settings | {"generate_stats": True})
    mode = {"use_deterministic_algorithm": deterministic}
    backward = _build("sdpa_backward", qkv | saved | extras, gradients, settings | mode)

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
    device, handle = inputs["q"].device, _handle()
    graph = _new_graph(inputs["q"].dtype)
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
    plans = _build_plans(graph)
    size = max(graph.get_workspace_size_plan_at_index(plan) for plan in plans)
    workspace = torch.empty(max(size, 1), dtype=torch.uint8, device=device)
    uids = [port.get_uid() for port in (*ports.values(), *results)]

    def run_plan(plan: int, tensors: tuple[Tensor, ...]) -> list[Tensor]:
        written = [torch.empty_like(x, device=device) for x in outputs]
        # The stream is set on every call, or a graph capture would miss the launch.
        cudnn.set_stream(handle=handle, stream=torch.cuda.current_stream().cuda_stream)
        bound = dict(zip(uids, (*tensors, *written), strict=True))
        graph.execute_plan_at_index(bound, workspace, plan, handle=handle)
        return written

    def run(*tensors: Tensor) -> list[Tensor]:
        if len(plans) > 1:  # the first call keeps only the fastest
            plans[:] = [min(plans, key=lambda plan: _time_ms(partial(run_plan, plan, tensors)))]
        return run_plan(plans[0], tensors)

    return run


def _new_graph(dtype: torch.dtype) -> Any:
    fp32, hints = cudnn.data_type.FLOAT, {}
    if inspect.isfunction(cudnn.pygraph.__init__):  # before that, the class is compiled
        takes = inspect.signature(cudnn.pygraph.__init__).parameters
        hints = dict.fromkeys(takes.keys() & {"is_cuda_graph_replay_expected"}, True)
    return cudnn.pygraph(
        io_data_type=_TYPES[dtype],
        intermediate_data_type=fp32,
        compute_data_type=fp32,
        handle=_handle(),
        **hints,
    )


def _build_plans(graph: Any) -> list[int]:
    """Builds the graph, and returns the numbers of the candidate plans that can run it."""
    try:
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.check_support()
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
    plans: list[int] = []
    for plan in range(graph.get_execution_plan_count()):
        if len(plans) < _MOST_CANDIDATES:
            with contextlib.suppress(RuntimeError, cudnn.cudnnGraphNotSupportedError):
                graph.build_plan_at_index(plan)
                plans.append(plan)
    if not plans:
        raise NotImplementedError("cuDNN refuses: it can build none of its plans for this case")
    return plans


def _time_ms(call: Callable[[], object]) -> float:
    call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(4_000_000)  # the host queues the calls meanwhile, and so is not timed
    start.record()
    for _ in range(5):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


@cache
def _handle() -> Any:
    return cudnn.create_handle()
