"""A CUDA extension that takes (Q, K, V) and nothing else. Building it needs nvcc and ninja.

attncore run training --only phase=fwd --only seq_len=512 \\
    --kernel examples/warp_attention.py:attention
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.utils.cpp_extension import load

# Rebuilds whenever the source has changed.
load("warp_attention", [str(Path(__file__).with_suffix(".cu"))], is_python_module=False)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out: Tensor = torch.ops.warp_attention.forward(q.detach(), k.detach(), v.detach())
    return out


attention.layout = "bhsd"  # type: ignore[attr-defined]
