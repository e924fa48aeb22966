from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attncore.advice.question import ask
from attncore.caveat import detail
from attncore.jobs.advice_run import suite_of
from attncore.models.presets import PRESETS
from attncore.traffic.mixes import MIXES, Traffic
from attncore.traffic.schedule import CHUNK_TOKENS, Chunk, schedule
from attncore.traffic.steps import cases_of
from attncore.traffic.usage import Usage

GIVEN = detail("given_lengths")
BOTH = ("prefill", "decode")
REQUESTS = st.lists(
    st.tuples(st.integers(200, 40_000), st.integers(1, 600), st.integers(1, 5)),
    min_size=1,
    max_size=8,
)


def pairs(queries, keys):
    return queries * (keys - queries / 2)


@given(REQUESTS)
def test_the_steps_do_the_work_of_the_requests(requests):
    batches = schedule(Traffic("any", GIVEN, tuple(requests)), (64, 512), BOTH).batches
    assert sum(batch.share for batch in batches) == pytest.approx(1)
    assert len(batches) <= 7
    output_tokens = sum(output * count for _, output, count in requests)
    steps = output_tokens / sum(batch.share * len(batch.decodes) for batch in batches)
    chunks = [(steps * batch.share, batch.chunk) for batch in batches if batch.chunk]
    assert all(chunk.queries <= CHUNK_TOKENS for _, chunk in chunks)
    prompt_tokens = sum(prompt * count for prompt, _, count in requests)
    assert sum(n * chunk.queries for n, chunk in chunks) == pytest.approx(prompt_tokens)
    prompt_work = sum(pairs(prompt, prompt) * count for prompt, _, count in requests)
    work = sum(n * pairs(chunk.queries, chunk.keys) for n, chunk in chunks)
    assert work == pytest.approx(prompt_work, rel=0.01)
    read = sum(sum(range(p + 1, p + output + 1)) * count for p, output, count in requests)
    assert steps * sum(b.share * sum(b.decodes) for b in batches) == pytest.approx(read, rel=0.25)


@given(REQUESTS, st.floats(0, 0.99))
def test_only_what_is_not_cached_is_prefilled_but_it_reads_the_whole_prompt(requests, share):
    cached = tuple(min(int(share * prompt), prompt - 9) for prompt, _, _ in requests)
    traffic = Traffic("any", GIVEN, tuple(requests), cached=cached)
    batches = schedule(traffic, (), ("prefill",)).batches
    tokens = sum(batch.share * batch.chunk.queries for batch in batches)
    work = sum(batch.share * pairs(batch.chunk.queries, batch.chunk.keys) for batch in batches)
    new = [(p - prefix, p, count) for (p, _, count), prefix in zip(requests, cached, strict=True)]
    assert max(batch.chunk.queries for batch in batches) <= max(queries for queries, _, _ in new)
    assert work / tokens == pytest.approx(
        sum(pairs(queries, keys) * count for queries, keys, count in new)
        / sum(queries * count for queries, _, count in new),
        rel=0.01,
    )


@pytest.mark.parametrize(("new", "timed"), [(1, 9), (8, 9), (9, 9), (10, 10)])
def test_a_chunk_as_short_as_a_decode_is_lengthened_but_comes_no_less_often(new, timed):
    traffic = Traffic("any", GIVEN, ((2000, 400, 1),), cached=(2000 - new,))
    _, mixed = schedule(traffic, (4,), BOTH).batches
    assert (mixed.share, mixed.chunk) == (pytest.approx(0.01), Chunk(timed, 2000 - new + timed))


def test_a_cached_prefix_makes_prefills_rarer_and_leaves_the_decodes():
    requests = ((20_000, 400, 1),)
    plain, cached = (
        schedule(Traffic("any", GIVEN, requests, cached=prefixes), (4,), BOTH).batches
        for prefixes in ((), (19_000,))
    )
    assert [(each.share, each.chunk) for each in cached] == [
        (pytest.approx(0.99), None),
        (pytest.approx(0.01), Chunk(queries=1000, keys=20_000)),
    ]
    assert {each.decodes for each in cached} == {each.decodes for each in plain}


def test_every_prompt_has_a_step_of_its_own_though_a_typical_chunk_holds_the_work_of_several():
    traffic = Traffic("uneven", GIVEN, ((100, 80, 9), (4000, 80, 1)))
    pure, beside, mixed = schedule(traffic, (8,), BOTH).batches
    # Their 800 output tokens take 100 steps, of which 10 have a prompt.
    assert (pure.share, beside.share + mixed.share) == pytest.approx((0.9, 0.1))
    assert beside.beside_a_prefill and beside.decodes == pure.decodes and not beside.chunk
    assert 100 * mixed.share * mixed.chunk.queries == pytest.approx(4900)


def test_a_long_output_holds_more_of_a_batch():
    traffic = Traffic("two", GIVEN, ((100, 10, 1), (5000, 90, 1)))
    [batch] = schedule(traffic, (10,), ("decode",)).batches
    assert sorted(batch.decodes) == [106, *range(5006, 5090, 10)]


def test_prompts_with_no_output_are_only_prefilled():
    [batch] = schedule(Traffic("scoring", GIVEN, ((300, 0, 4),)), (), BOTH).batches
    assert (batch.chunk.queries, batch.chunk.keys, batch.decodes) == (300, 300, ())


def test_the_named_mixes_keep_their_cases():
    """The shipped results are found by these cases' ids."""
    ids = {
        name: [
            step_case.id[:8]
            for step in question.plan.scenarios[0].steps
            if not step.beside_a_prefill
            for step_case in step.layers
        ]
        for name in ("chat", "long-context", "speculative")
        for question in [ask(PRESETS["llama-3.1-8b"], "vllm", Usage(traffic=MIXES[name]))]
    }
    assert ids == {
        "chat": ["8d88f976", "0d0124b3", "6a05729f"],
        "long-context": ["c1fb9c43", "f16ef717", "ab8d9308", "c73af19b"],
        "speculative": ["eb8d89cc", "209378ca", "10df8d8b"],
    }


def test_the_agent_mix_has_the_figures_of_its_trace():
    agent = MIXES["agent"]
    prompts, outputs, _, cached = agent.columns
    medians = [median(prompts), median(outputs), median(prompts - cached)]
    assert medians == pytest.approx([103_659, 216, 728], rel=0.01)
    assert [agent.mean_prompt, agent.mean_output] == pytest.approx([122_379, 440], rel=0.02)
    assert agent.cached_share == pytest.approx(0.963, abs=0.005)


@pytest.mark.parametrize("model", [m for m in PRESETS.values() if m.causal], ids=lambda m: m.name)
def test_every_decoder_can_be_measured_for_a_server(model):
    question = ask(model, "sglang", Usage(traffic=MIXES["long-context"]))
    suite = suite_of(model.name, question.needs, "vllm-flash")
    assert set(suite.cases()) <= set(cases_of(question.plan.scenarios[0].steps))
    assert 31_744 < max(step.context for step in question.plan.scenarios[0].steps) <= 32_768
    for step in question.plan.scenarios[0].steps:
        assert {sum(part.layers.values()) for part in step.parts or [step]} == {
            sum(layer.count for layer in model.layers)
        }
