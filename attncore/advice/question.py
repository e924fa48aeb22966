"""What is asked: the model, the engine and its scenarios, and what they need measured."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from attncore.advice.engines import ENGINES
from attncore.advice.engines.engine import Engine, listing, with_default
from attncore.advice.engines.pytorch import BASELINE, backend_setting, usual_backends
from attncore.advice.fit import kind_of_step
from attncore.advice.scenario import Plan, Scenario, Setting
from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.backends.series import Series
from attncore.backends.table import BACKENDS
from attncore.cases.case import Case
from attncore.caveat import Caveat, Severity, blocking, warning
from attncore.errors import InputError, unknown
from attncore.models.captured import Captured
from attncore.models.model import Model
from attncore.traffic.mixes import Traffic
from attncore.traffic.schedule import CHUNK_TOKENS, quiet_and_busy
from attncore.traffic.steps import captured_steps
from attncore.traffic.usage import CARD_BYTES, Deployment, Usage

GPU_ARCHS = (9, 10, 8, 12)  # between them, they have every setting

Needs = dict[Case, list[str]]  # the backends to measure on each case


@dataclass(frozen=True, eq=False)
class Question:
    """`ask` makes one."""

    deployment: Deployment
    engine: Engine
    plan: Plan
    allowed: tuple[str, ...] = ()  # the backends to choose among; empty: any
    program: Captured | None = None

    @property
    def model(self) -> Model:
        return self.deployment.model

    @property
    def diffusion(self) -> bool:
        return self.model.diffusion or self.engine.name == "diffusers"

    @cached_property
    def caveats(self) -> list[Caveat]:
        """Those that hold whatever was measured."""
        found = [*self.model.caveats, *self.engine.caveats(self.deployment)]
        if self.deployment.usage.gives_sample:
            given = warning("given_length", sample=self.deployment.sample)
            found = [given, *(caveat for caveat in found if caveat.kind != "default_length")]
        if self.model.image_masks and not self.engine.takes_any_backend:
            found.append(warning("text_alone", engine=self.engine.title))
        if self.model.has_top_k and not self.engine.serves:
            found.append(blocking("top_k_outside_a_server"))
        if self.plan.schedule:
            found += self.plan.schedule.warnings
        limit = self.model.max_context
        steps = (step for scenario in self.plan.scenarios for step in scenario.steps)
        if limit and any(step.context > limit for step in steps):
            found.append(warning("beyond_the_context", tokens=limit))
        return found

    @property
    def blocked(self) -> bool:
        return any(caveat.severity == Severity.BLOCKING for caveat in self.caveats)

    @cached_property
    def subject_id(self) -> str:
        """Names all that a trial depends on, but for its flags, its card and the versions."""
        deployment, schedule = self.deployment, self.plan.schedule
        traffic = schedule and schedule.traffic
        asked = deployment.usage.decode_batches or deployment.usage.batches
        batches = traffic and sorted(asked or quiet_and_busy(traffic.largest_batch))
        sizes = (deployment.tensor_parallel, deployment.dtype, deployment.usage.stages)
        facts = [*map(repr, (self.engine.name, self.model.config, *sizes))]
        facts += [traffic.lengths_as_text if traffic else "None", repr(batches)]
        return hashlib.sha256(f"({', '.join(facts)})".encode()).hexdigest()[:16]

    @property
    def log(self) -> Traffic | None:
        """Its traffic, if that is the user's own log."""
        traffic = self.deployment.usage.traffic
        return traffic if traffic and traffic.is_logged else None

    def with_other_cache(self) -> "Question | None":
        """For a server: the same question on an FP8 cache, or if it is on one, on a 16-bit one."""
        if not self.engine.serves or self.deployment.dtype == "fp32":
            return None
        return self.using(kv_dtype="auto" if self.deployment.kv_dtype else "fp8")

    def using(self, **changes: Any) -> "Question":
        """On a model, with some other fields of `Usage`."""
        deployment = self.deployment.using(**changes)
        return replace(self, deployment=deployment, plan=_model_plan(deployment, self.engine))

    @cached_property
    def _on_cards(self) -> dict[tuple[int, int], "Question"]:
        usage = self.deployment.usage
        return {(usage.chunk_tokens, usage.card_bytes): self}

    def on_card(self, name: str, memory_bytes: int | None) -> "Question":
        """With a server's chunks and batches on that card. An import may not give its memory."""
        if not self.plan.schedule:
            return self
        tokens = self.engine.chunk_tokens(name, memory_bytes) if memory_bytes else CHUNK_TOKENS
        card = (tokens, memory_bytes or CARD_BYTES)
        if card not in self._on_cards:
            self._on_cards[card] = self.using(chunk_tokens=tokens, card_bytes=card[1])
        return self._on_cards[card]

    def settings(
        self, scenario: Scenario, arch: int, stored: Collection[str] = ()
    ) -> list[Setting]:
        """The default comes first. For a captured program, that is what the program used."""
        settings = self.engine.candidates(self.deployment, scenario, arch, self.allowed, stored)
        used = self.program.used if self.program else None
        if any(setting.name == used for setting in settings):
            return with_default(settings, used)
        if used in BACKENDS and self.engine.takes_any_backend and not self.allowed:
            # Its backend cannot time these calls, so nothing is known to beat the program.
            return with_default([*settings, backend_setting(used)], used)
        return settings

    def needs_on(self, *archs: int) -> Needs:
        pairs = [
            pair
            for arch in archs
            for scenario in self.plan.scenarios
            for setting in self.settings(scenario, arch)
            if not setting.refusal
            for pair in setting.needs(scenario.steps)
        ]
        for case in self.plan.compared if self.engine.takes_any_backend else ():
            names = self.allowed or usual_backends([case])
            pairs += [(case, name) for name in (BASELINE, *names)]
        needs = needs_of(pairs)
        return _pooled_by_kind(needs) if self.deployment.usage.grid else needs

    @cached_property
    def needs(self) -> Needs:
        """On whatever device."""
        return self.needs_on(*GPU_ARCHS, CPU)

    def can_advise_on(self, arch: int) -> bool:
        """Whether measuring on such a device could lead to a recommendation."""
        ran_on_cpu = self.program is not None and self.program.device == "cpu"
        if self.blocked or (arch == CPU and not (self.engine.takes_any_backend or ran_on_cpu)):
            return False
        for scenario in self.plan.scenarios:
            offered = [each for each in self.settings(scenario, arch) if not each.refusal]
            timeable = [each for each in offered if each.is_timeable(scenario.steps, arch)]
            has_default = all(each in timeable for each in offered if each.is_default)
            if has_default and len(timeable) >= (1 if self.allowed else 2):
                return True
        return False


