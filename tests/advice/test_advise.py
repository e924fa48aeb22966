import json
from dataclasses import replace

import pytest

from attncore.advice import text
from attncore.advice.advise import advise
from attncore.advice.export import to_data
from attncore.advice.model import Layer, Model
from attncore.advice.presets import PRESETS
from attncore.advice.steps import Usage, derive_steps
from attncore.errors import InputError
from tests.made_up_runs import save, together

MODEL = Model("tiny", (Layer(10, (8, 2), 64),))
USAGE = Usage(contexts=(128, 1024), decode_batches=(4,), stages=("decode",))
SHORT, LONG = (case for step in derive_steps(MODEL, USAGE) for case in step.layers)


def own_runs(store):
    return [run for run in store.list().runs if run.origin != "example"]


def ask(store, clock="device", model=MODEL, **options):
    advice = advise(model, USAGE, own_runs(store), **options)
    data = json.loads(json.dumps(to_data(advice, clock), allow_nan=False))
    return advice, data


def winners(data):
    return [choice["backend"] for choice in data["choices"]]


@pytest.fixture
def measured(store):
    planned = {"plan_us": 70, "call_us": 25}
    save(
        store,
        together(
            SHORT,
            {
                "sdpa": 40,
                "flash4": {"device_us": 10, "call_us": 100},
                "flashinfer": {"device_us": 12} | planned,
                "sglang": {"status": "wrong", "device_us": 1},
                "cudnn-graph": "unsupported",
            },
        ),
        together(
            LONG,
            {
                "sdpa": 400,
                "flash4": {"device_us": 22, "call_us": 100},
                "flashinfer": {"device_us": 20} | planned,
                "sglang": 20.6,
                "cudnn-graph": 20.2,
            },
        ),
    )
    return store


def test_the_fastest_correct_backend_for_each_case(measured):
    data = ask(measured)[1]
    short, long = data["choices"]
    assert winners(data) == ["flash4", "flashinfer"]
    assert (short["speedup_over_sdpa"], short["step_us"], short["token_us"]) == (4, 100, 25)
    assert (short["plan_us_per_step"], long["plan_us_per_step"], long["step_us"]) == (None, 70, 200)
    assert (short["tied_with"], long["tied_with"]) == ([], ["cudnn-graph"])
    assert "flash_attn_varlen_func" in short["snippet"]
    assert "sglang is wrong (1 case)" in " ".join(data["cautions"])
    assert winners(ask(measured, "call")[1]) == ["flashinfer", "cudnn-graph"]


def test_one_backend_for_the_mix_must_be_correct_on_all_of_it(measured):
    graphs, eager = ask(measured)[1]["recommendations"]
    assert graphs["worst_loss_by_backend"] == pytest.approx(
        {"flash4": 0.1, "flashinfer": 0.2, "sdpa": 19}
    )
    assert (graphs["backend"], graphs["worst_at"]["context"]) == ("flash4", 1024)
    assert (eager["backend"], eager["most_plan_us_per_step"]) == ("flashinfer", 70)
    assert "needs up to 70.0 µs of CPU time in a step" in eager["summary"]


def test_only_allowed_backends_win_and_the_margin_stays(measured):
    data = ask(measured, allowed=["FlashInfer", "sglang"])[1]
    assert winners(data) == ["flashinfer"] * 2
    assert data["choices"][1]["speedup_over_sdpa"] == 20
    assert data["recommendations"][0]["worst_loss"] == 0
    advice, data = ask(measured, allowed=["flash2"])
    assert (winners(data), advice.unmeasured) == ([None, None], [SHORT, LONG])


def test_no_backend_is_recommended_if_none_runs_every_step(store):
    save(store, together(SHORT, {"sdpa": 5, "flash4": "oom"}), together(LONG, {"flash4": 5}))
    data = ask(store)[1]
    assert data["recommendations"][0]["backend"] is None
    assert data["choices"][1]["speedup_over_sdpa"] is None
    assert "sdpa" in data["choices"][1]["not_tried"]


