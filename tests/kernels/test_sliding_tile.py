import math
import sys
import warnings

import numpy as np
import pytest
import torch

from attncore.backends.masks.seen import spans_to_mask
from attncore.cases.build import make_case
from attncore.cases.masks import tiles
from attncore.cases.spans import key_spans

pytest.importorskip("triton")
import triton
import triton.language as tl

from attncore.backends.libraries.own.adapter import prepare_tiles
from attncore.kernels import fallback, sliding_tile, sliding_tile_attention
from attncore.kernels.arguments import Gpu
from attncore.kernels.tile_table import HOPPER_BLOCKS, Blocks, Tiling, build_table, useful_share
from attncore.kernels.tile_torch import sliding_tile_reference
from attncore.kernels.tile_walk import count_blocks, key_block, locate, piece_rows
from tests.kernels.compiling import SHARED_BYTES, compile_for

# The canvas, the tile, the window, and what else `problem` takes.
AWKWARD = [
    ((2, 8, 20), (2, 4, 4), (1, 1, 3), {"slots": 20, "text_len": 7}),
    ((3, 9, 5), (1, 3, 5), (2, 1, 1), {"slots": 3, "text_len": 0, "batch": 2}),
    ((1, 7, 11), (1, 7, 11), (1, 1, 1), {"slots": 140, "text_len": 131, "dim": 256}),
    ((2, 4, 8), (1, 2, 2), (3, 3, 5), {"heads": (2, 1)}),
    ((4, 6, 6), (1, 3, 3), [(1, 1, 1), (3, 2, 1)], {"slots": 5, "text_len": 5}),
    ((2, 8, 32), (2, 8, 8), (1, 1, 3), {"slots": 300, "text_len": 130, "dim": 128}),
    ((2, 16, 16), (2, 8, 8), [(1, 1, 1), (1, 3, 1)], {"batch": 2, "heads": (2, 1)}),
    # Tiles that do not divide the canvas.
    ((3, 5, 14), (2, 4, 4), (1, 1, 3), {"slots": 9, "text_len": 1}),
    ((3, 7, 16), (2, 6, 5), [(3, 1, 3), (1, 3, 1)], {"slots": 70, "text_len": 64}),
    ((1, 3, 5), (2, 4, 4), (1, 1, 1), {}),
]
WAN = [(21, 45, 80), (21, 30, 52)]


def problem(device, canvas, slots=0, text_len=0, heads=(2, 2), dim=64, batch=1):
    """Padded text is NaN, which must reach no valid row."""
    generator, tokens = torch.Generator().manual_seed(slots), math.prod(canvas)
    qkv = [
        torch.randn(batch, tokens + slots, heads[i], dim, generator=generator) for i in (0, 1, 1)
    ]
    for x in qkv:
        x[:, tokens + text_len :] = torch.nan
    return [x.half().to(device) for x in qkv]


