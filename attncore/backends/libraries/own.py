"""The kernels of `attncore.kernels`."""

from collections.abc import Callable
from functools import partial

import triton
from torch import Tensor

from attncore import __version__
from attncore.backends.libraries.prepared import Prepared
from attncore.kernels import paged_decode, sliding_tile_attention


def version() -> str:
    return f"{__version__} (Triton {triton.__version__})"


def prepare_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    window: int | None,
    scale: float,
) -> Callable[[], Tensor]:
    return partial(paged_decode, q, k, v, page_table, kv_lens, window=window, scale=scale)


def prepare_tiles(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    canvas: tuple[int, ...],
    tile: tuple[int, ...],
    tile_window: tuple[int, ...] | None,
    head_windows: tuple[tuple[int, ...], ...] | None,
    text_len: int,
    scale: float,
) -> Prepared:
    window = head_windows or tile_window
    assert window
    attend = partial(sliding_tile_attention, canvas=canvas, tile=tile, window=window)
    call = partial(attend, q, k, v, text_len=text_len, scale=scale)
    if "gluon" in _kernel_launched_by(call):
        return Prepared(call, "runs the Gluon kernel", {"kernel": "gluon"})
    return Prepared(call, "runs the plain Triton kernel", {"kernel": "triton"})


def _kernel_launched_by(call: Callable[[], object]) -> str:
    names: list[str] = []
    runtime = triton.knobs.runtime
    hook_before = runtime.launch_enter_hook
    runtime.launch_enter_hook = lambda launch: names.append(launch.get()["name"])
    try:
        call()
    finally:
        runtime.launch_enter_hook = hook_before
    return names[-1]
