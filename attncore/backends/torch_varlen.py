"""torch.nn.attention.varlen: PyTorch's own entry point for packed sequences."""

import inspect
from functools import partial
from typing import Any

import torch
from torch.nn.attention.varlen import varlen_attn

from attncore.backends import flash_family
from attncore.backends.base import AMPERE_ON, Layout, Prepared, Tensors, need_capability
from attncore.cases.case import Case


def version(device: torch.device) -> str:
    need_capability(device, *AMPERE_ON)
    return str(torch.__version__)


def accept(case: Case, device: torch.device) -> Layout:
    flash_family.check_sizes(case)
    return Layout("packed")


def prepare(case: Case, t: Tensors) -> Prepared:
    left = case.window - 1 if case.window else -1
    options: dict[str, Any] = {"window_size": (left, 0 if case.causal else -1)}
    if "enable_gqa" in inspect.signature(varlen_attn).parameters:  # implicit in torch 2.11
        options["enable_gqa"] = case.group > 1
    ragged = flash_family.ragged(case, t).values()
    return Prepared(partial(varlen_attn, t.q, t.k, t.v, *ragged, **options))
