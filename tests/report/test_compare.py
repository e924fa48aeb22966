import random

import pytest

from attncore.analysis.compare.caveats import comparison_caveats
from attncore.analysis.compare.comparison import compare
from attncore.analysis.compare.history import history
from attncore.errors import InputError
from attncore.report.charts.changes import changes_figure
from attncore.report.text.comparison import backends_section, outcome, to_markdown, verdict_section
from tests.made_up_runs import dense, save, together
from tests.synthetic import facts

ABSENT = object()
WIDE = {"device_us": 120, "device_low_us": 95, "device_high_us": 150}
CHECKED_ONLY = {"status": "ok"}


def pair(store, old, new, new_columns=None, **limits):
    runs = [
        save(
            store, together(dense(), {"sdpa": 50} | ({} if r is ABSENT else {"flash4": r}), **more)
        )
        for r, more in ((old, {}), (new, new_columns or {}))
    ]
    return compare(*runs, **limits)


def verdict(comparison):
    return comparison.results.set_index("backend").loc["flash4", "verdict"]


VERDICTS = [  # the old result, the new one, the verdict, and whether it is a regression
    (100, 110, "slower", 1),
    (4.0, 4.4, "slower", 1),
    (100, 90, "faster", 0),
    (100, 104.5, "same", 0),
    (3.0, 3.25, "unclear", 0),
    (100, WIDE, "unclear", 0),
    (100, "wrong", "newly failing", 1),
    (100, {"status": "wrong", "device_us": 10}, "newly failing", 1),
    (100, "oom", "newly failing", 1),
    (100, "unavailable", "newly failing", 1),
    (ABSENT, "crashed", "newly failing", 1),
    ("oom", "wrong", "newly failing", 1),
    ("wrong", "timeout", "still failing", 0),
    ({"status": "wrong", "device_us": 10}, 100, "fixed", 0),
    (100, ABSENT, "missing", 0),
    ("wrong", "unsupported", "missing", 0),
    (ABSENT, 100, "new", 0),
    ("unsupported", 100, "new", 0),
    (100, CHECKED_ONLY, "untimed", 0),
    ({"status": "unchecked", "device_us": 10}, 100, "untimed", 0),
    ("unsupported", "unavailable", "not run", 0),
]


def test_verdicts(store):
    def run(side):
        results = {f"k{n}": rule[side] for n, rule in enumerate(VERDICTS)}
        return save(store, together(dense(), {k: r for k, r in results.items() if r is not ABSENT}))

    comparison = compare(run(0), run(1))
    found = comparison.results.set_index("backend")
    for n, (old, new, expected, _) in enumerate(VERDICTS):
        assert found.loc[f"k{n}", "verdict"] == expected, (old, new)
    assert comparison.regressions == sum(rule[3] for rule in VERDICTS)
    timed = found["verdict"].isin(("slower", "faster", "same", "unclear"))
    assert list(found["change"].notna()) == list(timed)


def test_a_change_must_pass_both_the_threshold_and_the_noise(store):
    assert verdict(pair(store, 100, 110, threshold_percent=15)) == "same"
    assert verdict(pair(store, 100, 103, threshold_percent=2)) == "unclear"
    assert verdict(pair(store, 100, 103, threshold_percent=2, drift_percent=1)) == "slower"
    with pytest.raises(InputError, match="threshold: must be a percentage"):
        pair(store, 100, 100, threshold_percent=float("nan"))


def test_drift_raises_no_alarm_and_a_planted_slowdown_does(store):
    draw = random.Random(0).uniform
    times = {dense(n + 1): 3 * 1.03**n for n in range(250)}
    drifted = {c: t + draw(-1, 1) * max(0.04 * t, 0.25) for c, t in times.items()}
    planted = dense(100)
    drifted[planted] *= 1.1
    old, new = (
        save(store, *(together(case, {"flash4": time}) for case, time in run.items()))
        for run in (times, drifted)
    )
    assert list(compare(old, new).having("slower", "faster")["case_id"]) == [planted.id]


def test_a_measurement_is_never_the_same_as_itself(store):
    rows = together(dense(), {"sdpa": 50, "flash4": "wrong"})
    comparison = compare(save(store, rows), save(store, rows))
    assert comparison.counts == {"still failing": 1, "reused": 1}
    assert outcome(comparison) == "No times were compared"
    assert backends_section(comparison).cells == []
    assert "reused_results" in facts(comparison_caveats(comparison))


def test_runs_with_nothing_in_common_do_not_pass(store):
    old = save(store, together(dense(1), {"sdpa": 5}))
    with pytest.raises(InputError, match="no case in common"):
        compare(old, save(store, together(dense(2), {"sdpa": 5})))
    with pytest.raises(InputError, match="no backend in common"):
        compare(old, save(store, together(dense(1), {"naive": 5})))


