"""flash-attn 4 (`flash_attn.cute`). Sliding tiles go through its block sparsity."""

from functools import partial
from importlib import metadata
from typing import Any

import cutlass
import torch
from cutlass import cute
from flash_attn.cute import flash_attn_func, flash_attn_varlen_func, utils
from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch

from attncore.backends import flash_family
from attncore.backends.base import AMPERE_ON, Layout, Prepared, Tensors, need_capability, refuse_if
from attncore.backends.masks import BLOCK, block_lists, zone_table
from attncore.cases.case import Case


def version(device: torch.device) -> str:
    need_capability(device, *AMPERE_ON)
    return metadata.version("flash-attn-4")  # flash-attn 2 ships an older `cute`, but no such name


def accept(case: Case, device: torch.device) -> Layout:
    refuse_if(
        case.sparse and case.head_dim > 128,
        f"flash-attn 4's {BLOCK}×{BLOCK} sparse blocks take head sizes up to 128",
    )
    dense = flash_family.layout(case)
    return Layout("bshd") if case.sparse else dense


def prepare(case: Case, t: Tensors) -> Prepared:
    note = ""
    if case.workload == "decode":
        paging = {"seqused_k": t.kv_lens, "page_table": t.page_table, "max_seqlen_k": case.kv_len}
        attend = partial(flash_attn_varlen_func, **paging, num_splits=0)
        note = "chooses its own KV splits"
    elif case.workload == "varlen":
        attend = partial(flash_attn_varlen_func, **flash_family.ragged(case, t))
    elif case.sparse:
        attend = partial(flash_attn_func, **_block_sparsity(case, t.q.device))
        note = f"block-sparse, {BLOCK}×{BLOCK}"
    else:
        attend = partial(flash_attn_func)
    masking = flash_family.masking(case, unlimited=None)
    return Prepared(lambda: attend(t.q, t.k, t.v, **masking)[0], note)


def _block_sparsity(case: Case, device: torch.device) -> dict[str, Any]:
    def blocks(transpose: bool) -> Any:
        lists = block_lists(case, device, transpose)
        return BlockSparseTensorsTorch(*lists, block_size=(BLOCK, BLOCK))

    options = {"block_sparse_tensors": blocks(transpose=False)}
    if case.backward:
        options["block_sparse_tensors_bwd"] = blocks(transpose=True)
    if options["block_sparse_tensors"].mask_block_cnt.any():
        options |= {"mask_mod": _look_up, "aux_tensors": list(zone_table(case, device))}
    return options


@cute.jit
def _look_up(batch: Any, head: Any, query: Any, key: Any, lengths: Any, tables: Any) -> Any:
    zone, sees = tables[0], tables[1]
    return utils.scalar_to_ssa(sees[zone[query[0]], zone[key[0]]], cutlass.Int32) != 0
