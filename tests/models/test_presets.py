"""What a preset's config says of its model."""

import pytest

from attncore.models.config import parse_config
from attncore.models.presets import PRESETS
from attncore.models.weights import weight_bytes


@pytest.mark.parametrize("model", [m for m in PRESETS.values() if m.config], ids=lambda m: m.name)
def test_a_presets_config_has_its_layers(model):
    assert parse_config(model.config.encode(), "config.json").layers == model.layers


@pytest.mark.parametrize(
    ("name", "gigabytes"), [("llama-3.1-8b", 16.1), ("qwen3-30b-a3b", 61), ("gpt-oss-120b", 65)]
)
def test_the_weights_are_a_little_under_the_checkpoints(name, gigabytes):
    assert 0.85 < weight_bytes(PRESETS[name]) / 1e9 / gigabytes <= 1
