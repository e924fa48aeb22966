import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attncore
from attncore.recording import gpu_time
from attncore.recording.gpu_time import ATTENTION, PROGRAM, RECORDER, Kernel


def test_a_kernel_belongs_to_the_last_marker_on_its_stream():
    main, side = (0, 7), (0, 9)
    kernels = [
        Kernel(0, 1, main, "gemm"),
        Kernel(1, 999, main, f"at::native::{RECORDER}_kernel_cuda"),
        Kernel(2, 20, main, "argmax"),
        Kernel(3, 999, main, f"at::native::{ATTENTION}_kernel_cuda"),
        Kernel(4, 300, main, "flash_fwd"),
        Kernel(5, 4000, side, "all_reduce"),
        Kernel(6, 999, main, f"at::native::{PROGRAM}_kernel_cuda"),
        Kernel(7, 50000, main, "gemm"),
    ]
    totals, markers = gpu_time.time_by_owner(reversed(kernels))
    assert totals == {PROGRAM: 54001, RECORDER: 20, ATTENTION: 300}
    assert markers == [RECORDER, ATTENTION, PROGRAM]


def test_a_calls_backward_pass_has_only_the_nodes_that_it_made():
    x = torch.ones(2, requires_grad=True)
    before = x.exp()
    first = torch.autograd._get_sequence_nr()
    nodes = gpu_time.nodes_since(before.sin() * x, first)
    assert {node.name() for node in nodes} == {"SinBackward0", "MulBackward0"}


def qkv(tokens):
    options = {"device": "cuda", "dtype": torch.bfloat16, "requires_grad": True}
    return [torch.randn(4, 16, tokens, 128, **options) for _ in range(3)]


def milliseconds(work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    start.record()
    for _ in range(20):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


@pytest.mark.gpu
def test_the_share_agrees_with_timing_each_part_alone():
    tensors = qkv(4096)
    gradient = torch.randn_like(tensors[0])
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)

    def attention():  # most of it is the backward pass
        torch.autograd.grad(sdpa(*tensors, is_causal=True), tensors, gradient)

    def rest():
        return matrix @ matrix

    attention_ms, rest_ms = milliseconds(attention), milliseconds(rest)
    with attncore.capture() as calls:
        for _ in range(20):
            attention()
            rest()
    expected = attention_ms / (attention_ms + rest_ms)
    assert calls.gpu_share == pytest.approx(expected, abs=0.1), calls.notes
    assert calls.suite["capture"]["device"] == torch.cuda.get_device_name()
    assert [(sweep["calls"], sweep["phase"]) for sweep in calls.suite["sweep"]] == [(20, "fwd_bwd")]


@pytest.mark.gpu
def test_a_long_run_is_traced_only_at_first(monkeypatch):
    monkeypatch.setattr(gpu_time, "MAX_CALLS", 10)
    with torch.inference_mode(), attncore.capture() as calls:
        for _ in range(25):
            sdpa(*qkv(256))
    assert calls.notes == ["The share of GPU time is of the first 10 of 25 calls."]
    assert 0 < calls.gpu_share < 1


@pytest.mark.gpu
def test_the_programs_own_profiler_still_works():
    tensors = qkv(256)
    with attncore.capture() as calls:
        sdpa(*tensors)
        with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True) as profile:
            sdpa(*tensors)
    assert any(event.device_type().name == "CUDA" for event in profile.kineto_results.events())
    assert calls.gpu_share is None and "a profiler of its own" in calls.notes[0]


@pytest.mark.gpu
def test_a_cuda_graph_still_works_and_is_noted():
    tensors, graph = qkv(256), torch.cuda.CUDAGraph()
    mask = torch.ones(256, 256, dtype=torch.bool, device="cuda").tril()
    with torch.no_grad(), attncore.capture() as calls:
        expected = sdpa(*tensors, attn_mask=mask)
        with torch.cuda.graph(graph):
            found = sdpa(*tensors, attn_mask=mask.clone())
        graph.replay()
    torch.testing.assert_close(found, expected)
    assert [sweep["calls"] for sweep in calls.suite["sweep"]] == [1]
    assert calls.gpu_share is None and "CUDA graphs" in calls.notes[0]
