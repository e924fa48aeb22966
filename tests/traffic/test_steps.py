import pytest

from attncore.advice.engines.pytorch import usual_backends
from attncore.advice.question import ask
from attncore.cases.describe import describe
from attncore.cases.suite import load_suite
from attncore.errors import InputError
from attncore.jobs.advice_run import advice_request
from attncore.models.presets import PRESETS
from attncore.traffic.steps import cases_of, equal_steps
from attncore.traffic.usage import Deployment, Usage, sizes


def derive_steps(model, usage):
    return equal_steps(Deployment(model, usage))


def layers(name, **usage):
    steps = derive_steps(PRESETS[name], Usage(**usage))
    return [(describe(case), count) for step in steps for case, count in step.layers.items()]


def test_the_built_in_suite_is_what_the_advisor_asks_for():
    model, built_in = PRESETS["llama-3-8b"], load_suite("llama-3-8b")
    cases = cases_of(derive_steps(model, Usage()))
    assert (cases, set(usual_backends(cases))) == (built_in.cases(), set(built_in.backends))


@pytest.mark.parametrize("model", PRESETS.values(), ids=PRESETS)
def test_every_preset_counts_all_its_layers_and_can_be_measured(model):
    steps = derive_steps(model, Usage())
    assert {sum(step.layers.values()) for step in steps} == {
        sum(layer.count for layer in model.layers)
    }
    assert set(cases_of(steps)) <= set(advice_request(ask(model), "cpu").suite.cases())


def test_stages_and_sizes():
    usage = {"tensor_parallel": 16, "dtype": "fp16", "page_size": 64, "contexts": (4096,)}
    assert layers("llama-3.3-70b", batches=(2,), decode_batches=(8,), **usage) == [
        ("dense fwd_bwd fp16 B2 S4k H4/1 D128 causal", 80),
        ("dense fwd fp16 B2 S4k H4/1 D128 causal", 80),
        ("decode fwd fp16 B8 KV4k H4/1 D128 page 64", 80),
    ]
    assert layers("bert-base", stages=("prefill",)) == [("dense fwd bf16 B1 S512 H12 D64", 12)]


def test_a_window_matters_only_below_the_context():
    assert layers("gemma-3-12b", stages=("prefill",), contexts=(1024, 2048)) == [
        ("dense fwd bf16 B1 S1k H16/8 D256 causal", 48),
        ("dense fwd bf16 B1 S2k H16/8 D256 causal", 8),
        ("dense fwd bf16 B1 S2k H16/8 D256 causal window 1024", 40),
    ]
    assert len(layers("mistral-7b-v0.1", stages=("prefill",), contexts=(8192,))) == 1


def test_hunyuanvideo_is_a_case_of_the_video_suite():
    [step] = derive_steps(PRESETS["hunyuanvideo"], Usage(stages=("prefill",)))
    assert set(step.layers) < set(load_suite("video").cases())


@pytest.mark.parametrize(
    ("name", "usage", "message"),
    [
        ("qwen2.5-7b", {"tensor_parallel": 7}, "choose from 1, 2, 4, 28"),
        ("llama-3-8b", {"tensor_parallel": 0}, "do not split over 0 GPUs"),
        ("bert-base", {"stages": ("decode",)}, "no KV cache"),
        ("bert-base", {"stages": ("train",)}, "did you mean 'training'"),
        ("llama-3-8b", {"contexts": range(1, 10**5), "batches": range(1, 10**4)}, "the limit"),
    ],
)
def test_refusals(name, usage, message):
    with pytest.raises(InputError, match=message):
        layers(name, **usage)


def test_sizes_as_people_type_them():
    assert sizes("context", ["1k, 4,096", "8,192; 512 1k", "1,8,32"]) == (
        1024,
        4096,
        8192,
        512,
        1,
        8,
        32,
    )
    with pytest.raises(InputError, match="write 64128, or '64, 128'"):
        sizes("context", ["64,128"])
    with pytest.raises(InputError, match="context: '4,096' may be one number or several"):
        sizes("context", ["1k,4,096"])
    with pytest.raises(InputError, match="batch: 'many' is not a whole number"):
        sizes("batch", ["many"])
