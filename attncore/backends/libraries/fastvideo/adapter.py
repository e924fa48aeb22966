"""FastVideo's sliding tile kernel. Outside its compiled shapes it can return unwritten memory."""

from collections.abc import Callable
from functools import partial
from importlib import metadata

from fastvideo_kernel import ops
from torch import Tensor


def version() -> str:
    if ops.sta_fwd is None:
        raise NotImplementedError(
            "its compiled kernel does not load with this torch, so it would silently run Triton"
        )
    return metadata.version("fastvideo-kernel")


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    canvas: tuple[int, ...],
    tiles_seen: tuple[tuple[int, ...], ...],
    text_len: int,
    text_slots: int,
) -> Callable[[], Tensor]:
    return partial(
        ops.sliding_tile_attention,
        q,
        k,
        v,
        window_size=list(tiles_seen),
        text_length=text_len,
        has_text=text_slots > 0,
        seq_shape="x".join(map(str, canvas)),
    )
