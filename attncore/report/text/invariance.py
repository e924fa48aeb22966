"""Batch invariance, in words."""

from collections.abc import Sequence

import pandas as pd

from attncore.analysis.invariance import Invariance
from attncore.analysis.statistics import geometric_mean
from attncore.report import units
from attncore.report.text import Finding, Table

METHOD = (
    "A case's longest request is run again alone, and its output is compared bit for bit. In an "
    "invariant mode, so are a middle and a short one. The same bits here prove nothing of other "
    "batches. A cost is the mode's time over the usual time, as a geometric mean."
)


def invariance_finding(found: Sequence[Invariance]) -> Finding:
    tried = [each for each in found if len(each.by_default)]
    varying = [each.series for each in tried if not each.by_default.all()]
    failing = [each.series for each in found if not each.in_its_mode.all()]
    in_modes = "Every invariant mode that was tried kept the bits."
    if failing:
        in_modes = f"The invariant mode of {units.listed(failing)} changes a request's bits."
    elif not any(len(each.in_its_mode) for each in found):
        in_modes = "No invariant mode was tried."
    if not tried:
        return Finding(in_modes)
    if not varying:
        return Finding(
            "By default, no request's bits were seen to change with its batch.", in_modes
        )
    sentence = f"By default, a request's bits change with its batch on {units.listed(varying)}."
    return Finding(sentence, in_modes)


def invariance_table(found: Sequence[Invariance]) -> Table:
    lines = []
    for each in found:
        costs = (geometric_mean(each.costs), each.costs.max()) if len(each.costs) else (None, None)
        counts = map(_cases, (each.by_default, each.in_its_mode))
        lines.append([each.series, *counts, *map(units.times, costs)])
    headings = ("backend", "same bits by default", "in its mode", "the mode's cost", "at worst")
    return Table(lines, headings, names_backends=True)


def _cases(same: "pd.Series[bool]") -> str:
    return f"{same.sum():,} of {len(same):,}" if len(same) else "–"
