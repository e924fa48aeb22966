"""One actor for each card of a Ray cluster, kept so as nodes come and go."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from attncore import __version__
from attncore.cases.case import Case
from attncore.cases.real import TensorShapes
from attncore.errors import InputError
from attncore.jobs.plan import Task
from attncore.jobs.probe import Machine
from attncore.jobs.ray.card import CardActor
from attncore.jobs.ray.connect import connected
from attncore.jobs.ray.files import pack
from attncore.jobs.request import Request
from attncore.measure.messages import without_colour
from attncore.store.loaded import LoadedFile

_POLL_S = 1.0
_LATECOMERS_S = 20.0  # after the first card answers; later ones still join the sweep


@dataclass(eq=False)
class CardHandle:
    """The driver's record of one card, and of the actor that has it."""

    node: str
    actor: Any
    call: Any  # the one that is under way, or None
    machine: Machine | None = None
    claimed: bool = False
    tasks: list[Task] = field(default_factory=list)  # the first is being measured

    @property
    def model(self) -> str:
        """Empty until it has answered."""
        return self.machine.environment["device"] if self.machine else ""


class Cluster:
    def __init__(self, request: Request) -> None:
        self._request, self._stack = request, contextlib.ExitStack()
        self._held: list[CardHandle] = []
        self.left_out: dict[str, str] = {}  # by node, why it cannot measure
        self._model: str | None = None  # of the cards that measure, once that is settled

    @property
    def cards(self) -> list[CardHandle]:
        """Those that take part. Times from two models cannot be compared."""
        return [card for card in self._held if self._is_wanted(card.model)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack, contextlib.suppress(RayError, ConnectionError):
            # A busy actor would not answer; killing it ends its worker too.
            if closing := [card.actor.close.remote() for card in self._held if card.call is None]:
                ray.wait(closing, num_returns=len(closing), timeout=5)
            for card in self._held:
                ray.kill(card.actor)

    def probe(self, names: list[str]) -> list[Machine]:
        """Connects, and waits for the cards. The commonest model is used, or comes first."""
        request, self._names = self._request, names
        files = {} if request.ray == "local" else pack(request)
        self._stack.enter_context(connected(str(request.ray)))
        self._files, self._actor_class = ray.put(files), ray.remote(CardActor)
        self._gpus = request.device != "cpu" and any(has.get("GPU") for has in _nodes().values())
        if request.device == "cuda" and not self._gpus:
            raise InputError(f"ray: the cluster at {request.ray} has no GPU")
        deadline = float("inf")
        while time.monotonic() < deadline:
            list(self.answers())
            if all(card.machine for card in self.cards) and self.cards:
                break
            if any(card.machine for card in self.cards):
                deadline = min(deadline, time.monotonic() + _LATECOMERS_S)
        models = Counter(card.model for card in self.cards if card.model)
        self._held.sort(key=lambda card: (-models[card.model], repr(card.machine)))
        if request.device != "all":
            self._model = self.cards[0].model
        return [card.machine for card in self.cards if card.machine]

    def tensor_shapes(self, folder: str, layout: str | None) -> TensorShapes:
        shapes: TensorShapes = self._ask_a_card("tensor_shapes", folder, layout)
        return shapes

    def identify(self, cases: Sequence[Case]) -> list[Case | None]:
        found: list[Case | None] = self._ask_a_card("identify", self._request.functions, cases)
        return found

    def _ask_a_card(self, method: str, *arguments: object) -> Any:
        card = next(card for card in self.cards if card.machine)
        try:
            return ray.get(getattr(card.actor, method).remote(*arguments))
        except RayError as error:
            raise InputError(_cause(error)) from None

    def changed_files(self, files: set[LoadedFile]) -> set[LoadedFile]:
        """The files that no node has as they were loaded."""
        one_for_each_node = {card.node: card for card in self.cards if card.machine}
        for card in one_for_each_node.values():
            with contextlib.suppress(RayError):  # a node that is lost vouches for nothing
                files = files and ray.get(card.actor.changed_files.remote(files))
        return files

    def answers(self) -> Iterator[tuple[CardHandle, Any]]:
        """Waits briefly. Yields each card whose measuring has ended, with its result or error."""
        self._enlist()
        self._release_other_models()
        if not self.cards:
            causes = "; ".join(dict.fromkeys(self.left_out.values())) or "none is left"
            raise InputError(f"ray: no node can measure: {causes}")
        busy = {card.call: card for card in self.cards if card.call is not None}
        for call in ray.wait(list(busy), timeout=_POLL_S)[0] if busy else ():
            card, card.call = busy[call], None
            try:
                answer = ray.get(call)
            except RayError as error:
                self._dismiss(card)
                if card.tasks:
                    yield card, error
                else:
                    self.left_out[card.node] = _cause(error)
                continue
            if card.tasks:
                yield card, answer
            elif card.machine:
                card.claimed = True
            elif (version := answer.environment["attncore_version"]) != __version__:
                self._dismiss(card)
                self.left_out[card.node] = f"it has attncore {version}, and this is {__version__}"
            else:
                card.machine = answer

    def _dismiss(self, card: CardHandle) -> None:
        self._held.remove(card)
        ray.kill(card.actor)

    def _is_wanted(self, model: str) -> bool:
        if not model:
            return True
        if self._model:
            return model == self._model
        if self._request.device in ("auto", "cpu", "cuda", "all"):
            return True
        return bool(re.search(rf"\b{re.escape(self._request.device)}\b", model, re.IGNORECASE))

    def _release_other_models(self) -> None:
        """On a node that is in use they stay held, since Ray would hand a freed card out again."""
        in_use, wanted = {card.node for card in self.cards}, self._model or self._request.device
        for card in [card for card in self._held if card.node not in in_use]:
            self._dismiss(card)
            self.left_out[card.node] = f"it has {card.model}, and this run is on {wanted}"

    def _enlist(self) -> None:
        """Starts an actor for each GPU, or without GPUs for each node. Ray queues those in use."""
        device = "cuda:0" if self._gpus else "cpu"
        for name, has in _nodes().items():
            if name in self.left_out:
                continue
            cpus = int(has.get("CPU", 0))
            room = int(has.get("GPU", 0)) if self._gpus else min(cpus, 1)
            taken = sum(card.node == name for card in self._held)
            for _ in range(room - taken):
                actor: Any = self._actor_class.options(
                    num_gpus=int(self._gpus),
                    num_cpus=0 if self._gpus else cpus,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False),
                ).remote(device, self._request.timeout_s, self._files)
                self._held.append(CardHandle(name, actor, actor.probe.remote(self._names)))


def _nodes() -> dict[str, dict[str, float]]:
    """The resources of each living node."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}


def _cause(error: RayError) -> str:
    if isinstance(cause := getattr(error, "cause", None), InputError):
        return str(cause)
    if "No module named 'attncore" in str(error):
        return "attncore is not installed on the node"
    return without_colour(str(error)).strip().splitlines()[-1][:300]
