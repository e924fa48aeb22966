"""How an engine says what can be set, and which of our backends times each setting."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from attncore.advice.steps import Step
from attncore.cases.case import Case

# The backends that can time a case, of which the first with a result counts. With none, attncore
# cannot run the engine's kernel.
Route = Callable[[Case], tuple[str, ...]]


def always(*backends: str) -> Route:
    return lambda case: backends


@dataclass(frozen=True)
class Setting:
    name: str
    text: str  # to paste
    prefill: Route  # also for training, and for a mixed step that it runs whole
    decode: Route
    splits_mixed_steps: bool = False  # a step's prefill and its decodes go to different kernels
    refusal: str | None = None  # why the engine does not accept it for this model and card
    changes: int = 1  # how many choices differ from the default's

    def launches(self, step: Step) -> Iterator[tuple[Case, int, tuple[str, ...]]]:
        """Each case that it runs in a step, with its number of calls and its backends."""
        for part in step.parts if step.parts and self.splits_mixed_steps else (step,):
            route = self.decode if part.stage == "decode" else self.prefill
            for case, calls in part.layers.items():
                yield case, calls, route(case)


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    version: str  # whose source its names, defaults and limits were read from
    # Every setting, with the default first. It is given the cases, the GPU's generation, and
    # whether the model has chunked layers, which cases shorter than a chunk do not show.
    settings: Callable[[Collection[Case], int, bool], list[Setting]]
    serves: bool = False  # it batches requests over a paged cache
    # By backend: how what attncore times differs from what the engine runs.
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    on_image_masks: str = ""  # a clause on what changes where an image's tokens see each other
    remarks: Callable[[Collection[Case]], list[str]] = lambda cases: []


def first_refusal(*rules: tuple[object, str]) -> str | None:
    """The reason of the first rule that is broken. Each is (whether it is broken, the reason)."""
    return next((reason for broken, reason in rules if broken), None)


def default_first(settings: list[Setting], name: str) -> list[Setting]:
    return sorted(settings, key=lambda setting: setting.name != name)
