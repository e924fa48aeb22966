"""What is asked: the steps, the settings to choose among, and what they need measured."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from attncore.advice import steps as derive
from attncore.advice.captured import Captured
from attncore.advice.engines import ENGINES
from attncore.advice.engines.engine import Engine, Setting, always, default_first
from attncore.advice.model import Model
from attncore.advice.schedule import Schedule, schedule
from attncore.advice.steps import BASELINE, Step, Usage, candidates, is_kernel
from attncore.advice.traffic import MIXES, of_prompts
from attncore.backends.capabilities import CPU
from attncore.backends.choice import Choice, choose_backend
from attncore.cases.build import given_fields
from attncore.cases.case import Case
from attncore.cases.suite import Suite
from attncore.errors import InputError, unknown

SERVING = ("prefill", "decode")
_GENERATIONS = (9, 10, 8, 12, CPU)  # between them, they have every setting


@dataclass(frozen=True)
class Question:
    """`ask` makes one."""

    model: Model | Captured
    usage: Usage
    allowed: tuple[str, ...]  # empty: any
    engine: Engine | None
    steps: list[Step]  # the rows of the advice
    schedule: Schedule | None = None
    traffic_steps: Sequence[Step] = ()  # among `steps`, unless the traffic was only assumed

    @property
    def diffusion(self) -> bool:
        if isinstance(self.model, Captured):
            return self.usage.engine == "diffusers"
        return self.model.diffusion

    @property
    def used(self) -> str | None:
        """The setting or backend that a captured program called most. It stands as the default."""
        if isinstance(self.model, Captured) and self.model.through:
            return next(iter(self.model.through)).removeprefix("transformers:")
        return None

    def engine_settings(self, generation: int) -> list[Setting]:
        """The default first, and then those that use only allowed backends."""
        assert self.engine
        cases = cases_of(self.steps)
        layers = self.model.layers if isinstance(self.model, Model) else cases
        settings = self.engine.settings(cases, generation, any(each.chunk for each in layers))
        default, *others = default_first(settings, self.used) if self.used else settings

        def is_allowed(setting: Setting) -> bool:
            used = (names for step in self.steps for _, _, names in setting.launches(step))
            return all(any(map(self._allows, names)) for names in used)

        return [default, *(filter(is_allowed, others) if self.allowed else others)]

    def _allows(self, backend: str) -> bool:
        return backend in self.allowed or backend.partition(":")[0] in self.allowed

    @cached_property
    def needs(self) -> dict[Case, list[str]]:
        """The backends to measure on each case, on whatever card."""
        if self.engine:
            settings = [each for n in _GENERATIONS for each in self.engine_settings(n)]
            return needs_of(settings, self.steps)
        rows = [step for step in self.steps if step not in self.traffic_steps]
        cases = cases_of(rows)
        needs = dict.fromkeys(cases, candidates(cases, self.allowed))
        # SDPA's pinned kernels would only gather the same pages again.
        names = candidates(cases_of(self.traffic_steps), self.allowed)
        names = [n for n in names if n == BASELINE or n in self.allowed or not _gathers(n)]
        return needs_of(map(backend_setting, names), self.traffic_steps) | needs

    def suite(self) -> Suite:
        on_pages = self.engine and self.engine.serves
        return suite_of(self.model.name, self.needs, "vllm-flash" if on_pages else BASELINE)


def ask(model: Model | Captured, usage: Usage, allowed: Sequence[str] = ()) -> Question:
    names = tuple(name if is_kernel(name) else choose_backend(name).name for name in allowed)
    if usage.engine and usage.engine not in ENGINES:
        raise unknown("engine", usage.engine, ENGINES)
    if isinstance(model, Captured):
        question = _about_a_program(model, usage, names)
    else:
        question = _about_a_model(model, usage, names)
    if question.engine and names:
        offered = {n for each in replace(question, allowed=()).needs.values() for n in each}
        offered |= {name.partition(":")[0] for name in offered}
        if missing := [name for name in names if name not in offered]:
            raise InputError(
                f"backend: {question.engine.title} does not offer {missing[0]} here; "
                f"its settings run {', '.join(sorted(offered))}"
            )
    return question


def engines_for(model: Model | Captured) -> list[str]:
    if isinstance(model, Captured):
        return ["transformers", "diffusers"]
    if model.diffusion:
        return ["diffusers"]
    return ["vllm", "sglang", "transformers"] if model.causal else ["transformers"]


def backend_setting(name: str) -> Setting:
    """One backend for everything. One that pads every request gets a mixed step in two parts."""
    return Setting(name, "", always(name), always(name), splits_mixed_steps=_gathers(name))


def cases_of(steps: Iterable[Step]) -> list[Case]:
    """The cases of some steps, and of their parts."""
    every = (each for step in steps for each in (step, *step.parts))
    return list(dict.fromkeys(case for step in every for case in step.layers))


def needs_of(settings: Iterable[Setting], steps: Sequence[Step]) -> dict[Case, list[str]]:
    needs: dict[Case, dict[str, None]] = {}
    for setting in (each for each in settings if not each.refusal):
        for case, _, names in (launch for step in steps for launch in setting.launches(step)):
            needs.setdefault(case, {}).update(dict.fromkeys(names))
    return {case: list(names) for case, names in needs.items() if names}


def suite_of(name: str, needs: dict[Case, list[str]], baseline: str) -> Suite:
    sweeps = tuple(given_fields(case) | {"backends": names} for case, names in needs.items())
    return Suite(name, sweeps, baseline=baseline)


def _gathers(name: str) -> bool:
    try:
        return Choice(name).backend.module in ("sdpa", "naive")
    except KeyError:  # a user's kernel, or a name from someone else's results
        return False


def _engine(model: Model | Captured, name: str | None) -> Engine | None:
    if name and name not in (able := engines_for(model)):
        what = "a captured program" if isinstance(model, Captured) else f"this {model.kind} model"
        raise InputError(f"engine: for {what}, choose {' or '.join(able)}, not {name}")
    return ENGINES[name] if name else None


def _about_a_program(program: Captured, usage: Usage, allowed: tuple[str, ...]) -> Question:
    if replace(usage, engine=None) != Usage():
        raise InputError(
            f"{program.name} is a captured suite and has its own cases, so leave out the sizes, "
            "dtypes, stages, traffic and tensor-parallel degree"
        )
    if next(iter(program.through), "").startswith("transformers:") and not allowed:
        usage = replace(usage, engine=usage.engine or "transformers")
    steps = derive.captured_steps(program)
    return Question(program, usage, allowed, _engine(program, usage.engine), steps)


def _about_a_model(model: Model, usage: Usage, allowed: tuple[str, ...]) -> Question:
    derive.check_usage(model, usage)
    engine = _engine(model, usage.engine)
    if usage.traffic and not model.causal:
        raise InputError("traffic: this model has no KV cache, so it has no server's steps")
    if engine and not engine.serves:
        return Question(model, usage, allowed, engine, _unpaged_steps(model, usage, engine))
    traffic = usage.traffic
    if engine:
        if "training" in usage.stages:
            raise InputError(f"stage: {engine.title} does not train")
        if traffic and usage.contexts:
            raise InputError("context: the traffic gives the lengths, so leave out one of the two")
        traffic = traffic or (of_prompts(usage.contexts) if usage.contexts else MIXES["chat"])
    rows = [] if engine else derive.derive_steps(model, usage)
    named = usage.contexts or usage.batches or usage.decode_batches or usage.stages or allowed
    if not traffic and (named or not model.causal):
        return Question(model, usage, allowed, None, rows)
    stages = set(usage.stages or SERVING)
    planned = schedule(traffic or MIXES["chat"], usage.decode_batches or usage.batches, stages)
    if not planned.batches:
        raise InputError(f"stage: this traffic has no {' or '.join(usage.stages)} steps")
    served = derive.traffic_steps(model, usage, planned)
    return Question(
        model, usage, allowed, engine, rows + served if traffic else rows, planned, served
    )


def _unpaged_steps(model: Model, usage: Usage, engine: Engine) -> list[Step]:
    if usage.traffic:
        raise InputError(f"traffic: it describes a server, so it is not for {engine.title}")
    if usage.kv_dtype and derive.cache_dtype(model, usage):
        raise InputError(f"kv_dtype: {engine.title} has no attention kernel for an FP8 cache")
    # transformers expands MLA's cache for decode too.
    model = replace(model, layers=tuple(replace(layer, latent=None) for layer in model.layers))
    stages = usage.stages or (("prefill",) if model.diffusion else ())
    steps = derive.derive_steps(model, replace(usage, stages=stages))
    # Each size of a stage is taken to handle as many tokens as the others.
    totals: dict[str, float] = defaultdict(float)
    for step in steps:
        totals[step.stage] += 1 / step.tokens
    return [
        replace(derive.without_pages(step), weight=1 / step.tokens / totals[step.stage])
        for step in steps
    ]
