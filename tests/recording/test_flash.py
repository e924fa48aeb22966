"""flash-attn needs a GPU. On a CPU, a module with its names and arguments stands in for it."""

import functools
import importlib
import inspect
import sys

import pytest
import torch

import attncore
from attncore.cases.build import make_case

STAND_IN = """
def flash_attn_func(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0,
                    alibi_slopes=None, attention_chunk=0):
    return q * (k + v).sum(), None

def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *,
                           causal=False):
    return q * (k + v).sum()

def flash_attn_qkvpacked_func(qkv, causal=False):
    return qkv[:, :, 0]

def flash_attn_with_kvcache(q, k_cache, v_cache, k=None, v=None, cache_seqlens=None,
                            block_table=None, causal=False):
    return q
"""
MODULES = {"flash2": "flash_attn", "flash3": "flash_attn_interface", "flash4": "flash_attn.cute"}
ON_GPU = {name: pytest.param(name, marks=pytest.mark.gpu) for name in MODULES}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    (tmp_path / "flash_attn_interface.py").write_text(STAND_IN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "flash_attn_interface", None)  # put back afterwards
    del sys.modules["flash_attn_interface"]


@pytest.fixture(params=["stand-in", *ON_GPU.values()])
def flash(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
        return importlib.import_module("flash_attn_interface")
    module = pytest.importorskip(MODULES[request.param], exc_type=ImportError)
    if not hasattr(module, "flash_attn_func"):
        pytest.skip(f"{request.param} is not installed")
    return module


@pytest.fixture
def device(request):
    return "cuda" if request.node.get_closest_marker("gpu") else "cpu"


def qkv(*tokens, **options):
    return [torch.randn(*tokens, n, 64, dtype=torch.bfloat16, **options) for n in (4, 2, 2)]


def case(**fields):
    return make_case({"dtype": "bf16", "heads": [4, 2], "head_dim": 64} | fields)


def output(result):
    return result[0] if isinstance(result, tuple) else result


def test_a_function_that_was_bound_before_the_capture_is_seen(flash, device, counts):
    signature = inspect.signature(flash.flash_attn_func)
    attend = functools.partial(flash.flash_attn_func, causal=True, window_size=(63, 0))
    tensors = qkv(2, 256, device=device, requires_grad=True)
    expected = output(attend(*tensors))
    with attncore.capture() as calls:
        assert inspect.signature(flash.flash_attn_func) == signature
        found = output(attend(*tensors))
        found.backward(torch.ones_like(found))
    assert torch.equal(found, expected) and torch.equal(output(attend(*tensors)), expected)
    assert counts(calls) == {case(batch=2, seq_len=256, window=64, phase="fwd_bwd"): 1}
    assert (calls.gpu_share is not None) == found.is_cuda, calls.notes


def test_variable_lengths(flash, device, counts):
    offsets = torch.tensor([0, 200, 256], dtype=torch.int32, device=device)
    lengths = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
    tensors = qkv(256, device=device)
    with attncore.capture() as calls:
        for _ in range(3):
            flash.flash_attn_varlen_func(*tensors, **lengths, max_seqlen_q=200, max_seqlen_k=200)
    assert counts(calls) == {case(workload="varlen", lengths=[200, 56]): 3}


@pytest.mark.parametrize("flash", ["stand-in", ON_GPU["flash2"]], indirect=True)
def test_packed_tensors_and_caches(flash, device, counts):
    lengths = torch.tensor([200, 9], dtype=torch.int32, device=device)
    table = torch.tensor([[1], [0]], dtype=torch.int32, device=device)
    (q, k, v), (_, *caches) = qkv(2, 1, device=device), qkv(2, 256, device=device)
    packed = torch.stack([qkv(2, 128, device=device)[0]] * 3, dim=2)
    with attncore.capture() as calls:
        flash.flash_attn_qkvpacked_func(packed, causal=True)
        flash.flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=lengths, block_table=table)
        flash.flash_attn_with_kvcache(q, *caches, cache_seqlens=100, causal=True)
    assert counts(calls) == {
        case(batch=2, seq_len=128, heads=4, causal=True): 1,
        case(workload="decode", lengths=[201, 10], page_size=256): 1,
        case(batch=2, seq_len=1, kv_len=100): 1,
    }


def test_an_import_during_the_capture_is_seen_and_what_is_left_out_is_named(stand_in, counts):
    with attncore.capture() as calls:
        from flash_attn_interface import flash_attn_func

        flash_attn_func(*qkv(1, 32), 0.5, window_size=(7, 7), softcap=30.0)
        flash_attn_func(*qkv(1, 32), alibi_slopes=torch.ones(4))
        flash_attn_func(*qkv(1, 32), window_size=(7, 2))
    two_sided = case(seq_len=32, window=8, causal=False, scale=0.5, softcap=30)
    assert counts(calls) == {two_sided: 1, case(seq_len=32): 2}
    assert "alibi_slopes" in calls.notes[0] and "not causal, padding or a window" in calls.notes[2]
    assert calls.suite["capture"]["through"] == {"flash3": 3}


def test_a_bias_keeps_a_capture_from_being_advised_on(stand_in):
    with attncore.capture() as calls:
        from flash_attn_interface import flash_attn_func

        flash_attn_func(*qkv(1, 32), alibi_slopes=torch.ones(4))
    assert calls.suite["capture"]["incomplete"]


def test_chunks_that_are_not_causal_are_left_out(stand_in, counts):
    with attncore.capture() as calls:
        from flash_attn_interface import flash_attn_func

        for causal in (False, True):
            flash_attn_func(*qkv(1, 32), causal=causal, attention_chunk=8)
    assert counts(calls) == {case(seq_len=32, chunk=8): 1}
    assert "Left out 1 call" in calls.notes[0]


def test_an_import_after_the_capture_is_left_alone(stand_in):
    with attncore.capture():
        pass
    from flash_attn_interface import flash_attn_func

    assert flash_attn_func.__code__.co_name == "flash_attn_func"


def test_a_compiled_caller_still_compiles_whole_and_is_noted(stand_in):
    from flash_attn_interface import flash_attn_func

    torch.compiler.reset()
    tensors = qkv(1, 32)
    compiled = torch.compile(lambda: flash_attn_func(*tensors)[0], backend="eager", fullgraph=True)
    with attncore.capture() as calls:
        found = compiled()
    assert torch.equal(found, flash_attn_func(*tensors)[0])
    assert not calls.suite["sweep"] and "TORCH_COMPILE_DISABLE" in calls.notes[0]
