"""Drawing and shrinking, in this process and with no clock."""

import contextlib
from pathlib import Path

import pytest

from attncore.backends.choice import choose_backend, choose_kernel
from attncore.cases.build import given_fields, make_case
from attncore.cases.case import SUITE_FIELDS
from attncore.cases.describe import describe
from attncore.cases.workloads import WORKLOADS
from attncore.errors import InputError
from attncore.fuzz.draw import Drawer, parse_pins
from attncore.fuzz.recipe import Recipe
from attncore.fuzz.search import Search
from attncore.result import Result, Status

GPU_BYTES = 80 * 2**30
OK, WRONG = Result(Status.OK), Result(Status.WRONG, "it is off")


def draws(count, *only, seed=0, gpu_bytes=0):
    drawer, cases = Drawer(seed, parse_pins(only), gpu_bytes), []
    for number in range(count):
        with contextlib.suppress(InputError):
            cases.append(drawer.case(number))
    return cases


def search(check, steps, *only, seed=0, refusal=lambda case: None, first_only=False):
    """Returns the search, and every case that it checked."""
    checked = []
    found = Search(Drawer(seed, parse_pins(only)), refusal, lambda c: checked.append(c) or check(c))
    for _ in range(steps):
        if not found.step() or (first_only and found.findings):
            break
    return found, checked


def shrunk(found):
    return sorted(describe(finding.case) for finding in found.findings)


def has_tail(case):
    return any(keys > 64 and keys % 64 for keys in case.key_lengths)


def largest_offset(case):
    q, k = case.tensors["q"], case.tensors["k"]
    return max((x.tokens - 1) * (x.heads * x.dim + case.row_pad) for x in (q, k))


def test_draws_cover_every_workload_and_field_and_can_be_spelt_again():
    cases = draws(2000)
    assert {case.workload for case in cases} == set(WORKLOADS)
    never_set = set(SUITE_FIELDS) - {name for case in cases for name in case.changed()}
    assert never_set == {"min_len", "median_len", "len_sigma"}  # these only draw lengths
    assert {"two_sided_window", "uneven_tiles"} <= {name for c in cases for name in c.features}
    assert {c.workload for c in cases if 0 in c.key_lengths} == {"varlen", "decode"}
    assert all(make_case(given_fields(c)) == c == Recipe.of(c).case() for c in cases)


def test_draws_for_a_cpu_have_few_elements_as_well_as_few_scores():
    sizes = [x.tokens * x.heads * x.dim for case in draws(600) for x in case.tensors.values()]
    assert max(sizes) < 2**22


def test_a_seed_fixes_the_draws():
    assert draws(20, seed=3) == draws(20, seed=3) != draws(20, seed=4)


def test_offsets_pass_two_to_the_31_only_where_memory_allows():
    large = [c for c in draws(960, gpu_bytes=GPU_BYTES) if largest_offset(c) >= 2**31]
    assert {case.workload for case in large} == set(WORKLOADS) - {"video"}
    assert any(case.backward for case in large)
    assert max(map(largest_offset, draws(960, gpu_bytes=8 * 2**30) + draws(960))) < 2**31


@pytest.mark.parametrize(
    "only",
    [
        "head_dim=128 workload=decode",
        "seq_len=100 dtype=bf16 dtype=fp32",
        "kv_len=4k batch=3",
        "heads_q=6 window=none causal=false",
        "heads=14/2 page_size=256",
        "lengths=5,0,70",
        "requests=2q4s1k",
        "mla=true",
        "tile=2x4x4 text_len=7",
        "phase=bwd head_dim_v=64",
    ],
)
def test_pins_hold_while_drawing_and_shrinking(only):
    found, checked = search(lambda case: WRONG, 10, *only.split())
    assert len(found.drawn) == 10
    for name, values in parse_pins(only.split()).items():
        used = {"lengths": "key_lengths", "head_dim_v": "dim_v"}.get(name, name)
        assert {getattr(case, used) for case in checked} <= set(values)


