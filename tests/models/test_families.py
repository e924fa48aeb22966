"""Each checked family's reading, against the calls of transformers' own model.

`make test` runs a part of the list, and `make test-engines` all of it.
"""

import json
import os

import pytest
import torch

from attncore.models.config import checked, parse_config
from attncore.models.weights import weight_bytes

pytest.importorskip("transformers")
import transformers

from tests.models.distinctive import VALUES, loaded, written
from tests.models.meta_device import tally, transformers_calls

# One for each way in which a config is read.
USUAL = """
    llama qwen2 qwen3_moe qwen3_5 mistral gemma2 gemma3 gemma4 llama4 gpt_oss deepseek_v3
    deepseek_v32 nemotron_h mimo_v2_flash step3p5 gpt2 bert modernbert openai_privacy_filter vit
    t5gemma2 moonshine_streaming whisper
"""
FAMILIES = sorted(checked.FAMILIES) if os.environ.get("ATTNCORE_ALL_FAMILIES") else USUAL.split()
# Every family's default number of KV heads divides these.
MANY_HEADS = VALUES | {"num_attention_heads": 480, "hidden_size": 23040}
OPTIONAL = (
    *("head_dim", "num_key_value_heads", "v_head_dim", "kv_lora_rank", "sliding_window"),
    *("use_sliding_window", "attention_multiplier"),
)
# Keys that make another model of a family.
VARIANTS = [
    ("llama", {"is_causal": False}),
    ("bert", {"is_decoder": True}),
    ("gemma3_text", {"use_bidirectional_attention": True}),
    ("qwen2", {"use_sliding_window": False}),
    ("gpt2", {"scale_attn_weights": False}),
    ("gpt_bigcode", {"multi_query": False}),
]


def parse(file):
    return parse_config(json.dumps(file).encode(), "config.json")


def saved(file):
    """As transformers writes it, with the defaults filled in."""
    return json.loads(loaded(file).to_json_string())


def without(key, file):
    return {k: without(key, v) if isinstance(v, dict) else v for k, v in file.items() if k != key}


@pytest.mark.parametrize(("family", "changes"), [(name, {}) for name in FAMILIES] + VARIANTS)
def test_a_family_is_read_as_its_model_runs(family, changes):
    file = written(family, **changes)
    calls, is_exact = transformers_calls(loaded(file))
    assert calls

    whole = parse(saved(file))
    assert tally(whole.layers) == tally(calls)
    assert whole.estimated != is_exact
    assert "unchecked_family" not in {caveat.kind for caveat in whole.caveats}
    if not changes:
        assert whole.causal == (family in checked.DECODERS)

    # A file that leaves things to the family's defaults is read alike, or gets no advice.
    short = parse(file)
    assert short.estimated or (is_exact and tally(short.layers) == tally(calls))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_size_that_is_left_out_is_the_familys_own(family):
    file = written(family, values=MANY_HEADS)
    for key in OPTIONAL:
        shorter = without(key, file)
        if shorter != file and not parse(shorter).estimated:
            assert parse(shorter).layers == parse(saved(shorter)).layers, key


# One for each way in which weights are counted.
@pytest.mark.parametrize(
    "family",
    [
        *("llama", "falcon", "ernie4_5_moe", "longcat_flash", "gemma3n"),
        *("qwen3_5", "minicpm3", "nemo_speechlm"),
    ],
)
def test_the_weights_are_close_to_those_of_the_librarys_model(family):
    config = transformers.AutoConfig.for_model(family)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config.get_text_config())
    counted = weight_bytes(parse(json.loads(config.to_json_string(use_diff=False))))
    assert 0.85 < counted / (2 * model.num_parameters()) < 1.1


def test_the_usual_families_are_on_the_list():
    assert set(USUAL.split()) <= checked.FAMILIES
