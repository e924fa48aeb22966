"""A server's batch fits its cache, and its requests fit the model's context."""

import json

import pytest

from attncore.advice.advice import answer
from attncore.backends.cards import visible_cards
from attncore.caveat import Severity
from attncore.models.config import parse_config
from attncore.models.presets import PRESETS
from attncore.models.weights import weight_bytes
from attncore.store.runs import Store
from attncore.store.trials import list_verifications
from attncore.traffic.cache import Cache
from attncore.traffic.logs import parse_traffic
from attncore.traffic.mixes import MIXES
from attncore.traffic.usage import Deployment, Usage
from tests.advice.made_up import caveats, question

GIB = 2**30


def batches(asked):
    return sorted({len(batch.decodes) for batch in asked.plan.schedule.batches} - {0})


def warnings(asked):
    return {each.kind: each.facts for each in asked.caveats if each.severity > Severity.DETAIL}


def log(*rows):
    return parse_traffic("\n".join(["prompt,output,cached", *rows]).encode(), "log.csv")


def test_the_cache_is_a_little_smaller_than_the_real_engines(tmp_path):
    trials = [t for each in list_verifications(Store(tmp_path))[0] for t in each.trials]
    on_16_bits = [trial for trial in trials if not trial.kv_dtype]
    assert on_16_bits
    for trial in on_16_bits:
        model = PRESETS[trial.model]
        cache = Cache(Deployment(model, Usage(trial.tensor_parallel)))
        assert cache.holds([int(0.85 * trial.cache_tokens)]), trial.model
        if not any(layer.window for layer in model.layers):  # vLLM's count keeps room for those
            assert not cache.holds([trial.cache_tokens]), trial.model


@pytest.mark.parametrize(
    ("model", "tp", "token_bytes"),
    [
        ("llama-3.1-8b", 1, 32 * 8 * 128 * 2 * 2),
        ("llama-3.3-70b", 4, 80 * 2 * 128 * 2 * 2),
        ("qwen3-235b-a22b", 8, 94 * 1 * 128 * 2 * 2),  # each KV head is on two GPUs
        ("deepseek-v3", 8, 61 * 576 * 2),  # every GPU has the whole latent cache
    ],
)
def test_a_token_takes_its_keys_and_values_on_one_gpu(model, tp, token_bytes):
    cache = Cache(Deployment(PRESETS[model], Usage(tp)))
    tokens = int(cache.size_bytes / token_bytes)
    assert cache.holds([tokens]) and not cache.holds([tokens + 1])


def test_a_windowed_layer_keeps_only_its_window():
    cache = Cache(Deployment(PRESETS["mistral-7b-v0.1"], Usage()))
    requests = int(cache.size_bytes / (4096 * 32 * 8 * 128 * 2 * 2))
    assert cache.holds([30_000] * requests) and not cache.holds([30_000] * (requests + 1))


@pytest.mark.parametrize("kv_dtype", [None, "fp8"])
@pytest.mark.parametrize(("gib", "sizes"), [(140, [4, 32]), (79, [2, 16]), (24, [1, 2])])
def test_the_batch_fits_the_card_whatever_the_caches_dtype(kv_dtype, gib, sizes):
    asked = question(traffic=MIXES["long-context"], kv_dtype=kv_dtype)
    there = asked.on_card("a card", gib * GIB)
    assert batches(there) == sizes and not warnings(there)
    assert batches(there.on_card("an import's card", None)) == batches(asked) == [4, 32]


def test_a_batch_that_was_asked_for_is_kept_with_a_warning():
    asked = question(traffic=MIXES["long-context"], decode_batches=(64,))
    assert batches(asked) == [64] and warnings(asked) == {"batch_does_not_fit": {"size": 64}}


def test_weights_that_do_not_fit_are_named():
    asked = question("llama-3.3-70b", tensor_parallel=1).on_card("a card", 79 * GIB)
    assert list(warnings(asked)) == ["weights_do_not_fit"] and batches(asked) == [8, 64]


def test_requests_beyond_the_context_are_left_out_and_counted(store):
    traffic = log("8000,192,7000", "8000,193,0", "100000,5,0", "1000,10,0")
    asked = question("llama-3-8b", traffic=traffic)
    served = asked.plan.schedule.served
    assert (served.requests, served.cached) == (((8000, 192, 1), (1000, 10, 1)), (7000, 0))
    assert asked.plan.schedule.traffic.request_count == 4
    found = caveats(answer(asked, store))
    assert found["requests_too_long"] == {
        "too_long": 2,
        "requests": 4,
        "tokens": 8192,
        "prompt": 4500,
    }
    assert "beyond_the_context" not in found


def test_a_log_of_which_nothing_fits_is_kept_whole(store):
    found = caveats(answer(question("llama-3-8b", traffic=log("9000,5,0")), store))
    assert "no_request_fits" in found and "requests_too_long" not in found


def test_a_batch_stays_within_the_range_of_a_grid():
    asked = question("gpt-oss-20b", traffic=MIXES["agent"])
    largest = max((batch.decodes for batch in asked.plan.schedule.batches), key=len)
    assert len(largest) == 16 and Cache(asked.deployment).holds(2 * largest)


@pytest.mark.gpu
def test_a_cards_memory_is_that_which_results_record():
    """Or else `--measure` could time other steps than its answer looks for."""
    import torch

    recorded = torch.cuda.get_device_properties(0).total_memory
    assert visible_cards()[0].memory_bytes == pytest.approx(recorded, abs=2**22)


@pytest.mark.parametrize(
    ("changes", "weights"),
    [
        ({}, 2 * (4 * 3 * 100 + 4 * 2 * 4 * 16)),
        ({"hidden_size": "32", "intermediate_size": 100.0}, 2 * (4 * 3 * 100 + 4 * 2 * 4 * 16)),
        ({"layer_types": 3 * ["linear_attention"] + ["full_attention"]}, 2 * (1200 + 2 * 4 * 16)),
        ({"hybrid_override_pattern": "M-*-"}, 2 * (2 * 2 * 100 + 2 * 4 * 16)),
        ({"num_experts": 8, "expert_layer_period": 2}, 2 * (2 * 8 * 3 * 100 + 4 * 2 * 4 * 16)),
        ({"quantization_config": {"quant_method": "awq"}}, (1200 + 4 * 2 * 4 * 16) / 2),
    ],
)
@pytest.mark.parametrize("section", ["text_config", "llm_config"])
def test_weights_are_counted_from_the_config_of_the_text(changes, weights, section):
    sizes = {"hidden_size": 32, "intermediate_size": 100, "num_hidden_layers": 4}
    config = {section: sizes | {"num_attention_heads": 2} | changes}
    assert weight_bytes(parse_config(json.dumps(config).encode(), "config.json")) == 32 * weights
