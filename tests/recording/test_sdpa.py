import threading
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import attncore
from attncore.cases.build import make_case
from attncore.cases.work import pairs
from attncore.errors import InputError
from attncore.recording import masks
from attncore.recording.call import Batch, Call, Layer
from attncore.recording.tally import MAX_GROUPS, Tally


def qkv(batch=2, queries=12, keys=None, heads=(4, 4), **options):
    sizes = [(heads[0], queries), *[(heads[1], keys or queries)] * 2]
    return [torch.randn(batch, *size, 16, **options) for size in sizes]


def case(**fields):
    return make_case({"dtype": "fp32", "batch": 2, "heads": 4, "head_dim": 16} | fields)


def captured(*tensors, **options):
    with attncore.capture() as calls:
        sdpa(*tensors, **options)
    return calls


INDEX = torch.arange(12)
BEHIND = INDEX[:, None] - INDEX
CAUSAL = BEHIND >= 0
RIGHT_PADDED = (torch.tensor([12, 7])[:, None] > INDEX)[:, None, None]
PADDED = {"workload": "varlen", "seq_len": 12, "lengths": [12, 7]}
MASKS = {
    "causal": (CAUSAL, {"seq_len": 12, "causal": True}),
    "nothing hidden": (BEHIND < 99, {"seq_len": 12}),
    "padding": (RIGHT_PADDED, PADDED),
    "padding in the middle": (RIGHT_PADDED.roll(-2, -1), PADDED),
    "causal, padded right": (CAUSAL & RIGHT_PADDED, PADDED | {"causal": True}),
    "causal, padded left": (CAUSAL & RIGHT_PADDED.flip(-1), PADDED | {"causal": True}),
    "window": (CAUSAL & (BEHIND < 4), {"seq_len": 12, "window": 4}),
    "window, padded": (CAUSAL & (BEHIND < 4) & RIGHT_PADDED.flip(-1), PADDED | {"window": 4}),
    "two-sided": ((BEHIND.abs() < 3) & RIGHT_PADDED, PADDED | {"window": 3, "causal": False}),
    "a chunk on a cache": (CAUSAL[-3:], {"seq_len": 3, "kv_len": 12, "causal": True}),
    "a static cache": (
        CAUSAL[2:5],
        {
            "workload": "varlen",
            "q_lengths": [3, 3],
            "lengths": [5, 5],
            "kv_len": 12,
            "causal": True,
        },
    ),
    "cross-attention": (
        RIGHT_PADDED.expand(2, 4, 5, 12),
        {"workload": "varlen", "q_lengths": [5, 5], "lengths": [12, 7]},
    ),
}


@pytest.mark.parametrize("hidden", [None, -torch.inf, -1e4])
@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_recognised(name, hidden, only_case, monkeypatch):
    monkeypatch.setattr(masks, "_ELEMENTS_AT_ONCE", 100)
    mask, fields = MASKS[name]
    queries = 12 if mask.shape[-2] == 1 else mask.shape[-2]
    mask = mask if hidden is None else torch.where(mask, 0.0, hidden)
    calls = captured(*qkv(queries=queries, keys=12), attn_mask=mask)
    assert (only_case(calls), calls.notes) == (case(**fields), [])


@pytest.mark.parametrize(
    ("mask", "words", "fields"),
    [
        (CAUSAL | (INDEX < 4), "not causal, padding or a window", {"seq_len": 12}),
        (CAUSAL & (BEHIND % 2 == 0), "not causal, padding", {"seq_len": 12, "causal": True}),
        (torch.where(CAUSAL, -0.1 * BEHIND, -torch.inf), "bias", {"seq_len": 12, "causal": True}),
        (torch.stack([CAUSAL & (n > BEHIND) for n in (1, 2, 3, 4)]), "between heads", None),
    ],
)
def test_any_other_mask_is_named_and_still_counted(mask, words, fields, only_case, tmp_path):
    calls = captured(*qkv(), attn_mask=mask)
    (note,) = calls.notes
    assert words in note and "1 call of sweep 1" in note
    assert only_case(calls) == case(**fields or {"seq_len": 12, "window": 4})
    calls.save(tmp_path / "calls.toml")
    assert attncore.advise(tmp_path / "calls.toml").question.blocked


