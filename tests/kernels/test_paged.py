"""On a CPU these run in Triton's interpreter, which has no bf16."""

import itertools

import pytest
import torch

pytest.importorskip("triton")
from attncore.kernels import paged_attention, paged_decode, paged_mla
from attncore.kernels.paged.twin import paged_attention_twin, paged_mla_twin

FP8 = {"k_scale": 0.1875, "v_scale": 0.3125}
on_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda:0", marks=pytest.mark.gpu)], indirect=True
)


def problem(device, lengths, queries=None, heads=(4, 2), dim=64, page=16, spare=0, fp8=False):
    """Slots that no request holds are NaN, and table entries past a request's end are wild."""
    generator, queries = torch.Generator().manual_seed(len(lengths)), queries or [1] * len(lengths)
    width = -(-max(lengths) // page) + spare
    table = torch.randperm(len(lengths) * width, generator=generator).view(len(lengths), -1).int()
    q = torch.randn(sum(queries), heads[0], dim, generator=generator).half()
    caches = torch.full((2, table.numel(), page, heads[1], dim), torch.nan)
    for b, length in enumerate(lengths):
        at = torch.arange(length)
        values = torch.randn(2, length, heads[1], dim, generator=generator)
        caches[:, table[b, at // page], at % page] = values * (4 if fp8 else 1)
        table[b, -(-length // page) :] = 2**30
    k, v = caches.to(torch.float8_e4m3fn if fp8 else torch.float16)
    sizes = (torch.tensor(x).int() for x in (lengths, [0, *itertools.accumulate(queries)]))
    return [x.to(device) for x in (q, k, v, table, *sizes)]


def assert_right(got, tensors, twin=paged_attention_twin, **options):
    """`got` is the output, alone or with its log-sum-exp."""
    got = got if isinstance(got, tuple) else (got,)
    for own, wanted in zip(got, twin(*tensors, **options), strict=False):
        torch.testing.assert_close(own.double(), wanted, atol=2e-3, rtol=2e-3)


def with_sinks(device, options, heads):
    sinks = torch.linspace(-1, 6, heads, device=device)
    return options | {"sinks": sinks} if options.get("sinks") else options


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"lengths": [1]}, {}),
        ({"lengths": [40, 0]}, {"window": 9, "scale": 0.2, "sinks": True}),
        ({"lengths": [129, 0, 17], "heads": (10, 2), "page": 1}, {}),
        ({"lengths": [701], "heads": (7, 1), "page": 3, "dim": 128}, {"window": 400}),
        ({"lengths": [65, 300], "heads": (3, 3), "page": 256, "dim": 256}, {"softcap": 2.0}),
        ({"lengths": [97], "heads": (71, 1)}, {}),
        pytest.param({"lengths": [300], "heads": (71, 1)}, {}, marks=pytest.mark.slow),
        ({"lengths": [40, 3], "spare": 200}, {"window": 50, "scale": 0.2}),
        ({"lengths": [1100, 2, 600, 33, 0, 64, 5, 7, 1], "heads": (4, 1)}, {"sinks": True}),
        ({"lengths": [400, 30], "fp8": True}, FP8 | {"sinks": True}),
        ({"lengths": [400, 30, 0, 9, 70], "fp8": True}, FP8 | {"window": 300}),
        # The keys of these are shared out on the device: into many parts, and into equal ones.
        ({"lengths": [4500, 3], "heads": (2, 1), "spare": 150}, {}),
        ({"lengths": [600] * 4, "spare": 150}, {"window": 2000}),
    ],
    ids=str,
)
def test_decode_matches_its_twin(device, sizes, options):
    tensors = problem(device, **sizes)
    options = with_sinks(device, options, tensors[0].shape[1])
    for _ in range(1 + (device.type == "cuda")):  # the second call takes the shortcut to the binary
        out, lse = paged_decode(*tensors[:5], return_lse=True, **options)
        assert_right((out, lse), tensors, **options)


MIXED = {"queries": [70, 1, 0, 9], "lengths": [300, 400, 20, 5], "heads": (2, 1)}


@pytest.mark.parametrize(
    ("sizes", "options", "hint"),
    [
        ({"queries": [3, 2, 0, 4], "lengths": [500, 1, 9, 130]}, {}, 4),
        pytest.param(MIXED, {}, None, marks=pytest.mark.slow),
        (MIXED, {"window": 70, "sinks": True}, 70),
        (MIXED, {}, 2),  # a hint that is too small
        (MIXED | {"fp8": True}, FP8 | {"softcap": 3.0}, 70),
        ({"queries": [20], "lengths": [1400], "heads": (7, 1), "dim": 128}, {"sinks": True}, 20),
    ],
    ids=str,
)
def test_any_number_of_queries_matches_the_twin(device, sizes, options, hint):
    tensors = problem(device, **sizes)
    options = with_sinks(device, options, tensors[0].shape[1])
    for _ in range(1 + (device.type == "cuda")):
        out, lse = paged_attention(*tensors, max_seqlen_q=hint, return_lse=True, **options)
        assert_right((out, lse), tensors, **options)


def latent_problem(device, lengths, heads, top_k=None, **sizes):
    """A list has its padding anywhere, and one entry that is past its request's end."""
    q, cache, _, table, lens, _ = problem(device, lengths, heads=(heads, 1), dim=576, **sizes)
    options = {"scale": 0.06}
    if top_k:
        generator = torch.Generator().manual_seed(top_k)
        lists = [torch.randperm(max(n + 1, top_k), generator=generator)[:top_k] for n in lengths]
        indices = torch.stack(lists).int().to(device)
        options["indices"] = indices.where(indices <= lens[:, None], -1)
    return (q, cache[:, :, 0], table, lens), options


@pytest.mark.parametrize(
    "sizes",
    [
        {"lengths": [700, 0, 33], "heads": 8, "page": 64},
        {"lengths": [70, 1], "heads": 37, "page": 3},
        {"lengths": [900, 0, 50], "heads": 16, "top_k": 200},
        {"lengths": [90] * 8, "heads": 5, "top_k": 40, "page": 1},
    ],
    ids=str,
)
def test_latent_attention_matches_its_twin(device, sizes):
    tensors, options = latent_problem(device, **sizes)
    for _ in range(1 + (device.type == "cuda")):
        out, lse = paged_mla(*tensors, return_lse=True, **options)
        assert_right((out, lse), tensors, paged_mla_twin, **options)


def test_bad_latent_arguments_are_named(device):
    (q, cache, *paging), options = latent_problem(device, [20, 5], heads=2, top_k=4)
    for tensors, changed, words in (
        ((q, cache[..., :512]), {}, r"cache must be \[pages, page_size, 576\]"),
        ((q, cache.to(torch.float8_e4m3fn)), {}, "all be fp16 or all bf16, not"),
        ((q, cache), {"indices": options["indices"][:1]}, r"indices must be int32 \[2, top_k\]"),
        ((q, cache), {"indices": options["indices"][:, :0]}, "at least one key"),
        ((q, cache), {"out": torch.empty_like(q)}, r"out must be .* \[2, 2, 512\]"),
    ):
        with pytest.raises(ValueError, match=words):
            paged_mla(*tensors, *paging, **options | changed)


def test_a_batch_invariant_request_has_the_same_bits_alone(device):
    q, k, v, table, lens, starts = tensors = problem(
        device, [1400, 300, 900, 3], queries=[1, 40, 3, 1], heads=(2, 1)
    )
    together = paged_attention(*tensors, batch_invariant=True, return_lse=True)
    assert_right(together, tensors)
    for request, (first, stop) in enumerate(itertools.pairwise(starts.tolist())):
        own = (q[first:stop], k, v, table[request, None], lens[request, None])
        function = paged_decode if stop == first + 1 else paged_attention
        offsets = () if stop == first + 1 else (starts.new_tensor([0, stop - first]),)
        out, lse = function(*own, *offsets, batch_invariant=True, return_lse=True)
        assert torch.equal(out, together[0][first:stop])
        assert torch.equal(lse, together[1][:, first:stop])


def test_every_value_of_an_fp8_cache_is_read_exactly(device):
    q, k, v, *paging, _ = problem(device, [1], heads=(1, 1), dim=256, fp8=True)
    every = torch.arange(256, device=device).to(torch.uint8)
    v.view(torch.uint8)[:] = every.where(every % 128 != 127, 0)  # but the two NaNs
    assert torch.equal(paged_decode(q, k, v, *paging)[0, 0], v[0, 0, 0].half())


@pytest.mark.parametrize("window", [None, 100])
@pytest.mark.parametrize("sizes", [{}, {"spare": 150}], ids=str)
def test_appended_keys_are_written_first_unless_their_slot_is_negative(device, sizes, window):
    q, k, v, table, lens, _ = tensors = problem(device, [705, 3, 64], heads=(4, 2), **sizes)
    last = (lens - 1).long()
    slots = table.gather(1, last[:, None] // 16)[:, 0] * 16 + last % 16
    new = [cache.flatten(0, 1)[slots] for cache in (k, v)]
    new[0][1], slots[1] = torch.nan, -1
    for _ in range(1 + (device.type == "cuda")):
        caches = [cache.clone() for cache in (k, v)]
        for cache in caches:
            cache.flatten(0, 1)[slots[slots >= 0]] = torch.nan
        out = paged_decode(q, *caches, table, lens, window=window, append=(*new, slots))
        assert_right(out, tensors, window=window)
        torch.testing.assert_close(caches, [k, v], rtol=0, atol=0, equal_nan=True)
    with pytest.raises(ValueError, match=r"append's slots must be int64 \[3\]"):
        paged_decode(q, k, v, table, lens, append=(*new, slots.int()))


def test_strided_caches_and_queries(device):
    q, k, v, *paging = tensors = problem(device, [70, 33])
    heads_first = k.transpose(1, 2).contiguous().transpose(1, 2)
    odd_q = torch.nn.functional.pad(q, (1, 2))[..., 1:-2]
    assert_right(paged_decode(odd_q, heads_first, v, *paging[:2]), tensors)


@pytest.mark.parametrize(
    ("at", "spoil", "words"),
    [
        (0, lambda q: q[:, None], r"q must be \[batch, heads, dim\]"),
        (0, lambda q: q.float(), "fp16 or all bf16"),
        (0, lambda q: q[:, :3], "3 query heads do not divide among 2"),
        (0, lambda q: q.requires_grad_(), "no backward"),
        (2, lambda v: v[:1], "but V is"),
        (2, lambda v: v.to(torch.float8_e4m3fn), "unless K and V are float8_e4m3fn"),
        (3, lambda table: table.long(), "page_table must be int32"),
        (4, lambda lens: lens[:1], r"kv_lens must be int32 \[2\]"),
    ],
)
def test_bad_tensors_are_named(device, at, spoil, words):
    tensors = problem(device, [20, 5])[:5]
    tensors[at] = spoil(tensors[at])
    with pytest.raises(ValueError, match=words):
        paged_decode(*tensors)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cu_seqlens_q": torch.zeros(2, dtype=torch.int32)}, r"cu_seqlens_q must be int32 \[3\]"),
        ({"max_seqlen_q": 2.5}, "max_seqlen_q must be None or a number"),
        ({"sinks": torch.zeros(2)}, "sinks must be 4 contiguous floats"),
        ({"softcap": 0}, "softcap must be None or above 0"),
        ({"k_scale": torch.ones(())}, "must be floats"),
        ({"window": 0}, "window must be None or a number"),
    ],
)
def test_bad_options_are_named(device, options, words):
    *tensors, starts = problem(device, [20, 5])
    with pytest.raises(ValueError, match=words):
        paged_attention(*tensors, **{"cu_seqlens_q": starts} | options)


