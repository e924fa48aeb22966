"""What advice makes of its trials, on a pretended vLLM and a pretended card."""

import json
import time
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest

import attncore
from attncore.report.advice_html import advice_html
from attncore.report.advice_json import advice_json
from attncore.report.board import board_table
from attncore.report.text.advice_tables import trade_offs
from attncore.store.trials import save
from attncore.traffic.logs import parse_traffic
from attncore.traffic.mixes import MIXES
from attncore.trials.verify import candidates
from tests.advice.made_up import measure, question
from tests.trials.host import CARD
from tests.trials.verifying import own_trials, try_the_default, verify


def test_a_verified_result_outranks_a_prediction(store, pretend):
    assert (
        attncore.advise("llama-3.1-8b", engine="vllm", results=store.root)
        .recommendations[0]
        .best.name
        == "ATTNCORE"
    )
    pretend(ATTNCORE={"step_ms": 9.9}, TRITON_ATTN={"step_ms": 8})
    advice = verify(store)
    [serving] = advice.recommendations
    assert (serving.verified, serving.best.name) == (True, "TRITON_ATTN")
    trial = serving.default.verified
    assert (trial.batch, trial.decode_batches) == (128, [16, 128])
    assert trial.tokens_per_s == pytest.approx(128 / 0.01, rel=0.01)
    assert (trial.ttft_ms, trial.tpot_ms, trial.attention_share) == pytest.approx((10, 10, 0.4))
    assert trial.kernels == ["flash::FlashAttnFwdSm90"]
    assert [cache.best.verified.cache_tokens for cache in advice.caches] == [10**6, 2 * 10**6]
    exported = json.loads(advice_json(advice))["recommendations"][0]["settings"][0]["verified"]
    assert exported["tokens_per_s"] == serving.best.verified.tokens_per_s
    assert f"{exported['tokens_per_s']:,.0f}" in advice_html(advice)

    pretend(FLASH_ATTN={"raise": "it must not start again"})
    assert verify(store).recommendations[0].best.name == "TRITON_ATTN"
    assert len(own_trials(store)) == 4


@pytest.mark.parametrize(("version", "is_other"), [("0.36.0+cu129", False), ("0.37.0", True)])
def test_a_build_of_the_checked_version_is_no_other_version(
    store, pretend, monkeypatch, version, is_other
):
    pretend()
    monkeypatch.setattr("attncore.trials.host.vllm_version", lambda python: version)
    assert ("other_version" in {caveat.kind for caveat in verify(store).caveats}) == is_other


def test_trials_with_cuda_graphs_verify_no_eager_advice(store):
    asked = partial(attncore.advise, "llama-3.1-8b", engine="vllm", results=store.root)
    assert [asked(eager=eager).recommendations[0].verified for eager in (False, True)] == [
        True,
        False,
    ]


def test_a_trial_of_other_kernels_is_said_to_be_so(store, pretend, monkeypatch):
    pretend(ATTNCORE={"step_ms": 8})
    advice = verify(store)
    assert "other_kernels" not in {caveat.kind for caveat in advice.caveats}
    assert "another version" not in board_table(advice.recommendations)
    monkeypatch.setattr("attncore.store.trials.code_id", lambda setting: "changed")
    advice = attncore.advise("llama-3.1-8b", engine="vllm", results=store.root)
    assert "other_kernels" in {caveat.kind for caveat in advice.caveats}
    assert "another version" in board_table(advice.recommendations)


@pytest.mark.parametrize(("busy", "said"), [(0.95, []), (0.75, [pytest.approx(0.25)])])
def test_an_engine_that_waited_for_the_host_is_said_to_have(store, pretend, busy, said):
    pretend(ATTNCORE={"busy_share": busy})
    advice = verify(store)
    found = [each.facts["share"] for each in advice.caveats if each.kind == "waited_for_the_host"]
    assert found == said
    for text in (board_table(advice.recommendations), advice_json(advice)):
        assert ("CPU held back ATTNCORE" in text) == bool(said)
        assert "held back FLASH_ATTN" not in text


