"""A recommendation as a chart: each setting's attention time, by the steps that it goes to."""

import pandas as pd

from attncore.advice.advise import Advice
from attncore.advice.picks import Pick
from attncore.advice.verdict import TIES_NAMED, step_name
from attncore.report.figures.breakdown import breakdown_figure
from attncore.report.figures.style import Figure

_MOST_PARTS = 8


def breakdown(advice: Advice, pick: Pick) -> Figure | None:
    """There is none where the steps have no weights, since their times do not add up."""
    parts = time_by_step(advice, pick)
    return breakdown_figure(parts) if len(parts) else None


def time_by_step(advice: Advice, pick: Pick) -> pd.DataFrame:
    """Of the settings that change two things, only those that the summary names are shown."""
    rows = []
    advised_first = sorted(pick.ranked, key=lambda outcome: outcome is not pick.best)
    for outcome in advised_first if pick.mix.weighted else ():
        name = outcome.setting.name
        is_named = outcome is pick.best or name in pick.tied_with[:TIES_NAMED]
        if outcome.setting.changes > 1 and not is_named:
            continue
        if outcome is pick.default:
            name += " (used)" if name == advice.question.used else " (default)"
        for step, time in outcome.times.items():
            part = step_name(step, advice.question.diffusion)
            decode = step.stage == "decode" and not step.parts
            rows.append((name, part, decode, step.weight * time.us))
    parts = pd.DataFrame(rows, columns=["choice", "part", "decode", "us"])
    by_size = parts.groupby("part")["us"].sum().sort_values(ascending=False)
    if len(by_size) > _MOST_PARTS:
        is_small = parts["part"].isin(by_size.index[_MOST_PARTS - 1 :])
        parts.loc[is_small, "part"] = "the other steps"
        parts.loc[is_small, "decode"] = False
    return parts.groupby(["choice", "part", "decode"], sort=False)["us"].sum().reset_index()
