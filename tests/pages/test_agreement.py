"""The terminal, the pages and the HTML report show the same means, caveats and charts."""

import html
import json
import re

import pytest
from typer.testing import CliRunner

from attncore.analysis.caveats import caveats_of
from attncore.analysis.caveats.device import CPU_TIMES
from attncore.analysis.dimensions import records
from attncore.analysis.ranking import mean_ranking, standings
from attncore.analysis.views import View, load_frame
from attncore.cli import commands
from attncore.cli.measuring import introduce
from attncore.report.charts.catalogue import CHARTS
from attncore.report.document import html_report
from attncore.report.text.caveats import sentence, sentences
from attncore.report.text.speed import fastest
from tests.pages.test_pages import text_of, traces
from tests.synthetic import facts, result, save, sweep


def show(store, run):
    done = CliRunner().invoke(commands, ["show", run.id, f"--results={store.root}"])
    assert done.exit_code == 0, done.exception
    return done.stdout


def figures_in(report):
    return [json.loads(html.unescape(text)) for text in re.findall('data-figure="(.*?)"', report)]


def test_one_mean_and_one_set_of_caveats(store, open_page):
    """Over its own cases flash2 has 4.00×, and over those that flex ran too, 2.00×."""
    times = {"naive": (80, 80, 80), "flash2": (40, 40, 5), "flex": (64, 64)}
    rows = [result(name, us, batch=n) for name in times for n, us in enumerate(times[name], 1)]
    run = save(store, rows, device_type="cpu", other_processes=1, unfinished=True)
    view = View.of(load_frame([run]))
    assert mean_ranking(view).means["flash2"] == pytest.approx(2)
    found = caveats_of(view.rows)
    assert set(facts(found)) == {"cpu_times", "shared_card", "unfinished_run"}
    terminal = show(store, run)
    pages = [text_of(open_page("overview")), text_of(open_page("explore", view="ranking"))]
    for shown in (terminal, *pages, html.unescape(html_report([run]).partition("<script>")[0])):
        for expected in (fastest(view).sentence, fastest(view).details, *sentences(found)):
            assert expected in shown
    assert re.search(r"flash2 +3 ok +2.00× +2\n", terminal)


def test_the_report_has_every_chart_that_a_page_would_draw(store):
    errors = {"rel_error": 0.01, "full_attention_error": 0.1, "batch_invariant_result": True}
    rows = [*sweep(), result("sage", 9, "approximate", seq_len=512)]
    rows += [result("naive", 9, workload="decode", lengths=[n, 60]) for n in (50, 60)]
    report = html_report([save(store, [row | errors for row in rows])])
    assert set(re.findall("<h3>(.*?)</h3>", report)) == {chart.title for chart in CHARTS}


def test_the_report_follows_the_choices_made_on_trend(store, open_page, monkeypatch):
    reports = []
    monkeypatch.setattr(
        "pages.widgets.downloads.export_menu", lambda *given: reports.append(html_report(*given))
    )
    save(store, sweep())
    app = open_page(
        "explore", workload="decode", metric="gbps", x="batch", facet="none", kv_len="64"
    )
    assert figures_in(reports[-1])[0]["data"] == traces(app)


def test_pooled_runs_compare_within_a_run_and_count_a_case_once(store):
    runs = [
        save(store, [result("naive", 100), result("flex", 50), result("sdpa", 200)], "a"),
        save(store, [result("naive", 8), result("flex", 10), result("flex", 1, batch=2)], "b"),
    ]
    found = standings(View.of(load_frame(runs)))
    assert found.means == pytest.approx({"flex": 0.8, "naive": 0.5, "sdpa": 0.25})
    assert (found.wins.contested, found.wins.leaders) == (1, [])


def test_show_holds_only_a_few_rows_as_objects_at_once(store, monkeypatch):
    sizes = []

    def counted(rows, *names):
        sizes.append(len(rows))
        return records(rows, *names)

    monkeypatch.setattr("attncore.cli.tables.records", counted)
    monkeypatch.setattr("attncore.cli.tables._ROWS_AT_ONCE", 3)
    rows = [result(name, 9, batch=n) for n in (1, 2, 3, 4) for name in ("naive", "flex")]
    printed = show(store, save(store, rows))
    assert sizes == [3, 3, 2]
    assert (printed.count("dense fwd"), printed.count("9.00 µs")) == (4, 16)


def test_a_run_on_every_device_of_a_cluster_without_gpus_has_the_cpu_caveat(capsys):
    from tests.cases.test_known_bugs import SWEEP, plan, suite

    planned = plan(suite(SWEEP), "cpu", device="all", ray="local")
    planned.machine.environment["device"] = "CPU"
    introduce(planned)
    assert sentence(CPU_TIMES) in capsys.readouterr().out
