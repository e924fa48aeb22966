"""The masks again, one pair at a time, straight from their definitions."""

import itertools

import numpy as np
from hypothesis import strategies as st

from attncore.cases.build import make_case


def sees(case, request, i, j):
    queries, keys = case.query_lengths[request], case.key_lengths[request]
    if i >= queries or j >= keys:
        return False
    if case.workload == "video":
        return _video_sees(case, i, j)
    own = i + keys - queries
    if case.causal and j > own:
        return False
    return not case.window or own - j < case.window


def _video_sees(case, i, j):
    grid = [n // step for n, step in zip(case.canvas, case.tile, strict=True)]
    tiles = list(itertools.product(*map(range, grid)))
    size = case.tile[0] * case.tile[1] * case.tile[2]
    if max(i, j) >= len(tiles) * size:
        return True
    for x, y, n, k in zip(tiles[i // size], tiles[j // size], grid, case.tile_window, strict=True):
        nearest = sorted(range(n), key=lambda other: abs(other - x))[: k // 2 * 2 + 1]
        if y not in nearest:
            return False
    return True


def mask(case):
    shape = (case.batch, case.seq_len, case.kv_len)
    return np.array([sees(case, *at) for at in np.ndindex(shape)]).reshape(shape)


def _fields(workload, required, optional):
    common = {"heads": st.sampled_from([(1, 1), (2, 1), (6, 2)]), "head_dim": st.just(8)}
    fields = {"workload": st.just(workload), **common, **required}
    return st.fixed_dictionaries(fields, optional=optional)


_size = st.integers(1, 12)
_lengths = st.lists(st.integers(0, 12), min_size=1, max_size=4).filter(any)
_scores = {"scale": st.just(0.5), "softcap": st.just(2.0)}
_masking = {"causal": st.just(True), "window": _size} | _scores


@st.composite
def _video(draw):
    tile = draw(st.tuples(st.just(1), st.integers(1, 2), st.integers(1, 2)))
    grid = draw(st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 5)))
    slots = draw(st.integers(0, 4))
    fixed = {"tile": tile, "canvas": [a * b for a, b in zip(tile, grid, strict=True)]}
    required = {name: st.just(value) for name, value in (fixed | {"text_slots": slots}).items()}
    required["tile_window"] = st.tuples(*[st.integers(1, 4)] * 3)
    return draw(_fields("video", required, {"text_len": st.integers(0, slots)}))


cases = st.one_of(
    _fields("dense", {"seq_len": _size, "batch": st.integers(1, 2)}, _masking | {"kv_len": _size}),
    _fields("varlen", {"lengths": _lengths}, _masking),
    _fields("decode", {"lengths": _lengths, "page_size": st.integers(1, 5)}, {"window": _size}),
    _video(),
).map(make_case)
