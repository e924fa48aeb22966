"""transformers' settings, and the steps that time them."""

import pytest

from tests.advice.made_up import advise, question, settings


def test_transformers_loads_gemma_3_with_the_flash_setting_as_it_is_printed():
    transformers = pytest.importorskip("transformers")
    flags = settings(question("gemma-3-4b", "transformers"))["flash_attention_2"].flags
    loaded = transformers.Gemma3Config(**eval(f"dict({flags})"))
    assert loaded.text_config._attn_implementation == "flash_attention_2"
    assert "flash" not in str(loaded._attn_implementation)
    plain = settings(question("gemma-3-1b", "transformers"))["flash_attention_2"]
    assert plain.flags == 'attn_implementation="flash_attention_2"'


def test_a_model_keeps_its_limits_on_contexts_that_its_chunks_hold():
    found = settings(question("llama-4-scout", "transformers"))
    assert all(each.refusal for name, each in found.items() if "flash" in name)


def test_generation_reads_a_contiguous_cache_that_holds_only_the_window():
    sizes = {"contexts": (4096,), "batches": (1,), "stages": ("decode",)}
    [scenario] = question("gemma-3-12b", "transformers", **sizes).plan.scenarios
    layers = {(c.workload, c.kv_len, c.window): n for c, n in scenario.steps[0].layers.items()}
    assert layers == {("dense", 4096, None): 8, ("dense", 1024, None): 40}


@pytest.mark.parametrize(
    ("stages", "is_said"), [((), True), (("prefill", "decode"), True), (("prefill",), False)]
)
def test_one_setting_for_inference_is_said_where_both_stages_are_advised(store, stages, is_said):
    advice = advise(store, question(engine="transformers", stages=stages))
    assert ("one_setting_for_inference" in {each.kind for each in advice.caveats}) == is_said
