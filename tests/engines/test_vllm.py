"""Our copy of vLLM's settings against vLLM itself."""

import pytest

from attncore.backends.series import Series
from tests.engines.compare import assert_all, outcomes
from tests.engines.pretend import CARDS


@pytest.fixture(scope="module", params=CARDS, ids=lambda arch: f"arch{arch}")
def arch(request):
    return request.param


@pytest.fixture(scope="module")
def tried(arch, tmp_path_factory):
    return outcomes("vllm", arch, tmp_path_factory.mktemp("vllm"))


@pytest.fixture
def accepted(tried):
    found = [each for each in tried if not (each.setting.refusal or "refusal" in each.theirs)]
    assert found
    return found


def decode_routes(outcome):
    """What the engine built for each kind of layer, and the backend that times its decodes."""
    step = next(each for each in outcome.question.plan.scenarios[0].steps if each.stage == "decode")
    if len(step.layers) == len(outcome.theirs["layers"]):  # or else two kinds share a case
        routes = map(outcome.setting.decode, step.layers)
        yield from zip(outcome.theirs["layers"], routes, strict=True)


def test_we_refuse_what_it_refuses(arch, tried):
    def agrees(outcome):
        theirs, setting = outcome.theirs.get("refusal", ""), outcome.setting
        if "requires SM89" in theirs:  # we do not tell 8.0 from 8.9, so it must go untimed on both
            needs = setting.needs(outcome.question.plan.scenarios[0].steps)
            return any(Series.parse(name).refusal(case, arch) for case, name in needs)
        return bool(setting.refusal) == bool(theirs)

    assert_all(tried, agrees)


def test_every_layer_gets_the_backend_that_a_setting_names(accepted):
    def backends(outcome):
        return {layer["backend"] for layer in outcome.theirs["layers"]}

    assert_all(accepted, lambda o: backends(o) == {o.setting.name.partition(",")[0]})


def test_our_default_is_what_it_runs_when_nothing_is_set(tried, accepted):
    assert_all(accepted, lambda o: o.unset in (None, o.theirs))
    refused = [o for o in tried if o.unset and o.setting.refusal]
    assert_all(refused, lambda o: "refusal" in o.unset)


def test_decodes_are_timed_with_the_kernel_that_it_launches(accepted):
    def agrees(layer, route):
        if layer.get("flash_version") and route != "attncore":
            return (layer["flash_version"] == 4) == ("version=4" in route)
        return route is None or layer.get("xqa", False) == ("xqa" in route)

    assert_all(accepted, lambda o: all(agrees(*each) for each in decode_routes(o)))


def test_flash_attention_runs_every_mla_prefill_that_we_time(accepted):
    def agrees(outcome):
        case = next(iter(outcome.question.plan.scenarios[0].steps[-1].layers))
        is_timed = outcome.setting.prefill(case) is not None
        is_flash = outcome.theirs["layers"][0]["prefill"] == "FLASH_ATTN"
        # Some sparse backends are not timed at all, since their decodes cannot be.
        return is_timed <= is_flash if outcome.question.model.has_top_k else is_timed == is_flash

    assert_all([each for each in accepted if each.question.model.uses_mla], agrees)


def test_prompts_are_cut_as_it_cuts_them(accepted):
    def ours(outcome):
        return outcome.question.deployment.usage.chunk_tokens

    assert_all(accepted, lambda o: ours(o) == o.theirs["chunk_tokens"])


def test_kernels_are_timed_on_its_pages_or_the_advice_says_so(accepted):
    def agrees(outcome):
        ours, theirs = outcome.question.deployment.page_size, outcome.theirs["page_size"]
        says_so = any(caveat.kind == "larger_pages" for caveat in outcome.question.caveats)
        return theirs >= ours if says_so else theirs == ours

    assert_all(accepted, agrees)


def test_attncore_is_registered_and_runs_on_hopper_alone(arch, accepted):
    assert any(each.setting.name == "ATTNCORE" for each in accepted) == (arch == 9)
