"""The requests that a trial serves."""

from types import SimpleNamespace

import pytest

from attncore.traffic.logs import parse_traffic
from attncore.traffic.mixes import MIXES
from attncore.trials.load import load_of
from attncore.trials.vllm_driver import successors
from tests.advice.made_up import question


@pytest.mark.parametrize("name", ["chat", "long-context", "agent"])
def test_the_arrivals_have_the_traffics_mean_prompt_and_cached_share(name):
    schedule = question(traffic=MIXES[name]).plan.schedule
    prompts, cached = zip(*load_of(schedule, None)["arrivals"], strict=True)
    assert sum(prompts) / len(prompts) == pytest.approx(schedule.served.mean_prompt, abs=1)
    assert sum(cached) / sum(prompts) == pytest.approx(schedule.served.cached_share, abs=1e-4)


def test_a_request_at_the_end_of_the_context_is_given_room_to_grow():
    traffic = parse_traffic(b"prompt,output,cached\n40700,200,40000\n", "log.csv")
    load = load_of(question("qwen3-8b", traffic=traffic).plan.schedule, 40_960)
    assert max(load["batches"][-1]) == 40_248 and set(load["arrivals"]) == {(40_248, 39_548)}


def test_an_arrival_continues_the_conversation_that_it_replaces():
    server = SimpleNamespace(prompt=lambda length: [0] * length)
    residents = [[1] * 10, [2] * 50, [3] * 30]
    arrivals = [(32, 25), (60, 55), (4, 0)]
    assert list(successors(server, residents, arrivals)) == [
        (2, [3] * 25 + [0] * 7, 25),
        (1, [2] * 50 + [0] * 5, 50),
        (0, [0] * 4, 0),
    ]
