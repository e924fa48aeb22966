"""What an engine must say about itself: its models, its steps and its settings."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from attncore.advice.scenario import Plan, Scenario, Setting
from attncore.backends.series import Series
from attncore.cases.case import Case
from attncore.caveat import Caveat
from attncore.errors import InputError
from attncore.models.model import Model
from attncore.traffic.cache import Cache
from attncore.traffic.grid import grid_batches
from attncore.traffic.mixes import MIXES, of_prompts
from attncore.traffic.schedule import CHUNK_TOKENS, Schedule, schedule
from attncore.traffic.steps import Step, traffic_steps
from attncore.traffic.usage import Deployment


class Engine:
    name: str
    title: str
    version: str | None = None  # whose source its names, defaults and limits were read from
    serves = False  # it batches requests over a paged cache, which takes a GPU
    takes_any_backend = False  # its settings are backends, a user's kernels included
    # By backend: what the engine really runs, where that is another build or another call.
    stand_ins: Mapping[str, str] = {}

    def runs(self, model: Model) -> bool:
        raise NotImplementedError

    def plan(self, deployment: Deployment) -> Plan:
        raise NotImplementedError

    def settings(self, deployment: Deployment, scenario: Scenario, arch: int) -> list[Setting]:
        """Every setting on a GPU of this architecture, those that it refuses included."""
        raise NotImplementedError

    def chunk_tokens(self, card: str, memory_bytes: int) -> int:
        """How much of a prompt it reads in one step, on such a card."""
        return CHUNK_TOKENS

    def caveats(self, deployment: Deployment) -> Iterator[Caveat]:
        yield from ()

    def candidates(
        self,
        deployment: Deployment,
        scenario: Scenario,
        arch: int,
        allowed: Sequence[str],
        stored: Collection[str],
    ) -> list[Setting]:
        """The default, and the settings that run only `allowed` backends, if any are named.

        `stored` are the backends that have results for the scenario's cases.
        """
        return [
            setting
            for setting in self.settings(deployment, scenario, arch)
            if setting.is_default
            or all(_allows(allowed, backend) for _, backend in setting.needs(scenario.steps))
        ]


class Server(Engine):
    serves = True
    absorbs_mla_prefill = False  # it does not expand the latent cache for a prefill

    def runs(self, model: Model) -> bool:
        return model.causal

    def plan(self, deployment: Deployment) -> Plan:
        usage = deployment.usage
        if "training" in usage.stages:
            raise InputError(f"stage: {self.title} does not train")
        if usage.traffic and usage.contexts:
            raise InputError("context: the traffic gives the lengths, so leave out one of the two")
        planned = serving_schedule(deployment)
        steps = traffic_steps(deployment, planned, self.absorbs_mla_prefill)
        first_steps: dict[Case, Step] = {}
        for step, case in listing(each for whole in steps for each in (*whole.parts, whole)):
            first_steps.setdefault(case, step)
        serving = Scenario("serving", steps, usage.clock, cuda_graphs=not usage.eager)
        return Plan([serving], [(step, case) for case, step in first_steps.items()], planned)


def serving_schedule(deployment: Deployment) -> Schedule:
    """The traffic that was named; or else prompts of the contexts that were named; or else chat."""
    usage = deployment.usage
    traffic = usage.traffic or (of_prompts(usage.contexts) if usage.contexts else MIXES["chat"])
    stages = usage.stages or ("prefill", "decode")
    sizes, cache = usage.decode_batches or usage.batches, Cache(deployment)
    max_context = deployment.model.max_context
    planned = schedule(traffic, sizes, stages, usage.chunk_tokens, max_context, cache.holds)
    if not planned.batches:
        raise InputError(f"stage: this traffic has no {' or '.join(stages)} steps")
    if usage.grid:
        return replace(planned, batches=grid_batches(usage.chunk_tokens))
    if sizes or not any(batch.decodes for batch in planned.batches):
        return planned
    return replace(planned, assumptions=(*planned.assumptions, cache.assumption))


def listing(steps: Iterable[Step]) -> list[tuple[Step, Case]]:
    return [(step, case) for step in steps if not step.beside_a_prefill for case in step.layers]


def _allows(allowed: Sequence[str], backend: str | None) -> bool:
    """A backend's name also allows it with options. If none is named, all are allowed."""
    return not allowed or backend in allowed or Series.parse(str(backend)).base in allowed


def first_refusal(*rules: tuple[object, str]) -> str | None:
    """The reason of the first rule that is broken. Each is (whether it is broken, the reason)."""
    return next((reason for broken, reason in rules if broken), None)


def with_default(settings: Iterable[Setting], name: str | None) -> list[Setting]:
    """Marks the default, and puts it first."""
    marked = (replace(setting, is_default=setting.name == name) for setting in settings)
    return sorted(marked, key=lambda setting: not setting.is_default)
