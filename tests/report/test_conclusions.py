"""The sentences that say who is fastest, and what they must not leave out."""

import pytest

from attncore.analysis.caveats import caveats_of
from attncore.analysis.ranking import contests, places, top_on_the_call_clock
from attncore.analysis.skew import skew_costs
from attncore.analysis.slices import cut
from attncore.analysis.view_caveats import view_caveats
from attncore.report.charts.catalogue import summary_chart
from attncore.report.charts.ranking import RANKING, RIVALS
from attncore.report.charts.roofline import ROOFLINE
from attncore.report.charts.tradeoffs import APPROXIMATE, QUALITY
from attncore.report.charts.winners import winner_figure
from attncore.report.text import Finding
from attncore.report.text.speed import (
    fastest,
    least_memory,
    most_wins,
    skew_finding,
)
from tests.synthetic import VIDEO, draw, facts, result, sweep, view_of


def cell_of(view):
    [cell] = winner_figure(cut(view, ["batch"]))["data"]
    return cell["text"][0]


@pytest.mark.parametrize(
    ("time_us", "low_us", "sentence", "cell"),
    [
        (101.5, 101.4, "naive and flash2 tie for fastest.", "naive<br>≈ flash2"),
        (104, 99.0, "naive and flash2 tie for fastest.", "naive<br>≈ flash2"),
        (104, 103.0, "naive is fastest, at 1.04× the speed of flash2.", "naive<br><b>1.04×</b>"),
        (
            237,
            99.0,
            "These timings are too noisy to choose between naive and flash2.",
            "too noisy:<br>naive or<br>flash2",
        ),
    ],
)
def test_a_tie_is_a_small_gap_and_never_mere_noise(store, time_us, low_us, sentence, cell):
    rows = [result("naive", 100), result("flash2", time_us, columns={"device_low_us": low_us})]
    view = view_of(store, rows)
    assert (fastest(view).sentence, cell_of(view)) == (sentence, cell)


def test_a_tie_names_the_backend_that_ties_and_not_the_runner_up(store):
    wide = {"device_low_us": 100.0}
    rows = [result("naive", 100), result("flash2", 103), result("flex", 104, columns=wide)]
    view = view_of(store, rows)
    assert contests(view)["rival"].item() == "flex"
    assert cell_of(view) == "naive<br>≈ flex"
    assert fastest(view).sentence.startswith("naive and flex tie for fastest")


def test_a_winner_without_an_interval_does_not_borrow_its_rivals(store):
    imported = {"device_low_us": None, "device_high_us": None}
    view = view_of(store, [result("flash2", 10, columns=imported), result("naive", 100)])
    assert most_wins(view) == Finding("flash2 is fastest in 1 of 1 case.")


def test_a_noisy_case_is_a_win_for_nobody(store):
    rows = [result("naive", 100, batch=batch) for batch in (1, 2)]
    rows += [result("flex", 10), result("flex", 50, columns={"device_high_us": 120.0}, batch=2)]
    assert most_wins(view_of(store, rows)) == Finding(
        "flex is fastest in 1 of 2 cases.", "Too noisy to call: 1 case."
    )


def test_the_ranking_marks_ties_at_any_place(store):
    times = {"flash4": 10, "flash2": 50, "flex": 50.5, "naive": 100}
    view = view_of(store, [result(*pair) for pair in times.items()])
    ticks = draw(RANKING, view).figure["layout"]["yaxis"]["ticktext"]
    assert ["ties with flash2" in tick for tick in ticks] == [False, False, True, False]


def test_the_note_on_precision_counts_the_clock_shown(store):
    rows = [result("naive", 100, columns={"call_high_us": 130.0}), result("flex", 50)]
    assert view_caveats(view_of(store, rows)) == []
    assert facts(view_caveats(view_of(store, rows, clock="call"))) == {
        "imprecise": {"clock": "call", "results": 1, "total": 2}
    }


def test_the_finding_names_its_rival_and_counts_wins(store):
    rows = [row for row in sweep() if row["workload"] == "dense"]
    expected = Finding(
        "flash2 is fastest, at 2.00× the speed of naive on average.", "It wins 6 of 6 cases."
    )
    assert fastest(view_of(store, rows)) == expected
    assert fastest(view_of(store, rows, baseline="flash2")) == expected


