"""The shipped trials: models served by a real vLLM, and the tables of docs/verify.md.

    python benchmarks/trials.py start [SUBJECT ...]    starts every setting, several at once
    python benchmarks/trials.py serve [SUBJECT ...] --results DIR [--log LOG]
    python benchmarks/trials.py tables                 rewrites the tables from the shipped runs

`start` takes no times, and fills the compile caches that make `serve` quick.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from doc_tables import markdown_table, replace_tables

from attncore.advice.advice import answer
from attncore.advice.question import Question, ask
from attncore.advice.scenario import Setting
from attncore.backends.cards import visible_cards
from attncore.models.presets import PRESETS
from attncore.store.runs import Store
from attncore.traffic.logs import load_traffic
from attncore.traffic.mixes import MIXES
from attncore.traffic.usage import Usage
from attncore.trials import host
from attncore.trials.engine_run import run_engine
from attncore.trials.verify import Wanted, candidates, run_trials

DOCUMENT = Path(__file__).parent.parent / "docs" / "verify.md"
SUBJECTS = {
    "llama": ("llama-3.1-8b", None),
    "llama-fp8": ("llama-3.1-8b", "fp8"),
    "qwen": ("qwen3-8b", None),
    "gpt-oss": ("gpt-oss-20b", None),
}
TRAFFICS = ("chat", "long-context")
_SMALL_LOAD = {
    "name": "brief",
    "batches": [[90, 300]],
    "arrivals": [[200, 0], [40, 0]],
    "output_tokens": 4,
}


def questions(subject: str, logs: Sequence[str] = ()) -> list[Question]:
    model, kv_dtype = SUBJECTS[subject]
    traffics = [*(MIXES[name] for name in TRAFFICS), *map(load_traffic, logs)]
    usages = (Usage(kv_dtype=kv_dtype, traffic=traffic) for traffic in traffics)
    asked = [ask(PRESETS[model], "vllm", usage) for usage in usages]
    for card in visible_cards()[:1]:
        asked = [question.on_card(card.name, card.memory_bytes) for question in asked]
    return asked


def offered(question: Question) -> list[Setting]:
    settings = question.settings(question.plan.scenarios[0], visible_cards()[0].arch)
    return [setting for setting in settings if not setting.refusal]


def chosen(question: Question, store: Store) -> list[Setting]:
    """The default, ATTNCORE, and the other that is predicted to be fastest."""
    default, *others = candidates(question, store, visible_cards()[0])
    ours = [setting for setting in offered(question) if setting.name == "ATTNCORE"]
    return [default, *ours, *[setting for setting in others if setting.name != "ATTNCORE"][:1]]


def start(subjects: list[str], store: Store, at_once: int) -> None:
    starts = [(name, questions(name)[0]) for name in subjects]
    with ThreadPoolExecutor(at_once) as pool:
        jobs = [
            pool.submit(start_one, name, question, setting, store)
            for name, question in starts
            for setting in offered(question)
        ]
    for job in jobs:
        job.result()


def start_one(subject: str, question: Question, setting: Setting, store: Store) -> None:
    deployment, began = question.deployment, time.monotonic()
    layers = deployment.model.layers
    token_bytes = sum(2 * each.count * each.heads[1] * each.head_dim for each in layers)
    token_bytes *= 1 if deployment.kv_dtype else 2
    # The smallest cache that vLLM accepts holds one request of the model's longest context.
    cache_bytes = int(1.02 * token_bytes * (deployment.model.max_context or 0))
    flags = [*Wanted.of(question, setting).arguments, f"--kv-cache-memory-bytes={cache_bytes}"]
    flags.append("--gpu-memory-utilization=0.05")
    log, config = store.log_path(f"{subject}-{setting.name}"), str(question.model.config)
    [facts] = run_engine(sys.executable, config, flags, [_SMALL_LOAD], log, lambda _: None)
    outcome = facts.get("reason") or [name[:40] for name in facts["kernels"]]
    seconds = time.monotonic() - began
    print(f"{subject}, {setting.name}: {facts['status']} in {seconds:.0f} s {outcome}", flush=True)


def serve(subject: str, logs: Sequence[str], store: Store) -> None:
    asked, began = questions(subject, logs), time.monotonic()
    host.require_fit(asked[0].deployment, visible_cards())
    wanted = [Wanted.of(each, setting) for each in asked for setting in chosen(each, store)]
    for trial in run_trials(wanted, store, None, lambda **progress: None):
        figures = trial.reason or (trial.tokens_per_s_samples, trial.decode_step_ms)
        print(f"{subject}, {trial.traffic}, {trial.setting}: {trial.status} {figures}", flush=True)
    print(f"{subject} took {time.monotonic() - began:.0f} s", flush=True)


def tables(store: Store) -> dict[str, str]:
    served, profiled = [], []
    for question in (each for subject in SUBJECTS for each in questions(subject)):
        [serving] = answer(question, store).recommendations
        if not (serving.default and (default := serving.default.verified)):
            continue
        cache = "FP8" if question.deployment.kv_dtype else "bf16"
        subject = f"{question.model.name}, {cache}, {default.traffic}"
        for result in sorted(serving.results, key=lambda each: each is not serving.default):
            if not (trial := result.verified):
                continue
            steps = zip(default.decode_step_ms, trial.decode_step_ms, strict=True)
            changes = [f"{(trial.tokens_per_s or 0) / (default.tokens_per_s or 1) - 1:+.1%}"]
            changes.append(", ".join(f"{own / theirs - 1:+.1%}" for theirs, own in steps))
            figures = [
                f"{trial.tokens_per_s:,.0f}",
                ", ".join(f"{ms:.2f}" for ms in trial.decode_step_ms),
            ]
            changes = ["", ""] if trial is default else changes
            place = [subject if trial is default else "", result.name]
            served.append([*place, figures[0], changes[0], figures[1], changes[1]])
            predicted = {
                step.batch: time.us / 1000
                for step, time in result.times.items()
                if step.stage == "decode" and not step.beside_a_prefill
            }
            pairs = zip(trial.decode_batches, trial.decode_attention_ms, strict=True)
            cells = [
                f"{predicted[batch]:.2f} / {ms:.2f} ({predicted[batch] / ms - 1:+.1%})"
                if batch in predicted
                else f"none / {ms:.2f}"
                for batch, ms in pairs
            ]
            profiled.append([*place, *cells])
    places = ["model, cache and traffic", "setting"]
    return {
        "served": markdown_table(
            [*places, "tokens/s", "change", "decode steps, ms", "change"], served
        ),
        "profiled": markdown_table([*places, "small batch, ms", "large batch, ms"], profiled),
    }


def with_tables(text: str, by_name: dict[str, str]) -> str:
    return replace_tables("trials.py", text, by_name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=("start", "serve", "tables"))
    parser.add_argument("subjects", nargs="*", help=f"default: {', '.join(SUBJECTS)}")
    parser.add_argument("--results", help="the results folder")
    parser.add_argument("--log", action="append", default=[], help="also serve this traffic")
    parser.add_argument("--at-once", type=int, default=2, help="engines, each of up to 37 GB")
    options = parser.parse_args()
    # Without this, FLASHINFER takes XQA only on a machine that can reach NVIDIA's server.
    os.environ["VLLM_HAS_FLASHINFER_CUBIN"] = "1"
    store, subjects = Store(options.results), options.subjects or list(SUBJECTS)
    if options.task == "start":
        start(subjects, store, options.at_once)
    elif options.task == "serve":
        for subject in subjects:
            serve(subject, options.log, store)
    else:
        DOCUMENT.write_text(with_tables(DOCUMENT.read_text("utf-8"), tables(store)), "utf-8")


if __name__ == "__main__":
    main()
