import pytest
from hypothesis import given
from hypothesis import strategies as st

from attncore.advice.question import ask
from attncore.errors import InputError
from attncore.jobs.advice_run import suite_of
from attncore.models.presets import PRESETS
from attncore.traffic.logs import load_traffic, parse_traffic
from attncore.traffic.mixes import MIXES, Traffic
from attncore.traffic.schedule import CHUNK_TOKENS, schedule
from attncore.traffic.steps import cases_of
from attncore.traffic.usage import Usage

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
    batches = schedule(Traffic("any", "", tuple(requests)), (64, 512), BOTH).batches
    assert sum(batch.share for batch in batches) == pytest.approx(1)
    assert len(batches) <= 6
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


def test_a_long_output_holds_more_of_a_batch():
    traffic = Traffic("two", "", ((100, 10, 1), (5000, 90, 1)))
    [batch] = schedule(traffic, (10,), ("decode",)).batches
    assert sorted(batch.decodes) == [106, *range(5006, 5090, 10)]


def test_prompts_with_no_output_are_only_prefilled():
    [batch] = schedule(Traffic("scoring", "", ((300, 0, 4),)), (), BOTH).batches
    assert (batch.chunk.queries, batch.chunk.keys, batch.decodes) == (300, 300, ())


def test_the_named_mixes_keep_their_cases():
    """The shipped results are found by these cases' ids."""
    ids = {
        name: [
            step_case.id[:8]
            for step in question.plan.scenarios[0].steps
            for step_case in step.layers
        ]
        for name, mix in MIXES.items()
        for question in [ask(PRESETS["llama-3.1-8b"], "vllm", Usage(traffic=mix))]
    }
    assert ids == {
        "chat": ["dcdd7871", "4277ef26", "b6b90b47"],
        "long-context": ["dfc92a2b", "965e76a2", "878d48f6", "571f959c"],
        "speculative": ["7331d62f", "2b07c8ca", "ebdea31f"],
    }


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


def test_a_table_as_a_trace_has_it():
    content = "TIMESTAMP;ContextTokens;GeneratedTokens\n09:00;1.200;30\n09:01;4k;0\n"
    traffic = parse_traffic(content.encode("utf-16"), "trace.csv")
    assert traffic.requests == ((1200, 30, 1), (4096, 0, 1))
    assert traffic.source.facts == {
        "file": "trace.csv",
        "requests": 2,
        "prompt": 2648,
        "output": 15,
    }
    assert parse_traffic(b"prompt,output,count\n5,6,7", "t.csv").requests == ((5, 6, 7),)
    assert load_traffic(" Long Context") is MIXES["long-context"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,output\n5,many", "row 2, output: 'many' is not a whole number"),
        ("prompt,output\n5,6\n0,6", "row 3, prompt: '0' is outside the range"),
        ("prompt,output,note\n5,,x", "row 2, output: the cell is empty"),
        ("prompt,count\n5,6", "no column of output lengths"),
        ("a,b\n5,6", "no header row with columns such as prompt, output"),
    ],
)
def test_a_bad_table_names_its_fault(content, message):
    with pytest.raises(InputError, match=message):
        parse_traffic(content.encode(), "lengths.csv")
