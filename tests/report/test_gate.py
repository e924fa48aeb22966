"""What `compare --strict` refuses, renamed kernels, and runs by label."""

from dataclasses import replace

import pytest

from attncore.analysis.compare.caveats import comparison_caveats
from attncore.analysis.compare.comparison import compare
from attncore.analysis.compare.gate import comparison_fails, strict_gaps
from attncore.caveat import blocking
from attncore.errors import InputError
from attncore.report.text.comparison import to_markdown
from tests.made_up_runs import dense, save, together
from tests.synthetic import facts

ABSENT = object()
ROUGH = {"status": "approximate", "device_us": 100}


def runs(store, *results):
    return [save(store, together(dense(), {"sdpa": 50} | own)) for own in results]


GAPS = [  # a kernel's old result, its new one, and what the gate says
    (100, 101, None),
    (ROUGH, ROUGH, None),
    ("wrong", 100, None),
    (ABSENT, 100, None),
    ("unsupported", 100, None),
    (100, ABSENT, ("not_compared", "missing")),
    ("wrong", "unsupported", ("not_compared", "missing")),
    ("unsupported", "unsupported", ("not_compared", "not run")),
    (ABSENT, "unavailable", ("not_compared", "not run")),
    ("timeout", "timeout", ("not_compared", "still failing")),
    ("oom", "oom", ("not_compared", "still failing")),
    (ABSENT, "oom", ("new_and_not_passed", "oom")),
    (ABSENT, "unchecked", ("new_and_not_passed", "unchecked")),
    (100, {"status": "unchecked", "device_us": 1}, ("not_compared", "untimed")),
    (100, {"status": "ok"}, ("not_compared", "untimed")),
    (100, ROUGH, ("now_approximate", "approximate")),
]


def test_what_is_no_regression_and_still_fails_the_gate(store):
    def run(side):
        results = {f"my.f{n}": rule[side] for n, rule in enumerate(GAPS)}
        present = {kernel: r for kernel, r in results.items() if r is not ABSENT}
        return save(
            store, together(dense(1), dict.fromkeys(results, 9)), together(dense(2), present)
        )

    comparison = compare(run(0), run(1))
    assert not comparison.regressions
    assert set(strict_gaps(comparison)) == {
        blocking(gap[0], backend=f"my.f{n}", why=gap[1], results=1)
        for n, (_, _, gap) in enumerate(GAPS)
        if gap
    }
    assert "Refused by --strict" in to_markdown(comparison, strict=True)
    assert "--strict" not in to_markdown(compare(*runs(store, {}, {})), strict=True)


def test_cached_rows_unfinished_runs_and_a_kernel_without_a_past_fail_it(store):
    old, new = runs(store, {}, {"my.f": 5})
    assert strict_gaps(compare(old, old))[0].facts["why"] == "reused"
    assert facts(strict_gaps(compare(old, new))) == {"backend_added": {"backend": "my.f"}}
    comparison = compare(*runs(store, {}, {}))
    stopped = replace(comparison, old=replace(old, finished=False))
    assert facts(strict_gaps(stopped)) == {"unfinished_side": {"run": "old"}}
    assert comparison_fails(stopped, strict=True) and not comparison_fails(stopped)
    fixed = compare(*runs(store, {"sdpa": "wrong"}, {}))
    assert comparison_fails(fixed)


def test_a_built_in_suites_missing_library_does_not_fail_a_kernel(store):
    def gaps(suite, results):
        old, new = runs(store, results, results)
        return strict_gaps(compare(old, replace(new, suite=suite)))

    assert not gaps("edge-cases", {"flash3": "unavailable", "my.f": 5})
    assert not gaps("serving", {"vllm-flash": "unavailable"})
    assert gaps("edge-cases", {"flash3": "unavailable"})
    assert gaps("edge-cases", {"my.f": "unsupported"})
    assert gaps("my-own", {"flash3": "unavailable", "my.f": 5})


@pytest.mark.parametrize(
    ("old", "new", "pair", "slower"),
    [
        ({"a.f": 10}, {"b.f": 20}, ["a.f=b.f"], ["b.f"]),
        ({"a.f:n=1": 10}, {"a.f:n=2": 20}, ["a.f:n=1=a.f:n=2"], ["a.f:n=2"]),
        ({"a.f:n=1": 9, "a.f:n=2": 30}, {"b.f:n=1": 30, "b.f:n=2": 30}, ["a.f=b.f"], ["b.f:n=1"]),
        ({"a.f": 10, "b.f": 20}, {"a.f": 20, "b.f": 10}, ["a.f=b.f", "b.f=a.f"], []),
        ({}, {"a.f": 60}, ["sdpa=a.f"], ["a.f"]),
    ],
)
def test_a_renamed_kernel_is_compared_with_its_old_self(store, old, new, pair, slower):
    comparison = compare(*runs(store, old, new), pair=pair)
    assert list(comparison.having("slower")["backend"]) == slower
    assert comparison.timed == len(new) + 1 and not strict_gaps(comparison)


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        (["a.f"], "write it as OLD_BACKEND=NEW_BACKEND"),
        (["a.g=b.f"], "in the old run, unknown backend 'a.g'; did you mean 'a.f'"),
        (["a.f=b.g"], "in the new run, unknown backend 'b.g'"),
        (["a.f=b.f", "sdpa=b.f"], "paired with both"),
    ],
)
def test_a_pair_that_names_nothing_is_refused(store, pair, words):
    with pytest.raises(InputError, match=words):
        compare(*runs(store, {"a.f": 10}, {"b.f": 20}), pair=pair)


def test_a_backend_without_a_counterpart_is_named_and_stays_text(store):
    comparison = compare(*runs(store, {"a.f": 10}, {"@team <b>.f": 20}))
    assert [caveat.facts for caveat in comparison_caveats(comparison)] == [
        {"run": "new", "backends": ["a.f"]},
        {"run": "old", "backends": ["@team <b>.f"]},
        {"option": "--as 'a.f=@team <b>.f'"},
    ]
    markdown = to_markdown(comparison, strict=True)
    assert markdown.startswith("## attncore: Failed under --strict")
    assert "@team" in markdown and "@team" not in "".join(markdown.split("`")[::2])


def test_a_run_is_found_by_its_label_unless_two_have_it(store):
    main, two, again = (
        save(store, together(dense(), {"sdpa": 5}), label=label) for label in ("main", "2", "other")
    )
    assert (store.find("main").id, store.find("2").id) == (main.id, two.id)
    with pytest.raises(InputError, match="did you mean 'main'"):
        store.find("mian")
    store.set_label(again, "main")
    with pytest.raises(InputError, match=f"2 runs have the label 'main': .*{main.id}"):
        store.find("main")
