"""Each adapter against its real library, on the cases of the matrix."""

from importlib import metadata

import pytest

from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.backends.series import Series
from attncore.cases.build import make_case
from tests.backends.matrix import CASES, RUNS, VARIANTS

ON_A_CPU = {"flex": ("head windows",)}  # it compiles for half a minute each
PAIRS = [(backend, name) for name in CASES for backend in sorted(RUNS[name])]
PAIRS += [(backend, name) for backend, names in VARIANTS.items() for name in names]


def may_decline(backend, case, reason, on_cpu):
    """The refusals that only the library can make, when it is called."""
    if backend == "sdpa-flash":
        if on_cpu:
            return case.dropout or case.head_dim_v
        masked = case.window or case.chunk or case.sparse or case.kind.paged or case.ragged
        return masked or case.head_dim_v or case.dtype == "fp32"
    if backend == "sdpa-cudnn":
        return case.mla or case.deterministic
    if backend == "torch-varlen":
        return "reads no pages in torch" in reason
    if backend == "cudnn-graph" and case.sinks and case.kind.one_query:
        return "not supported with sink_token" in reason
    return backend == "cudnn-graph" and case.backward and "needs a newer cuDNN" in reason


@pytest.mark.parametrize(("backend", "name"), PAIRS)
def test_an_adapter_is_right_on_all_that_it_declares(measure, arch, installed, backend, name):
    case, on_cpu = make_case(CASES[name]), arch == CPU
    installed(backend)
    if on_cpu and name not in ON_A_CPU.get(Series.parse(backend).base, CASES):
        pytest.skip("too slow on a CPU")
    if arch != 9 and (reason := choose_backend(backend).refusal(case, arch)):
        pytest.skip(reason)
    (row,) = measure(backend, **CASES[name])
    if row["status"] == "unsupported" and may_decline(backend, case, row["reason"], on_cpu):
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
