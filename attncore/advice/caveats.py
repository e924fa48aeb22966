"""What a reader should know before acting on advice, beyond what its rows and its model say."""

from collections import Counter
from collections.abc import Iterator
from importlib import metadata

import pandas as pd

from attncore.advice.rankings import CaseRanking
from attncore.advice.recommend import Recommendation
from attncore.advice.stored import Evidence
from attncore.advice.timing import were_served_apart
from attncore.analysis.caveats import caveats_of
from attncore.backends.capabilities import CPU
from attncore.cases.describe import describe
from attncore.caveat import Caveat, detail, warning
from attncore.result import Status


def about_rows(rankings: list[CaseRanking], recommendations: list[Recommendation]) -> list[Caveat]:
    """Of the rows that the advice shows a time from."""
    rows = [row for each in rankings for row in each.rows.values()]
    rows += [row for some in recommendations for each in some.ranked for row in each.rows]
    return caveats_of(pd.DataFrame(rows).drop_duplicates(["case_id", "backend"])) if rows else []


def about_recommendations(evidence: Evidence, found: list[Recommendation]) -> Iterator[Caveat]:
    question, advised = evidence.question, [each for each in found if each.best]
    engine = question.engine
    trials = [trial for each in advised for trial in each.newest_trials]
    if advised:
        yield detail("random_weights" if advised[0].verified else "kernels_alone")
    versions = {_installed_version(engine.name), *(trial.engine_version for trial in trials)}
    versions = {version and version.partition("+")[0] for version in versions}
    if engine.version and (others := versions - {engine.version, None}):
        facts = {"engine": engine.title, "checked": engine.version}
        yield warning("other_version", versions=sorted(map(str, others)), **facts)
    if any(trial.ran_other_kernels for trial in trials):
        yield warning("other_kernels")
    if idle := {each.setting: each.idle_share or 0 for each in trials if each.waited_for_the_host}:
        yield warning("waited_for_the_host", settings=list(idle), share=max(idle.values()))
    elif any(trial.tokens_per_s and trial.busy_share is None for trial in trials):
        yield detail("host_not_watched")
    for each in advised:
        if were_served_apart(each.results):
            yield warning("served_apart")
        yield from _wrong_elsewhere(each)
    if any(each.best and each.best.name == "ATTNCORE" for each in advised):
        yield warning("install_beside_vllm")
    if advised and engine.version:
        yield detail("engine_as_read", engine=engine.title, version=engine.version)
    if {"prefill", "generation"} <= {each.scenario.purpose for each in advised}:
        yield detail("one_setting_for_inference")
    used = (name for each in advised for result in each.ranked for name in result.backends)
    for name in dict.fromkeys(used):
        if name in engine.stand_ins:
            yield detail("stand_in", backend=name, real=engine.stand_ins[name])
    if any(each.scenario.clock == "call" for each in advised) and evidence.arch != CPU:
        yield detail("eager_times_vary")
    forward = [each for case, each in evidence.results.items() if not case.backward]
    methods = {row["timing_method"] for each in forward for row in each.rows.values()}
    if any(each.scenario.cuda_graphs for each in advised) and methods & {"profiler", "events"}:
        yield detail("not_in_a_graph")


def _wrong_elsewhere(recommendation: Recommendation) -> Iterator[Caveat]:
    """Of the advised setting, and of those that tie with it."""
    for result in recommendation.ranked:
        if result is recommendation.best or result.name in recommendation.tied_with:
            for backend, case in result.wrong_elsewhere.items():
                facts = {"setting": result.name, "backend": backend, "case": describe(case)}
                yield warning("wrong_elsewhere", **facts)


def _installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def about_rankings(evidence: Evidence, rankings: list[CaseRanking]) -> Iterator[Caveat]:
    """For an engine whose advice shows the fastest backend of each case."""
    question, results = evidence.question, evidence.results.values()
    measured = list({each.case: each for each in rankings if each.rows}.values())
    decodes = [each for each in measured if each.case.kind.paged and not each.case.ragged]
    if decodes and evidence.arch != CPU and not question.program:
        yield warning("equal_lengths")
    if any(each.speedup and each.case.kind.paged for each in measured):
        yield detail("sdpa_gathers_pages")
    failures = [f"{name} is {status}" for each in measured for name, status in each.failed.items()]
    rows = [each.rows.get(name, {}) for each in measured for name in question.needs[each.case]]
    tallies = {
        "failed_backends": failures,
        "untried_backends": [name for each in measured for name in each.untried],
        "absent_backends": [r["backend"] for r in rows if r.get("status") == Status.UNAVAILABLE],
        "timed_apart": [name for found in results for name in found.timed_apart],
        "changed_kernels": [name for found in results for name in found.outdated],
    }
    for kind, names in tallies.items():
        if names:
            yield detail(kind, cases_by_name=dict(Counter(names)))