def ask(
    subject: Model | Captured,
    engine: str | None = None,
    usage: Usage | None = None,
    allowed: Sequence[str] = (),
) -> Question:
    usage = usage or Usage()
    names = tuple(
        name if Series.parse(name).is_kernel else choose_backend(name).name for name in allowed
    )
    chosen = _engine(subject, engine or default_engine(subject, names))
    if isinstance(subject, Captured):
        plan = _program_plan(subject, usage)
        question = Question(Deployment(subject.model, usage), chosen, plan, program=subject)
    else:
        deployment = Deployment(subject, usage)
        question = Question(deployment, chosen, _model_plan(deployment, chosen))
    if names and not chosen.takes_any_backend:
        offered = {name for some in question.needs.values() for name in some}
        offered |= {Series.parse(name).base for name in offered}
        if missing := [name for name in names if name not in offered]:
            raise InputError(
                f"backend: {chosen.title} does not offer {missing[0]} here; "
                f"its settings run {', '.join(sorted(offered))}"
            )
    return replace(question, allowed=names)


def engines_for(subject: Model | Captured) -> list[str]:
    if isinstance(subject, Captured):
        return [name for name, engine in ENGINES.items() if not engine.serves]
    return [name for name, engine in ENGINES.items() if engine.runs(subject)]


def default_engine(subject: Model | Captured, allowed: Sequence[str] = ()) -> str:
    """Plain PyTorch, but for a program that called its attention through transformers."""
    first_call = next(iter(subject.through), "") if isinstance(subject, Captured) else ""
    return "transformers" if first_call.startswith("transformers:") and not allowed else "pytorch"


def needs_of(pairs: Iterable[tuple[Case, str | None]]) -> Needs:
    """A user's kernels are left out, since a suite never loads code."""
    needs: Needs = {}
    for case, name in dict.fromkeys(pairs):
        if name:
            needs.setdefault(case, []).extend([] if Series.parse(name).is_kernel else [name])
    return needs


def _pooled_by_kind(needs: Needs) -> Needs:
    """A backend that runs only some lengths is timed on all, or its fit would lack steps."""
    kinds = {case: kind_of_step(case) for case in needs}
    pooled: dict[Hashable, list[str]] = defaultdict(list)
    for case, names in needs.items():
        pooled[kinds[case]] += names
    return {case: list(dict.fromkeys(pooled[kinds[case]])) for case in needs}


def _engine(subject: Model | Captured, name: str) -> Engine:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
    if name not in (able := engines_for(subject)):
        what = "a captured program"
        if isinstance(subject, Model):
            what = f"this {subject.kind} model"
        raise InputError(f"engine: for {what}, choose {' or '.join(able)}, not {name}")
    return ENGINES[name]


def _model_plan(deployment: Deployment, engine: Engine) -> Plan:
    if not (engine.serves or engine.takes_any_backend):
        if deployment.usage.traffic:
            raise InputError(f"traffic: it describes a server, so it is not for {engine.title}")
        if deployment.usage.kv_dtype and deployment.kv_dtype:
            raise InputError(f"kv_dtype: {engine.title} has no attention kernel for an FP8 cache")
    plan = engine.plan(deployment)
    return replace(plan, scenarios=[scenario for scenario in plan.scenarios if scenario.steps])


def _program_plan(program: Captured, usage: Usage) -> Plan:
    if replace(usage, eager=False) != Usage():
        raise InputError(
            f"{program.name} is a captured suite and has its own cases, so leave out the sizes, "
            "dtypes, stages, traffic and tensor-parallel degree"
        )
    steps = captured_steps(program)
    scenario = Scenario("this program", steps, usage.clock, lengths="varying")
    return Plan([scenario], listing(steps), compared=list(program.calls))