def test_two_cards_and_what_differs_between_them(store):
    old = {"device_us": 100, "backend_version": "4.0", "sm_clock_mhz": 1980}
    new = {"device_us": 140, "backend_version": "4.1", "sm_clock_mhz": 1410}
    comparison = pair(store, old, new, {"device": "Other GPU", "driver": "590"})
    assert verdict(comparison) == "slower"
    assert comparison.differences == {
        "device": ("Made-up GPU", "Other GPU"),
        "driver": ("580", "590"),
        "flash4": ("4.0", "4.1"),
        "sm_clock_mhz": ("1,980 MHz", "1,410 MHz"),
    }
    assert "different_cards" in facts(comparison_caveats(comparison))
    assert verdict(pair(store, 100, "unavailable", {"device": "Other GPU"})) == "missing"


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (50, "is faster than Made-up GPU in 1 of 2 results (by up to 2.00×), and slower in none"),
        (150, "is slower than Made-up GPU in 1 of 2 results (by up to 1.50×), and faster in none"),
        (101, "is not clearly faster or slower than Made-up GPU in any of 2 results"),
        ("wrong", "in any of 1 result; 1 result newly failing"),
    ],
)
def test_two_cards_are_headlined_by_their_speed_and_never_as_a_regression(store, new, words):
    text = outcome(pair(store, 100, new, {"device": "Other GPU"}))
    assert text.startswith("Other GPU is ") and text.endswith(words)


@pytest.mark.parametrize(
    ("new", "words"),
    [(110, "1.1× slower"), (50, "2× faster"), (1000, "10× slower"), (0.1, "1,000× faster")],
)
def test_the_axis_of_changes_reads_as_the_headline_does(store, new, words):
    figure = changes_figure(pair(store, 100, new))
    [height] = next(trace["y"] for trace in figure["data"] if trace["name"] == "flash4")
    axis = figure["layout"]["yaxis"]
    assert axis["tickvals"][axis["ticktext"].index(words)] == pytest.approx(height)


def test_a_change_of_timing_method_is_pointed_out(store):
    comparison = pair(store, 10, 14, {"timing_method": "events"})
    assert (
        verdict_section(comparison, "slower", 1).cells[0][-1] == "timed differently: graph → events"
    )
    assert "timed_differently" in facts(comparison_caveats(comparison))


@pytest.mark.parametrize(
    ("old", "headline"),
    [
        (100, "1 regression"),
        (ABSENT, "1 failure in results that the old run lacks"),
        ({"status": "unsupported"}, "1 failure in results that the old run lacks"),
    ],
)
def test_a_failure_is_called_a_regression_only_if_the_old_run_ran_it(store, old, headline):
    comparison = pair(store, old, {"status": "wrong"})
    assert outcome(comparison) == headline and comparison.regressions == 1


def test_markdown_keeps_text_inside_code_spans(store):
    text = "a|b` @team <img src=x>\n# [c](d)"
    old = save(store, together(dense(), {text: 100}), label=text)
    new = save(store, together(dense(), {text: {"status": "crashed", "reason": text}}))
    markdown = to_markdown(compare(old, new))
    assert markdown.startswith("## attncore: 1 regression\n")
    assert markdown.count("@team") == 3
    outside = "".join(markdown.split("`")[::2])
    assert not any(part in outside for part in ("@team", "<img", "[c]"))
    row = next(line for line in markdown.splitlines() if "crashed" in line)
    assert row.count("|") == 8


def test_markdown_fits_a_pull_request_comment(store):
    failure = {"status": "crashed", "reason": "x" * 5000}
    old, new = (
        save(store, *(together(dense(n + 1), {"flash4": result}) for n in range(300)))
        for result in (100, failure)
    )
    markdown = to_markdown(compare(old, new))
    assert "And 275 more." in markdown and len(markdown) < 65_536 / 7


def test_history_counts_each_correct_measurement_once(store):
    first = together(dense(), {"sdpa": 50, "flash4": 30})
    oldest = save(store, first, together(dense(7), {"sdpa": 1}))
    save(store, first)
    save(store, together(dense(), {"sdpa": 55, "flash4": {"status": "wrong", "device_us": 1}}))
    points = history(store.list().runs, dense().id)
    assert list(zip(points["backend"], points["device_us"], strict=True)) == [
        ("flash4", 30),
        ("sdpa", 50),
        ("sdpa", 55),
    ]
    assert points["run_id"].iloc[0] == oldest.id
