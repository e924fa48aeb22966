"""Advice on made-up times."""

import json

from attncore.advice.advice import answer
from attncore.advice.question import ask
from attncore.backends.choice import choose_backend
from attncore.cases import work
from attncore.models.config import parse_config
from attncore.models.presets import PRESETS
from attncore.traffic.usage import Usage
from tests.made_up_runs import save, together

LLAMA = PRESETS["llama-3.1-8b"]
SIZES = {"num_hidden_layers": 6, "num_attention_heads": 8, "head_dim": 64}
XQA = "flashinfer:backend=xqa"


def question(model=LLAMA, engine="vllm", allowed=(), **usage):
    return ask(PRESETS[model] if isinstance(model, str) else model, engine, Usage(**usage), allowed)


def config(**keys):
    return parse_config(json.dumps(SIZES | keys).encode(), "config.json")


def settings(asked, arch=9):
    return {each.name: each for each in asked.settings(asked.plan.scenarios[0], arch)}


def routes(asked, name, arch=9):
    """The backends that time a setting's decode steps, and those that time only its others."""
    setting, steps = settings(asked, arch)[name], asked.plan.scenarios[0].steps
    steps = [step for step in steps if not step.beside_a_prefill]
    decodes = {n for _, n in setting.needs([step for step in steps if step.stage == "decode"])}
    return decodes, {n for _, n in setting.needs(steps)} - decodes


def measure(
    store, asked, time_of=lambda case, backend: None, capability="9.0", suite="made-up", **columns
):
    """Saves what `--measure` would. A result takes 100 µs, unless `time_of` says otherwise."""

    def result(case, backend):
        refused = choose_backend(backend).refusal(case, int(float(capability)))
        return "unsupported" if refused else time_of(case, backend) or 100

    rows = [
        together(
            case, {name: result(case, name) for name in names}, capability=capability, **columns
        )
        for case, names in asked.needs.items()
    ]
    return save(store, *rows, suite=suite)


def roofline(case):
    """A plausible time, which no estimate is given the formula of."""
    return 8 + work.bytes_moved(case) / 4e6 + work.flops(case) / 6e8


def measure_grid(store, asked, time_of=lambda case, backend: roofline(case), **columns):
    return measure(store, asked.using(grid=True), time_of, suite="grid", **columns)


def advise(store, asked, *more, **options):
    measure(store, asked, *more, **options)
    return answer(asked, store)


def recommend(store, asked, *more, **options):
    return advise(store, asked, *more, **options).recommendations[0]


def excluded(recommendation):
    return {each.name: each.exclusion for each in recommendation.results if each.exclusion}


def caveats(advice):
    return {caveat.kind: caveat.facts for caveat in advice.caveats}
