import pandas as pd
import pytest

from attncore.analysis.known_bugs import Answer, BugResult, bug_results
from attncore.cases.bugs import Bug
from attncore.cases.suite import load_suite, parse_suite, suite_from_data
from attncore.errors import InputError
from attncore.jobs.plan import plan_for
from attncore.jobs.probe import Availability, Machine
from attncore.jobs.request import Request
from attncore.report.text.known_bugs import html_table
from attncore.selection import known_bugs

SWEEP = "[[sweep]]\nheads = 1\nhead_dim = 64\nseq_len = 8\n"


def suite(text):
    return parse_suite(text.encode(), "mine.toml")


def plan(suite, device_type="cuda", **request):
    def probe(names):
        environment = {"device_type": device_type, "capability": "9.0" * (device_type == "cuda")}
        return [Machine(environment, "", {}, dict.fromkeys(names, Availability()))]

    return plan_for(Request(suite, **request), probe)


def names(plan):
    return [[choice.name for choice in task.choices] for task in plan.tasks]


def test_each_known_bug_runs_on_just_its_backends_and_they_support_it():
    planned = plan(load_suite("known-bugs"))
    work = [(task.case, choice) for task in planned.tasks for choice in task.choices]
    assert {(case.id, choice.name) for case, choice in work} == set(planned.bugs)
    assert not any(planned.skip_reason(*pair) for pair in work)
    assert all(bug.about and (bug.has_web_link or not bug.link) for bug in planned.bugs.values())


def test_a_pass_on_a_cpu_says_nothing_about_a_gpus_bug():
    planned = plan(load_suite("known-bugs"), "cpu", backends=("sdpa-flash",), only=("batch=65536",))
    (task,) = planned.tasks
    assert planned.skip_reason(task.case, *task.choices) == "this bug needs an NVIDIA GPU"


def test_a_sweeps_backends_replace_the_suites():
    mixed = suite(
        f'backends = ["naive"]\n{SWEEP}{SWEEP}seed = [0, 1]\nbackends = ["sglang:splits=2", "sdpa"]'
    )
    assert names(plan(mixed)) == [["naive", "sglang:splits=2", "sdpa"], ["sglang:splits=2", "sdpa"]]
    assert names(plan(mixed, backends=("sglang",)))[1] == ["sglang:splits=2"]
    assert names(plan(mixed, backends=("flex",))) == [["flex"]]
    with pytest.raises(InputError, match="no sweep that is to run names naive"):
        plan(load_suite("known-bugs"), backends=("naive",))


def test_a_full_window_runs_on_the_backends_of_its_sparse_cases_however_it_is_spelt():
    video = {"workload": "video", "heads": 1, "head_dim": 64, "canvas": "2x4x8", "tile": "1x2x2"}
    sparse = video | {"tile_window": "1x1x1", "backends": "flex"}
    full = video | {"tile_window": "9x9x9", "backends": "sdpa"}
    both = suite_from_data({"name": "mine", "sweep": [sparse, full]})
    assert names(plan(both)) == [["flex"], ["sdpa", "flex"]]


def test_a_case_in_two_sweeps_gets_the_extra_backends_of_both():
    twice = f'backends = "naive"\n{SWEEP}extra_backends = "flex"\n{SWEEP}extra_backends = "sdpa"'
    assert names(plan(suite(twice))) == [["naive", "flex", "sdpa"]]


def test_a_bug_leaves_the_case_id_alone():
    with_bug = suite(f'{SWEEP}backends = "SDPA"\nbug = "It is wrong"')
    assert known_bugs(with_bug) == {(suite(SWEEP).cases()[0].id, "sdpa"): Bug("It is wrong", "")}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('bug = "x"', "must name those that have it"),
        ('backends = ["sdpa"]\nlink = 7', "link: must be text"),
        ("backends = [7]", "must be a list of names"),
        ('backends = ["spda"]', "did you mean 'sdpa'"),
        (f'backends = "sdpa"\nbug = "a"\n{SWEEP}backends = "sdpa"\nbug = "b"', "two bugs"),
    ],
)
def test_a_bad_entry_is_named(lines, words):
    with pytest.raises(InputError, match=words):
        plan(suite(SWEEP + lines))


@pytest.mark.parametrize(
    ("statuses", "reason", "answer"),
    [
        ("ok ok", None, Answer.DID_NOT_SHOW),
        ("ok wrong", "it is off", Answer.SHOWED),
        ("oom crashed", "launch error", Answer.SHOWED),
        ("ok oom", None, Answer.NOT_TRIED),
        ("timeout unavailable", None, Answer.NOT_TRIED),
        ("crashed", "outside any backend's code: killed", Answer.NOT_TRIED),
    ],
)
def test_a_bug_did_not_show_only_if_all_its_cases_passed(statuses, reason, answer):
    row = {
        "suite": "mine",
        "case_id": "1",
        "backend": "sdpa",
        "bug": "b",
        "bug_link": None,
        "reason": reason,
    }
    found = bug_results(pd.DataFrame([row | {"status": status} for status in statuses.split()]))
    assert [result.answer for result in found] == [answer]


@pytest.mark.parametrize(
    ("link", "is_live"),
    [
        ("https://example.org/1?a=b&c", True),
        ('http://example.org/"><b>', True),
        ("javascript:alert(1)//https://example.org", False),
        ("file:///notes", False),
        ("<a href='https://example.org'>x</a>", False),
    ],
)
def test_only_a_web_address_becomes_a_link(link, is_live):
    html = html_table([BugResult(Bug("<b>", link), "<b>", Answer.NOT_TRIED, "<b>")])
    assert ("<a " in html) == is_live
    assert "<b>" not in html


def test_a_row_that_names_no_bug_has_none():
    case_id, backend = next(iter(known_bugs(load_suite("known-bugs"))))
    row = {"suite": "known-bugs", "case_id": case_id, "backend": backend, "status": "ok"}
    assert not bug_results(pd.DataFrame([row | dict.fromkeys(("bug", "bug_link", "reason"))]))
