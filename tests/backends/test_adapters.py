"""Each adapter against its real library, on the cases of the matrix."""

from importlib import metadata

import pytest

from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.backends.table import BACKENDS
from attncore.cases.build import make_case
from tests.backends.matrix import CASES, VARIANTS

PAIRS = [
    (backend.name, name)
    for name, fields in CASES.items()
    for backend in BACKENDS.values()
    if not backend.refusal(make_case(fields), 9)
]
PAIRS += [(backend, name) for backend, names in VARIANTS.items() for name in names]


def runs_on_a_cpu(backend, name):
    case, choice = make_case(CASES[name]), choose_backend(backend)
    if backend.startswith("flex"):  # it compiles for half a minute each
        return name == "head windows"
    if backend == "sdpa-flash" and (case.dropout or case.head_dim_v):
        return False
    return not (choice.backend.device_refusal(CPU) or choice.refusal(case, CPU))


def on_a_cpu(backend, name):
    """`sdpa-math` has the adapter of `sdpa`, and tests/checker/test_functions.py runs `flex`."""
    marks = pytest.mark.slow if backend.startswith(("flex", "sdpa-math")) else ()
    return pytest.param("cpu", backend, name, marks=marks)


def may_decline(backend, case, reason):
    """The refusals that only the library can make, when it is called on a GPU."""
    if backend == "sdpa-flash":
        masked = case.window or case.chunk or case.sparse or case.kind.paged or case.ragged
        return masked or case.head_dim_v or case.dtype == "fp32"
    if backend == "sdpa-cudnn":
        return case.mla or case.deterministic
    if backend == "torch-varlen":
        return "reads no pages in torch" in reason
    if backend == "cudnn-graph" and case.sinks and case.kind.one_query:
        return "not supported with sink_token" in reason
    return backend == "cudnn-graph" and case.backward and "needs a newer cuDNN" in reason


@pytest.mark.parametrize(
    ("device", "backend", "name"),
    [
        *(on_a_cpu(*pair) for pair in PAIRS if runs_on_a_cpu(*pair)),
        *(pytest.param("cuda:0", *pair, marks=pytest.mark.gpu) for pair in PAIRS),
    ],
    indirect=["device"],
)
def test_an_adapter_is_right_on_all_that_it_declares(measure, arch, installed, backend, name):
    case = make_case(CASES[name])
    installed(backend)
    if arch != 9 and (reason := choose_backend(backend).refusal(case, arch)):
        pytest.skip(reason)
    # Only a GPU needs many blocks to show that it adds them up in any order.
    shorter = {"seq_len": 150} if arch == CPU and case.deterministic else {}
    # Most CPUs multiply fp32 twenty times as fast as bf16, and its bounds are tighter.
    wider = {"dtype": "fp32"} if arch == CPU and case.dtype == "bf16" and not case.kv_dtype else {}
    (row,) = measure(backend, **CASES[name] | shorter | wider)
    if arch != CPU and row["status"] == "unsupported" and may_decline(backend, case, row["reason"]):
        pytest.skip(row["reason"])
    rounds = backend == "sage" or (case.kv_dtype and row["precision"])
    assert row["status"] == ("approximate" if rounds else "ok"), row["detail"] or row["reason"]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_the_padded_keys_that_sage_1_weighs_make_it_wrong(measure, installed):
    installed("sage")
    if not metadata.version("sageattention").startswith("1."):
        pytest.skip("only version 1 is known to have this fault")
    statuses = [measure("sage", seq_len=keys)[0]["status"] for keys in (320, 300)]
    assert statuses == ["approximate", "wrong"]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_what_an_adapter_chose_is_data(measure, installed):
    installed("flashinfer")
    for heads, settings in (
        ([2, 2], '{"tensor_cores": false}'),
        ([8, 2], '{"tensor_cores": true}'),
    ):
        (row,) = measure("flashinfer", **CASES["decode"] | {"heads": heads})
        assert (row["status"], row["settings"]) == ("ok", settings)
