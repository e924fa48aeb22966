"""What is said of a family that is not on the list, and of the parts of a nested config."""

import json

import pytest

from attncore.caveat import Severity
from attncore.models.model import Layer
from tests.advice.made_up import measure, question
from tests.models.test_layer_kinds import BASE, DIFFUSION, layer, parse, read


def marks(model):
    found = (caveat for caveat in model.caveats if caveat.kind == "unchecked_family")
    return [(caveat.facts["family"], caveat.severity) for caveat in found]


@pytest.mark.parametrize(
    ("config", "family"),
    [
        (BASE | {"model_type": "novel"}, "novel"),
        (BASE | {"model_type": None}, ""),
        ({"model_type": "novel_vl", "text_config": BASE}, "novel_vl"),
        ({"model_type": "llava", "text_config": BASE | {"model_type": "novel"}}, "novel"),
        (DIFFUSION | {"_class_name": "WanModel"}, "WanModel"),
    ],
)
def test_an_unchecked_family_is_marked_once_and_not_blocked(config, family):
    model = parse(config)
    assert marks(model) == [(family, Severity.WARNING)] and not model.estimated


def test_an_unknown_diffusion_class_gets_no_advice():
    model = parse(DIFFUSION | {"_class_name": "NovelTransformer3DModel"})
    assert marks(model) == [("NovelTransformer3DModel", Severity.BLOCKING)]


def test_a_hand_written_config_gets_advice_with_the_mark_in_every_view(attncore, store, tmp_path):
    config = {key: value for key, value in BASE.items() if key != "model_type"}
    (tmp_path / "mine.json").write_text(json.dumps(config))
    measure(store, question(parse(config)))
    for name in ("advice.json", "advice.html"):
        out = tmp_path / name
        printed = attncore(
            "advise", tmp_path / "mine.json", "--engine", "vllm", "--out", out
        ).stdout
        assert "was not checked" in printed and "was not checked" in out.read_text()
    assert json.loads((tmp_path / "advice.json").read_text())["recommendations"][0]["setting"]


def test_keys_are_judged_by_name_only_where_the_code_may_be_another():
    odd = {"novel_sparse_ratio": 0.5}
    assert not read(**odd).caveats
    assert read(**odd, auto_map={"AutoModel": "mine.Model"}).estimated
    assert read(**odd, model_type="novel").estimated


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True},
        {"model_type": "qwen2", "dual_chunk_attention_config": {"chunk_size": 64}},
        {"model_type": "minimax", "attn_type_list": [0, 1] * 3, "sliding_window": 32},
        {"model_type": "jamba"},
    ],
)
def test_a_checked_family_can_still_have_what_is_not_modelled(changes):
    assert read(**changes).estimated


def test_block_diffusion_is_not_causal_and_gets_no_advice():
    model = read(model_type="diffusion_gemma_text", head_dim=64, global_head_dim=64)
    assert model.layers == (
        layer(1, causal=False, scale=1),
        layer(5, causal=False, scale=1, window=512),
    )
    assert "block_diffusion" in {caveat.kind for caveat in model.caveats} and model.estimated


def test_wans_own_config_for_images_has_a_second_cross_attention():
    model = parse(DIFFUSION | {"_class_name": "WanModel", "model_type": "i2v"})
    assert [each.cross_keys for each in model.layers] == [None, 512, 257]


OTHER = {"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64}


@pytest.mark.parametrize(
    ("config", "causal"),
    [
        ({"encoder_config": BASE, "decoder_config": OTHER}, False),
        ({"encoder": {"text_config": BASE}, "decoder": OTHER}, False),
        (OTHER | {"is_encoder_decoder": True, "encoder_config": BASE}, False),
        ({"encoder_config": OTHER, "text_config": BASE}, True),
        ({"is_encoder_decoder": True, "audio_encoder": OTHER, "decoder": BASE}, True),
    ],
)
def test_the_part_that_is_read(config, causal):
    assert parse(config).layers == (layer(6, causal=causal),)


@pytest.mark.parametrize("name", ["depth", "layers", "num_blocks", "encoder_num_hidden_layers"])
def test_other_names_for_the_depth(name):
    assert parse({name: 5, "num_heads": 4, "embed_dim": 64}).layers == (Layer(5, (4, 4), 16),)
