"""The lists of top-k attention, and the work that follows from them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from attncore.backends.libraries.serving import listed_pages
from attncore.backends.masks.forms import explicit_mask
from attncore.cases.build import make_case
from attncore.cases.masks.top_k import TopK
from attncore.cases.work import bytes_moved, flops
from attncore.checker.inputs import random_inputs
from attncore.checker.placement import Workspace
from attncore.checker.tokens import first_tokens
from attncore.errors import InputError

CPU = torch.device("cpu")
_sizes = st.lists(st.tuples(st.integers(1, 9), st.integers(0, 40)), min_size=1, max_size=3)
cases = st.fixed_dictionaries(
    {
        "requests": _sizes.map(lambda sizes: "_".join(f"q{q}s{q + more}" for q, more in sizes)),
        "top_k": st.integers(1, 6),
        "top_k_block": st.sampled_from([1, 1, 2, 4, 6]),
        "page_size": st.sampled_from([1, 3, 4, 8]),
        "seed": st.integers(0, 9),
    }
).map(lambda fields: make_case(fields | {"heads": 2, "head_dim": 8}))


def seen_by_each_query(case):
    """Its request and its keys, from the definition."""
    for request, (queries, keys) in enumerate(
        zip(case.query_lengths, case.key_lengths, strict=True)
    ):
        for position in range(keys - queries, keys):
            listed = case.mask.lists(request, position).tolist()
            yield request, [key for key in range(position + 1) if key // case.top_k_block in listed]


@given(st.integers(1, 40), st.integers(1, 5), st.integers(-1, 300), st.integers(0, 2**32 - 1))
def test_a_list_has_distinct_visible_blocks_and_then_padding(count, block, position, seed):
    listed, visible = TopK(count, block, seed).lists(3, position).tolist(), position // block + 1
    used = listed[:visible]
    assert len(listed) == count and set(listed[visible:]) <= {-1}
    assert len(set(used)) == len(used) and set(used) <= set(range(visible))
    assert not visible or visible - 1 in used


def test_lists_are_unsorted_and_differ_by_request_query_and_seed():
    lists = [
        TopK(64, 1, seed).lists(*at)
        for seed, *at in [(0, 0, 9999), (0, 1, 9999), (0, 0, 9998), (7, 0, 9999)]
    ]
    assert all(len(np.intersect1d(lists[0], other)) < 8 for other in lists[1:])
    assert 16 < (np.diff(lists[0]) > 0).sum() < 48


def test_a_stored_case_keeps_its_lists():
    assert TopK(4, 1, seed=5).lists(2, 1000).tolist() == [1000, 695, 105, 468]


@given(cases)
def test_the_mask_and_the_work_follow_the_lists(case):
    by_query = list(seen_by_each_query(case))
    mask = explicit_mask(case, CPU)
    rows = [mask[r, 0, row] for r, count in enumerate(case.query_lengths) for row in range(count)]
    assert [row.nonzero()[:, 0].tolist() for row in rows] == [keys for _, keys in by_query]
    assert flops(case) == 2 * 2 * sum(len(keys) for _, keys in by_query) * (8 + 8)
    keys_read = {(request, key) for request, keys in by_query for key in keys}
    assert bytes_moved(case) == (len(by_query) + len(keys_read)) * 2 * (8 + 8) * 2


@given(cases, st.booleans())
def test_a_list_becomes_a_page_table_of_the_same_keys(case, in_single_keys):
    workspace = Workspace(case, random_inputs(case, CPU, "normal"))
    pages, size = workspace.page_table, case.page_size
    piece = 1 if in_single_keys else int(np.gcd(case.top_k_block, size))
    lengths = torch.from_numpy(first_tokens(case.query_lengths)), torch.tensor(case.key_lengths)
    table, counts = listed_pages(workspace.indices, case.top_k_block, *lengths, pages, size, piece)
    for pieces, count, (request, keys) in zip(table, counts, seen_by_each_query(case), strict=True):
        read = (pieces[:, None] * piece + torch.arange(piece)).flatten()[:count]
        assert sorted(read.tolist()) == sorted(
            pages[request, k // size] * size + k % size for k in keys
        )
        assert (pieces[-(-count // piece) :] == -1).all()


def test_the_picture_has_the_share_of_the_keys_that_is_listed():
    picture = TopK(96 * 4, 1, 0).picture(0, queries=2, keys=96 * 64)
    assert picture.shape == (2, 96) and picture.mean() == pytest.approx(1 / 16)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"top_k": 8, "window": 4}, "neither a window nor chunks"),
        ({"top_k_block": 8}, "so give that"),
        ({"top_k": 8, "workload": "dense", "seq_len": 9}, "belongs to decode and paged"),
    ],
)
def test_fields_that_do_not_go_together(fields, words):
    with pytest.raises(InputError, match=words):
        make_case({"workload": "decode", "kv_len": 99, "heads": 1, "head_dim": 8} | fields)
