"""Advice as one HTML file that opens offline."""

from collections.abc import Iterator
from html import escape

from attncore.advice.advice import Advice
from attncore.report.charts.advice import advice_figures
from attncore.report.charts.traffic import traffic_figure
from attncore.report.document import chart, page
from attncore.report.markup import paragraph, table
from attncore.report.text import advice as words
from attncore.report.text import advice_tables, caveats
from attncore.report.text import recommendation as verdict


def advice_html(advice: Advice) -> str:
    title = f"Advice for {advice.question.model.name}"
    return page(title, [f"<h1>{escape(title)}</h1>", *_body(advice)])


def _body(advice: Advice) -> Iterator[str]:
    yield paragraph(f"{words.about(advice)} {words.source(advice)}")
    for warning in filter(None, [*caveats.warnings(advice.caveats), words.gap(advice)]):
        yield paragraph(warning, "notice warn")
    for each in advice.recommendations:
        yield f"<h2>{escape(verdict.purpose(each))}</h2>"
        yield paragraph(verdict.headline(each), "finding")
        yield f"<pre><code>{escape(each.setting)}</code></pre>" if each.setting else ""
        yield paragraph(verdict.summary(each))
        for title, figure in advice_figures(each).items():
            yield paragraph(title, "eyebrow") + chart(figure)
        yield from _tables(advice_tables.figures(each))
        yield paragraph("\n".join(verdict.exclusions(each)), "small")
    yield from _tables(advice_tables.trade_offs(advice) + advice_tables.fastest_by_case(advice))
    if (schedule := advice.question.plan.schedule) and schedule.traffic.is_logged:
        yield f"<h2>The requests in {escape(schedule.traffic.name)}</h2>"
        yield chart(traffic_figure(schedule.traffic))
    small_print = [*words.traffic(advice), *caveats.small_print(advice.caveats)]
    yield paragraph("\n".join(small_print), "small")


def _tables(tables: list[advice_tables.Table]) -> Iterator[str]:
    return (table(each.cells, each.headings) + paragraph(each.key, "small") for each in tables)
