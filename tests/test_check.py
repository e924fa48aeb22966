"""`attncore.check`, as a kernel's author calls it from their own tests."""

import gc
import resource
from functools import partial

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attncore as package
from attncore.store.runs import Store
from attncore.store.schema import SCHEMA

SWEEP = {"seq_len": 33, "heads": 2, "head_dim": 16, "dtype": "fp32", "causal": [False, True]}
TRAINING = SWEEP | {"phase": "fwd_bwd", "causal": True, "dropout": [0, 0.1]}
check = partial(package.check, device="cpu")


def attention(q, k, v, *, causal, dropout, factor=1):
    return factor * sdpa(q, k, v, is_causal=causal, dropout_p=dropout)


attention.layout = "bhsd"


class Layer(torch.nn.Module):
    layout = "bhsd"

    def forward(self, q, k, v, causal):
        return sdpa(q, k, v, is_causal=causal)


def heads_first(*tensors):
    return [x.transpose(1, 2) for x in tensors]


@pytest.mark.parametrize(
    ("function", "name", "statuses"),
    [
        (attention, "attention", ["ok", "ok"]),
        (Layer(), "Layer", ["ok", "ok"]),
        (partial(attention, causal=True), "attention", ["unsupported", "ok"]),
        (
            lambda q, k, v: sdpa(*heads_first(q, k, v)).transpose(1, 2),
            "kernel",
            ["ok", "unsupported"],
        ),
    ],
)
def test_any_callable_gets_rows_and_nothing_is_stored(function, name, statuses, device):
    before = Store().list().runs
    rows = package.check(function, SWEEP, device=device)
    assert (rows["status"].tolist(), set(rows["backend"])) == (statuses, {name})
    assert list(rows) == [*SCHEMA.names, "speedup", "tflops", "gbps"]
    assert rows["device_us"].isna().all() and 0 < rows["rel_error"].max() < 1e-5
    assert Store().list().runs == before


def test_a_wrong_kernel_fails_with_a_case_to_select():
    def ignores_the_mask(q, k, v, causal):
        return attention(*heads_first(q, k, v), causal=False, dropout=0).transpose(1, 2)

    with pytest.raises(AssertionError, match="ignores_the_mask failed 1 of the 2 cases") as raised:
        check(ignores_the_mask, SWEEP)
    only = str(raised.value).partition("(")[2].partition(")")[0]
    with pytest.raises(AssertionError, match=r"failed 1 of the 1 (.|\n)*wrong on .* causal"):
        check(ignores_the_mask, SWEEP, only=only)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda q, k, v: 1 / 0, r"crashed on .*ZeroDivisionError(.|\n)*test_check\.py"),
        (lambda q, k, v: None, "wrong on .*its output is missing"),
        (lambda q, k, v, page_table: q, "ran no case of python:\n  unsupported"),
    ],
)
def test_a_crash_or_no_case_fails(function, words):
    with pytest.raises(AssertionError, match=words):
        check(function, SWEEP)


def test_an_approximate_kernel_passes_and_a_case_that_does_not_fit_fails():
    rough = partial(attention, factor=1.001)
    with pytest.raises(AssertionError):
        check(rough, SWEEP)
    rough.precision, small = "fp8", SWEEP | {"causal": False}
    assert check(rough, small)["status"].tolist() == ["approximate"]
    with pytest.raises(AssertionError, match=r"failed 1 of the 2 cases.*\n  oom on"):
        check(rough, {"sweep": [small, small | {"batch": 4096, "heads": 256, "seq_len": 2**18}]})


@pytest.mark.parametrize(
    "mistake",
    [
        lambda q: q.to(torch.int8).softmax(-1),  # "not implemented for 'Char'"
        lambda q: q.to_sparse().softmax(-1),
        lambda q: torch.nn.Module()(q),
    ],
)
def test_pytorchs_own_not_implemented_is_a_crash(mistake):
    def kernel(q, k, v, causal):
        return mistake(q) if causal else sdpa(*heads_first(q, k, v)).transpose(1, 2)

    with pytest.raises(AssertionError, match=r"crashed on .*causal.*NotImplementedError"):
        check(kernel, SWEEP)


def test_a_kernel_may_decline_in_its_backward_pass():
    class NoBackward(torch.autograd.Function):
        forward = staticmethod(lambda ctx, out: out.clone())

        @staticmethod
        def backward(ctx, grad):
            raise NotImplementedError("forward only")

    def kernel(q, k, v):
        return NoBackward.apply(sdpa(*heads_first(q, k, v)).transpose(1, 2))

    rows = check(kernel, SWEEP | {"causal": False, "phase": ["fwd", "bwd"]})
    assert rows["status"].tolist() == ["ok", "unsupported"]


@pytest.fixture(autouse=True)
def nothing_frozen():
    """Other tests freeze objects, whose count would then fall as they are freed."""
    gc.unfreeze()


def state():
    return [
        *(torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        *(torch.is_autocast_enabled("cpu"), torch.are_deterministic_algorithms_enabled()),
        *(torch.get_default_dtype(), torch.get_default_device(), torch.get_rng_state().tolist()),
        *(torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision),
        *(resource.getrlimit(resource.RLIMIT_DATA), gc.get_freeze_count(), gc.isenabled()),
    ]


@pytest.mark.parametrize(
    "mode",
    [torch.no_grad, torch.inference_mode, partial(torch.autocast, "cpu"), torch.device("meta")],
)
def test_it_works_in_any_mode_and_leaves_the_process_as_it_was(mode):
    with mode() if callable(mode) else mode:
        before = state()
        assert check(attention, TRAINING)["status"].tolist() == ["ok", "ok"]
        with pytest.raises(AssertionError):
            check(partial(attention, factor=2), TRAINING, only="dropout=0")
        assert state() == before


@pytest.mark.parametrize(("switch", "on"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_the_kernel_sees_the_callers_tf32_and_cannot_change_it(switch, on):
    from attncore.measure.torch_settings import Arithmetic

    matmul, seen = torch.backends.cuda.matmul, set()

    def watches(q, k, v):
        seen.add(matmul.fp32_precision)
        return sdpa(*heads_first(q, k, v)).transpose(1, 2)

    with Arithmetic.current().applied():
        setattr(matmul, switch, on)
        before = state()
        check(watches, SWEEP)
        assert seen == {"tf32"}
        with pytest.raises(AssertionError):
            check(lambda q, k, v: setattr(matmul, "allow_tf32", False), SWEEP)
        assert (state(), getattr(matmul, switch)) == (before, on)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        ("mine.py:attention", {}, "attncore.run"),
        (attention, {"suite": "edge-case"}, "did you mean 'edge-cases'"),
        (attention, {"only": "seq_len=3"}, "none of the"),
        (attention, {"device": "gpu"}, "must be cpu or cuda:N"),
        (lambda q, k, v, sm_scale: q, {}, r"return kernel\(q, k, v, sm_scale=scale\)"),
    ],
)
def test_bad_input(function, options, words):
    with pytest.raises(ValueError, match=words):
        check(function, **options)
