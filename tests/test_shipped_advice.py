"""The advice that the shipped examples give."""

import re

import pytest

from attncore import advise
from attncore.advice.survey import for_presets
from attncore.backends.cards import Card
from attncore.report.board import board_table
from attncore.store.trials import list_verifications, save

H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
WITH_GRIDS = (
    *("llama-3.1-8b", "llama-3.3-70b", "qwen3-235b-a22b", "qwen3.5-27b", "deepseek-v3", "kimi-k2"),
    *("gpt-oss-120b", "gemma-3-27b", "gemma-4-26b"),
)


@pytest.mark.parametrize("model", WITH_GRIDS)
def test_agents_get_an_estimate_on_either_cache_with_no_gpu(attncore, model):
    printed = attncore("advise", model, "--engine", "vllm", "--traffic", "agent").stdout
    assert "Serving in vLLM (estimated)" in printed and "--attention-backend" in printed
    assert set(re.findall(r"^(bf16|FP8) .* est\. ", printed, re.MULTILINE)) == {"bf16", "FP8"}


@pytest.mark.parametrize(
    ("here", "question", "card"),
    [
        (None, "llama-3.3-70b --engine vllm --traffic agent", H200),
        ("NVIDIA A10", "llama-3.3-70b --engine vllm --traffic agent", H200),
        (H100, "llama-3.3-70b --engine vllm --traffic agent", H100),
        (H100, "llama-3.1-8b --engine vllm", H100),  # though it was verified on the other
        (H100, "llama-3.1-8b --engine sglang", H200),  # no grid has SGLang's default
        (H100, "gpt-oss-120b --engine vllm", H200),
    ],
)
def test_the_examples_answer_for_this_machines_card_or_else_always_for_the_same(
    attncore, monkeypatch, here, question, card
):
    cards = [Card(here, "GPU-made-up", "9.0", 80 * 2**30, "580")] if here else []
    monkeypatch.setattr("attncore.advice.stored.visible_cards", lambda: cards)
    printed = attncore("advise", *question.split()).stdout
    assert f"on {card} (a shipped example" in printed and "--attention-backend" in printed


def test_a_setting_is_estimated_from_a_grid_run_for_each_of_its_layers(attncore):
    """Gemma 4's heads of 512 were timed on FlashInfer apart from its other layers."""
    printed = attncore("advise", "gemma-4-26b", "--engine", "vllm", "--traffic", "agent").stdout
    assert "The next best, FLASHINFER" in printed and "(estimated): Keep the default" in printed


def test_a_step_that_the_grid_covers_is_not_called_outside_it(attncore):
    """FlashInfer's FP8 prefill failed the grid's longer steps, so only its own range ends early."""
    question = "qwen3.5-27b --engine vllm --kv-dtype fp8 --traffic long-context"
    printed = attncore("advise", *question.split()).stdout
    assert "(estimated): Use ATTNCORE" in printed
    assert "the grid covers for flashinfer:backend=fa3, which is wrong on a longer step" in printed


def test_a_gain_within_the_error_is_left_open_with_the_command_that_settles_it(attncore):
    question = "llama-3.3-70b --engine vllm --decode-batch 64 --card H200"
    printed = attncore("advise", *question.split()).stdout
    assert "Keep the default, FLASH_ATTN, until ATTNCORE is measured" in printed
    assert "ATTNCORE may be faster: it takes 11% less" in printed and "--measure" in printed


def test_the_board_gives_each_cards_batch_and_the_error_that_decided(store):
    found = for_presets("vllm", "long-context", store)
    rows = {r.card: board_table([r]) for r in found if r.question.model.name == "llama-3.3-70b"}
    assert "at up to 32 requests" in rows[H200] and "at up to 16 requests" in rows[H100]
    pattern = r"([\d.]+)% less attention time.*error of ([\d.]+)%, or ([\d.]+)% without"
    gain, whole_error, deciding_error = map(float, re.search(pattern, rows[H100]).groups())
    assert deciding_error < gain < whole_error


@pytest.fixture
def gpt_oss_in_a_tie(store):
    """Its first three verifications become the user's own, which replace the shipped ones."""
    shipped = list_verifications(store)[0]
    of_gpt_oss = [each for each in shipped if each.trials[0].model == "gpt-oss-20b"]
    for verification in sorted(of_gpt_oss, key=lambda each: each.id)[:3]:
        save(store, verification.trials)


def test_a_kept_default_owns_up_to_the_verification_that_it_lost(attncore, gpt_oss_in_a_tie):
    printed = attncore("advise", "gpt-oss-20b", "--engine", "vllm").stdout
    assert "from 3.1% fewer to 2.0% more than ATTNCORE (partly with another version" in printed


def test_the_caches_are_compared_on_the_default_too(store):
    advice = advise("llama-3.3-70b", engine="vllm", card="H200", results=store.root)
    names = [[each.name for each in cache.results] for cache in advice.caches]
    assert names == [["ATTNCORE", "FLASH_ATTN"], ["ATTNCORE", "FLASH_ATTN"]]


def test_a_tie_of_estimates_goes_to_the_surer_one(attncore, tmp_path):
    log = tmp_path / "short.csv"
    log.write_text("prompt,output\n128,128\n")
    printed = attncore("advise", "llama-3.1-8b", "--engine", "vllm", "--traffic", str(log)).stdout
    assert "(estimated): Use ATTNCORE" in printed and "told from TRITON_ATTN" in printed