def test_packed_documents_keep_the_sequences_that_sdpa_was_given(only_case):
    calls = captured(*qkv(), attn_mask=CAUSAL & ((INDEX >= 5)[:, None] == (INDEX >= 5)))
    packed = {"workload": "varlen", "batch": 4, "lengths": [5, 7, 5, 7], "pack_len": 12}
    assert (only_case(calls), calls.notes) == (case(**packed, causal=True), [])


@given(st.integers(1, 5), st.integers(1, 5), st.data())
def test_a_recognised_mask_has_as_many_pairs_as_its_case(queries, keys, data):
    bits = st.lists(st.booleans(), min_size=queries * keys, max_size=queries * keys).filter(any)
    mask = torch.tensor(data.draw(bits)).view(queries, keys)
    pattern = masks.read_mask(mask, (1, queries, keys))
    if not pattern.remarks:
        layer = Layer("fp32", (1, 1), 8, 8, pattern.causal, pattern.window)
        found = make_case(Call(layer, pattern.batch).sweep("fwd"))
        assert pairs(found) == mask.numpy()[pattern.places[0][0]].sum()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mask_that_changes_in_place_is_read_again(mode, counts):
    with mode(), attncore.capture() as calls:
        mask = CAUSAL.clone()
        sdpa(*qkv(), attn_mask=mask)
        sdpa(*qkv(), attn_mask=mask.fill_(True))
    assert counts(calls) == {case(seq_len=12, causal=True): 1, case(seq_len=12): 1}


def test_options_and_autocast_are_recorded(only_case):
    q, k, v = qkv(heads=(4, 2))
    with torch.autocast("cpu", torch.bfloat16):
        calls = captured(q, k, v[..., :8], None, 0.1, True, scale=0.5, enable_gqa=True)
    settings = {"dropout": 0.1, "causal": True, "scale": 0.5, "head_dim_v": 8}
    assert only_case(calls) == case(seq_len=12, heads=[4, 2], dtype="bf16", **settings)


def test_causal_alignment(only_case):
    tensors = qkv(queries=3, keys=12)
    assert only_case(captured(*tensors, is_causal=True)) == case(seq_len=3, causal=True)
    lower_right = captured(*tensors, attn_mask=causal_lower_right(3, 12))
    assert only_case(lower_right) == case(seq_len=3, kv_len=12, causal=True)


@pytest.mark.parametrize(
    ("leading", "batch", "heads"), [((), 1, 1), ((6,), 6, 1), ((2, 3, 4), 6, 4)]
)
def test_any_leading_dimensions(leading, batch, heads, only_case):
    calls = captured(*torch.randn(3, *leading, 12, 16), attn_mask=CAUSAL)
    assert only_case(calls) == case(batch=batch, heads=heads, seq_len=12, causal=True)


def test_repeated_kv_heads_are_noted():
    q, k, v = qkv(heads=(4, 2))
    (note,) = captured(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)).notes
    assert "4 KV heads that are copies of 2" in note
    assert not captured(*torch.ones(3, 2, 4, 12, 16)).notes


def test_a_backward_pass_counts_only_when_it_runs(counts):
    with attncore.capture() as calls:
        outputs = [sdpa(*qkv(requires_grad=True)).sum() for _ in range(5)]
        outputs[0].backward(retain_graph=True)
        outputs[0].backward()
        outputs[1].backward()
    outputs[2].backward()
    assert {found.phase: n for found, n in counts(calls).items()} == {
        "fwd": 3,
        "fwd_bwd": 2,
        "bwd": 1,
    }


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_counts_the_second_forward_pass(reentrant, counts):
    with attncore.capture() as calls:
        checkpoint(sdpa, *qkv(requires_grad=True), use_reentrant=reentrant).sum().backward()
    assert {found.phase: n for found, n in counts(calls).items()} == {"fwd": 1, "fwd_bwd": 1}


