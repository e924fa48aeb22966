"""What each backend declares, and that everything else is refused. No library is imported."""

import pytest

from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.backends.options import plain_options
from attncore.backends.table import BACKENDS
from attncore.backends.tensors import Tensors
from attncore.backends.user.kernel import UserKernel
from attncore.cases.build import make_case
from attncore.cases.case import FIELDS
from attncore.cases.fields import Field
from attncore.paths import PACKAGE
from attncore.report.snippet_source import source_of
from tests.backends.matrix import CASES, VARIANTS, WITH_FUNCTIONS

CALLS = [
    (backend, call)
    for backend in BACKENDS.values()
    for calls in (backend.calls, *backend.variants.values())
    for call in calls
]
MASKS = {"mask", "block_mask", "block_lists"}
# The options, other than the one of its own name, through which a feature can reach a library.
CARRIED_BY = {
    "causal": MASKS,
    "window": MASKS | {"window_size"},
    "two_sided_window": MASKS | {"window_size"},
    "chunk": MASKS,
    "top_k": MASKS | {"indices"},
    "top_k_block": MASKS,
    "tile_window": MASKS | {"tiles_seen"},
    "head_windows": MASKS | {"tiles_seen"},
    "uneven_tiles": MASKS | {"canvas"},
    "q_lengths": MASKS | {"cu_seqlens_k", "cu_seqlens_q"},
    "kv_dtype": {"k_scale"},
    "sinks": {"sinks_in_dtype"},
    "head_dim_v": {"v"},
    "mla": {"v"},
    "deterministic": MASKS,  # naive and FlexAttention always are
}


# FastVideo has only canvases of 69,120 tokens and more, which the `video` suite checks.
@pytest.mark.parametrize("name", [name for name in BACKENDS if name != "fastvideo"])
def test_each_feature_that_a_backend_declares_is_tried_on_some_case(name):
    backend = BACKENDS[name]
    cases = [case for case in map(make_case, CASES.values()) if not backend.refusal(case)]
    tried = {feature for case in cases for feature in case.features}
    if any(case.kind.paged for case in cases):
        tried |= {"causal", "q_lengths"}  # a server's step has these without naming them
    else:
        tried |= {"top_k", "top_k_block"}  # only a paged case can have these
    if name in WITH_FUNCTIONS:
        tried |= {"mask_mod", "score_mod"}
    assert {feature for call in backend.calls for feature in call.features} <= tried


@pytest.mark.parametrize("series", VARIANTS)
def test_a_backend_with_options_declares_the_cases_that_it_is_tried_on(series):
    choice = choose_backend(series)
    assert not any(choice.refusal(make_case(CASES[name]), 9) for name in VARIANTS[series])


@pytest.mark.parametrize("name", CASES)
def test_a_feature_that_nobody_has_heard_of_is_refused_by_all(name):
    case = make_case(CASES[name])
    vars(case)["features"] = case.features | {"alibi"}
    assert all(backend.refusal(case) for backend in BACKENDS.values())
    assert BACKENDS["naive"].refusal(case) == "naive does not apply `alibi`"
    kernel = UserKernel(lambda q, k, v, causal, window, **more: 0, "f", "1")
    with pytest.raises(NotImplementedError, match="takes no `alibi`"):
        kernel.accept(case)


def test_every_folder_of_a_library_is_listed():
    folders = {file.parent.name for file in PACKAGE.glob("backends/libraries/*/adapter.py")}
    assert {backend.module.split(".")[-2] for backend in BACKENDS.values()} == folders


def test_a_new_field_is_a_feature_unless_it_says_otherwise():
    assert Field(None, int, "int", "new").feature


@pytest.mark.parametrize(("backend", "call"), CALLS, ids=lambda x: getattr(x, "name", ""))
def test_a_call_asks_for_options_that_exist_and_for_each_feature_that_it_declares(backend, call):
    asked = set(source_of(backend.module, call.function).required)
    offered = {*plain_options(make_case(CASES["tiles"])), *backend.fixed}
    assert asked <= offered | {*dir(Tensors), *Tensors.__annotations__}
    assert all(feature in CARRIED_BY or FIELDS[feature].feature for feature in call.features)
    cases = [make_case(fields) for fields in CASES.values()]
    for case in (case for case in cases if backend.call_for(case, 9) is call):
        for feature in case.features - ({"causal"} if "bottom_right" in call.function else set()):
            assert asked & {feature, *CARRIED_BY.get(feature, ())}, feature


@pytest.mark.parametrize(
    ("backend", "fields", "arch", "sentence"),
    [
        ("vllm-triton", CASES["window"], 9, "vllm-triton does not run the dense workload"),
        ("flex:backend=flash", CASES["fp32"], CPU, "takes fp16 and bf16 only"),
        ("flash4", CASES["ragged"], 8, "has no backward pass on compute capability 8.x"),
        (
            "flash4",
            CASES["softcap varlen"],
            8,
            "does not apply `softcap` on compute capability 8.x",
        ),
        ("flash4", CASES["decode"], 8, "not run the decode workload on compute capability 8.x"),
        ("flash4", CASES["mixed"], 12, "not run the paged workload on compute capability 12.x"),
        ("vllm-flash", CASES["sinks"] | {"dtype": "fp16"}, 9, "takes sinks in bf16 cases only"),
        ("vllm-flash", CASES["fp8 decode"] | {"head_dim": 72}, 9, "16 on an FP8 cache, not 72"),
        ("flash4", CASES["tiles"], 10, "only the full window on compute capability 10.x"),
        ("flash4", CASES["window"] | {"head_dim": 160}, 10, "192/128 on compute capability 10.x"),
        ("vllm-flash", CASES["sinks"], 8, "does not apply `sinks` on compute capability 8.x"),
        ("flashinfer", CASES["two-sided forward"], 9, "does not apply a two-sided window"),
        ("attncore", CASES["decode"] | {"top_k": 16}, 9, "does not apply `top_k` in such a case"),
        ("flash4", CASES["dropout"], 9, "flash4 does not apply `dropout`"),
        ("flash2", CASES["tiles"], 9, "flash2 is dense: it runs only the full window"),
        ("flash2", CASES["fp32"], 9, "flash2 takes fp16 and bf16 only"),
        ("flex", CASES["ragged"], CPU, "flex has no backward pass on a CPU"),
        ("flash2", CASES["small pages"], 9, "needs pages that are a multiple of 256, not 1"),
        ("attncore", CASES["decode"] | {"head_dim": 96}, 9, "64, 128 and 256 only, not 96"),
    ],
)
def test_a_refusal_names_its_cause(backend, fields, arch, sentence):
    assert choose_backend(backend).refusal(make_case(fields), arch).endswith(sentence)


def test_a_backend_says_which_devices_it_needs():
    assert BACKENDS["flash2"].device_refusal(CPU) == "it needs an NVIDIA GPU"
    assert "capability 9.x; this GPU has 8.x" in BACKENDS["fastvideo"].device_refusal(8)
    assert BACKENDS["naive"].device_refusal(CPU) is None
