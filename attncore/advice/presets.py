"""Built-in models, with the attention figures of their published configs."""

import math
from dataclasses import replace
from pathlib import Path

from attncore.advice.config import MAX_CONFIG_BYTES, parse_config
from attncore.advice.model import Latent, Layer, Model
from attncore.cases.tables import read_limited
from attncore.errors import InputError, unknown

_8K, _32K, _40K, _64K, _128K, _160K, _256K = (n * 1024 for n in (8, 32, 40, 64, 128, 160, 256))


def _decoder(name: str, gpus: int, context: int, *layers: Layer, note: str = "") -> Model:
    return Model(name, layers, context, usual_tensor_parallel=gpus, notes=(note,) if note else ())


def _encoder(name: str, context: int, *layers: Layer) -> Model:
    both_ways = tuple(replace(layer, causal=False) for layer in layers)
    return Model(name, both_ways, context, "encoder", usual_tensor_parallel=1)


def _with_window(full: Layer, count: int, window: int) -> tuple[Layer, Layer]:
    """The full layers, and `count` more like them that look through a window."""
    return full, replace(full, count=count, window=window)


def _mla(count: int, heads: int, yarn_factor: int) -> Layer:
    scale = (0.1 * math.log(yarn_factor) + 1) ** 2 * 192**-0.5
    return Layer(count, (heads, heads), 192, 128, scale=round(scale, 6), latent=Latent(576, 512))


def _wan(name: str, count: int, heads: int, clip: str, tokens: int) -> Model:
    own = Layer(count, (heads, heads), 128, causal=False)
    return Model(
        name,
        (own, replace(own, cross_keys=512)),
        kind="video",
        usual_tensor_parallel=1,
        usual_tokens=tokens,
        notes=(f"the default length is that of a clip of {clip}",),
    )


