import json
from dataclasses import replace

import pytest

from attncore.errors import InputError
from attncore.models.config import parse_config
from attncore.models.presets import PRESETS, load_model

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "max_position_embeddings": 8192,
}


def read(config=LLAMA, without=(), **changes):
    kept = {key: value for key, value in (config | changes).items() if key not in without}
    return parse_config(json.dumps(kept).encode(), "config.json", "llama-3-8b")


def shape(model):
    last = model.layers[-1]
    windowed = last.count if last.window else 0
    return (
        sum(layer.count for layer in model.layers),
        last.heads,
        last.head_dim,
        last.window,
        windowed,
    )


def test_a_config_gives_its_preset():
    assert read() == replace(PRESETS["llama-3-8b"], usual_tensor_parallel=None, family="llama")


def test_head_size_and_kv_heads():
    assert read(head_dim=256).layers[0].head_dim == 256
    assert read(head_dim=None).layers[0].head_dim == 128
    assert read(without=["num_key_value_heads"]).layers[0].heads == (32, 32)
    assert read(num_key_value_heads=None).layers[0].heads == (32, 32)
    assert read(multi_query=True).layers[0].heads == (32, 1)
    assert read(multi_query=True, new_decoder_architecture=True).layers[0].heads == (32, 8)
    assert read(without=["num_key_value_heads"], attn_config={"kv_n_heads": 4}).layers[0].heads == (
        32,
        4,
    )


def test_other_families_names():
    gpt2 = read({"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "n_ctx": 1024})
    assert (shape(gpt2), gpt2.max_context) == ((12, (12, 12), 64, None, 0), 1024)
    assert gpt2.causal
    distilled = read({"model_type": "distilbert", "dim": 768, "n_heads": 12, "n_layers": 6})
    assert (distilled.kind, distilled.layers[0].head_dim) == ("encoder", 64)
    video = read(
        {
            "_class_name": "HunyuanVideoTransformer3DModel",
            "num_attention_heads": 24,
            "attention_head_dim": 128,
            "num_layers": 20,
            "num_single_layers": 40,
        }
    )
    assert (video.kind, shape(video)) == ("video", shape(PRESETS["hunyuanvideo"]))


def test_a_nested_config_that_leaves_its_sizes_to_the_defaults():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34}
    vision = {"hidden_size": 1152, "num_attention_heads": 16, "num_hidden_layers": 27}
    model = read({"text_config": text | {"sliding_window": 1024}, "vision_config": vision})
    assert shape(model) == shape(PRESETS["gemma-3-4b"]) == (34, (8, 4), 256, 1024, 29)
    tower, assumed = (caveat.facts for caveat in model.caveats)
    assert "head_dim = 256" in assumed["keys"] and tower == {"part": "vision tower"}


@pytest.mark.parametrize(
    ("changes", "layers"),
    [
        ({"sliding_window": None}, 0),
        ({}, 32),
        ({"use_sliding_window": False}, 0),
        ({"use_sliding_window": "False"}, 0),
        ({"use_sliding_window": True, "max_window_layers": 28}, 4),
        ({"model_type": "gemma2"}, 16),
        ({"sliding_window_pattern": 6}, 27),
        ({"sliding_window_pattern": "LLLG"}, 24),
        ({"layer_types": ["sliding_attention"] * 3 + ["full_attention"] * 29}, 3),
    ],
)
def test_sliding_layers(changes, layers):
    model = read(LLAMA | {"sliding_window": 1024} | changes)
    assert shape(model)[3:] == (1024 if layers else None, layers)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_as_people_save_it(encoding):
    typed = {key.upper(): str(value) for key, value in LLAMA.items()}
    typed |= {"HIDDEN_SIZE": "4,096", "MAX_POSITION_EMBEDDINGS": "8k", "Auteur": "é"}
    text = json.dumps(typed, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert parse_config(text.encode(encoding), "config.json", "llama-3-8b") == read()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"// mine\n{}", "not valid JSON: .*line 1 column 1"),
        (b'{\n"n_head": 12,\n]', "not valid JSON: .*line [23] column"),
        (b"[1]", "one JSON object"),
        (b'{"vocab_size": 5}', "there is no num_hidden_layers"),
        (b'{"n_layer": 5}', "there is no num_attention_heads"),
        (b'{"n_head": 12, "N_HEAD": 8}', "N_HEAD: given twice"),
        (b'{"n_layer": NaN}', "nan is not a whole number"),
        (b"[" * 200_000, "nested too deeply"),
        (b" " * 6_000_000, "limit of 5 MB"),
        (json.dumps(LLAMA | {"num_key_value_heads": 5}).encode(), "do not divide among 5"),
        (json.dumps(LLAMA | {"num_key_value_heads": [8, 4]}).encode(), "each of the 32 layers"),
        (json.dumps(LLAMA | {"hidden_size": [8, 4]}).encode(), "one value is needed"),
        (json.dumps(LLAMA | {"hybrid_override_pattern": "M*"}).encode(), "each of the 32 layers"),
        (json.dumps(LLAMA | {"attn_layer_indices": [32]}).encode(), "indices: .*outside the range"),
        (json.dumps(LLAMA | {"kv_lora_rank": 512}).encode(), "MLA also needs qk_nope_head_dim"),
        (json.dumps(LLAMA | {"model_type": "mamba2"}).encode(), "none of its layers has softmax"),
        (json.dumps(LLAMA | {"num_hidden_layers": 10**9}).encode(), "outside the range"),
        (json.dumps(LLAMA | {"num_attention_heads": True}).encode(), "not a whole number"),
        (json.dumps(LLAMA | {"hidden_size": 4100}).encode(), "add head_dim"),
        (json.dumps(LLAMA | {"layer_types": ["local"]}).encode(), "each of the 32 layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_configs_name_the_cause(content, message):
    with pytest.raises(InputError, match=f"^config.json: .*{message}"):
        parse_config(content, "config.json")


def test_sources(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.json").write_text(json.dumps(LLAMA))
    assert load_model(tmp_path / "mine").name == "mine"
    assert load_model("Llama-3-8B") is PRESETS["llama-3-8b"]
    with pytest.raises(InputError, match="did you mean 'qwen3-8b'"):
        load_model("qwen-3-8b")
    with pytest.raises(InputError, match="there is no file"):
        load_model(tmp_path / "absent")


def test_a_pipelines_folder_gives_its_transformer(tmp_path):
    config = {"_class_name": "FluxTransformer2DModel", "num_layers": 2, "n_heads": 4, "dim": 256}
    file = tmp_path / "painter" / "transformer" / "config.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps(config))
    assert load_model(file) == load_model(tmp_path / "painter")
    assert load_model(file).name == "painter"


def test_an_upload_is_named_after_its_file_and_never_its_family():
    content = json.dumps(LLAMA).encode()
    assert parse_config(content, "my-tune-v1.5.json").name == "my-tune-v1.5"