@pytest.mark.parametrize("options", [{"scale": -1.0}, {"scale": 0}, {"k_scale": 0.0}], ids=str)
def test_a_scale_that_is_not_positive_is_refused(device, options):
    tensors = problem(device, [20, 5])
    for function, arguments in ((paged_decode, tensors[:5]), (paged_attention, tensors)):
        with pytest.raises(ValueError, match="scale and k_scale must be above 0"):
            function(*arguments, **options)


@on_gpu
def test_a_graph_follows_new_lengths_and_queries(device):
    tensors = problem(device, [2000, 900, 3000], queries=[300, 1, 1], heads=(8, 2), dim=128)
    paged_attention(*tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = paged_attention(*tensors)
    for lengths, starts in (([5, 700, 3000], [0, 1, 101, 302]), ([2000, 0, 400], [0, 2, 2, 302])):
        tensors[4].copy_(torch.tensor(lengths))
        tensors[5].copy_(torch.tensor(starts))
        graph.replay()
        assert_right(out, tensors)


@on_gpu
@pytest.mark.parametrize("queries", [1, 5, 40])
@pytest.mark.parametrize("heads", [(8, 1), (32, 8)])
def test_steps_that_fill_a_large_gpu(device, heads, queries):
    """Tiles of more parts than the join reads at once, and shares that shrink towards the end."""
    skewed = [int(50 * 1.06**n) for n in range(80)]
    for lengths in ([60_000, 45], [3000] * 40, skewed):
        tensors = problem(device, lengths, [queries] * len(lengths), heads, dim=128)
        assert_right(paged_attention(*tensors, max_seqlen_q=queries), tensors)
        if queries == 1:
            assert_right(paged_decode(*tensors[:5]), tensors)


@on_gpu
@pytest.mark.parametrize("dim", [128, 256])
@pytest.mark.parametrize("requests", [5, 18, 31, 60, 90])
def test_fp8_decodes_under_a_window_at_each_size_of_batch(device, requests, dim):
    lengths = [1500 * n // (requests - 1) for n in range(requests)]
    tensors = problem(device, lengths, heads=(16, 8), dim=dim, fp8=True)
    options = FP8 | {"window": 1024}
    assert_right(paged_decode(*tensors[:5], return_lse=True, **options), tensors, **options)


@on_gpu
@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize(("dim", "window"), [(64, 100), (64, None), (128, 700), (256, None)])
def test_programs_that_take_many_tiles_in_turn(device, dim, window, fp8):
    queries = [1500, 1, 700, 0, 33, 1]
    tensors = problem(device, [2100, 900, 700, 4, 9000, 0], queries, (28, 4), dim, fp8=fp8)
    options = {"window": window} | (FP8 if fp8 else {})
    for _ in range(2):
        assert_right(paged_attention(*tensors, return_lse=True, **options), tensors, **options)


@on_gpu
@pytest.mark.parametrize("top_k", [None, 2048])
@pytest.mark.parametrize("heads", [8, 16, 128])
def test_latent_steps_that_fill_a_large_gpu(device, heads, top_k):
    for lengths in ([60_000, 45], [int(50 * 1.06**n) for n in range(80)]):
        tensors, options = latent_problem(device, lengths, heads, top_k, page=64)
        assert_right(paged_mla(*tensors, **options), tensors, paged_mla_twin, **options)


@on_gpu
def test_more_requests_than_are_shared_out_together(device):
    tensors = problem(device, [3] * 1100 + [900], heads=(2, 1))
    assert_right(paged_decode(*tensors[:5]), tensors)
    tensors = problem(device, [300] * 1100, [1] * 1000 + [90] * 100, heads=(2, 1))
    assert_right(paged_attention(*tensors), tensors)


@on_gpu
def test_pages_beyond_two_to_the_31_elements(device):
    q, k, v, table, lens, _ = tensors = problem(device, [1000])
    far = 2**31 // k[0].numel() + 1
    caches = [x.new_empty(far + len(x), *x.shape[1:]) for x in (k, v)]
    caches[0][far:], caches[1][far:] = k, v
    assert_right(paged_decode(q, *caches, table + far, lens), tensors)


def test_the_result_is_written_to_out(device):
    tensors = problem(device, [700, 3, 40], heads=(2, 1), spare=150)
    for _ in range(2):  # a repeated call takes a shorter path
        out = torch.full_like(tensors[0], torch.nan)
        assert paged_decode(*tensors[:5], out=out) is out
        assert_right(out, tensors)
    assert_right(paged_attention(*tensors, out=out.fill_(torch.nan)), tensors)
    for wrong in (out.float(), out[:2], out.transpose(0, 1).contiguous().transpose(0, 1)):
        with pytest.raises(ValueError, match="out must be a contiguous"):
            paged_decode(*tensors[:5], out=wrong)
