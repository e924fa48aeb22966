"""What an engine is asked to do, and the settings with which it can do it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from attncore.backends.series import Series
from attncore.cases.case import Case
from attncore.traffic.schedule import Schedule
from attncore.traffic.steps import Step, cases_of

# Some kernels are built anew for each length. A growing cache has a new one at every step.
Lengths = Literal["fixed", "varying", "growing"]


@dataclass(frozen=True, eq=False)
class Scenario:
    """Weighted steps, for all of which one setting must be chosen."""

    purpose: str
    steps: Sequence[Step]
    clock: str = "device"
    cuda_graphs: bool = False  # they hide the host's time for each call
    lengths: Lengths = "fixed"


@dataclass(frozen=True)
class Plan:
    scenarios: list[Scenario]
    listed: list[tuple[Step, Case]]  # the cases for which advice also names the fastest backend
    schedule: Schedule | None = None
    compared: Sequence[Case] = ()  # plain PyTorch measures all of its usual backends on these

    @property
    def cases(self) -> list[Case]:
        return [*self.compared, *(case for each in self.scenarios for case in cases_of(each.steps))]


# The backend that times a case. It is None where attncore cannot run the engine's kernel.
Route = Callable[[Case], str | None]


def always(backend: str | None) -> Route:
    return lambda case: backend


@dataclass(frozen=True)
class Setting:
    name: str
    flags: str  # the text to paste
    prefill: Route  # also for training, and for a mixed step that it runs whole
    decode: Route
    decode_beside_a_prefill: Route | None = None  # where a short prefill changes their kernel
    splits_mixed_steps: bool = False  # a step's prefill and its decodes go to different kernels
    refusal: str | None = None  # why the engine does not accept it for this model and card
    harm: str | None = None  # a cost that kernels' times do not show, for which it is never advised
    # It runs that setting's planning, and its kernels on the steps that it does not take itself.
    built_on: "Setting | None" = None
    changes: int = 1  # how many choices differ from the default's
    is_default: bool = False

    def launches(self, step: Step) -> Iterator[tuple[Case, int, str | None]]:
        """Each case that it runs in a step, with its number of calls and its backend."""
        decode = (step.beside_a_prefill and self.decode_beside_a_prefill) or self.decode
        for part in step.parts if step.parts and self.splits_mixed_steps else (step,):
            route = decode if part.stage == "decode" else self.prefill
            for case, calls in part.layers.items():
                yield case, calls, route(case)

    def needs(self, steps: Sequence[Step]) -> list[tuple[Case, str | None]]:
        return [(case, backend) for step in steps for case, _, backend in self.launches(step)]

    def is_timeable(self, steps: Sequence[Step], arch: int | None = None) -> bool:
        needs = self.needs(steps)
        return all(name and not Series.parse(name).refusal(case, arch) for case, name in needs)