def test_the_verified_tie_on_fp8_chat_keeps_the_default_and_gives_the_gap(attncore):
    printed = attncore("advise", "llama-3.1-8b", "--engine", "vllm", "--kv-dtype", "fp8").stdout
    assert "(verified): Keep the default" in printed
    assert "9.5% fewer than with ATTNCORE, which is within the spread of the repeats" in printed


def test_advice_on_fp8_chat_owns_up_to_the_shipped_loss(attncore):
    printed = attncore("advise", "llama-3.1-8b", "--engine", "vllm", "--kv-dtype", "fp8").stdout
    _, earlier = printed.split("When verified earlier, it served")
    assert "to 1.7% more than ATTNCORE (with another version of attncore" in earlier
    assert "CPU held back ATTNCORE, FLASHINFER and FLASH_ATTN, and the GPU" in printed
    assert "separate verifications" in printed


def test_the_other_caches_setting_keeps_its_warning(attncore):
    printed = attncore("advise", "llama-3.1-8b", "--engine", "vllm", "--eager").stdout
    assert "FLASHINFER runs flashinfer:backend=fa3, which was wrong on other lengths." in printed


def test_a_lone_estimate_is_not_advised_in_pytorch(attncore):
    printed = attncore("advise", "gemma-4-26b").stdout
    assert "Serving with CUDA graphs in PyTorch: No recommendation" in printed
    assert "Only vllm-triton has a time, and its rivals were not measured." in printed


def on_fp8(attncore, model, *options):
    printed = attncore("advise", model, "--engine", "vllm", "--kv-dtype", "fp8", *options).stdout
    return " ".join(printed.split())


def test_contexts_that_fit_in_a_layers_window_are_estimated_from_its_grid(attncore):
    assert "(estimated): Keep the default" in on_fp8(attncore, "gemma-4-26b", "--context", "512")


@pytest.mark.parametrize("cached", [20000, 19996])
def test_a_log_of_cached_prompts_is_estimated(attncore, tmp_path, cached):
    log = tmp_path / "cached.csv"
    log.write_text(f"prompt,output,cached\n20000,400,{cached}\n")
    printed = on_fp8(attncore, "gpt-oss-120b", "--traffic", str(log))
    assert "(estimated)" in printed and "fewer than 9 tokens is timed as one of 9" in printed


def test_planning_is_not_blamed_for_a_gain_that_is_only_within_the_error(attncore):
    printed = on_fp8(attncore, "gemma-3-27b", "--context", "512")
    assert "until FLASHINFER is measured" in printed and "13% less with planning" in printed
    assert "cancels" not in printed and "fa3, which was wrong on other lengths" in printed


def test_the_board_gives_the_same_open_gain_as_the_advice(store):
    advice = advise("gemma-3-27b", engine="vllm", kv_dtype="fp8", contexts=512, results=store.root)
    assert "13% less attention time with planning" in board_table(advice.recommendations)


def test_each_cache_shows_the_setting_that_is_advised_on_the_other(store, gpt_oss_in_a_tie):
    advice = advise("gpt-oss-20b", engine="vllm", results=store.root)
    names = [[each.name for each in cache.results] for cache in advice.caches]
    assert names == [["FLASH_ATTN", "ATTNCORE"], ["ATTNCORE", "FLASH_ATTN"]]


def test_one_who_asks_about_an_fp8_cache_is_told_if_it_is_slower(attncore):
    warning = "Note: Attention takes 64% longer on an FP8 cache"
    assert warning in on_fp8(attncore, "gemma-4-26b", "--traffic", "agent")
    assert "longer on an FP8 cache" not in on_fp8(attncore, "gemma-3-27b", "--traffic", "agent")


def test_estimates_are_not_called_measured_for_a_row_that_they_do_not_use(attncore, tmp_path):
    log = tmp_path / "long.csv"
    log.write_text("prompt,output\n120000,400\n100000,300\n")
    assert "These steps were not measured" in on_fp8(attncore, "gemma-3-27b", "--traffic", str(log))


def test_settings_that_run_the_same_kernels_are_said_to(attncore):
    printed = on_fp8(attncore, "gpt-oss-120b", "--stage", "prefill")
    assert "ATTNCORE is timed on the same kernels" in printed


def test_nothing_slower_than_the_default_ties_with_what_replaces_it(attncore):
    question = "llama-3.3-70b --engine vllm --traffic long-context --card H100"
    printed = attncore("advise", *question.split()).stdout
    assert "It cannot be told from FLASHINFER, without TensorRT-LLM. " in printed


def test_the_board_says_how_little_of_the_traffic_fits_a_models_context(store):
    found = for_presets("vllm", "agent", store)
    rows = {each.question.model.name: board_table([each]) for each in found}
    assert "agent traffic, only the 15 of 256 requests that fit its context" in rows["qwen3-8b"]
    assert "agent traffic, if its context is extended" in rows["llama-3-8b"]


def test_the_board_gives_a_kept_default_its_own_error(store):
    found = for_presets("vllm", "chat", store)
    [gemma] = [each for each in found if each.question.model.name == "gemma-4-26b"]
    assert gemma.keeps_default and gemma.best.error < gemma.error
    assert f"a mean error of {gemma.best.error:.1%}" in board_table([gemma])


def test_an_error_that_attncore_has_from_the_default_is_said_to_be_so(attncore):
    assert "The error of ATTNCORE includes FLASH_ATTN's" in on_fp8(attncore, "qwen3-8b")
