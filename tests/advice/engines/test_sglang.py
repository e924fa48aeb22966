"""SGLang's settings, and the backends that time them."""

import pytest

from tests.advice.made_up import XQA, advise, caveats, config, question, recommend, routes, settings

FLASH_4 = "vllm-flash:version=4"


def test_sglang_keeps_its_pages_of_one_token_unless_a_setting_names_others():
    asked, on_pages = question(engine="sglang"), "vllm-flash:server=sglang"
    assert settings(asked)["fa3"].flags == "--attention-backend fa3"
    assert routes(asked, "fa3") == ({f"{on_pages},token_pages=true"}, set())
    assert routes(asked, "fa3, with pages of 64") == ({on_pages}, set())
    assert routes(asked, "fa3 for prefill, trtllm_mha for decode") == ({XQA}, {on_pages})
    named = question(engine="sglang", page_size=16)
    assert routes(named, "fa3") == ({on_pages}, set())
    assert routes(named, "flashinfer")[0] == {"flashinfer:token_pages=true"}


def test_sglangs_mla_prefill_reads_the_latent_cache_and_vllms_expands_it():
    for engine, sizes in (("sglang", {576}), ("vllm", {192, 576})):
        assert {case.head_dim for case in question("deepseek-v3", engine).needs} == sizes


def test_only_sglangs_advice_says_that_the_engine_was_never_started(store):
    for engine, is_said in (("sglang", True), ("vllm", False)):
        assert ("never_started" in caveats(advise(store, question(engine=engine)))) == is_said


def test_gemma_3_leaves_sglangs_default_for_the_best_setting_that_keeps_its_cache(store):
    def time_of(case, name):
        return 50 if "server=sglang" in name else "version=4" in name and 60

    found = recommend(store, question("gemma-3-27b", "sglang"), time_of)
    assert (found.best.name, found.gain) == ("fa4", pytest.approx(50 / 60))
    assert not any("fa3" in each.name for each in found.ranked)
    assert not settings(question("gemma-2-9b", "sglang"))["fa3"].harm


def test_sglang_changes_only_the_stage_that_gains(store):
    times = {XQA: 50, FLASH_4: 99.9}
    advice = advise(store, question(engine="sglang"), lambda case, name: times.get(name))
    assert advice.recommendations[0].setting == (
        "--prefill-attention-backend fa3 --decode-attention-backend trtllm_mha --page-size 64"
    )
    assert "stand_in" in caveats(advice)


def test_sglang_cannot_replace_a_checkpoints_fp8_cache_with_fp16():
    asked = question(config(kv_cache_dtype="fp8"), "sglang", kv_dtype="auto", dtype="fp16")
    assert all(each.refusal for each in settings(asked).values())