def test_what_is_not_measured_gets_no_figure(store):
    near = replace(LONG, kv_len=1023)
    save(store, together(SHORT, {"sdpa": 5}), together(near, {"sdpa": 9}))
    save(store, together(LONG, {"sdpa": {"status": "ok"}}))  # only checked
    save(store, together(LONG, {"sdpa": {"status": "unchecked", "device_us": 3}}))
    advice, data = ask(store)
    assert text.rows_table(advice, data).rows[1]["fastest correct"] == "not measured"
    assert data["choices"][1]["step_us"] is None
    assert "1 of 2 cases" in text.gap(advice)
    assert data["recommendations"][0]["summary"].startswith("From only 1 of 2 steps")


def test_backends_are_ranked_only_against_those_timed_with_them(store):
    save(store, together(SHORT, {"sdpa": 40, "flash4": 10, "sglang": 20}))
    save(store, together(SHORT, {"flashinfer": 1}))
    choice = ask(store)[1]["choices"][0]
    assert choice["backend"] == "flash4" and "flashinfer" in choice["not_tried"]
    save(store, together(SHORT, {"sdpa": 40, "flash4": 30, "sglang": 25}))
    assert winners(ask(store)[1])[0] == "sglang"
    save(store, together(SHORT, {"sglang": "wrong"}))
    assert winners(ask(store)[1])[0] == "flash4"


def test_cards_are_never_mixed(store):
    save(store, together(SHORT, {"sdpa": 5}, device="Card A1"))
    save(store, together(LONG, {"sdpa": 9}, device="Card B1"))
    advice, data = ask(store)
    assert (advice.cards, winners(data)) == (["Card B1", "Card A1"], [None, "sdpa"])
    assert winners(ask(store, card="a1")[1]) == ["sdpa", None]
    with pytest.raises(InputError, match="could be Card"):
        ask(store, card="card")


def test_an_example_is_called_one_and_gives_way_to_the_users_runs(measured):
    examples = [replace(run, origin="example") for run in own_runs(measured)]
    assert "not from this machine" in text.source(advise(MODEL, USAGE, examples), "device")
    mine = save(measured, together(SHORT, {"sdpa": 5}, device="My GPU"))
    assert advise(MODEL, USAGE, [mine, *examples]).card == "My GPU"


def test_a_step_adds_its_sliding_and_full_layers(measured):
    save(measured, together(replace(LONG, window=256), {"flashinfer": 9, "flash4": 5}))
    layers = (Layer(3, (8, 2), 64), Layer(7, (8, 2), 64, window=256))
    data = ask(measured, model=replace(MODEL, layers=layers))[1]
    assert [choice["step_us"] for choice in data["choices"]] == [100, 3 * 20 + 7 * 5, 95]
    loss = data["recommendations"][0]["worst_loss"]
    assert loss == pytest.approx((3 * 22 + 7 * 5) / 95 - 1)


def test_a_decode_ranking_says_what_it_leaves_out(store):
    save(store, together(SHORT, {"sdpa": 40, "attncore": 10}))
    notes = "; ".join(ask(store)[1]["notes"])
    assert "equal lengths" in notes
    assert "FlashAttention 3" in notes


@pytest.mark.parametrize("status", ["wrong", "crashed", "unsupported"])
def test_a_failure_counts_on_a_step_that_no_allowed_backend_passed(store, status):
    save(
        store,
        together(SHORT, {"sdpa": 9, "flash4": 5}),
        together(LONG, {"sdpa": 9, "flash4": status}),
    )
    pick = ask(store, allowed=["flash4"])[1]["recommendations"][0]
    assert pick["backend"] is None and "No allowed backend" in pick["summary"]


def test_a_backend_that_cannot_run_an_unmeasured_step_is_not_recommended(store):
    save(store, together(SHORT, {"fastvideo": "unsupported", "vllm-triton": 5}))
    usage = replace(USAGE, contexts=(128,), stages=("prefill", "decode"))
    serving = advise(MODEL, usage, own_runs(store), ["vllm-triton"]).picks()[0]
    assert serving.best is None and serving.left_out[0].obstacle.step.stage == "prefill"


