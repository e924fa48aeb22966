"""Our copy of SGLang's settings against SGLang itself."""

import re

import pytest

from tests.engines.compare import assert_all, outcomes
from tests.engines.pretend import CARDS

# SGLang finds these only when it builds a model or launches a kernel.
REFUSED_LATER = (
    "it needs compute capability 9.0",
    "it runs on Hopper only",
    "SGLang refuses it for this model",
)


@pytest.fixture(scope="module", params=CARDS, ids=lambda arch: f"arch{arch}")
def tried(request, tmp_path_factory):
    return outcomes("sglang", request.param, tmp_path_factory.mktemp("sglang"))


@pytest.fixture
def accepted(tried):
    found = [each for each in tried if not (each.setting.refusal or "refusal" in each.theirs)]
    assert found
    return found


def is_refused(outcome):
    """It does not refuse a page size that a backend cannot read, but takes another."""
    named = re.search(r"--page-size (\d+)", outcome.setting.flags)
    return "refusal" in outcome.theirs or bool(
        named and int(named[1]) != outcome.theirs["page_size"]
    )


def routes(outcome):
    steps = outcome.question.plan.scenarios[0].steps
    return [route for _, route in outcome.setting.needs(steps)]


def test_we_refuse_what_it_refuses(tried):
    known = [each for each in tried if each.setting.refusal not in REFUSED_LATER]
    assert_all(known, lambda o: bool(o.setting.refusal) == is_refused(o))


def test_each_stage_gets_the_backend_that_a_setting_names(accepted):
    def named(outcome):
        names = re.findall(r"-backend (\S+)", outcome.setting.flags)
        return [names[0], names[-1]]

    assert_all(accepted, lambda o: named(o) == o.theirs["backends"])


def test_our_default_is_what_it_runs_when_nothing_is_set(accepted):
    defaults = [each for each in accepted if each.unset]
    assert_all(defaults, lambda o: o.unset.get("backends") == o.theirs["backends"])
    on_own_pages = [each for each in defaults if not each.question.deployment.usage.page_size]
    assert_all(on_own_pages, lambda o: o.unset == o.theirs)


def test_flash_attention_is_timed_on_the_pages_that_it_gets(accepted):
    def agrees(outcome):
        own = outcome.question.deployment.page_size
        flash = [route for route in routes(outcome) if str(route).startswith("vllm-flash")]
        return {1 if "token_pages" in each else own for each in flash} <= {
            outcome.theirs["page_size"]
        }

    assert_all(accepted, agrees)


def test_prompts_are_cut_as_it_cuts_them(accepted):
    def ours(outcome):
        return outcome.question.deployment.usage.chunk_tokens

    assert_all(accepted, lambda o: ours(o) == o.theirs["chunk_tokens"])


def test_an_mla_prefill_is_timed_only_where_a_graph_holds_it_absorbed(accepted):
    timed = [o for o in accepted if o.question.model.uses_mla and all(routes(o))]
    assert_all(timed, lambda o: o.theirs["prefill_graph_tokens"] >= o.theirs["chunk_tokens"])


def test_a_setting_is_harmful_where_it_loses_the_pool_for_windows(accepted):
    windowed = [each for each in accepted if each.question.model.has_window]
    assert_all(windowed, lambda o: bool(o.setting.harm) != o.theirs["has_window_pool"])