@pytest.mark.parametrize(
    ("only", "words"),
    [
        ("head_dim", "write it as FIELD=VALUE"),
        ("headdim=64", "did you mean 'head_dim'"),
        ("median_len=1k", "the fuzzer draws the lengths"),
        ("workload=dense page_size=64", "no workload has"),
    ],
)
def test_a_bad_pin_is_named(only, words):
    with pytest.raises(InputError, match=words):
        parse_pins(only.split())


@pytest.mark.parametrize("name", ["flash2", "flashmla", "attncore", "sage"])
def test_a_backend_gets_only_cases_that_it_supports(name):
    choice = choose_backend(name)
    found, checked = search(lambda case: WRONG, 3, refusal=lambda case: choice.refusal(case, 9))
    assert len(found.drawn) == 3
    assert all(choice.backend.call_for(case, 9) for case in checked)


def test_a_kernels_refusals_are_learnt(monkeypatch):
    def check(case):
        is_plain = not (case.features or case.kind.paged or case.backward)
        return OK if is_plain else Result(Status.UNSUPPORTED, "no")

    found, checked = search(check, 200)
    assert len(found.drawn) == 200
    monkeypatch.setattr("attncore.fuzz.search._REFUSALS_TO_LEARN", 10**9)
    assert len(checked) < len(search(check, 200)[1]) / 2


def test_a_search_ends_if_nothing_is_supported():
    found, checked = search(lambda case: OK, 5, refusal=lambda case: "never")
    assert (found.drawn, checked) == ({}, [])
    assert "dense: never; varlen: never" in found.obstacle
    found, _ = search(lambda case: OK, 5, "workload=decode", "seq_len=5")
    assert found.obstacle == "No case could be drawn: the fields in --only do not go together"


@pytest.mark.parametrize("seed", range(2))
def test_it_goes_on_and_tells_bugs_apart(seed):
    def check(case):
        if case.row_pad and case.group > 1:
            return Result(Status.CRASHED, f"IndexError: head {case.heads_q}")
        return WRONG if has_tail(case) or (case.backward and case.causal) else OK

    assert shrunk(search(check, 100, "workload=dense", seed=seed)[0]) == [
        "dense bwd fp16 B1 S1 H1 D64 causal",
        "dense fwd fp16 B1 S1 H2/1 D64 row_pad 1",
        "dense fwd fp16 B1 S65 H1 D64",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_shrinking_a_hang_takes_few_hangs(seed):
    hang = Result(Status.TIMEOUT, "too long")
    found, checked = search(lambda c: hang if has_tail(c) else OK, 20, seed=seed, first_only=True)
    assert shrunk(found) == ["dense fwd fp16 B1 S65 H1 D64"]
    assert sum(map(has_tail, checked)) <= 5


def test_a_failure_is_kept_if_the_search_is_stopped_while_it_shrinks():
    answers = iter([WRONG, WRONG])
    found = Search(Drawer(0, {}), lambda case: None, lambda case: next(answers, 0) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        found.step()
    (finding,) = found.findings
    assert not finding.shrunk
    assert finding.case != finding.first


def test_a_failure_that_does_not_come_again_is_marked():
    answers = iter([WRONG])
    (finding,) = search(lambda case: next(answers, OK), 1)[0].findings
    assert finding.intermittent


def test_a_planted_tail_bug_is_found_and_shrunk_by_the_real_checker(monkeypatch):
    import torch

    from attncore.measure.flow import Settings, measure_case
    from attncore.measure.guard import Guard

    monkeypatch.setattr("attncore.measure.memory._limit_to_free_memory", lambda: None)
    kernel = choose_kernel(f"{Path(__file__).with_name('planted.py')}:drops_the_tail")
    guard = Guard(torch.device("cpu"), lambda *_: None)

    def check(case):
        return measure_case(case, [kernel], guard, Settings(check_only=True))[kernel.name]

    assert shrunk(search(check, 20, first_only=True)[0]) == ["dense fwd fp16 B1 S65 H1 D64"]
