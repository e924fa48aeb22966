"""On a CPU these run in Triton's interpreter, which has no bf16."""

import pytest
import torch

pytest.importorskip("triton")
from attncore.kernels import paged_decode


def problem(device, lengths, heads=(4, 2), dim=64, page=16, spare=0):
    """Slots that no request holds are NaN, and table entries past a request's end are wild."""
    generator = torch.Generator().manual_seed(len(lengths))
    width = -(-max(lengths) // page) + spare
    table = torch.randperm(len(lengths) * width, generator=generator).view(len(lengths), -1).int()
    q = torch.randn(len(lengths), heads[0], dim, generator=generator).half()
    k, v = torch.full((2, table.numel(), page, heads[1], dim), torch.nan).half()
    rows = []
    for b, length in enumerate(lengths):
        at = torch.arange(length)
        rows.append(torch.randn(2, length, heads[1], dim, generator=generator).half())
        k[table[b, at // page], at % page], v[table[b, at // page], at % page] = rows[-1]
        table[b, -(-length // page) :] = 2**30
    return [x.to(device) for x in (q, k, v, table, torch.tensor(lengths).int())], rows


def expected(q, rows, window=None, scale=None):
    out = []
    for query, kv in zip(q.cpu().double(), rows, strict=True):
        k, v = kv[:, -(window or 0) :].double().repeat_interleave(len(query) // kv.shape[2], 2)
        scores = torch.einsum("hd,thd->ht", query, k) * (scale or q.shape[-1] ** -0.5)
        out.append(torch.einsum("ht,thd->hd", scores.softmax(-1), v))
    return torch.stack(out)


def assert_right(out, wanted):
    torch.testing.assert_close(out.cpu().double(), wanted, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(
    "sizes",
    [
        {"lengths": [1]},
        {"lengths": [129, 0, 17], "heads": (10, 2), "page": 1},
        {"lengths": [701], "heads": (7, 1), "page": 3, "dim": 128},
        {"lengths": [65, 300], "heads": (3, 3), "page": 256, "dim": 256},
        {"lengths": [97], "heads": (71, 1)},
        {"lengths": [40, 3], "spare": 200},
        {"lengths": [1500, 2, 900, 33, 64], "heads": (8, 4)},
    ],
    ids=str,
)
@pytest.mark.parametrize("options", [{}, {"window": 50, "scale": 0.2}], ids=str)
def test_decode_matches_float64(device, sizes, options):
    tensors, rows = problem(device, **sizes)
    for _ in range(2):  # the second call takes the shortcut to the binary
        assert_right(paged_decode(*tensors, **options), expected(tensors[0], rows, **options))


def test_strided_caches_and_queries(device):
    (q, k, v, *paging), rows = problem(device, [70, 33])
    heads_first = k.transpose(1, 2).contiguous().transpose(1, 2)
    odd_q = torch.nn.functional.pad(q, (1, 2))[..., 1:-2]
    assert_right(paged_decode(odd_q, heads_first, v, *paging), expected(q, rows))


@pytest.mark.parametrize(
    ("at", "spoil", "words"),
    [
        (0, lambda q: q[:, None], r"q must be \[batch, heads, dim\]"),
        (0, lambda q: q.float(), "fp16 or all bf16"),
        (0, lambda q: q[:, :3], "3 query heads do not divide among 2"),
        (0, lambda q: q.requires_grad_(), "no backward"),
        (2, lambda v: v[:1], "but V is"),
        (3, lambda table: table.long(), "page_table must be int32"),
        (4, lambda lens: lens[:1], r"kv_lens must be int32 \[2\]"),
    ],
)
def test_bad_arguments_are_named(device, at, spoil, words):
    tensors, _ = problem(device, [20, 5])
    tensors[at] = spoil(tensors[at])
    with pytest.raises(ValueError, match=words):
        paged_decode(*tensors)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_a_graph_follows_new_lengths(device):
    tensors, rows = problem(device, [2000, 900])
    paged_decode(*tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = paged_decode(*tensors)
    tensors[4].copy_(torch.tensor([5, 700]))
    graph.replay()
    assert_right(out, expected(tensors[0], [rows[0][:, :5], rows[1][:, :700]]))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_pages_beyond_two_to_the_31_elements(device):
    (q, k, v, table, lens), rows = problem(device, [100])
    far = 2**31 // k[0].numel() + 1
    caches = [x.new_empty(far + len(x), *x.shape[1:]) for x in (k, v)]
    caches[0][far:], caches[1][far:] = k, v
    assert_right(paged_decode(q, *caches, table + far, lens), expected(q, rows))
