"""Batch invariance: who has it by default, and what it costs to ask for it."""

from attncore.analysis.invariance import invariance_of
from attncore.analysis.views import View
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing
from attncore.report.text.fields import scope
from attncore.report.text.invariance import METHOD, invariance_finding, invariance_table


def _draw(view: View, controls: Controls) -> Drawing | None:
    if not (found := invariance_of(view)):
        return None
    data = []
    for name, offset, opacity, outcomes in (
        ("by default", -0.2, 0.45, [each.by_default for each in found]),
        ("in its invariant mode", 0.2, 1, [each.in_its_mode for each in found]),
    ):
        tried = {line: same for line, same in enumerate(outcomes) if len(same)}
        shares, lines = [100 * same.mean() for same in tried.values()], [n + offset for n in tried]
        counts = [f"{same.sum():,} of {len(same):,}" for same in tried.values()]
        bars = {
            "orientation": "h",
            "width": 0.36,
            "marker": {"color": style.faded(style.GREY, opacity)},
        }
        labels = {"name": name, "text": counts, "textposition": "outside", "hoverinfo": "skip"}
        data += [style.trace("bar", shares, lines, **bars, **labels)] if tried else []
    across = style.axis("cases with the same bits (%)", range=[0, 125], tickvals=[0, 50, 100])
    up = style.downwards([each.series for each in found])
    figure = style.figure(data, 110 + 44 * len(found), across, up)
    table = invariance_table(found)
    return Drawing(view, invariance_finding(found), figure, [scope(view)], [METHOD], table)


INVARIANCE = Chart(
    "correctness",
    "invariance",
    "Batch invariance",
    _draw,
    "No result here was tried in another batch.\nMeasure some with: attncore run invariance",
)
