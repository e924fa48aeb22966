"""Which stored results count, and the fastest backend of each case."""

from dataclasses import replace

import pytest

from attncore.advice.advice import answer
from attncore.errors import InputError
from attncore.files import file_stamp
from attncore.models.model import Layer, Model
from attncore.store.loaded import LoadedFile, write_loaded
from tests.advice.made_up import caveats, question
from tests.made_up_runs import save, together

MODEL = Model("tiny", (Layer(10, (8, 2), 64),))
USAGE = {"contexts": (128, 1024), "decode_batches": (4,), "stages": ("decode",)}
SHORT, LONG = (case for _, case in question(MODEL, "pytorch", **USAGE).plan.listed)
RIVALS = {"sdpa": 40, "flash4": 10, "sglang": 20}
MINE = "mine.attention"


def ask(store, model=MODEL, card=None, **options):
    return answer(question(model, "pytorch", **USAGE | options), store, card)


def winners(store, **options):
    return [choice.backend for choice in ask(store, **options).choices]


def as_example(store, run):
    (store.root.parent / "examples").mkdir(exist_ok=True)
    run.path.rename(store.root.parent / "examples" / run.path.name)


def kernel(version, time_us=None, status="ok"):
    return {MINE: {"backend_version": version, "device_us": time_us, "status": status}}


@pytest.fixture
def measured(store):
    planned = {"plan_us": 70, "call_us": 25}
    short = {
        "sdpa": 40,
        "flash4": {"device_us": 10, "call_us": 100},
        "flashinfer": {"device_us": 12} | planned,
        "sglang": {"status": "wrong", "device_us": 1},
        "cudnn-graph": "unsupported",
    }
    long = {
        "sdpa": 400,
        "flash4": {"device_us": 22, "call_us": 100},
        "flashinfer": {"device_us": 20} | planned,
        "sglang": 20.6,
        "cudnn-graph": 20.2,
    }
    return save(store, together(SHORT, short), together(LONG, long))


def test_the_fastest_correct_backend_for_each_case(store, measured):
    short, long = ask(store).choices
    assert (short.backend, short.speedup, short.step_us, short.tied_with) == ("flash4", 4, 100, [])
    assert (long.backend, long.step_us, long.tied_with) == ("flashinfer", 200, ["cudnn-graph"])
    assert short.failed == {"sglang": "wrong"}
    assert winners(store, eager=True) == ["flashinfer", "cudnn-graph"]


def test_only_allowed_backends_win_and_the_margin_stays(store, measured):
    short, long = ask(store, allowed=["FlashInfer", "sglang"]).choices
    assert (short.backend, long.backend, long.speedup) == ("flashinfer", "flashinfer", 20)
    assert [each.case for each in ask(store, allowed=["flash2"]).unmeasured] == [SHORT, LONG]


def test_what_is_not_measured_gets_no_figure(store):
    save(store, together(SHORT, {"sdpa": 5}), together(replace(LONG, kv_len=1023), {"sdpa": 9}))
    save(store, together(LONG, {"sdpa": {"status": "ok"}}))  # only checked
    save(store, together(LONG, {"sdpa": {"status": "unchecked", "device_us": 3}}))
    [missing] = ask(store).unmeasured
    assert (missing.case, missing.step_us) == (LONG, None)


def test_backends_are_ranked_only_against_those_timed_with_them(store):
    save(store, together(SHORT, RIVALS))
    save(store, together(SHORT, {"flashinfer": 1}))
    choice = ask(store).choices[0]
    assert choice.backend == "flash4" and "flashinfer" in choice.untried
    save(store, together(SHORT, RIVALS | {"flash4": 30}))
    assert winners(store)[0] == "sglang"


@pytest.mark.parametrize("status", ["wrong", "crashed", "timeout"])
def test_the_newest_word_on_a_case_wins(store, status):
    save(store, together(SHORT, RIVALS))
    save(store, together(SHORT, {"flash4": status}))
    assert winners(store)[0] == "sglang"
    save(store, together(SHORT, {"flash4": {"status": "ok"}}))
    assert winners(store)[0] == "flash4"


@pytest.mark.parametrize(("version", "winner"), [("1", "sglang"), ("2", "flash4")])
def test_an_example_overrules_an_earlier_pass_of_the_same_version(store, version, winner):
    save(store, together(SHORT, RIVALS, backend_version="1"))
    as_example(store, save(store, together(SHORT, {"flash4": "wrong"}, backend_version=version)))
    assert winners(store)[0] == winner


