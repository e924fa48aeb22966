"""The rules on sizes that `table.py` gives to the libraries."""

from attncore.backends.capabilities import Limit
from attncore.cases.case import Case
from attncore.cases.describe import cross


def head_sizes(*sizes: int) -> Limit:
    listed = f"{', '.join(map(str, sizes[:-1]))} and {sizes[-1]}" if sizes[1:] else sizes[0]
    return Limit(
        lambda case: case.head_dim in sizes, f"has head sizes {listed} only, not {{case.head_dim}}"
    )


def head_sizes_up_to(most: int) -> Limit:
    return Limit(
        lambda case: case.head_dim <= most, f"has head sizes up to {most}, not {{case.head_dim}}"
    )


def pages_multiple_of(step: int) -> Limit:
    return Limit(
        lambda case: case.page_size % step == 0,
        f"needs pages that are a multiple of {step}, not {{case.page_size}}",
    )


ALIGNED = (
    Limit(
        lambda case: case.head_dim % 8 == 0,
        "needs a head size that is a multiple of 8, not {case.head_dim}",
    ),
    Limit(
        lambda case: case.row_pad % 8 == 0,
        "needs rows that are 16-byte aligned, and row_pad is {case.row_pad}",
    ),
)
FLASH = (head_sizes_up_to(256), *ALIGNED)
FLEX = (Limit(lambda case: case.head_dim >= 16, "has head sizes from 16, not {case.head_dim}"),)
NO_SOFTCAP_WITH_DROPOUT = Limit(
    lambda case: not (case.softcap and case.dropout), "cannot apply softcap and dropout together"
)
PAGES_POWER_OF_TWO = Limit(
    lambda case: case.page_size.bit_count() == 1,
    "needs pages that are a power of two, not {case.page_size}",
)
SMALL_TILE_MASK = Limit(
    lambda case: not case.sparse or case.seq_len <= 16_384,
    "is dense: beyond 16,384 tokens it runs only the full window",
)

# The windows that FastVideo compiles for each canvas, as the tiles seen along each axis.
_FASTVIDEO_WINDOWS = {
    "30x48x80": "1x6x10 3x3x3 3x3x5 3x5x5 3x6x10 5x1x1 5x1x10 5x3x3 5x3x5 5x5x5 5x5x7 5x6x1 5x6x10",
    "36x48x48": "1x1x6 1x6x1 1x6x6 3x3x3 3x3x6 3x6x3 3x6x6 6x1x1 6x1x6 6x3x3 6x3x6 6x6x1 6x6x6",
    "18x48x80": "1x3x10 1x5x7 1x5x9 1x5x10 1x6x5 1x6x7 1x6x10 3x1x1 3x1x10 3x3x3 3x3x5 3x3x10 "
    "3x5x5 3x5x7 3x5x9 3x6x1 3x6x3 3x6x10",
}


def _fastvideo_has_window(case: Case) -> bool:
    windows = _FASTVIDEO_WINDOWS.get(cross(case.tiling.canvas), "")
    return cross(case.tiling.extent) in windows.split()


def _fastvideo_has_text(case: Case) -> bool:
    return 0 < case.text_slots <= 384 if case.canvas == (30, 48, 80) else not case.text_slots


FASTVIDEO = (
    Limit(
        lambda case: cross(case.tiling.canvas) in _FASTVIDEO_WINDOWS,
        f"has the canvases {', '.join(_FASTVIDEO_WINDOWS)} only",
    ),
    Limit(lambda case: case.tile == (6, 8, 8), "has the tile 6x8x8 only"),
    Limit(_fastvideo_has_window, "was not compiled with this window for this canvas"),
    head_sizes(128),
    Limit(lambda case: case.group == 1, "needs as many KV heads as query heads"),
    Limit(_fastvideo_has_text, "has 1 to 384 text slots on 30x48x80, and none on other canvases"),
)
