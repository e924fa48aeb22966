"""One workload of one run in brief: a finding, and the chart that bears it out."""

from dataclasses import dataclass

from attncore.report.charts import video
from attncore.report.charts.correctness import BOUNDS_CAPTION, bounds_figure
from attncore.report.charts.ranking import ranking_figure
from attncore.report.charts.style import Figure
from attncore.report.charts.trend import trend_figure
from attncore.report.conclusions import fastest
from attncore.report.frames import View
from attncore.report.ranking import mean_ranking, ranking_caption
from attncore.report.slices import default_slice


@dataclass(frozen=True)
class Headline:
    sentence: str
    details: str  # these go with the sentence wherever it is shown
    figure: Figure | None
    caption: str


def headline(view: View, height: int) -> Headline:
    """The finding is always about every case of the view."""
    found = fastest(view)
    return Headline(found.sentence, found.details, *_chart(view, height))


def _chart(view: View, height: int) -> tuple[Figure | None, str]:
    if view.is_video and (figure := video.theory_figure(view, height + 70)):
        return figure, video.THEORY_CAPTION
    result = mean_ranking(view)
    if len(result.means) > 1:
        return ranking_figure(view, result, height), ranking_caption(view, result)
    part = default_slice(view)
    if figure := trend_figure(part, "time_us", height + 40):
        return figure, part.caption
    figure = bounds_figure(view, height)
    return figure, BOUNDS_CAPTION if figure else ""
