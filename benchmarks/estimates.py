"""Holds estimates to the measured steps of real logs, which no grid has seen.

    python benchmarks/estimates.py LOG... --measure --results DIR    # first times those steps
    python benchmarks/estimates.py LOG... --results DIR              # needs no GPU

The results folder or the examples must have a grid of each model on the same card.
"""

import argparse
import statistics
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from doc_tables import markdown_table

from attncore.advice.grids import StoredGrids
from attncore.advice.question import Question, ask
from attncore.advice.recommend import Recommendation, recommendations
from attncore.advice.stored import Evidence, StoredResults
from attncore.cli.measuring import carry_out
from attncore.jobs.advice_run import advice_request
from attncore.models.presets import PRESETS
from attncore.store.runs import Store
from attncore.traffic.logs import load_traffic
from attncore.traffic.usage import Usage

MODELS = ("llama-3.1-8b", "llama-3.3-70b", "qwen3-235b-a22b", "gpt-oss-120b", "gemma-3-27b")
CACHES = {"bf16": None, "fp8": "fp8"}
HEADINGS = (
    *("card", "model", "cache", "logs", "times", "not estimated", "median error"),
    *("90th percentile", "totals beyond their error", "time lost"),
)

Pair = tuple[Recommendation, Recommendation]  # from measured steps, and from estimates


def estimated(measured: Evidence, grids: StoredGrids) -> Recommendation:
    """What would be advised if none of its steps had been measured or tried."""
    pairs = [(case, name) for case in measured.results for name in measured.rows(case)]
    found = {pair: grid for pair in pairs if (grid := grids.nearest(*pair, measured.card))}
    return recommendations(replace(measured, results={}, grids=found, every_trial=[]))[0]


def errors(truth: Recommendation, guess: Recommendation) -> Iterator[float | None]:
    """For each step under each setting that was measured. It is None where there is no estimate."""
    guesses = {result.name: result.times for result in guess.results}
    for result in truth.ranked:
        for step, time in result.times.items():
            estimate = guesses.get(result.name, {}).get(step)
            if not step.beside_a_prefill:  # its time is that of a decode, which counts once
                yield abs(estimate.us / time.us - 1) if estimate else None


def beyond_their_error(truth: Recommendation, guess: Recommendation) -> Iterator[bool]:
    """For each setting, whether its estimated total is further off than advice says."""
    measured = {result.name: result.attention_us for result in truth.ranked}
    for result in guess.ranked:
        if result.name in measured:
            yield abs(result.attention_us / measured[result.name] - 1) > (result.error or 0)


def time_lost(truth: Recommendation, guess: Recommendation) -> float:
    """By the advised setting against the best one. With no advice, the default runs."""
    advised = guess.best or truth.default
    assert advised
    times = {result.name: result.total_us for result in truth.results if result.times}
    return times.get(advised.name, float("inf")) / truth.ranked[0].total_us - 1


def table(questions: list[Question], store: Store) -> str:
    stored, grids = StoredResults(store, questions), StoredGrids(store.list().runs)
    groups: dict[tuple[str, ...], list[Pair]] = {}
    for evidence in (each for question in questions for each in stored.on_every_card(question)):
        if evidence.results:
            [truth] = recommendations(replace(evidence, grids={}, every_trial=[]))
            if truth.best:
                cache = "FP8" if evidence.question.deployment.kv_dtype else "bf16"
                key = (str(evidence.card), evidence.question.model.name, cache)
                groups.setdefault(key, []).append((truth, estimated(evidence, grids)))
    lines = [[*key, *figures(pairs)] for key, pairs in groups.items()]
    if len(groups) > 1:
        every_pair = [pair for each in groups.values() for pair in each]
        lines.append(["all", "", "", *figures(every_pair)])
    return markdown_table(HEADINGS, lines)


def figures(pairs: list[Pair]) -> list[str]:
    found = [error for pair in pairs for error in errors(*pair)]
    known = [error for error in found if error is not None] or [np.nan]
    beyond = [is_beyond for pair in pairs for is_beyond in beyond_their_error(*pair)]
    return [
        *map(str, (len(pairs), len(found), found.count(None))),
        *(f"{each:.1%}" for each in np.quantile(known, (0.5, 0.9))),
        f"{sum(beyond)} of {len(beyond)}",
        f"{statistics.mean(time_lost(*pair) for pair in pairs):.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="+", metavar="LOG")
    parser.add_argument("--model", action="append", choices=PRESETS, help=f"default: {MODELS}")
    parser.add_argument("--engine", default="vllm", choices=("vllm", "sglang"))
    parser.add_argument("--cache", action="append", choices=CACHES, help="default: both")
    parser.add_argument("--measure", action="store_true", help="first time the logs' own steps")
    parser.add_argument("--results", help="the results folder")
    options = parser.parse_args()
    store = Store(options.results)
    questions = [
        ask(PRESETS[name], options.engine, Usage(kv_dtype=CACHES[cache], traffic=traffic))
        for traffic in map(load_traffic, options.logs)
        for name in options.model or MODELS
        for cache in options.cache or CACHES
    ]
    for question in questions if options.measure else ():
        carry_out(advice_request(question), store)
    print(table(questions, store), end="")


if __name__ == "__main__":
    main()
