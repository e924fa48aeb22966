"""flash-attn 3. Written from its source; it has not yet been run against the library."""

from functools import partial
from importlib import metadata
from typing import Any

import torch

from attncore.backends import flash_family
from attncore.backends.base import Layout, Prepared, Tensors, need_capability
from attncore.cases.case import Case

try:
    from flash_attn_3 import flash_attn_interface as library
except ImportError:
    import flash_attn_interface as library


def version(device: torch.device) -> str:
    need_capability(device, 8, 9)
    return metadata.version("flash-attn-3")


def accept(case: Case, device: torch.device) -> Layout:
    return flash_family.layout(case)


def prepare(case: Case, t: Tensors) -> Prepared:
    if case.workload == "decode":
        paging = {"cache_seqlens": t.kv_lens, "page_table": t.page_table}
        attend = partial(library.flash_attn_with_kvcache, **paging)
    elif case.workload == "varlen":
        attend = partial(library.flash_attn_varlen_func, **flash_family.ragged(case, t))
    else:
        attend = partial(library.flash_attn_func)
    masking = flash_family.masking(case)

    def call() -> Any:
        result = attend(t.q, t.k, t.v, **masking)
        return result[0] if isinstance(result, tuple) else result  # older releases add the LSE

    return Prepared(call)
