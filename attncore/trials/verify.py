"""`advise --verify`: which settings are tried in the real engine, and what is kept."""

import shlex
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from attncore.advice.advice import answer
from attncore.advice.calls import Reason
from attncore.advice.question import Question, ask
from attncore.advice.scenario import Setting
from attncore.advice.timing import SettingResult
from attncore.backends.cards import Card, visible_cards
from attncore.errors import InputError
from attncore.jobs.execute import device_to_ourselves
from attncore.result import Status
from attncore.store import trials as stored
from attncore.store.runs import Store, file_stem
from attncore.store.trials import Trial
from attncore.trials import host
from attncore.trials.engine_run import run_engine
from attncore.trials.load import growth_tokens, load_of
from attncore.trials.utilization import readings_of

CANDIDATES = 2  # that are tried beside the default

Report = Callable[..., None]  # it takes the keywords `done` and `total`, in trials, and `activity`


@dataclass(frozen=True)
class Wanted:
    """A trial that is yet to be run. It is plain data, so that a background job can be given it."""

    config: str
    arguments: list[str]
    load: dict[str, Any]
    fields: dict[str, Any]  # those of its `Trial` that say what was asked

    @classmethod
    def of(cls, question: Question, setting: Setting) -> "Wanted":
        deployment, schedule = question.deployment, question.plan.schedule
        assert schedule and question.model.config
        dtype = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}[deployment.dtype]
        deployed = ["--dtype", dtype, "--tensor-parallel-size", str(deployment.tensor_parallel)]
        fields = {
            "model": question.model.name,
            "traffic": schedule.traffic.name,
            "subject_id": question.subject_id,
            "engine": question.engine.name,
            "setting": setting.name,
            "flags": setting.flags,
            "kv_dtype": deployment.kv_dtype,
            "tensor_parallel": deployment.tensor_parallel,
        }
        arguments = [*shlex.split(setting.flags), *deployed]
        load = load_of(schedule, question.model.max_context)
        return cls(question.model.config, arguments, load, fields)


def verify(
    question: Question, store: Store, python: str | None, report: Report = lambda **progress: None
) -> str:
    """Returns the card that it ran on."""
    run_trials(wanted_trials(question, store), store, python, report)
    return visible_cards()[0].name


def wanted_trials(question: Question, store: Store) -> list[Wanted]:
    """The default, the best others, and the other cache's default."""
    require_verifiable(question)
    card = visible_cards()[0]
    question = question.on_card(card.name, card.memory_bytes)
    wanted = [Wanted.of(question, setting) for setting in candidates(question, store, card)]
    if other := question.with_other_cache():
        wanted.append(Wanted.of(other, other.settings(other.plan.scenarios[0], card.arch)[0]))
    return wanted


def can_verify(question: Question) -> bool:
    try:
        require_verifiable(question)
    except InputError:
        return False
    return True


def require_verifiable(question: Question) -> None:
    deployment, model, schedule = question.deployment, question.model, question.plan.schedule
    if question.engine.name != "vllm" or not schedule:
        raise InputError("--verify starts vLLM, so add --engine vllm")
    if question.blocked:
        raise InputError(f"--verify: a part of {model.name}'s attention is not modelled")
    if deployment.usage.eager:
        raise InputError("--verify runs with CUDA graphs, so leave out --eager")
    if not model.config:
        raise InputError(
            f"--verify: the preset {model.name} describes only its attention; give the model's "
            "Hugging Face id or its config.json"
        )
    if deployment.speculative:
        raise InputError("--verify: speculative traffic needs a draft model with real weights")
    if deployment.usage.stages or not any(batch.decodes for batch in schedule.batches):
        raise InputError(
            "--verify serves whole requests, so it takes no --stage, and needs outputs"
        )
    longest = max(step.context for step in question.plan.scenarios[0].steps)
    # `load_of` makes room for a request to grow, if that takes at most a tenth of its length.
    if model.max_context and 0.9 * longest + growth_tokens(schedule) > model.max_context:
        raise InputError(
            f"--verify: this traffic reaches {longest:,} tokens, which leaves no room in the "
            f"context of {model.name}, {model.max_context:,}"
        )
    host.require_fit(deployment, visible_cards())


