"""A Hugging Face id, with the library's download replaced."""

import json
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from attncore.errors import InputError
from attncore.models.hub import read_hub_model
from attncore.models.presets import load_model

CONFIG = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 256}


def http_error(kind, status):
    return kind(
        f"HTTP {status}", response=SimpleNamespace(status_code=status, headers={}, request=None)
    )


def not_kept(cause=None):
    """What the library raises when it can neither fetch a file nor find a copy."""
    error = errors.LocalEntryNotFoundError("no")
    error.__cause__ = cause
    return error


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Set `files`, and the `error` that any other file raises."""
    state = SimpleNamespace(files={}, error=errors.EntryNotFoundError("no"), asked=[])

    def download(model_id, filename, local_files_only=False):
        if not local_files_only:
            state.asked.append(f"{model_id}/{filename}")
        if filename not in state.files:
            raise state.error
        copy = tmp_path / "snapshot" / filename
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(json.dumps(state.files[filename]))
        return str(copy)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    return state


def test_an_id_fetches_its_config_and_names_the_model(hub):
    hub.files["config.json"] = CONFIG
    model = load_model("Acme/Tiny-1.5B")
    assert (model.name, model.layers[0].count) == ("Acme/Tiny-1.5B", 3)
    assert hub.asked == ["Acme/Tiny-1.5B/config.json", "Acme/Tiny-1.5B/hf_quant_config.json"]


def test_an_fp8_cache_is_read_from_the_file_beside_the_config(hub, tmp_path):
    quantization = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    hub.files = {"config.json": CONFIG, "hf_quant_config.json": quantization}
    for name, content in hub.files.items():
        (tmp_path / name).write_text(json.dumps(content))
    models = map(load_model, ("acme/tiny", tmp_path, tmp_path / "config.json"))
    assert [model.kv_dtype for model in models] == ["fp8"] * 3


@pytest.mark.parametrize("error", [errors.EntryNotFoundError("no"), not_kept()])
def test_a_pipeline_gives_its_transformer_online_or_from_a_kept_copy(hub, error):
    hub.files["transformer/config.json"] = CONFIG | {"_class_name": "FluxTransformer2DModel"}
    hub.error = error
    assert load_model("acme/painter").kind == "image"


def test_a_hub_that_does_not_answer_is_asked_only_once(hub):
    hub.error = not_kept(ConnectionError("refused"))
    with pytest.raises(InputError, match="cannot be fetched"):
        load_model("acme/tiny")
    assert hub.asked == ["acme/tiny/config.json"]


def test_paths_and_presets_never_reach_the_hub(hub, tmp_path):
    (tmp_path / "acme" / "tiny").mkdir(parents=True)
    (tmp_path / "acme" / "tiny" / "config.json").write_text(json.dumps(CONFIG))
    assert [load_model(source).name for source in ("acme/tiny", "flux")] == ["tiny", "flux"]
    for source in ("acme/other.json", "./other", "acme/other/deeper"):
        with pytest.raises(InputError, match="other"):
            load_model(source)
    with pytest.raises(InputError, match="not a Hugging Face id"):
        read_hub_model("./acme/tiny")
    assert not hub.asked


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (http_error(errors.GatedRepoError, 401), "is gated: accept its terms"),
        (http_error(errors.RepositoryNotFoundError, 401), "neither a file here nor a public model"),
        (errors.EntryNotFoundError("no"), "has no config.json"),
        (not_kept(OSError("no route")), r"cannot be fetched .*\(no route\)"),
        (not_kept(http_error(errors.HfHubHTTPError, 403)), "HTTP 403"),
        (http_error(errors.HfHubHTTPError, 503), "HTTP 503"),
    ],
)
def test_failures_name_their_cause(hub, error, words):
    hub.error = error
    with pytest.raises(InputError, match=f"acme/tiny.*{words}"):
        load_model("acme/tiny")


def test_offline_mode(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"acme/tiny .*HF_HUB_OFFLINE"):
        load_model("acme/tiny")