@pytest.mark.parametrize(
    ("busy", "said"), [(0.95, set()), (0.75, {"waited_for_the_host"}), (None, {"host_not_watched"})]
)
def test_a_wait_in_the_steps_that_read_prompts_is_seen(store, pretend, monkeypatch, busy, said):
    pretend()
    times = [time.monotonic() + n / 200 for n in range(60_000)] if busy else []
    readings = nullcontext([(taken_at, busy) for taken_at in times])
    monkeypatch.setattr("attncore.trials.verify.readings_of", lambda card: readings)
    monkeypatch.setattr("attncore.trials.utilization._WINDOW_S", 0)
    assert {each.kind for each in verify(store).caveats if "host" in each.kind} == said
    assert {trial.busy_share for trial in own_trials(store)} == {busy}


@pytest.mark.parametrize("busy", [0.95, 0.75])
def test_a_wait_on_the_other_cache_is_said_too(store, pretend, busy):
    pretend(FLASH_ATTN={"busy_share": busy})
    advice = verify(store)
    [caches] = trade_offs(advice)
    for text in (caches.key, advice_json(advice)):
        assert ("FP8 cache, chat: the host's CPU held it back" in text) == (busy < 0.9)
    assert "separate verifications" not in caches.key


def test_the_other_caches_trial_is_shown_where_another_setting_is_advised_there(store, pretend):
    measure(store, question(kv_dtype="fp8"), lambda case, name: {"attncore": 50}.get(name))
    pretend(ATTNCORE={"step_ms": 8})
    advice = verify(store)
    [caches] = trade_offs(advice)
    shown = [(*row[:2], row[caches.headings.index("tokens that fit")]) for row in caches.cells]
    assert shown == [
        ("bf16", "ATTNCORE", "1,000,000"),
        ("bf16", "FLASH_ATTN (default)", "1,000,000"),
        ("FP8", "ATTNCORE", "–"),
        ("FP8", "FLASH_ATTN (default)", "2,000,000"),
    ]
    _, fp8 = json.loads(advice_json(advice))["caches"]
    assert not fp8["verified"] and fp8["default"]["verified"]["cache_tokens"] == 2 * 10**6


def test_settings_that_were_served_apart_are_said_to_be_so(store, pretend):
    pretend()
    try_the_default(store)
    advice = verify(store)
    assert "served_apart" in {each.kind for each in advice.caveats}
    assert "separate verifications" in trade_offs(advice)[0].key


def test_earlier_verifications_are_given_too_and_say_if_their_kernels_differ(store, pretend):
    pretend(ATTNCORE={"step_ms": 8})
    assert "served_apart" not in {each.kind for each in verify(store).caveats}
    newest = own_trials(store)
    for name, code_id, factor in (("same", None, 0.8), ("other", "changed", 0.5)):
        earlier = {"verification_id": name, "measured_at": datetime(2020, 1, 1, tzinfo=UTC)}
        default, ours = (replace(each, **earlier) for each in newest[:2])
        samples = [factor * each for each in default.tokens_per_s_samples]
        ours = replace(ours, tokens_per_s_samples=samples, code_id=code_id or ours.code_id)
        save(store, [default, ours])
    advice = attncore.advise("llama-3.1-8b", engine="vllm", results=store.root)
    leads, other = "from 50% fewer to 20% fewer", "(partly with another version of attncore)"
    board = board_table(advice.recommendations)
    assert "25% more tokens/s" in board and f"earlier, {leads} {other}" in board
    for text in (advice_html(advice), advice_json(advice)):
        assert f"earlier, it served {leads} than FLASH_ATTN (default) {other}." in text
    assert "other_kernels" not in {each.kind for each in advice.caveats}


