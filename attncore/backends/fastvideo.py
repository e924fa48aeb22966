"""FastVideo's sliding tile kernel. Outside its compiled shapes it can return unwritten memory."""

from functools import partial
from importlib import metadata

import torch
from fastvideo_kernel import ops

from attncore.backends.base import Layout, Prepared, Tensors, need_capability, refuse_if
from attncore.cases.case import Case
from attncore.cases.describe import cross

_WITH_TEXT = "30x48x80"
# The windows compiled for each canvas, as tiles seen along each axis.
_WINDOWS = {
    _WITH_TEXT: "1x6x10 3x3x3 3x3x5 3x5x5 3x6x10 5x1x1 5x1x10 5x3x3 5x3x5 5x5x5 5x5x7 5x6x1 5x6x10",
    "36x48x48": "1x1x6 1x6x1 1x6x6 3x3x3 3x3x6 3x6x3 3x6x6 6x1x1 6x1x6 6x3x3 6x3x6 6x6x1 6x6x6",
    "18x48x80": "1x3x10 1x5x7 1x5x9 1x5x10 1x6x5 1x6x7 1x6x10 3x1x1 3x1x10 3x3x3 3x3x5 3x3x10 "
    "3x5x5 3x5x7 3x5x9 3x6x1 3x6x3 3x6x10",
}


def version(device: torch.device) -> str:
    need_capability(device, 9)
    refuse_if(
        ops.sta_fwd is None,
        "its compiled kernel does not load with this torch, so it would silently run Triton",
    )
    return metadata.version("fastvideo-kernel")


def accept(case: Case, device: torch.device) -> Layout:
    tiling = case.tiling
    canvas, window = cross(tiling.canvas), cross(tiling.extent)
    refuse_if(canvas not in _WINDOWS, f"FastVideo has canvases {', '.join(_WINDOWS)} only")
    refuse_if(tiling.tile != (6, 8, 8), "FastVideo's tile is 6x8x8")
    refuse_if(window not in _WINDOWS[canvas].split(), f"FastVideo has no {window} window here")
    refuse_if(
        (case.dtype, case.head_dim) != ("bf16", 128), "FastVideo takes bf16 with head size 128"
    )
    refuse_if(case.group > 1, "FastVideo needs as many KV heads as query heads")
    if canvas == _WITH_TEXT:
        refuse_if(not 0 < case.text_slots <= 384, f"FastVideo's {canvas} has 1 to 384 text slots")
    else:
        refuse_if(case.text_slots, f"FastVideo's {canvas} has no text")
    return Layout("bhsd")


def prepare(case: Case, t: Tensors) -> Prepared:
    call = partial(
        ops.sliding_tile_attention,
        t.q,
        t.k,
        t.v,
        window_size=[case.tiling.extent] * case.heads_q,
        text_length=case.text_len,
        has_text=case.text_slots > 0,
        seq_shape=cross(case.tiling.canvas),
    )
    return Prepared(call, "its wrapper pads the inputs and launches once per head")
