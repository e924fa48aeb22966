"""The one list of charts, in the order of the pages' tabs and of the HTML report."""

from attncore.analysis.ranking import best_window, mean_ranking
from attncore.analysis.views import View
from attncore.report.charts import (
    correctness,
    invariance,
    ranking,
    roofline,
    tradeoffs,
    trend,
    video,
    winners,
)
from attncore.report.charts.chart import Chart
from attncore.result import CHARTED

CHARTS = (
    trend.TREND,
    winners.WINNER_MAP,
    ranking.RANKING,
    ranking.RIVALS,
    ranking.SKEW,
    roofline.ROOFLINE,
    video.SPEEDUP,
    video.EFFICIENCY,
    video.THEORY,
    tradeoffs.QUALITY,
    correctness.VERDICTS_GRID,
    correctness.BOUNDS,
    correctness.SPEED,
    tradeoffs.APPROXIMATE,
    invariance.INVARIANCE,
)


def charts_on(page: str, workload: str = "") -> dict[str, Chart]:
    return {chart.key: chart for chart in CHARTS if chart.page == page and chart.suits(workload)}


def summary_chart(view: View) -> Chart:
    """The chart that best bears out `fastest`, for a view of one run."""
    if best_window(view):
        return video.THEORY
    if len(mean_ranking(view).means) > 1:
        return ranking.RANKING
    is_timed = view.rows["time_us"][view.rows["status"].isin(CHARTED)].notna().any()
    return trend.TREND if is_timed else correctness.BOUNDS
