"""One workload of one run in brief: a sentence, and the chart that bears it out."""

from dataclasses import dataclass

from attncore.report.figures.correctness import BOUNDS_CAPTION, bounds_figure
from attncore.report.figures.ranking import ranking_figure
from attncore.report.figures.style import Figure
from attncore.report.figures.trend import trend_figure
from attncore.report.figures.video import windows_figure
from attncore.report.findings import finding, host_bound_rows, other_clock
from attncore.report.frames import View
from attncore.report.ranking import mean_ranking, ranking_caption
from attncore.report.slices import cut, default_slice
from attncore.report.units import count


@dataclass(frozen=True)
class Headline:
    sentence: str
    figure: Figure | None
    caption: str


def headline(view: View, height: int) -> Headline:
    if view.is_video:
        part = cut(view, ["tile_window"])
        if figure := windows_figure(part, "speedup", height + 40):
            figure["layout"]["yaxis"]["title"]["text"] = (
                "speedup (×)"  # the sentence says over what
            )
            return Headline(finding(part.view), figure, f"{part.caption} · {view.clock_name}")
    result = mean_ranking(view)
    if len(result.means) > 1:
        figure = ranking_figure(view, result, max(height, 56 + 21 * len(result.means)))
        caption = ranking_caption(view, result)
        if bound := len(host_bound_rows(view)):
            caption += f" Host-bound in a Python loop: {count(bound, 'result')}."
        return Headline(f"{finding(view)} {other_clock(view)}".strip(), figure, caption)
    part = default_slice(view)
    if figure := trend_figure(part, "time_us", height + 40):
        return Headline(finding(view), figure, part.caption)
    figure = bounds_figure(view, height)
    return Headline(finding(view), figure, BOUNDS_CAPTION if figure else "")
