"""Which cards of a mixed cluster take part. Ray is made up here; test_ray.py has a real one."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from attncore import __version__
from attncore.cases.suite import load_suite
from attncore.errors import InputError
from attncore.jobs.advice_run import advice_request
from attncore.jobs.probe import Machine
from attncore.jobs.request import Request
from tests.advice.made_up import question

pytest.importorskip("ray")

from attncore.jobs.ray import cluster as ray_cluster

A10, A100, H100 = "NVIDIA A10", "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"
MEMORY = {A10: 22 * 2**30, A100: 79 * 2**30, H100: 79 * 2**30}


class MadeUpRay:
    """Each actor takes a free card of its node, and answers at once."""

    def __init__(self):
        self.cards = {"a": [A100, H100], "b": [H100], "c": [A10]}
        self.actors = []

    def nodes(self):
        return [
            {"NodeID": node, "Resources": {"GPU": len(cards)}, "Alive": True}
            for node, cards in self.cards.items()
        ]

    def remote(self, actor_class):
        return self

    def options(self, scheduling_strategy, **_):
        return SimpleNamespace(remote=lambda *_: self._start(scheduling_strategy))

    def _start(self, node):
        taken = [actor.card for actor in self.actors if actor.card[0] == node]
        number = min(n for n in range(len(self.cards[node])) if (node, n) not in taken)
        environment = {"device": self.cards[node][number], "attncore_version": __version__}
        environment |= {"capability": "8.0", "device_memory_bytes": MEMORY[environment["device"]]}
        machine = Machine(environment, f"{node}{number}", {}, {})
        probe, close = (SimpleNamespace(remote=lambda *_: lambda: machine) for _ in range(2))
        self.actors.append(SimpleNamespace(card=(node, number), probe=probe, close=close))
        return self.actors[-1]

    def put(self, value):
        return value

    def wait(self, calls, **_):
        return calls[:1], calls[1:]

    def get(self, call):
        return call()

    def kill(self, actor):
        self.actors.remove(actor)


@pytest.fixture
def ray(monkeypatch):
    made_up = MadeUpRay()
    monkeypatch.setattr(ray_cluster, "ray", made_up)
    monkeypatch.setattr(ray_cluster, "connected", lambda address: nullcontext())
    monkeypatch.setattr(ray_cluster, "NodeAffinitySchedulingStrategy", lambda node, soft: node)
    return made_up


def cluster_for(device):
    return ray_cluster.Cluster(Request(load_suite("quick"), device=device, ray="local"))


def models(machines):
    return sorted(machine.environment["device"] for machine in machines)


@pytest.mark.parametrize(
    ("device", "used"),
    [("auto", [H100, H100]), ("a10", [A10]), ("A100", [A100]), ("all", [A10, A100, H100, H100])],
)
def test_one_model_is_used_unless_all_are_asked_for(ray, device, used):
    with cluster_for(device) as cluster:
        assert models(cluster.probe([])) == used
        assert models(card.machine for card in cluster.cards) == used
    assert ray.actors == []


def test_a_latecomer_takes_part_only_if_it_is_of_that_model(ray):
    with cluster_for("auto") as cluster:
        cluster.probe([])
        ray.cards |= {"d": [A100] * 3, "e": [H100]}
        for _ in range(5):
            list(cluster.answers())
        assert models(card.machine for card in cluster.cards) == [H100] * 3
        assert {actor.card[0] for actor in ray.actors} == {"a", "b", "e"}
        assert set(cluster.left_out) == {"c", "d"}


def test_a_lost_card_is_taken_again_although_its_neighbour_is_of_another_model(ray):
    with cluster_for("auto") as cluster:
        cluster.probe([])
        cluster._dismiss(next(card for card in cluster.cards if card.node == "a"))
        list(cluster.answers())
        assert models(card.machine for card in cluster.cards) == [H100] * 2


def test_a_model_that_is_not_there_is_refused_with_those_that_are(ray):
    with pytest.raises(InputError, match=f"it has {A10}, and this run is on B200"):
        cluster_for("B200").probe([])


@pytest.mark.parametrize(("device", "card"), [("auto", H100), ("A10", A10)])
def test_advice_measures_the_steps_of_the_clusters_card(ray, device, card):
    asked = question()
    cases = advice_request(asked, device, "local").suite.cases()
    assert set(cases) == set(asked.on_card(card, MEMORY[card]).needs)
    assert not ray.actors
