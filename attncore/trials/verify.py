"""`advise --verify`: which settings are tried in the real engine, and what is kept."""

import hashlib
import shlex
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from attncore.advice.advice import answer
from attncore.advice.question import Question
from attncore.advice.scenario import Setting
from attncore.errors import InputError
from attncore.jobs.cards import Card, visible_cards
from attncore.jobs.execute import device_to_ourselves
from attncore.paths import PACKAGE
from attncore.result import Status
from attncore.store import trials as stored
from attncore.store.runs import Store, file_stem
from attncore.store.trials import Trial
from attncore.trials import host
from attncore.trials.engine_run import run_engine
from attncore.trials.load import load_of

CANDIDATES = 2  # that are tried beside the default
_GROWTH_TOKENS = 1000  # that a request may gain while it is measured


@dataclass(frozen=True)
class Progress:
    done: int  # trials
    total: int
    activity: str


Wanted = tuple[Question, Setting]


def verify(
    question: Question,
    store: Store,
    python: str | None = None,
    report: Callable[[Progress], None] = lambda progress: None,
) -> str:
    """Tries the default, the best others, and the other cache's default. Returns the card."""
    require_verifiable(question)
    cards = visible_cards()
    host.require_fit(question.deployment, cards)
    card = cards[0]
    wanted = [(question, setting) for setting in candidates(question, store, card)]
    if other := question.with_other_cache():
        wanted.append((other, other.settings(other.plan.scenarios[0], card.arch)[0]))
    run_trials(wanted, store, python, report)
    return card.name


def can_verify(question: Question) -> bool:
    try:
        require_verifiable(question)
        host.require_fit(question.deployment, visible_cards())
    except InputError:
        return False
    return True


def require_verifiable(question: Question) -> None:
    deployment, model, schedule = question.deployment, question.model, question.plan.schedule
    if question.engine.name != "vllm" or not schedule:
        raise InputError("--verify starts vLLM, so add --engine vllm")
    if question.blocked:
        raise InputError(f"--verify: the settings of vLLM for {model.name} are not known")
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
    if model.max_context and longest + _GROWTH_TOKENS > model.max_context:
        raise InputError(
            f"--verify: this traffic reaches {longest:,} tokens, which leaves no room in the "
            f"context of {model.name}, {model.max_context:,}"
        )


def candidates(question: Question, store: Store, card: Card) -> list[Setting]:
    """The default, then the fastest others: as predicted on this card, or else on one like it."""
    [scenario] = question.plan.scenarios
    default, *others = question.settings(scenario, card.arch)
    advice = answer(question, store)
    if card.name in advice.cards:
        advice = answer(question, store, card.name)
    ranked = advice.recommendations[0].results if advice.arch == card.arch else []
    times = {result.name: result.total_us for result in ranked if result.times}
    wrong = [r.name for r in ranked if r.exclusion and r.exclusion.reason == Status.WRONG]
    usable = [each for each in others if not (each.refusal or each.harm or each.name in wrong)]
    usable.sort(key=lambda setting: times.get(setting.name, float("inf")))
    return [default, *usable[:CANDIDATES]]


def run_trials(
    wanted: Sequence[Wanted],
    store: Store,
    python: str | None = None,
    report: Callable[[Progress], None] = lambda progress: None,
) -> list[Trial]:
    """Runs those that this folder has no pass of. One start serves all traffics of a setting."""
    python = host.find_python(python) if python else sys.executable
    version, cards = host.vllm_version(python), visible_cards()
    name = file_stem(wanted[0][0].model.name)[:40]
    verification_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-vllm-{name}-{uuid.uuid4().hex[:4]}"
    passed = _passed(store, version, cards[0])
    starts: dict[tuple[str, tuple[str, ...]], list[Wanted]] = defaultdict(list)
    for question, setting in wanted:
        if (question.subject_id, setting.flags, _code_id(setting)) not in passed:
            starts[str(question.model.config), engine_arguments(question, setting)].append(
                (question, setting)
            )
    trials: list[Trial] = []
    total = sum(map(len, starts.values()))

    def reporter(subject: str) -> Callable[[str], None]:
        return lambda activity: report(Progress(len(trials), total, f"{subject}: {activity}"))

    with ExitStack() as locks:
        locks.enter_context(stored.writing(store, verification_id))
        used = cards[: max(question.deployment.tensor_parallel for question, _ in wanted)]
        waiting = partial(reporter("vLLM"), "waiting for another job to leave the GPU")
        for key in sorted(card.uuid.removeprefix("GPU-") for card in used):
            locks.enter_context(device_to_ourselves(key, waiting))
        for (config, arguments), alike in starts.items():
            loads = [load_of(each.plan.schedule) for each, _ in alike if each.plan.schedule]
            log, progress = store.log_path(verification_id), reporter(alike[0][1].flags)
            with closing(run_engine(python, config, arguments, loads, log, progress)) as results:
                for (question, setting), load, facts in zip(alike, loads, results, strict=True):
                    trial = Trial(
                        verification_id=verification_id,
                        measured_at=datetime.now(UTC),
                        model=question.model.name,
                        traffic=load["name"],
                        subject_id=question.subject_id,
                        engine=question.engine.name,
                        engine_version=version,
                        setting=setting.name,
                        flags=setting.flags,
                        kv_dtype=question.deployment.kv_dtype,
                        tensor_parallel=question.deployment.tensor_parallel,
                        device=cards[0].name,
                        capability=cards[0].capability,
                        driver=cards[0].driver,
                        code_id=_code_id(setting),
                        **facts,
                    )
                    trials.append(trial)
                    stored.save(store, trials)
    return trials


def _passed(store: Store, version: str, card: Card) -> set[tuple[str, str, str]]:
    """The trials whose newest outcome here, with this engine and card, is a pass."""
    own = (each for each in stored.list_verifications(store)[0] if each.origin == "measured")
    here = (version, card.name, card.driver, stored.METHOD_VERSION)
    trials = [
        trial
        for verification in own
        for trial in verification.trials
        if (trial.engine_version, trial.device, trial.driver, trial.method_version) == here
    ]
    trials.sort(key=lambda trial: trial.measured_at)
    newest = {(trial.subject_id, trial.flags, trial.code_id): trial.status for trial in trials}
    return {key for key, status in newest.items() if status == Status.OK}


def engine_arguments(question: Question, setting: Setting) -> tuple[str, ...]:
    """The flags as advice prints them, and those that say how the model is deployed."""
    deployment = question.deployment
    dtype = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}[deployment.dtype]
    degree = str(deployment.tensor_parallel)
    return (*shlex.split(setting.flags), "--dtype", dtype, "--tensor-parallel-size", degree)


def _code_id(setting: Setting) -> str:
    if setting.name != "ATTNCORE":
        return ""
    files = [*PACKAGE.glob("kernels/paged/*.py"), *PACKAGE.glob("integrations/vllm*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:16]