def expected(q, k, v, canvas, tile, windows, text_len):
    """From the mask that the benchmark's checker uses."""
    out = []
    for head, window in enumerate(windows):
        case = make_case(
            {"workload": "video", "heads": 1, "head_dim": 8, "canvas": canvas, "tile": tile}
            | {"tile_window": window, "text_len": text_len}
            | {"text_slots": q.shape[1] - math.prod(canvas)}
        )
        spans = key_spans(case, 0, np.arange(case.seq_len))
        seen = spans_to_mask(*spans, case.kv_len, q.device)
        query, key, value = (x[:, :, head * x.shape[2] // q.shape[2]].double() for x in (q, k, v))
        scores = (query @ key.mT / q.shape[3] ** 0.5).masked_fill(~seen, -torch.inf)
        out.append(scores.softmax(-1).nan_to_num() @ value.nan_to_num())
    return torch.stack(out, dim=2)


def check(device, canvas, tile, window, more, dtype=torch.float16):
    qkv = [x.to(dtype) for x in problem(device, canvas, **more)]
    sizes = {"canvas": canvas, "tile": tile, "window": window, "text_len": more.get("text_len", 0)}
    out, wanted = sliding_tile_attention(*qkv, **sizes), sliding_tile_reference(*qkv, **sizes)
    error = 2 * torch.finfo(dtype).eps
    torch.testing.assert_close(out.double(), wanted, atol=error, rtol=error)


@pytest.fixture
def hopper(device, monkeypatch):
    """Sends even small tiles to the Gluon kernel, and makes falling back an error."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] != 9:
        pytest.skip("needs a Hopper GPU")
    monkeypatch.setattr(sliding_tile, "_LEAST_USEFUL_SHARE", 0)
    monkeypatch.setattr(fallback, "_failed", set())
    monkeypatch.setattr(sliding_tile, "attend_tiles_triton", None)


@pytest.mark.parametrize(("canvas", "tile", "window", "more"), AWKWARD, ids=str)
def test_the_twin_applies_the_benchmarks_mask(device, canvas, tile, window, more):
    qkv, text_len = problem(device, canvas, **more), more.get("text_len", 0)
    out = sliding_tile_reference(*qkv, canvas=canvas, tile=tile, window=window, text_len=text_len)
    windows = window if isinstance(window, list) else [window] * 2
    torch.testing.assert_close(out, expected(*qkv, canvas, tile, windows, text_len))


@pytest.mark.parametrize(("canvas", "tile", "window", "more"), AWKWARD, ids=str)
def test_the_plain_kernel_matches_the_twin(device, monkeypatch, canvas, tile, window, more):
    monkeypatch.setattr(fallback, "_failed", {"sliding_tile_attention"})
    check(device, canvas, tile, window, more)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("canvas", "tile", "window", "more"), AWKWARD, ids=str)
def test_the_gluon_kernel_matches_the_twin(device, hopper, canvas, tile, window, more, dtype):
    check(device, canvas, tile, window, more | {"dim": min(more.get("dim", 64), 128)}, dtype)


@triton.jit
def count_visits(visits_ptr, table, sizes, LENGTH: tl.constexpr):
    """Walks the table as the Gluon kernel does, and counts the scores that reach the output."""
    _, head, queries, keys = locate(table, sizes, 64, 2, 128)
    short, blocks = count_blocks(keys, 128)
    for piece in tl.static_range(2):
        row, stop = piece_rows(queries, piece, 64)
        rows, columns = row + tl.arange(0, 64)[:, None], tl.arange(0, 128)[None, :]
        for block in range(blocks):
            start, length = key_block(keys, block, 128)
            seen = (rows < stop) & ((columns < length) | (block >= short))
            pointers = visits_ptr + (head * LENGTH + rows) * LENGTH + start + columns
            tl.atomic_add(pointers, 1, seen)


@pytest.mark.parametrize(("slots", "text_len"), [(0, 0), (200, 130)])
def test_programs_of_two_pieces_visit_each_score_once(device, slots, text_len):
    canvas, tile, windows = (7, 7, 13), (2, 6, 3), [(3, 1, 3), (1, 3, 5)]
    tiling, head_extents = sliding_tile._tiling(canvas, tile, windows, heads=2)
    programs, key_blocks = build_table(tiling, HOPPER_BLOCKS, device)
    table = (torch.tensor(head_extents, dtype=torch.int32, device=device), programs, key_blocks)
    tokens = math.prod(canvas)
    length, valid = tokens + slots, tokens + text_len
    visits = torch.zeros(2, length, length, dtype=torch.int32, device=device)
    grid = (2 * (programs.shape[1] + math.ceil(slots / 128)),)
    count_visits[grid](visits, table, (1, 2, programs.shape[1], tokens, text_len, slots), length)
    for found, window in zip(visits, windows, strict=True):
        spans = tiles.Tiling(canvas, tile, window).spans(
            np.arange(length), np.full(length, length), np.full(length, valid)
        )
        assert torch.equal(found, spans_to_mask(*spans, length, device).int())


@pytest.mark.parametrize("canvas", WAN, ids=str)
def test_little_work_is_wasted_on_wans_canvases(device, canvas):
    assert useful_share(Tiling(canvas, (6, 8, 8), ((3, 3, 3),)), HOPPER_BLOCKS) > 0.95


def test_the_useful_share_counts_short_pieces_and_short_blocks(device):
    tiling = Tiling((1, 1, 30), (1, 1, 20), ((1, 1, 1),))
    assert useful_share(tiling, Blocks(8, 2, 16)) == (20 * 20 + 10 * 10) / (32 * 32 + 16 * 16)


def test_a_triton_without_gluon_falls_back_and_says_so_once(device, monkeypatch):
    monkeypatch.setattr(sliding_tile, "gpu_of", lambda device: Gpu(9, 132, 99 * 1024))
    monkeypatch.setattr(fallback, "_failed", set())
    monkeypatch.setitem(sys.modules, "attncore.kernels.tile_hopper", None)
    case = ((1, 8, 32), (1, 8, 16), (1, 1, 1), {})
    with pytest.warns(RuntimeWarning, match="tile_hopper.*the slower plain kernel runs"):
        check(device, *case)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        check(device, *case)


@pytest.mark.parametrize("failed", [False, True])
def test_a_row_names_the_kernel_that_ran(device, monkeypatch, failed):
    if device.type != "cuda":
        pytest.skip("the interpreter launches nothing")
    monkeypatch.setattr(fallback, "_failed", {"sliding_tile_attention"} if failed else set())
    sizes = {"canvas": (2, 8, 20), "tile": (2, 8, 8), "tile_window": (1, 1, 1)}
    qkv = problem(device, sizes["canvas"])
    prepared = prepare_tiles(*qkv, **sizes, head_windows=None, text_len=0, scale=0.1)
    gluon = torch.cuda.get_device_capability(device)[0] == 9 and not failed
    assert prepared.settings == {"kernel": "gluon" if gluon else "triton"}
    assert ("Gluon" in prepared.note) == gluon


def test_a_cuda_graph_replays_after_a_first_call(device):
    if device.type != "cuda":
        pytest.skip("needs CUDA graphs")
    sizes = {"canvas": (3, 8, 28), "tile": (2, 8, 8), "window": [(1, 1, 3), (3, 1, 1)]}
    q, k, v = problem(device, sizes["canvas"], slots=9, text_len=9)
    sliding_tile_attention(q, k, v, **sizes)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = sliding_tile_attention(q, k, v, **sizes)
    q.neg_()
    graph.replay()
    assert torch.equal(out, sliding_tile_attention(q, k, v, **sizes))


def launch_the_largest_blocks():
    for dim in (128, 256):
        q = torch.empty(1, 7 * 8 * 20 + 9, 2, dim, dtype=torch.bfloat16)
        sliding_tile_attention(q, q, q, canvas=(7, 8, 20), tile=(6, 8, 8), window=(1, 1, 3))


@pytest.mark.slow
def test_the_kernels_compile_for_each_card_and_fit_its_shared_memory(device):
    if device.type == "cuda":
        pytest.skip("it needs no GPU, and runs without one")
    kernels = compile_for(SHARED_BYTES, launch_the_largest_blocks)
    assert [kernel.capability for kernel in kernels] == [80, 80, 89, 89, 90, 90, 100, 100]
    assert [kernel.capability for kernel in kernels if "gluon" in kernel.name] == [90]
    assert [kernel for kernel in kernels if not kernel.fits] == []


def test_heads_first_views_give_the_same(device):
    sizes = {"canvas": (2, 8, 16), "tile": (2, 8, 8), "window": (1, 1, 1)}
    qkv = problem(device, sizes["canvas"], slots=9, text_len=9)
    views = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in qkv]
    assert torch.equal(
        sliding_tile_attention(*qkv, **sizes), sliding_tile_attention(*views, **sizes)
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tile": (1, 0, 4)}, "tile must be three ints above 0"),
        ({"canvas": (2, 4, 8)}, "more than q's 36 tokens"),
        ({"window": (3, 3)}, "window must be three ints"),
        ({"window": [(1, 1, 1)] * 3}, "3 windows for 2 heads"),
        ({"text_len": 5}, "from 0 to the 4 text slots"),
    ],
)
def test_bad_arguments_are_named(device, change, words):
    sizes = {"canvas": (1, 4, 8), "tile": (1, 4, 4), "window": (1, 1, 1)}
    with pytest.raises(ValueError, match=words):
        sliding_tile_attention(*problem(device, (1, 4, 8), slots=4), **sizes | change)
