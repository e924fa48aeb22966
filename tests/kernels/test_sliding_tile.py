import math

import numpy as np
import pytest
import torch

from attncore.backends.masks import spans_to_mask
from attncore.cases.build import make_case
from attncore.cases.spans import key_spans

pytest.importorskip("triton")
from attncore.kernels import sliding_tile_attention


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


@pytest.mark.parametrize(
    ("canvas", "tile", "window", "more"),
    [
        ((2, 8, 20), (2, 4, 4), (1, 1, 3), {"slots": 20, "text_len": 7}),
        ((3, 9, 5), (1, 3, 5), (2, 1, 1), {"slots": 3, "text_len": 0, "batch": 2}),
        ((1, 7, 11), (1, 7, 11), (1, 1, 1), {"slots": 140, "text_len": 131, "dim": 256}),
        ((2, 4, 8), (1, 2, 2), (3, 3, 5), {"heads": (2, 1)}),
        ((4, 6, 6), (1, 3, 3), [(1, 1, 1), (3, 2, 1)], {"slots": 5, "text_len": 5}),
        # On Hopper, tiles of a multiple of 128 tokens take the other kernel.
        ((2, 8, 32), (2, 8, 8), (1, 1, 3), {"slots": 300, "text_len": 130, "dim": 128}),
        ((2, 16, 16), (2, 8, 8), [(1, 1, 1), (1, 3, 1)], {"batch": 2, "heads": (2, 1)}),
    ],
    ids=str,
)
def test_tiles_match_float64(device, canvas, tile, window, more):
    q, k, v = problem(device, canvas, **more)
    text_len = more.get("text_len", 0)
    out = sliding_tile_attention(
        q, k, v, canvas=canvas, tile=tile, window=window, text_len=text_len
    )
    windows = window if isinstance(window, list) else [window] * 2
    wanted = expected(q, k, v, canvas, tile, windows, text_len)
    torch.testing.assert_close(out.double(), wanted, atol=2e-3, rtol=2e-3)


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
        ({"tile": (1, 3, 4)}, "does not divide"),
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
