"""The numbers and sentences behind the charts."""

import subprocess

import pytest

from attncore.analysis.dimensions import column, values_of
from attncore.analysis.kinds import kind_of
from attncore.analysis.ranking import contests, mean_ranking
from attncore.analysis.slices import cut, default_slice
from attncore.analysis.view_caveats import view_caveats
from attncore.analysis.views import View, load_frame
from attncore.cases.build import make_case
from attncore.cases.suite import load_suite
from attncore.report.reproduce import reproduce_command
from attncore.report.text import fields
from attncore.report.text.accuracy import verdict
from attncore.report.text.fields import scope
from attncore.report.text.speed import fastest
from attncore.report.wide import by_measure, wide_table
from attncore.store.schema import case_columns
from tests.synthetic import HOSTILE, result, save, sweep, view_of


def test_a_wrong_or_unchecked_result_never_wins(store):
    rows = [result("naive", 100), result("flash2", 50), result("flash4", 1, "wrong")]
    view = view_of(store, [*rows, result("flex", 2, "unchecked"), result("sdpa", 3, "novel")])
    [contest] = contests(view).to_dict("records")
    assert (contest["series"], contest["margin"], contest["tie"]) == ("flash2", 2, False)
    assert mean_ranking(view).means == pytest.approx({"flash2": 2, "naive": 1})
    assert verdict(view.rows) == "1 of 3 checked results wrong: flash4. Also 1 unchecked (flex)."


def test_means_use_shared_cases_only(store):
    rows = [result("naive", 100, batch=b) for b in (1, 2, 3, 4)]
    rows += [result("flash2", t, batch=b) for b, t in ((1, 50), (2, 12.5), (3, 25), (4, 0.01))]
    rows += [result("flash4", 20, batch=b) for b in (1, 2, 3)] + [result("flex", 1, batch=1)]
    view = view_of(store, rows)
    found = mean_ranking(view)
    assert found.means == pytest.approx({"flash4": 5, "flash2": 4, "naive": 1})
    assert (found.cases, found.left_out) == (3, {"flex": 1})
    assert "3 of 4 cases" in fastest(view).details


def test_a_mean_that_loses_a_whole_phase_says_so(store):
    rows = [result("naive", 100, phase=phase) for phase in ("fwd", "bwd")]
    view = view_of(store, [*rows, result("flashinfer", 50)])
    assert "1 of 2 cases that every averaged backend passed (only forward)" in fastest(view).details


def test_a_note_says_how_many_results_it_holds_for(store):
    notes = {
        "flash2": ["packed"] * 9,
        "flashinfer": ["on CUDA cores"] * 2 + ["on tensor cores"] * 7,
        "naive": [None] * 8 + ["chunked"],
        "sglang": [f"{n} splits" for n in (1, 2, 3, 4, 7, 7, 8, 8, 8)],
    }
    rows = [
        result(backend, 10, columns={"note": note}, batch=batch)
        for backend, texts in notes.items()
        for batch, note in enumerate(texts, 1)
    ]
    found = view_caveats(view_of(store, rows))
    assert [
        (c.kind, c.facts["backend"], c.facts.get("note"), c.facts["results"]) for c in found
    ] == [
        ("note_on_all", "flash2", "packed", 9),
        ("note_on_some", "flashinfer", "on tensor cores", 7),
        ("note_on_some", "flashinfer", "on CUDA cores", 2),
        ("note_on_some", "naive", "chunked", 1),
        ("note_on_some", "sglang", "8 splits", 3),
        ("note_on_some", "sglang", "7 splits", 2),
        ("other_notes", "sglang", None, 4),
    ]


def test_a_reused_row_counts_once_and_is_still_a_baseline(store):
    shared = [result("naive", 100), result("flash2", 50)]
    runs = [save(store, shared, "a"), save(store, [*shared, result("flex", 25)], "b")]
    rows = View.of(load_frame(runs)).rows
    assert list(zip(rows["series"], rows["speedup"], strict=True)) == [
        ("naive", 1),
        ("flash2", 2),
        ("flex", 4),
    ]


