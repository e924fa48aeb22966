"""The fastest correct backend for each single case."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from attncore.advice.engines.pytorch import BASELINE
from attncore.advice.stored import Evidence
from attncore.analysis.statistics import rank
from attncore.backends.series import Series
from attncore.cases.case import Case
from attncore.result import FAILURES, Status
from attncore.store.schema import Row
from attncore.traffic.steps import Step


@dataclass(frozen=True)
class CaseRanking:
    step: Step
    case: Case
    rows: dict[str, Row]  # of the backends that count here; empty if it was not measured
    times_us: dict[str, float]  # of those that are correct, the fastest first
    tied_with: list[str]
    untried: list[str]  # backends that might run it, and were not measured with the others
    baseline_us: float | None
    step_us: float | None  # attention across all layers of the step, with each case's winner

    @property
    def backend(self) -> str | None:
        return next(iter(self.times_us), None)

    @property
    def us(self) -> float | None:
        return next(iter(self.times_us.values()), None)

    @property
    def row(self) -> Row:
        """The winner's. It is empty if there is none."""
        return self.rows[self.backend] if self.backend else {}

    @property
    def speedup(self) -> float | None:
        """How many times faster the winner is than PyTorch's own choice."""
        return self.baseline_us / self.us if self.baseline_us and self.us else None

    @property
    def is_cross_attention(self) -> bool:
        case = self.case
        return not case.causal and not case.kind.paged and 1 < case.seq_len != case.kv_len

    @property
    def failed(self) -> dict[str, str]:
        """The status of each backend that ran, and is not ranked."""
        statuses = (*FAILURES, Status.OOM, Status.APPROXIMATE)
        rows = {name: row for name, row in self.rows.items() if not row["competes"]}
        return {name: row["status"] for name, row in rows.items() if row["status"] in statuses}


def case_rankings(evidence: Evidence) -> list[CaseRanking]:
    question, arch = evidence.question, evidence.arch
    needs = question.needs if arch is None else question.needs_on(arch)
    listed = [(step, case) for step, case in question.plan.listed if case in needs]
    clock = question.deployment.usage.clock

    def counts(name: str, case: Case) -> bool:
        if question.engine.takes_any_backend:
            return not question.allowed or name in question.allowed
        return name in needs[case]

    rows = {
        case: {name: row for name, row in evidence.rows(case).items() if counts(name, case)}
        for _, case in listed
    }
    ranked = _ranked([row for some in rows.values() for row in some.values()], clock)
    rankings = []
    for step, case in listed:
        able = [name for name in needs[case] if not Series.parse(name).refusal(case, arch)]
        able += [name for name in question.allowed if Series.parse(name).is_kernel]
        baseline = evidence.rows(case).get(BASELINE)
        winners_us = [
            layers * ranked[each.id][0]["time_us"] if ranked[each.id] else 0
            for each, layers in step.layers.items()
        ]
        ranking = CaseRanking(
            step,
            case,
            rows[case],
            times_us={row["backend"]: row["time_us"] for row in ranked[case.id]},
            tied_with=[row["backend"] for row in ranked[case.id][1:] if row["at_top"]],
            untried=[name for name in able if name not in evidence.rows(case)],
            baseline_us=baseline[f"{clock}_us"] if baseline and baseline["competes"] else None,
            step_us=sum(winners_us) if all(winners_us) else None,
        )
        rankings.append(ranking)
    return rankings


def _ranked(rows: list[Row], clock: str) -> dict[str, list[dict[Any, Any]]]:
    """By case id, what `rank` makes of some rows."""
    times = {f"{clock}{end}_us": f"time{end}_us" for end in ("", "_low", "_high")}
    frame = pd.DataFrame(rows, columns=["case_id", "backend", "competes", *times])
    frame = frame.astype({"competes": bool} | dict.fromkeys(times, float)).rename(columns=times)
    by_case = defaultdict(list)
    for row in rank(frame).to_dict("records"):
        by_case[row["case_id"]].append(row)
    return by_case
