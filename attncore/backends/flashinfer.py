"""FlashInfer: plan once, then run. It plans on the host, so that is where it is given lengths."""

from functools import partial

import flashinfer
import torch
from torch import Tensor

from attncore.backends import flash_family
from attncore.backends.base import Layout, Prepared, Tensors, refuse_if
from attncore.cases.case import Case

_WORKSPACE_BYTES = 128 * 2**20
_CUDA_CORE_GROUPS = (1, 2, 3, 4, 8)


def version(device: torch.device) -> str:
    return str(flashinfer.__version__)


def accept(case: Case, device: torch.device, tensor_cores: bool | None = None) -> Layout:
    flash_family.check_sizes(case)
    refuse_if(
        case.head_dim not in (64, 128, 256),
        f"FlashInfer has head sizes 64, 128 and 256, not {case.head_dim}",
    )
    if case.workload != "decode":
        refuse_if(tensor_cores is False, "FlashInfer's prefill always uses tensor cores")
        return Layout("packed")
    refuse_if(
        tensor_cores is False and case.group not in _CUDA_CORE_GROUPS,
        f"FlashInfer needs tensor cores for a group of {case.group} query heads",
    )
    return Layout("bshd")


def prepare(case: Case, t: Tensors, tensor_cores: bool | None = None) -> Prepared:
    workspace = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=t.q.device)
    shapes = (case.heads_q, case.heads_kv, case.head_dim)
    common = {"q_data_type": t.q.dtype, "window_left": case.window - 1 if case.window else -1}
    if case.workload != "decode":
        prefill = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, kv_layout="NHD")
        starts = (t.cu_seqlens_q.cpu(), t.cu_seqlens_k.cpu())
        plan = partial(prefill.plan, *starts, *shapes, causal=case.causal, **common)
        plan()
        return Prepared(partial(prefill.run, t.q, t.k, t.v), replan=plan)
    if tensor_cores is None:
        tensor_cores = case.group >= 4  # the rule that serving engines use
    decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        workspace, kv_layout="NHD", use_tensor_cores=tensor_cores
    )
    plan = partial(decode.plan, *_page_lists(case, t), *shapes, case.page_size, **common)
    plan()
    q, caches = t.q[:, 0], (t.k, t.v)
    note = "on tensor cores" if tensor_cores else "on CUDA cores"
    return Prepared(lambda: decode.run(q, caches)[:, None], note, replan=plan)


def _page_lists(case: Case, t: Tensors) -> tuple[Tensor, Tensor, Tensor]:
    """Where each request's pages start, the pages in use, and how full each last one is."""
    pages = (t.kv_lens + case.page_size - 1) // case.page_size
    in_use = torch.arange(t.page_table.shape[1], device=pages.device) < pages[:, None]
    starts = torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int()
    last_page_lens = t.kv_lens - (pages - 1).clamp(min=0) * case.page_size
    return starts.cpu(), t.page_table[in_use], last_page_lens.cpu()