def test_labelled_runs_are_series_against_one_baseline(store):
    old = save(store, [result("naive", 100), result("my.kernel", 50)], "a", label="v1")
    new = save(store, [result("naive", 120), result("my.kernel", 25)], "b", label="v2")
    means = mean_ranking(View.of(load_frame([old, new]))).means
    assert (means["my.kernel · v1"], means["my.kernel · v2"]) == pytest.approx((2, 4))


def test_devices_are_never_mixed(store):
    with pytest.raises(ValueError, match="one device"):
        view_of(store, [result("naive", 1), result("naive", 2, columns={"device": "Other"})])


def suite_view(store, name, workload):
    cases = [case for case in load_suite(name).cases() if case.workload == workload]
    return view_of(store, [result("naive", 10, columns=case_columns(case)) for case in cases])


@pytest.mark.parametrize(
    ("suite", "workload"),
    [("decode", "decode"), ("edge-cases", "dense"), ("edge-cases", "varlen"), ("video", "video")],
)
def test_a_slice_has_one_case_in_each_place_and_hides_no_field(store, suite, workload):
    view = suite_view(store, suite, workload)
    for x, facet in zip(view.swept, view.swept[1:], strict=False):
        part = cut(view, [x, facet])
        assert not part.view.cases.duplicated([column(x), column(facet)]).any()
        for field in set(part.view.swept) - {x, facet}:
            assert f"{fields.name(field)} changes" in scope(part.view, part.axes)


def test_a_field_tied_to_the_axis_is_disclosed_and_any_other_is_held(store):
    paper = default_slice(suite_view(store, "flash3-paper", "dense"))
    assert values_of(paper.view.cases, "seq_len") == ["512", "1k", "2k", "4k", "8k", "16k"]
    assert "batch changes across the chart" in scope(paper.view, paper.axes)
    video = cut(suite_view(store, "video", "video"), ["tile_window"])
    assert values_of(video.view.cases, "canvas") == ["12x48x80"]


def test_cases_that_differ_in_an_unknown_field_are_kept_apart(store):
    view = view_of(store, [result("naive", 1), result("naive", 9, columns={"case_id": "f" * 64})])
    assert len(default_slice(view).view.rows) == 1
    assert len(wide_table(view)) == 2


def test_a_table_by_measure_has_the_backends_times_side_by_side(store):
    view = view_of(store, [result("naive", 9), result("flash2", 3)])
    assert list(by_measure(view).columns[:3]) == [
        ("", "seq_len"),
        ("device time (µs)", "flash2 fwd"),
        ("device time (µs)", "naive fwd"),
    ]


@pytest.mark.parametrize(("lengths", "words"), [([90, 5], "up to 90"), ([90, 90], "90")])
def test_the_length_of_an_uneven_batch_is_called_its_limit(store, lengths, words):
    view = view_of(store, [result("naive", 9, workload="decode", lengths=lengths)])
    assert f"KV length {words}" in fields.constants(view.cases)


def test_the_wide_table_has_a_row_for_each_shape(store):
    table = wide_table(view_of(store, [r for r in sweep() if r["workload"] == "dense"]))
    assert list(table["seq_len"]) == ["512", "1k", "4k"]
    assert list(table["flash2 bwd: device time (µs)"]) == [200, 400, 600]
    assert list(table["flash2 fwd: speedup over naive"]) == [2, 2, 2]
    assert table["flash2 fwd: TFLOP/s"][0] == pytest.approx(4 * 8 * 512**2 * 64 / 100e6)
    assert [name for name in table if name.startswith("mine")] == ["mine.attention fwd: status"]


def test_the_reproduce_command_rebuilds_the_case_and_runs_nothing_else(store, tmp_path):
    kernel = f"{HOSTILE}.attention"
    for row in save(store, sweep()).table().to_pylist()[::3]:
        script = 'attncore() { printf "%s\\n" "$@"; }\n' + reproduce_command(
            row | {"backend": kernel}
        )
        shell = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
        assert f"--kernel={HOSTILE}.py:attention" in shell.stdout.splitlines()
        assert row["case_id"] in [case.id for case in load_suite(tmp_path / "case.toml").cases()]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("requests", "kind"), [("4q2ks2k", "prefill"), ("q2k_3q1s2k", "mixed")])
def test_a_step_is_mixed_only_if_it_has_decodes(requests, kind):
    assert kind_of(make_case({"requests": requests, "heads": 2, "head_dim": 64})) == kind
