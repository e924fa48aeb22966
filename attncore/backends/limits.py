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


def head_size_pairs(*pairs: tuple[int, int]) -> Limit:
    """For a library that takes a V head size of its own only in some pairs."""
    listed = " and ".join(f"{dim}/{dim_v}" for dim, dim_v in pairs)
    return Limit(
        lambda case: not case.head_dim_v or (case.head_dim, case.head_dim_v) in pairs,
        f"takes unequal head sizes only as {listed}, not {{case.head_dim}}/{{case.head_dim_v}}",
    )


def page_sizes(*sizes: int) -> Limit:
    return Limit(
        lambda case: case.page_size in sizes,
        f"has pages of {', '.join(map(str, sizes))} only, not {{case.page_size}}",
    )


def never_together(first: str, second: str) -> Limit:
    return Limit(
        lambda case: not {first, second} <= case.features,
        f"cannot apply `{first}` and `{second}` together",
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
DEEPSEEK_PREFILL = head_size_pairs((192, 128))
DEEPSEEK_DECODE = head_size_pairs((576, 512))
FLASH4_ON_BLACKWELL = Limit(
    lambda case: (
        max(case.head_dim, case.dim_v) <= 128
        or (case.head_dim, case.dim_v) in ((192, 128), (256, 256))
    ),
    "has no head size between 128 and 256 but 192/128",
)
FP8_WITH_BF16 = Limit(
    lambda case: not case.kv_dtype or case.dtype == "bf16", "takes an FP8 cache in bf16 cases only"
)
FP8_ALIGNED = Limit(
    lambda case: not case.kv_dtype or case.head_dim % 16 == 0,
    "needs a head size that is a multiple of 16 on an FP8 cache, not {case.head_dim}",
)
SINKS_WITH_BF16 = Limit(
    lambda case: not case.sinks or case.dtype == "bf16", "takes sinks in bf16 cases only"
)
WHOLE_PAGES_IN_A_CHUNK = Limit(
    lambda case: (case.chunk or 0) % case.page_size == 0,
    "needs a chunk that is a whole number of pages",
)
ONLY_MLA = Limit(lambda case: case.mla, "runs only cases with `mla`")
ONE_QUERY = Limit(lambda case: case.seq_len == 1, "takes one query for each request")
EQUAL_QUERIES = Limit(
    lambda case: not case.q_lengths, "needs the same number of queries in every request"
)
SELF_ATTENTION = Limit(
    lambda case: case.seq_len == case.kv_len, "needs as many keys as queries, without a cache"
)
TOP_LEFT_CAUSAL = Limit(
    lambda case: not case.causal or case.seq_len == case.kv_len,
    "aligns a causal mask top-left, so it needs as many keys as queries",
)
WINDOW_OF_TWO_ON = Limit(lambda case: case.window != 1, "has windows of two keys and more")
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
    return all(cross(tiling.extent) in windows.split() for tiling in case.tilings)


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