def test_results_gradients_flops_and_random_state_do_not_change(device):
    def program():
        torch.manual_seed(0)
        tensors = qkv(requires_grad=True, device=device)
        with FlopCounterMode(display=False) as flops:
            out = sdpa(*tensors, attn_mask=(CAUSAL & RIGHT_PADDED).to(device), dropout_p=0.3)
        gradients = torch.autograd.grad(out.square().sum(), tensors)
        after = torch.rand(3), torch.rand(3, device=device), torch.tensor(flops.get_total_flops())
        return out, *gradients, *after

    expected = program()
    with attncore.capture() as calls:
        found = program()
    assert all(map(torch.equal, found, expected))
    assert [sweep["lengths"] for sweep in calls.suite["sweep"]] == [[12, 7]]


def test_other_threads_are_seen_and_later_calls_are_not(counts):
    with attncore.capture() as calls:
        thread = threading.Thread(target=sdpa, args=qkv())
        thread.start()
        thread.join()
    sdpa(*qkv())
    assert counts(calls) == {case(seq_len=12): 1}


def test_the_programs_own_error_passes_and_what_came_before_is_kept(counts):
    with pytest.raises(RuntimeError, match="dtype"), attncore.capture() as calls:
        q, k, v = qkv()
        sdpa(q, k, v)
        sdpa(q, k.double(), v)
    assert counts(calls) == {case(seq_len=12): 1}


def test_calls_that_no_suite_can_hold_are_noted(tmp_path):
    with attncore.capture() as calls:
        sdpa(*qkv(dtype=torch.float64))
    with pytest.raises(InputError, match=r"was not written.*Left out 1 call.*float64"):
        calls.save(tmp_path / "calls.toml")


def test_misuse_is_explained():
    with attncore.capture() as calls:
        with pytest.raises(InputError, match="already running"), attncore.capture():
            pass
        with pytest.raises(InputError, match="once the `with` block has ended"):
            calls.save("calls.toml")
    with pytest.raises(InputError, match="give a folder"), attncore.capture(layer=2):
        pass


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_compiled_attention_still_compiles_whole_and_is_noted(mode):
    tensors = qkv(requires_grad=True)

    def compile_and_run():
        torch.compiler.reset()
        with mode():
            return torch.compile(sdpa, backend="aot_eager", fullgraph=True)(*tensors)

    before = compile_and_run()
    with attncore.capture() as calls:
        during = compile_and_run()
    assert torch.equal(before, during) and torch.equal(before, compile_and_run())
    assert not calls.suite["sweep"] and "TORCH_COMPILE_DISABLE" in calls.notes[0]


def test_a_long_run_keeps_its_counts_and_work_in_few_groups_and_little_memory():
    layer, tally = Layer("bf16", (8, 8), 64, 64), Tally()
    lengths = np.random.default_rng(0).lognormal(6, 0.5, (6000, 8)).astype(int).tolist()
    calls = [Call(layer, Batch.packed(tuple(row), tuple(row))) for row in lengths]
    calls += [Call(layer, Batch.dense(1, 1, keys)) for keys in range(100, 4000)]
    tracemalloc.start()
    for call in calls:
        tally.add(call, "fwd")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    groups = tally.counted()
    assert held < 300_000 and 8 <= len(groups) <= MAX_GROUPS
    assert sum(group.calls for group in groups) == len(calls)
    assert all(group.calls * group.call.work == pytest.approx(group.work, 0.2) for group in groups)
    work = sum(group.calls * group.call.work for group in groups)
    assert work == pytest.approx(sum(call.work for call in calls), 0.01)