def candidates(question: Question, store: Store, card: Card) -> list[Setting]:
    """The default, then the fastest others: as predicted for this traffic, or else for chat."""
    [scenario] = question.plan.scenarios
    default, *others = question.settings(scenario, card.arch)
    ranked = _predicted(question, store, card)
    if not any(result.times for result in ranked):
        usage = question.deployment.usage
        on_chat = replace(usage, traffic=None, contexts=(), batches=(), decode_batches=())
        ranked += _predicted(ask(question.model, question.engine.name, on_chat), store, card)
    times = {result.name: result.total_us for result in ranked if result.times}
    failures = (Status.WRONG, Reason.INEXACT_ON_GRID)
    wrong = [r.name for r in ranked if r.exclusion and r.exclusion.reason in failures]
    usable = [each for each in others if not (each.refusal or each.harm or each.name in wrong)]
    usable.sort(key=lambda setting: times.get(setting.name, float("inf")))
    return [default, *usable[:CANDIDATES]]


def _predicted(question: Question, store: Store, card: Card) -> list[SettingResult]:
    """On this card, or else on one like it."""
    advice = answer(question, store)
    if card.name in advice.cards:
        advice = answer(question, store, card.name)
    return advice.recommendations[0].results if advice.arch == card.arch else []


def run_trials(
    wanted: Sequence[Wanted], store: Store, python: str | None, report: Report
) -> list[Trial]:
    """Runs those that this folder has no pass of. One start serves all traffics of a setting."""
    python = host.find_python(python) if python else sys.executable
    cards = host.take(visible_cards(), max(each.fields["tensor_parallel"] for each in wanted))
    here = {"engine_version": host.vllm_version(python), "device": cards[0].name}
    here |= {"capability": cards[0].capability, "driver": cards[0].driver}
    name = file_stem(wanted[0].fields["model"])[:40]
    verification_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-vllm-{name}-{uuid.uuid4().hex[:4]}"
    passed, memory = _passed(store, here), {"device_memory_bytes": cards[0].memory_bytes}
    starts: dict[tuple[str, ...], list[Wanted]] = defaultdict(list)
    for each in wanted:
        code_id = stored.code_id(each.fields["setting"])
        if (each.fields["subject_id"], each.fields["flags"], code_id) not in passed:
            starts[each.config, *each.arguments].append(each)
    trials: list[Trial] = []
    total, log = sum(map(len, starts.values())), store.log_path(verification_id)

    def progress(subject: str, activity: str) -> None:
        report(done=len(trials), total=total, activity=f"{subject}: {activity}")

    with ExitStack() as stack:
        stack.enter_context(stored.writing(store, verification_id))
        waiting = partial(progress, "vLLM", "waiting for another job to leave the GPU")
        for key in sorted(card.uuid.removeprefix("GPU-") for card in cards):
            stack.enter_context(device_to_ourselves(key, waiting))
        readings = stack.enter_context(readings_of(cards[0].uuid))
        for (config, *arguments), alike in starts.items():
            loads, told = [each.load for each in alike], partial(progress, alike[0].fields["flags"])
            engine = run_engine(python, config, arguments, loads, log, told, readings)
            with closing(engine) as results:
                for each, facts in zip(alike, results, strict=True):
                    fields = {**each.fields, **here, **memory, **facts}
                    fields["code_id"] = stored.code_id(fields["setting"])
                    trials.append(Trial(verification_id, datetime.now(UTC), **fields))
                    stored.save(store, trials)
    return trials


def _passed(store: Store, here: dict[str, str]) -> set[tuple[str, str, str]]:
    """The trials whose newest outcome here, with this engine and card, is a pass."""
    trials = [
        trial
        for verification in stored.list_verifications(store, examples=False)[0]
        for trial in verification.trials
        if trial.method_version == stored.METHOD_VERSION
        and all(getattr(trial, name) == value for name, value in here.items())
    ]
    trials.sort(key=lambda trial: trial.measured_at)
    newest = {(trial.subject_id, trial.flags, trial.code_id): trial.status for trial in trials}
    return {key for key, status in newest.items() if status == Status.OK}