@pytest.mark.parametrize(
    "older",
    [{"checks": "float64 reference, fresh inputs"}, {"checks": None}, {"method_version": 0}],
)
def test_results_of_older_checks_or_another_method_are_not_used(store, older):
    as_example(store, save(store, together(SHORT, RIVALS | {"flash4": "wrong"})))
    save(store, together(SHORT, RIVALS, **older), together(LONG, RIVALS, **older))
    assert winners(store) == ["sglang", None]
    assert caveats(ask(store))["older_method"] == {"cases": 2}


def test_a_damaged_run_is_named(store, measured):
    newest = save(store, together(SHORT, RIVALS))
    newest.path.write_bytes(newest.path.read_bytes()[:-100])
    assert newest.path.name in caveats(ask(store))["unreadable_run"]["error"]


def test_cards_are_never_mixed(store):
    save(store, together(SHORT, {"sdpa": 5}, device="Card A1"))
    save(store, together(LONG, {"sdpa": 9}, device="Card B1"))
    assert (ask(store).cards, winners(store)) == (["Card B1", "Card A1"], [None, "sdpa"])
    assert winners(store, card="a1") == ["sdpa", None]
    with pytest.raises(InputError, match="could be Card"):
        ask(store, card="card")


def test_an_example_is_called_one_and_gives_way_to_the_users_runs(store, measured):
    as_example(store, measured)
    assert ask(store).origins == {"example": 2}
    save(store, together(SHORT, {"sdpa": 5}, device="My GPU"))
    assert (ask(store).card, ask(store).origins) == ("My GPU", {"measured": 1})


def test_a_step_adds_its_sliding_and_full_layers(store, measured):
    save(store, together(replace(LONG, window=256), {"flashinfer": 9, "flash4": 5}))
    model = replace(MODEL, layers=(Layer(3, (8, 2), 64), Layer(7, (8, 2), 64, window=256)))
    assert [each.step_us for each in ask(store, model).choices] == [100, 3 * 20 + 7 * 5, 95]


def test_only_the_newest_version_of_a_kernel_counts(store):
    save(store, *(together(case, RIVALS | kernel("v1", 5)) for case in (SHORT, LONG)))
    assert winners(store) == [MINE] * 2
    save(store, together(SHORT, {"sdpa": 40} | kernel("v2", 50)))
    advice = ask(store)
    assert [each.times_us.get(MINE) for each in advice.choices] == [50, None]
    assert caveats(advice)["changed_kernels"] == {"cases_by_name": {MINE: 1}}
    save(store, together(SHORT, {"sdpa": 40} | kernel(None, status="crashed")))
    assert ask(store).choices[0].failed == {MINE: "crashed"}


def test_a_kernel_whose_helper_has_changed_is_left_out(store, tmp_path):
    helper = tmp_path / "helper.py"
    helper.write_text("SCALE = 1")
    run = save(store, together(SHORT, RIVALS | kernel("v1", 5)))
    write_loaded(store, run.id, [LoadedFile(MINE, str(helper), file_stamp(str(helper)))])
    assert winners(store)[0] == MINE
    helper.write_text("SCALE = 0.5")
    assert winners(store)[0] == "flash4"


def test_a_kernel_that_has_since_failed_on_another_case_is_left_out(store):
    save(store, together(SHORT, RIVALS | kernel("v1", 5)))
    save(store, together(replace(LONG, batch=9), kernel("v1", status="wrong")))
    assert winners(store)[0] == "flash4"


def test_a_kernel_is_ranked_beside_a_wider_run_and_says_so(store):
    save(store, together(SHORT, {"sdpa": 40} | kernel("v1", 5)))
    save(store, together(SHORT, RIVALS))
    save(store, together(SHORT, kernel("v1")))  # only checked
    assert winners(store)[0] == MINE
    assert caveats(ask(store))["timed_apart"] == {"cases_by_name": {MINE: 1}}


def test_a_cpu_has_no_cuda_graphs_and_says_nothing_of_a_gpu(store):
    cpu = {"device": "A CPU", "device_type": "cpu", "capability": None}
    save(store, together(SHORT, {"sdpa": 5}, **cpu))
    advice = ask(store)
    assert "cpu_times" in caveats(advice)
    assert [each.scenario.cuda_graphs for each in advice.recommendations] == [False]