def test_a_mean_says_who_wins_more_often_and_what_it_leaves_out(store):
    rows = [result("naive", 100, batch=batch) for batch in (1, 2, 3, 4, 5)]
    rows += [result("flex", time, batch=n) for n, time in enumerate((1, 200, 200, 200), 1)]
    found = fastest(view_of(store, [*rows, result("sdpa", 900)]))
    assert found.sentence == "flex is fastest, at 1.88× the speed of naive on average."
    assert found.details == (
        "It wins 1 of 4 cases; naive wins 3. "
        "The average is over the 4 of 5 cases that every averaged backend passed. "
        "sdpa ran too few of these cases to count."
    )


def test_a_noisy_case_is_not_counted_among_the_wins_of_other_backends(store):
    times = {"flex": (1, 1, 300, 300), "naive": (200, 200, 100, 200), "sdpa": (200, 200, 200, 100)}
    rows = [result(name, us, batch=n) for name in times for n, us in enumerate(times[name], 1)]
    wide = {"device_low_us": 50, "device_high_us": 400}
    rows += [
        result(name, us, columns=wide, batch=5)
        for name, us in zip(times, (100, 150, 200), strict=True)
    ]
    details = fastest(view_of(store, rows)).details
    assert "wins 1; other backends win or share 1. Too noisy to call: 1 case." in details


def test_a_slice_says_when_the_whole_has_another_leader(store):
    rows = [result("naive", 100, batch=batch) for batch in (1, 2)]
    whole = view_of(store, [*rows, result("flex", 10), result("flex", 200, batch=2)])
    part = cut(whole, ["seq_len"]).view
    for found in (fastest(part, whole), most_wins(part, whole)):
        assert found.sentence.startswith("naive is fastest")
        assert found.details == "This chart shows 1 of 2 cases; overall, flex leads."


def test_the_best_window_is_that_of_the_whole_run(store):
    large = VIDEO | {"canvas": (30, 48, 80)}
    rows = [
        result("naive", 1000, tile_window=(2, 6, 10), **VIDEO),
        result("flash4", 250, tile_window=(2, 6, 10), **VIDEO),
        result("flex", 125, tile_window=(2, 6, 1), **VIDEO),
        result("flex", 400, tile_window=(2, 3, 3), **VIDEO),
        result("naive", 6000, tile_window=(5, 6, 10), **large),
        result("flash4", 3000, tile_window=(5, 6, 10), **large),
        result("flex", 500, tile_window=(3, 3, 3), **large),
    ]
    whole = view_of(store, rows)
    drawing = draw(summary_chart(whole), whole)
    brief = drawing.finding
    assert brief.sentence == (
        "flex is 12.0× as fast as dense naive on a 30×48×80 canvas with a 3×3×3 window."
    )
    assert "fastest dense kernel, flash4, flex gains 6.00×" in brief.details
    theory = "The 12.0× exceeds the theoretical 10.6×, which assumes a kernel as fast as naive."
    assert theory in brief.details
    assert max(drawing.figure["data"][0]["y"]) == 12
    found = fastest(cut(whole, ["tile_window"]).view, whole)
    assert found.sentence.startswith("flex is 8.00× as fast as dense naive on a 12×48×80 canvas")
    assert "The best in the whole run is flex's 12.0× over dense naive" in found.details


@pytest.mark.parametrize(
    ("backend", "warned"), [("sglang", True), ("sglang:splits=4", True), ("flex", False)]
)
def test_sglangs_triton_kernels_are_not_passed_off_as_that_engine(store, backend, warned):
    rows = view_of(store, [result("naive", 100), result(backend, 900)]).rows
    assert ("sglang_is_triton" in facts(caveats_of(rows))) == warned


def test_nothing_is_said_of_sglang_where_it_is_not_installed(store):
    rows = view_of(store, [result("naive", 100), result("sglang", None, "unavailable")]).rows
    assert "sglang_is_triton" not in facts(caveats_of(rows))


def test_a_window_that_loses_to_a_dense_kernel_says_so(store):
    times = {"naive": 1000, "flash4": 100}
    rows = [result(*pair, tile_window=(2, 6, 10), **VIDEO) for pair in times.items()]
    view = view_of(store, [*rows, result("flex", 500, tile_window=(2, 6, 1), **VIDEO)])
    assert "But dense flash4 is faster still, at 10.0×." in fastest(view).details


def test_rows_without_times_give_no_ranking(store):
    view = view_of(store, [result("naive", None), result("flash2", None)])
    assert fastest(view) == Finding("Nothing was timed, so there is no ranking.")


