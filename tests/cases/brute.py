"""The masks again, one pair at a time, straight from their definitions."""

import itertools
import math

import numpy as np
from hypothesis import strategies as st

from attncore.cases.build import make_case


def sees(case, request, i, j):
    queries, keys = case.query_lengths[request], case.key_lengths[request]
    if i >= queries or j >= keys:
        return False
    own = i + keys - queries
    if case.causal and j > own:
        return False
    if case.chunk:
        return own // case.chunk == j // case.chunk
    return not case.window or abs(own - j) < case.window


def video_mask(canvas, tile, window, tokens):
    """[tokens, tokens], where those beyond the canvas are text."""
    grid = [math.ceil(n / step) for n, step in zip(canvas, tile, strict=True)]
    points = itertools.product(*map(range, canvas))
    tiles = sorted(tuple(x // step for x, step in zip(p, tile, strict=True)) for p in points)

    def near(mine, theirs):
        for x, y, n, k in zip(mine, theirs, grid, window, strict=True):
            if y not in sorted(range(n), key=lambda other: abs(other - x))[: k // 2 * 2 + 1]:
                return False
        return True

    seen = np.ones((tokens, tokens), dtype=bool)
    for i, j in itertools.product(range(min(len(tiles), tokens)), repeat=2):
        seen[i, j] = near(tiles[i], tiles[j])
    return seen


def mask(case, head=0):
    shape = (case.batch, case.seq_len, case.kv_len)
    seen = np.array([sees(case, *at) for at in np.ndindex(shape)]).reshape(shape)
    if not case.canvas:
        return seen
    windows = case.head_windows or [case.tile_window]
    return seen & video_mask(case.canvas, case.tile, windows[head % len(windows)], case.seq_len)


def _fields(workload, required, optional):
    common = {"heads": st.sampled_from([(1, 1), (2, 1), (6, 2)]), "head_dim": st.just(8)}
    fields = {"workload": st.just(workload), **common, **required}
    return st.fixed_dictionaries(fields, optional=optional)


_size = st.integers(1, 12)
_lengths = st.lists(st.integers(0, 12), min_size=1, max_size=4).filter(any)
_scores = {
    "scale": st.just(0.5),
    "softcap": st.just(2.0),
    "sinks": st.just(True),
    "head_dim_v": st.just(4),
}
_window, _chunk = {"window": _size}, {"chunk": st.integers(1, 5)}
_causal = {"causal": st.booleans()}
_cache = {"page_size": st.integers(1, 5), "kv_dtype": st.just("fp8")}
_pairs = st.lists(st.tuples(_size, st.integers(0, 6)), min_size=1, max_size=4)
_requests = _pairs.map(lambda pairs: "_".join(f"q{q}s{q + cached}" for q, cached in pairs))
_drawn = {"batch": st.integers(2, 5), "median_len": st.integers(1, 5), "kv_len": st.just(12)}


@st.composite
def _video(draw):
    tile = draw(st.tuples(st.just(1), st.integers(1, 2), st.integers(1, 3)))
    canvas = draw(st.tuples(st.integers(1, 2), st.integers(1, 5), st.integers(1, 7)))
    slots = draw(st.integers(0, 4))
    fixed = {"tile": tile, "canvas": canvas, "text_slots": slots}
    required = {name: st.just(value) for name, value in fixed.items()}
    window = st.tuples(*[st.integers(1, 4)] * 3)
    if draw(st.booleans()):
        required["tile_window"] = window
    else:
        required |= {
            "heads": st.just((6, 2)),
            "head_windows": st.lists(window, min_size=1, max_size=4),
        }
    return draw(_fields("video", required, {"text_len": st.integers(0, slots)}))


@st.composite
def _cross(draw):
    keys = draw(_lengths)
    queries = st.lists(st.integers(0, 12), min_size=len(keys), max_size=len(keys)).filter(any)
    required = {"lengths": st.just(keys), "q_lengths": queries}
    return draw(_fields("varlen", required, _causal | _window | _scores))


_dense = {"seq_len": _size, "batch": st.integers(1, 2)}
_mla = {"mla": st.just(True), "heads": st.just((3, 1)), "head_dim_v": st.just(4)}
cases = st.one_of(
    _fields("dense", _dense, _causal | _window | _scores | {"kv_len": _size}),
    _fields("dense", _dense | _chunk, _scores | {"kv_len": _size}),
    _fields("varlen", {"lengths": _lengths}, _causal | _window | _scores),
    _cross(),
    _fields("decode", {"lengths": _lengths}, _window | _cache | _scores),
    _fields("decode", _drawn | _mla, _chunk | _cache),
    _fields("paged", {"requests": _requests}, _chunk | _cache | _scores),
    _fields("paged", _drawn | {"seq_len": st.integers(1, 3)}, _window),
    _fields("paged", _drawn | {"requests": st.just("q4s9")}, {}),
    _video(),
).map(make_case)
