import numpy as np
import pytest
from hypothesis import given

from attncore.cases.build import make_case
from attncore.cases.spans import block_coverage, key_spans
from attncore.cases.work import bytes_moved, flops, pairs, theoretical_speedup
from tests.cases import brute


@given(brute.cases)
def test_spans_cover_each_seen_key_once(case):
    head = case.heads_q - 1
    start, stop = key_spans(case, np.arange(case.batch)[:, None], np.arange(case.seq_len), head)
    keys = np.arange(case.kv_len)[:, None]
    covered = ((keys >= start[:, :, None]) & (keys < stop[:, :, None])).sum(-1)
    assert (covered == brute.mask(case, head)).all()


@given(brute.cases)
def test_work_is_counted_exactly(case):
    masks = np.stack([brute.mask(case, head) for head in range(case.heads_q)])
    dim, dim_v = case.head_dim, case.head_dim_v or case.head_dim
    assert pairs(case) == masks[0].sum()
    assert flops(case) == 2 * masks.sum() * (dim + dim_v)
    of_queries = sum(case.query_lengths) * case.heads_q * (dim + dim_v) * 2
    key_bytes = (dim if case.mla else dim + dim_v) * (1 if case.kv_dtype else 2)
    assert (
        bytes_moved(case) == of_queries + masks.any(axis=(0, 2)).sum() * case.heads_kv * key_bytes
    )


@given(brute.cases)
def test_block_coverage_sums_the_mask(case):
    mask, starts = brute.mask(case)[-1].astype(int), lambda n: np.arange(0, n, 5)
    summed = np.add.reduceat(np.add.reduceat(mask, starts(case.seq_len)), starts(case.kv_len), 1)
    assert (block_coverage(case, case.batch - 1, 5) == summed).all()


@pytest.mark.parametrize(("phase", "work", "traffic"), [("bwd", 2.5, 2), ("fwd_bwd", 3.5, 3)])
def test_backward_is_a_multiple_of_forward(phase, work, traffic):
    fields = {"seq_len": 100, "heads": [4, 2], "head_dim": 64}
    forward, other = make_case(fields), make_case(fields | {"phase": phase})
    assert flops(other) == work * flops(forward)
    assert bytes_moved(other) == traffic * bytes_moved(forward)


def test_millions_of_tiles_are_counted_without_listing_them():
    sizes = {"canvas": [256] * 3, "tile": [1] * 3, "tile_window": [3] * 3}
    case = make_case({"workload": "video", "heads": 1, "head_dim": 64} | sizes)
    assert pairs(case) == 256**3 * 27


def test_hunyuan_video_counts_its_text():
    def video(window):
        sizes = {"canvas": "12x48x80", "tile": "6x8x8", "text_len": 256, "heads": 24}
        return make_case(sizes | {"workload": "video", "head_dim": 128, "tile_window": window})

    assert pairs(video("2x6x1")) == 235_995_136
    assert round(theoretical_speedup(video("2x6x1")), 2) == 9.10
    assert round(theoretical_speedup(video("2x3x3")), 2) == 6.27
    assert pairs(video("2x2x2")) == pairs(video("2x3x3"))