def kernel(version, time_us=None, status="ok"):
    return {"mine.attention": {"backend_version": version, "device_us": time_us, "status": status}}


def test_only_the_newest_version_of_a_kernel_counts(store):
    rivals = {"sdpa": 40, "flash4": 10, "sglang": 20}
    save(store, together(SHORT, rivals | kernel("v1", 5)), together(LONG, rivals | kernel("v1", 5)))
    assert winners(ask(store)[1]) == ["mine.attention"] * 2
    save(store, together(SHORT, {"sdpa": 40} | kernel("v2", 50)))
    data = ask(store)[1]
    assert winners(data) == ["flash4"] * 2
    assert data["choices"][0]["layer_us_by_backend"]["mine.attention"] == 50
    assert "mine.attention" not in data["choices"][1]["layer_us_by_backend"]
    assert any(
        "Changed since" in line and "mine.attention (1 case)" in line for line in data["cautions"]
    )
    save(store, together(SHORT, {"sdpa": 40} | kernel(None, status="crashed")))
    assert ask(store)[1]["choices"][0]["failed"] == {"mine.attention": "crashed"}


def test_a_kernel_is_ranked_beside_a_wider_run_and_says_so(store):
    save(store, together(SHORT, {"sdpa": 40} | kernel("v1", 5)))
    save(store, together(SHORT, {"sdpa": 40, "flash4": 10, "sglang": 20}))
    save(store, together(SHORT, kernel("v1")))  # only checked
    data = ask(store)[1]
    assert winners(data)[0] == "mine.attention"
    assert any("another run" in line and "mine.attention" in line for line in data["cautions"])


def test_results_from_a_cpu_say_so_and_call_nothing_not_installed_for_it(store):
    absent = {"flash4": {"status": "unavailable", "reason": "it needs an NVIDIA GPU"}}
    cpu = {"device": "A CPU", "device_type": "cpu", "capability": None}
    save(store, together(SHORT, {"sdpa": 5} | absent, **cpu))
    data = ask(store)[1]
    assert "say nothing about a GPU" in " ".join(data["notes"])
    assert data["choices"][0]["not_installed"] == []
    assert "flash4 (it needs an NVIDIA GPU)" in " ".join(data["cautions"])
    save(store, together(SHORT, {"sdpa": 5, "flash4": "unavailable"}))
    assert ask(store)[1]["choices"][0]["not_installed"] == ["flash4"]


def test_an_import_is_not_called_the_users_own(measured):
    imports = [replace(run, origin="imported") for run in own_runs(measured)]
    source = text.source(advise(MODEL, USAGE, imports), "device")
    assert "an imported run, not from this machine" in source and "your" not in source


@pytest.mark.parametrize(
    ("rival_us", "summary"),
    [
        ((10.1, 10.1), "It ties with another backend on every step."),
        ((10.1, 12), "The fastest on 1 of 2 steps, and tied on the rest."),
        ((12, 12), "The fastest on every step."),
    ],
)
def test_a_tie_is_not_called_the_fastest(store, rival_us, summary):
    rivals = zip((SHORT, LONG), rival_us, strict=True)
    save(store, *(together(case, {"flash4": 10, "sglang": us}) for case, us in rivals))
    assert ask(store)[1]["recommendations"][0]["summary"].startswith(summary)


def test_a_diffusion_model_has_its_own_words(store):
    advice = advise(PRESETS["wan2.1-1.3b"], Usage(stages=("prefill",)), [])
    table = text.rows_table(advice, to_data(advice))
    assert [row["layers"] for row in table.rows] == ["30", "30, cross-attention"]
    said = f"{text.about(advice)} {table}"
    assert "denoising" in said
    assert not any(word in said for word in ("decode", "prefill", "per token", "context"))
