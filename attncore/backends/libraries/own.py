"""The kernels of `attncore.kernels`."""

from collections.abc import Callable
from functools import partial

import triton
from torch import Tensor

from attncore import __version__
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
) -> Callable[[], Tensor]:
    window = head_windows or tile_window
    assert window
    attend = partial(sliding_tile_attention, canvas=canvas, tile=tile, window=window)
    return partial(attend, q, k, v, text_len=text_len, scale=scale)