def test_it_says_when_launch_time_changes_the_leader(store):
    slow_launch = {"call_us": 146.0, "call_low_us": 145.0, "call_high_us": 147.0}
    rows = [result("naive", 29), result("flash4", 22, columns=slow_launch)]
    by_device = fastest(view_of(store, rows))
    assert by_device.sentence.startswith("flash4 is fastest")
    assert by_device.details == "On the call clock, which adds Python's launch time, naive leads."
    assert fastest(view_of(store, rows, clock="call")).sentence.startswith("naive is fastest")
    assert facts(view_caveats(view_of(store, rows)))["host_bound"]["results"] == 1


@pytest.mark.parametrize(("naive_high_us", "leads"), [(30.0, True), (150.0, False)])
def test_the_device_view_calls_a_lead_on_the_call_clock_as_the_call_view_does(
    store, naive_high_us, leads
):
    slow_launch = {"call_us": 146.0, "call_low_us": 145.0, "call_high_us": 147.0}
    rows = [
        result("naive", 29, columns={"call_high_us": naive_high_us}),
        result("flash4", 22, columns=slow_launch),
    ]
    by_device, by_call = view_of(store, rows), view_of(store, rows, clock="call")
    assert bool(places(by_call)[0].in_doubt) != leads
    assert top_on_the_call_clock(by_device) == (places(by_call)[0] if leads else None)
    assert bool(fastest(by_device).details) == leads


@pytest.mark.parametrize(
    ("large_us", "lead"), [(400, "0.71×"), (100, "1.41×"), (50, None), (12.5, "4.00×")]
)
def test_a_mean_of_some_cases_gives_the_lead_on_all_of_them_if_that_differs(store, large_us, lead):
    rows = [result(name, us) for name, us in (("naive", 100), ("flash2", 50), ("flex", 200))]
    rows += [result("naive", 100, head_dim=256), result("flash2", large_us, head_dim=256)]
    finding = fastest(view_of(store, rows))
    assert finding.sentence == (
        "Taking only 1 of 2 cases, flash2 is fastest, at 2.00× the speed of naive."
    )
    on_all = f"Over all 2 cases that both passed, flash2 has {lead} the speed of naive."
    assert on_all in finding.details if lead else "both passed" not in finding.details


def test_a_slice_does_not_take_the_overall_leader_from_a_mean_of_some_cases(store):
    rows = [result("naive", 100, batch=batch) for batch in (1, 2, 3)]
    rows += [result("flash2", us, batch=batch) for batch, us in ((1, 10), (2, 120), (3, 4000))]
    whole = view_of(store, [*rows, result("flex", 200), result("flex", 200, batch=2)])
    assert places(whole)[0].series == ["flash2"]
    first, last = (whole.filtered(whole.rows["batch"] == batch) for batch in (1, 3))
    assert fastest(first, whole).details.endswith("overall, naive comes first most often.")
    assert fastest(last, whole).details == "This chart shows 1 of 3 cases."


def test_a_lead_over_one_rival_alone_names_it(store):
    rows = [result("naive", 100), result("flash2", 50)]
    alone = draw(RIVALS, view_of(store, rows)).finding
    assert "flash2 averages 2.00× the speed of naive," in alone.details
    rows += [result("flex", 100, batch=2), result("flash2", 50, batch=2)]
    mixed = draw(RIVALS, view_of(store, rows)).finding
    assert "flash2 averages 2.00× the speed of the fastest other backend," in mixed.details


def test_a_backend_with_more_wins_than_the_leader_has_its_ties_given(store):
    times = [(50, 100, 100), (50, 50, 100), (100, 50, 50), (100, 50, 50)]
    rows = [
        result(name, time_us, batch=batch)
        for batch, some in enumerate(times, 1)
        for name, time_us in zip(("naive", "flex", "flash2"), some, strict=True)
    ]
    finding = most_wins(view_of(store, rows))
    assert finding.sentence == "flex ties for fastest in 3 of 4 cases."
    assert finding.details == "naive wins 1 (and ties in 1)."


def test_memory_and_the_roofline_have_findings_of_their_own(store):
    rows = [result("naive", 10, columns={"peak_bytes": 2**30}), result("flex", 20)]
    view = view_of(store, rows)
    assert least_memory(view).sentence == "flex needs the least memory, 1.00 MiB on average."
    # 4 × 8 heads × 1024² × 64 FLOPs in 10 µs are 215 of 800 TFLOP/s.
    assert draw(ROOFLINE, view).finding.sentence.endswith("ceiling, at 27% of it.")


