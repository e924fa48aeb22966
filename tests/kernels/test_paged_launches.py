"""The paged kernels compile for each card, and get the arguments that they name."""

import pytest

pytest.importorskip("triton")
from attncore.kernels import paged_attention, paged_decode, paged_mla
from attncore.kernels.paged import functions
from attncore.kernels.paged.kernel import Kernel
from tests.kernels.compiling import compile_for
from tests.kernels.test_paged import latent_problem, problem


def launch_the_largest_kernels():
    functions.forget_shapes()  # which were chosen for the card before
    paged_attention(*problem("cpu", [900, 9], [200, 1], dim=256), window=300, softcap=5.0)
    paged_decode(*problem("cpu", [900], dim=128, fp8=True)[:5])
    paged_decode(*problem("cpu", [9] * 64, heads=(2, 2), dim=256, spare=60)[:5])
    tensors, options = latent_problem("cpu", [900, 9], heads=32)
    paged_mla(*tensors, **options)


def launch_a_mixed_step_and_a_windowed_decode():
    paged_attention(*problem("cpu", [900, 9], [200, 1], dim=128))
    paged_decode(*problem("cpu", [9] * 64, heads=(32, 16), dim=128, spare=63)[:5], window=1000)


@pytest.mark.slow
def test_the_kernels_compile_and_fit_on_each_arch():
    kernels = compile_for((80, 89, 90, 100), launch_the_largest_kernels)
    assert {kernel.capability for kernel in kernels} == {80, 89, 90, 100}
    kernels += compile_for((90,), launch_a_mixed_step_and_a_windowed_decode)
    *_, windowed, _ = kernels
    assert windowed.name == "attend" and windowed.copies_ahead
    assert "attend_gluon" in {kernel.name for kernel in kernels}
    assert [kernel for kernel in kernels if not kernel.fits] == []


def test_a_launch_is_bound_by_name_and_refused_if_it_does_not_match():
    launched = []

    class Source:
        __name__, arg_names = "source", ["out_ptr", "rows", "DIM"]

        def __getitem__(self, grid):
            return lambda *arguments: launched.append(arguments)

    kernel = Kernel(Source(), (1, 1, 1), ["q_ptr", "out_ptr"], {"DIM": 64, "KEYS": 16, "rows": 3})
    kernel.launch("q", "out")
    assert launched == [("out", 3, 64)]
    for varying, fixed in (
        (["out_ptr"], {"DIM": 64}),
        (["out_ptr", "rows"], {"DIM": 64, "rows": 3}),
    ):
        with pytest.raises(TypeError, match=r"exactly one value for each of \['rows'\]"):
            Kernel(Source(), (1, 1, 1), varying, fixed)
