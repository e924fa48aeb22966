"""FastVideo's sliding tile kernel, which is compiled for a few shapes."""

from attncore.backends import limits
from attncore.backends.capabilities import HOPPER, Backend, Call, Limit
from attncore.cases.case import Case
from attncore.cases.describe import cross

_ABOUT = "FastVideo's ThunderKittens sliding tile kernel"
_INSTALL = "pip install --no-deps fastvideo-kernel"
# The windows that it compiles for each canvas, as the tiles seen along each axis.
_WINDOWS = {
    "30x48x80": "1x6x10 3x3x3 3x3x5 3x5x5 3x6x10 5x1x1 5x1x10 5x3x3 5x3x5 5x5x5 5x5x7 5x6x1 5x6x10",
    "36x48x48": "1x1x6 1x6x1 1x6x6 3x3x3 3x3x6 3x6x3 3x6x6 6x1x1 6x1x6 6x3x3 6x3x6 6x6x1 6x6x6",
    "18x48x80": "1x3x10 1x5x7 1x5x9 1x5x10 1x6x5 1x6x7 1x6x10 3x1x1 3x1x10 3x3x3 3x3x5 3x3x10 "
    "3x5x5 3x5x7 3x5x9 3x6x1 3x6x3 3x6x10",
}


def _has_window(case: Case) -> bool:
    windows = _WINDOWS.get(cross(case.tiling.canvas), "")
    return all(cross(tiling.extent) in windows.split() for tiling in case.tilings)


def _has_text(case: Case) -> bool:
    return 0 < case.text_slots <= 384 if case.canvas == (30, 48, 80) else not case.text_slots


_CALL = Call(
    "prepare",
    ["video"],
    "bhsd",
    {"tile_window", "head_windows"},
    dtypes=["bf16"],
    archs=HOPPER,
    limits=(
        Limit(
            lambda case: cross(case.tiling.canvas) in _WINDOWS,
            f"has the canvases {', '.join(_WINDOWS)} only",
        ),
        Limit(lambda case: case.tile == (6, 8, 8), "has the tile 6x8x8 only"),
        Limit(_has_window, "was not compiled with this window for this canvas"),
        limits.head_sizes(128),
        Limit(lambda case: case.group == 1, "needs as many KV heads as query heads"),
        Limit(_has_text, "has 1 to 384 text slots on 30x48x80, and none on other canvases"),
    ),
    note="its wrapper pads the inputs and launches once per head",
)
BACKENDS = [Backend("fastvideo", _ABOUT, "#999933", (_CALL,), _INSTALL)]