def test_a_wait_in_an_earlier_verification_is_not_said_of_the_newest(store, pretend):
    pretend(ATTNCORE={"step_ms": 8})
    verify(store)
    earlier = {"verification_id": "slow", "measured_at": datetime(2020, 1, 1, tzinfo=UTC)}
    save(store, [replace(each, **earlier, busy_share=0.7) for each in own_trials(store)[:2]])
    advice = attncore.advise("llama-3.1-8b", engine="vllm", results=store.root)
    assert "waited_for_the_host" not in {each.kind for each in advice.caveats}
    for text in (board_table(advice.recommendations), advice_json(advice)):
        assert "(on a host whose CPU held the engine back)" in text
        assert "CPU held back" not in text


def test_traffic_that_has_no_times_takes_the_candidates_of_chat(store, pretend):
    logged = question(traffic=parse_traffic(b"prompt,output\n900,40\n", "log.csv"))
    names = [setting.name for setting in candidates(logged, store, CARD)]
    assert names == ["FLASH_ATTN", "ATTNCORE", "TRITON_ATTN"]


def test_a_verified_tie_keeps_the_default_and_needs_no_prediction(store, pretend):
    pretend(ATTNCORE={"step_ms": 9.9})
    advice = verify(store, "qwen3-0.6b", backends=["attncore", "vllm-flash"], decode_batches=8)
    [serving] = advice.recommendations
    assert serving.verified and serving.keeps_default and "ATTNCORE" in serving.tied_with
    assert json.loads(advice_json(advice))["recommendations"][0]["gain"] is None
    assert "ATTNCORE" in advice_html(advice)


@pytest.mark.parametrize(("step_ms", "is_said"), [(9.9, True), (10.1, False)])
def test_the_board_gives_a_rivals_lead_that_is_a_tie(store, pretend, step_ms, is_said):
    pretend(ATTNCORE={"step_ms": step_ms}, TRITON_ATTN={"step_ms": 12})
    board = board_table(verify(store).recommendations)
    assert "Keep the default" in board and ("too close to call" in board) == is_said
    assert ("ATTNCORE served 1.0% more" in board) == is_said


def board_with_another_verification(store, pretend, year, shares):
    """A narrow lead is verified now. In that year, ATTNCORE's repeats are shares of the default."""
    pretend(ATTNCORE={"step_ms": 9.9}, TRITON_ATTN={"step_ms": 12})
    verify(store)
    other = {"verification_id": "other", "measured_at": datetime(year, 1, 1, tzinfo=UTC)}
    default, ours = (replace(each, **other) for each in own_trials(store)[:2])
    samples = [share * default.tokens_per_s for share in shares]
    save(store, [default, replace(ours, tokens_per_s_samples=samples)])
    advice = attncore.advise("llama-3.1-8b", engine="vllm", results=store.root)
    return board_table(advice.recommendations)


def test_the_board_does_not_call_a_wide_gap_close(store, pretend):
    board = board_with_another_verification(store, pretend, year=2100, shares=(0.9, 1.2, 1.3))
    assert "ATTNCORE served 20% more, but that is within the spread of the repeats" in board


def test_the_board_gives_a_tied_rivals_earlier_loss_beside_its_lead(store, pretend):
    board = board_with_another_verification(store, pretend, year=2020, shares=(0.8, 0.8, 0.8))
    assert "too close to call; when verified earlier, 20% fewer<" in board


@pytest.mark.parametrize(("step_ms", "best"), [(9.75, "ATTNCORE"), (9.85, "TRITON_ATTN")])
def test_a_tie_is_won_against_a_wrong_kernel_only_with_a_gain(store, pretend, step_ms, best):
    longer = question(traffic=MIXES["long-context"])
    measure(store, longer, lambda case, name: name == "vllm-triton" and "wrong")
    pretend(ATTNCORE={"step_ms": step_ms}, TRITON_ATTN={"step_ms": 9.7})
    advice = verify(store)
    assert advice.recommendations[0].best.name == best
    assert "vllm-triton, which was wrong on other lengths" in advice_json(advice)
