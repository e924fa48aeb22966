"""One actor for each card of a Ray cluster, kept so as nodes come and go."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from attncore import __version__
from attncore.cases.real import TensorShapes
from attncore.errors import InputError
from attncore.jobs.plan import Task
from attncore.jobs.probe import Machine
from attncore.jobs.ray_card import Card
from attncore.jobs.ray_connect import connected
from attncore.jobs.ray_files import Parcel, pack
from attncore.jobs.request import Request

_POLL_S = 1.0
_LATECOMERS_S = 20.0  # after the first card answers; later ones still join the sweep


@dataclass(eq=False)
class Seat:
    node: str
    actor: Any
    call: Any  # the one that is under way, or None
    machine: Machine | None = None
    claimed: bool = False
    tasks: list[Task] = field(default_factory=list)  # the first is being measured


class Cluster:
    def __init__(self, request: Request) -> None:
        self._request, self._stack = request, contextlib.ExitStack()
        self.seats: list[Seat] = []
        self.left_out: dict[str, str] = {}  # by node, why it cannot measure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack, contextlib.suppress(RayError, ConnectionError):
            # A busy actor would not answer; killing it ends its worker too.
            if closing := [seat.actor.close.remote() for seat in self.seats if seat.call is None]:
                ray.wait(closing, num_returns=len(closing), timeout=5)
            for seat in list(self.seats):
                self.dismiss(seat)

    def probe(self, names: list[str]) -> list[Machine]:
        """Connects, and waits for the cards. The commonest kind of card comes first."""
        request, self._names = self._request, names
        parcel = Parcel() if request.ray == "local" else pack(request)
        self._stack.enter_context(connected(str(request.ray)))
        self._parcel, self._actor_class = ray.put(parcel), ray.remote(Card)
        self._gpus = request.device != "cpu" and any(has.get("GPU") for has in _nodes().values())
        if request.device == "cuda" and not self._gpus:
            raise InputError(f"ray: the cluster at {request.ray} has no GPU")
        deadline = float("inf")
        while time.monotonic() < deadline:
            list(self.answers())
            if all(seat.machine for seat in self.seats) and self.seats:
                break
            if any(seat.machine for seat in self.seats):
                deadline = min(deadline, time.monotonic() + _LATECOMERS_S)
        machines = [seat.machine for seat in self.seats if seat.machine]
        cards = [machine.environment["device"] for machine in machines]
        return sorted(machines, key=lambda m: (-cards.count(m.environment["device"]), repr(m)))

    def tensor_shapes(self, folder: str) -> TensorShapes:
        seat = next(seat for seat in self.seats if seat.machine)
        try:
            shapes: TensorShapes = ray.get(seat.actor.tensor_shapes.remote(folder))
        except RayError as error:
            raise InputError(_cause(error)) from None
        return shapes

    def answers(self) -> Iterator[tuple[Seat, Any]]:
        """Waits briefly. Yields each seat whose measuring has ended, with its result or error."""
        self._enlist()
        busy = {seat.call: seat for seat in self.seats if seat.call is not None}
        for call in ray.wait(list(busy), timeout=_POLL_S)[0] if busy else ():
            seat, seat.call = busy[call], None
            try:
                answer = ray.get(call)
            except RayError as error:
                self.dismiss(seat)
                if seat.tasks:
                    yield seat, error
                else:
                    self.left_out[seat.node] = _cause(error)
                continue
            if seat.tasks:
                yield seat, answer
            elif seat.machine:
                seat.claimed = True
            elif (version := answer.environment["attncore_version"]) != __version__:
                self.dismiss(seat)
                self.left_out[seat.node] = f"it has attncore {version}, and this is {__version__}"
            else:
                seat.machine = answer

    def dismiss(self, seat: Seat) -> None:
        self.seats.remove(seat)
        ray.kill(seat.actor)

    def _enlist(self) -> None:
        """A GPU is a seat; without GPUs, a whole node is one. Ray queues those that are in use."""
        device = "cuda:0" if self._gpus else "cpu"
        for name, has in _nodes().items():
            if name in self.left_out:
                continue
            cpus = int(has.get("CPU", 0))
            room = int(has.get("GPU", 0)) if self._gpus else min(cpus, 1)
            for _ in range(room - sum(seat.node == name for seat in self.seats)):
                actor: Any = self._actor_class.options(
                    num_gpus=int(self._gpus),
                    num_cpus=0 if self._gpus else cpus,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False),
                ).remote(device, self._request.timeout_s, self._parcel)
                self.seats.append(Seat(name, actor, actor.probe.remote(self._names)))
        if not self.seats:
            causes = "; ".join(dict.fromkeys(self.left_out.values())) or "none is left"
            raise InputError(f"ray: no node can measure: {causes}")


def _nodes() -> dict[str, dict[str, float]]:
    """The resources of each living node."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}


def _cause(error: RayError) -> str:
    if isinstance(cause := getattr(error, "cause", None), InputError):
        return str(cause)
    if "No module named 'attncore" in str(error):
        return "attncore is not installed on the node"
    return str(error).strip().splitlines()[-1][:300]