@pytest.mark.parametrize("precision", [None, "fp8"])
def test_the_roofline_says_when_its_leader_has_a_higher_ceiling(store, precision):
    step = {"workload": "paged", "seq_len": 4096, "kv_len": 4096, "kv_dtype": "fp8"}
    status = "approximate" if precision else "ok"
    view = view_of(store, [result("vllm-flash", 50, status, {"precision": precision}, **step)])
    assert ("8-bit arithmetic" in draw(ROOFLINE, view).finding.details) == bool(precision)


def test_the_cost_of_skew_is_per_token_against_the_nearest_like_batch(store):
    def decode(backend, time_us, lengths, **more):
        return result(backend, time_us, workload="decode", lengths=lengths, **more)

    rows = [
        *(decode("naive", 100, [500, 500]), decode("naive", 160, [700, 100])),
        *(decode("flex", 50, [500, 500]), decode("flex", 40, [700, 100])),
        decode("naive", 1, [580, 580]),  # further from 800 tokens than the twin above
        decode("naive", 9, [9000, 100]),  # no twin has about as many tokens
        decode("naive", 9, [700, 100], heads=4),  # no twin has these heads
    ]
    costs = skew_costs(view_of(store, rows))
    assert costs.means == pytest.approx({"naive": 2, "flex": 1})
    assert costs.batches == {"naive": 1, "flex": 1}
    assert skew_finding(costs).sentence == (
        "On uneven lengths, naive takes 2.00× as long per token; flex copes best, at 1.00×."
    )
    assert not skew_costs(view_of(store, rows[:1])).means


def test_a_batch_that_one_backend_lacks_still_counts_in_the_cost_of_skew(store):
    costs = {("naive", 64): 1, ("naive", 256): 9, ("flex", 64): 2, ("flex", 256): 2}
    rows = [
        result(backend, time_us, workload="decode", lengths=lengths, head_dim=size)
        for (backend, size), cost in (costs | {("flash2", 64): 1.5}).items()
        for time_us, lengths in ((100, [400, 400]), (100 * cost, [700, 100]))
    ]
    finding = skew_finding(skew_costs(view_of(store, rows)))
    assert finding.sentence == (
        "On uneven lengths, naive takes 3.00× as long per token; flex copes best, at 2.00×."
    )
    assert "the highest cost on one batch is 9.00×, for naive" in finding.details
    assert "flash2 ran only some of them" in finding.details


def test_an_approximate_kernel_is_set_against_the_fastest_exact_one(store):
    rows = [
        result("naive", 90, columns={"rel_error": 0.002}),
        result("flash2", 30, columns={"rel_error": 0.002}),
        result("flex", 1, "wrong", {"rel_error": 0.5}),
        result("sage", 20, "approximate", {"rel_error": 0.04}),
    ]
    drawing = draw(APPROXIMATE, view_of(store, rows))
    assert drawing.finding.sentence == (
        "sage runs at 1.50× the speed of the best exact kernel, and is up to 4% off."
    )
    [sage] = [t for t in drawing.figure["data"] if t["name"] == "sage"]
    assert (sage["x"], sage["y"]) == ([1.5], [4])

    alone = result("sage", 20, "approximate", {"rel_error": 0.06}, seq_len=2048)
    finding = draw(APPROXIMATE, view_of(store, [*rows, alone])).finding
    assert "1.50× the speed" in finding.sentence and "up to 6% off" in finding.sentence
    assert "average over 1 case, and the error its largest in 2." in finding.details


def test_a_window_is_shown_with_what_it_loses(store):
    rows = [result("naive", 1000, tile_window=(2, 6, 10), **VIDEO)]
    for window, time_us, lost in (((2, 6, 1), 125, 0.3), ((2, 3, 5), 500, 0.05)):
        columns = {"full_attention_error": lost}
        rows.append(result("flex", time_us, columns=columns, tile_window=window, **VIDEO))
    drawing = draw(QUALITY, view_of(store, rows))
    assert drawing.finding == Finding(
        "The fastest window, 2×6×1, is 8.00× as fast as dense naive and 30% off full attention.",
        "The closest, 2×3×5, is 2.00× as fast as dense naive and 5% off full attention.",
    )
    dots = drawing.figure["data"][0]
    assert (dots["x"], dots["y"]) == ([8, 2], [30, 5])