# name, usual tensor-parallel degree, longest context, Layer(count, (query, KV heads), head size)
_ALL = (
    _decoder("llama-3-8b", 1, _8K, Layer(32, (32, 8), 128)),
    _decoder("llama-3.1-8b", 1, _128K, Layer(32, (32, 8), 128)),
    _decoder("llama-3.1-405b", 8, _128K, Layer(126, (128, 8), 128)),
    _decoder("llama-3.2-1b", 1, _128K, Layer(16, (32, 8), 64)),
    _decoder("llama-3.2-3b", 1, _128K, Layer(28, (24, 8), 128)),
    _decoder("llama-3.3-70b", 4, _128K, Layer(80, (64, 8), 128)),
    _decoder(
        "llama-4-scout",
        8,
        10 * 2**20,
        Layer(12, (40, 8), 128),
        Layer(36, (40, 8), 128, chunk=8192),
    ),
    _decoder("qwen2.5-7b", 1, _128K, Layer(28, (28, 4), 128)),
    _decoder("qwen2.5-32b", 2, _128K, Layer(64, (40, 8), 128)),
    _decoder("qwen2.5-72b", 4, _128K, Layer(80, (64, 8), 128)),
    _decoder("qwen3-0.6b", 1, _40K, Layer(28, (16, 8), 128)),
    _decoder("qwen3-4b", 1, _40K, Layer(36, (32, 8), 128)),
    _decoder("qwen3-8b", 1, _40K, Layer(36, (32, 8), 128)),
    _decoder("qwen3-14b", 1, _40K, Layer(40, (40, 8), 128)),
    _decoder("qwen3-32b", 2, _40K, Layer(64, (64, 8), 128)),
    _decoder("qwen3-30b-a3b", 1, _40K, Layer(48, (32, 4), 128)),
    _decoder("qwen3-235b-a22b", 8, _40K, Layer(94, (64, 4), 128)),
    _decoder(
        "qwen3.5-27b",
        1,
        _256K,
        Layer(16, (24, 4), 256),
        note="48 of 64 layers have no softmax attention and are not counted: 48 linear attention",
    ),
    _decoder("deepseek-v3", 8, _160K, _mla(61, 128, yarn_factor=40)),
    _decoder("kimi-k2", 8, _256K, _mla(61, 64, yarn_factor=64)),
    _decoder("gpt-oss-120b", 1, _128K, *_with_window(Layer(18, (64, 8), 64, sinks=True), 18, 128)),
    _decoder("mistral-7b-v0.1", 1, _32K, Layer(32, (32, 8), 128, window=4096)),
    _decoder("mistral-7b-v0.3", 1, _32K, Layer(32, (32, 8), 128)),
    _decoder("mistral-large-2", 4, _128K, Layer(88, (96, 8), 128)),
    _decoder("mixtral-8x7b", 2, _32K, Layer(32, (32, 8), 128)),
    _decoder("mixtral-8x22b", 8, _64K, Layer(56, (48, 8), 128)),
    _decoder("gemma-2-9b", 1, _8K, *_with_window(Layer(21, (16, 8), 256, softcap=50), 21, 4096)),
    _decoder(
        "gemma-2-27b",
        1,
        _8K,
        *_with_window(Layer(23, (32, 16), 128, softcap=50, scale=round(144**-0.5, 6)), 23, 4096),
    ),
    _decoder("gemma-3-1b", 1, _32K, *_with_window(Layer(4, (4, 1), 256), 22, 512)),
    _decoder("gemma-3-4b", 1, _128K, *_with_window(Layer(5, (8, 4), 256), 29, 1024)),
    _decoder("gemma-3-12b", 1, _128K, *_with_window(Layer(8, (16, 8), 256), 40, 1024)),
    _decoder(
        "gemma-3-27b",
        1,
        _128K,
        *_with_window(Layer(10, (32, 16), 128, scale=round(168**-0.5, 6)), 52, 1024),
    ),
    _decoder(
        "gemma-4-26b",
        1,
        _256K,
        Layer(5, (16, 2), 512, scale=1),
        Layer(25, (16, 8), 256, window=1024, scale=1),
    ),
    _encoder("bert-base", 512, Layer(12, (12, 12), 64)),
    _encoder("bert-large", 512, Layer(24, (16, 16), 64)),
    # ModernBERT's local layers see 64 tokens on each side: keys fewer than 65 places away.
    _encoder("modernbert-base", _8K, *_with_window(Layer(8, (12, 12), 64), 14, 65)),
    Model(
        "flux",
        (Layer(57, (24, 24), 128, causal=False),),
        kind="image",
        usual_tensor_parallel=1,
        usual_tokens=64 * 64 + 512,
        notes=("the default length is that of an image of 1024×1024, with 512 text tokens",),
    ),
    Model(
        "hunyuanvideo",
        (Layer(60, (24, 24), 128, causal=False),),
        kind="video",
        usual_tensor_parallel=1,
        usual_tokens=30 * 48 * 80 + 256,
        canvas=(30, 48, 80),
        notes=(
            "the default length is that of a clip of 117 frames at 1280×768, with 256 text tokens",
        ),
    ),
    _wan("wan2.1-1.3b", 30, 12, "81 frames at 832×480", 21 * 30 * 52),
    _wan("wan2.1-14b", 40, 40, "81 frames at 1280×720", 21 * 45 * 80),
    _wan("wan2.2-14b", 40, 40, "81 frames at 1280×720", 21 * 45 * 80),
)
PRESETS = {model.name: model for model in _ALL}


def load_model(source: str | Path) -> Model:
    """A preset by name, a `config.json`, or the folder that holds one."""
    path = Path(source).expanduser()
    if (name := str(source).strip().lower()) in PRESETS and not path.exists():
        return PRESETS[name]
    if not path.exists() and path.suffix.lower() != ".json":
        if "/" in name:
            raise InputError(f"there is no file {source}; for a hub model, give its config.json")
        raise unknown("model", str(source), PRESETS)
    path = path / "config.json" if path.is_dir() else path
    named = path.resolve().parent.name if path.stem.lower() == "config" else path.stem
    return parse_config(read_limited(path, MAX_CONFIG_BYTES), path.name, named)
