"""Built-in models, with the attention figures of their published configs."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

from attncore.errors import InputError, unknown
from attncore.models import bodies
from attncore.models.bodies import gpt_oss, llama, mistral, mixtral, qwen2, qwen3, qwen3_moe
from attncore.models.config import CONFIG_FILES, read_config
from attncore.models.config.caveats import INDEXER, about_layers
from attncore.models.config.diffusion import read_diffusion
from attncore.models.config.keys import Keys
from attncore.models.config.layer_types import FULL, LINEAR
from attncore.models.hub import is_hub_id, read_hub_model
from attncore.models.model import Latent, Layer, Model

_8K, _32K, _40K, _64K, _128K, _160K, _256K = (n * 1024 for n in (8, 32, 40, 64, 128, 160, 256))

# The weights of the decoders that have no body, in the dtype in which they are published.
_CHECKPOINTS_GB = {
    "llama-4-scout": 217,
    "qwen3.5-27b": 54,
    "deepseek-v3": 671,
    "deepseek-v3.2": 672,
    "glm-5": 744,  # its FP8 release
    "kimi-k2": 1030,
    "minimax-m2.5": 230,
    "nemotron-3-nano": 63,
    "gemma-2-9b": 18,
    "gemma-2-27b": 54,
    "gemma-3-1b": 2,
    "gemma-3-4b": 9,
    "gemma-3-12b": 24,
    "gemma-3-27b": 55,
    "gemma-4-26b": 52,
}


def _decoder(name: str, gpus: int, context: int, *layers: Layer, family: str = "") -> Model:
    model = Model(name, layers, context, family=family, usual_tensor_parallel=gpus)
    return replace(model, checkpoint_gb=_CHECKPOINTS_GB[name])


def _whole(name: str, gpus: int, context: int, body: bodies.Body, *layers: Layer) -> Model:
    """A decoder with a config, from which an engine can build it."""
    config = bodies.config_of(body, layers, context)
    return Model(name, layers, context, usual_tensor_parallel=gpus, config=config)


def _with_images(name: str, family: str, context: int, *layers: Layer) -> Model:
    return replace(_decoder(name, 1, context, *layers, family=family), image_masks=True)


def _hybrid(name: str, family: str, context: int, layer: Layer, others: dict[str, int]) -> Model:
    """`others` counts the layers without softmax attention, by their type."""
    caveats = about_layers([FULL] * layer.count + list(Counter(others).elements()))
    return replace(_decoder(name, 1, context, layer, family=family), caveats=tuple(caveats))


def _encoder(name: str, context: int, *layers: Layer, family: str = "") -> Model:
    both_ways = tuple(replace(layer, causal=False) for layer in layers)
    return Model(name, both_ways, context, "encoder", family, usual_tensor_parallel=1)


def _with_window(full: Layer, count: int, window: int) -> tuple[Layer, Layer]:
    """The full layers, and `count` more like them that look through a window."""
    return full, replace(full, count=count, window=window)


def _gpt_oss_layers(pairs: int) -> tuple[Layer, Layer]:
    return _with_window(Layer(pairs, (64, 8), 64, sinks=True), pairs, 128)


def _mla(count: int, heads: int, yarn_factor: int) -> Layer:
    scale = (0.1 * math.log(yarn_factor) + 1) ** 2 * 192**-0.5
    return Layer(count, (heads, heads), 192, 128, scale=round(scale, 6), latent=Latent(576, 512))


def _with_top_k(name: str, family: str, context: int, layer: Layer) -> Model:
    model = _decoder(name, 8, context, replace(layer, top_k=2048), family=family)
    return replace(model, caveats=(INDEXER,))


def _diffusion(name: str, architecture: str, blocks: int, heads: int) -> Model:
    """Read as a config, which supplies its cross-attention and a typical image or clip."""
    config = {"_class_name": architecture, "num_layers": blocks, "num_heads": heads}
    model = read_diffusion(Keys(config | {"head_dim": 128}), name)
    return replace(model, usual_tensor_parallel=1)


# Each has a name, its usual tensor-parallel degree, its longest context, perhaps a body of
# (hidden size, feed-forward size), and Layer(count, (query heads, KV heads), head size).
_ALL = (
    _whole("llama-3-8b", 1, _8K, llama(4096, 14336), Layer(32, (32, 8), 128)),
    _whole("llama-3.1-8b", 1, _128K, llama(4096, 14336), Layer(32, (32, 8), 128)),
    _whole("llama-3.1-405b", 8, _128K, llama(16384, 53248), Layer(126, (128, 8), 128)),
    _whole("llama-3.2-1b", 1, _128K, llama(2048, 8192, tied=True), Layer(16, (32, 8), 64)),
    _whole("llama-3.2-3b", 1, _128K, llama(3072, 8192, tied=True), Layer(28, (24, 8), 128)),
    _whole("llama-3.3-70b", 4, _128K, llama(8192, 28672), Layer(80, (64, 8), 128)),
    _decoder(
        "llama-4-scout",
        8,
        10 * 2**20,
        Layer(12, (40, 8), 128),
        Layer(36, (40, 8), 128, chunk=8192),
    ),
    _whole("qwen2.5-7b", 1, _128K, qwen2(3584, 18944), Layer(28, (28, 4), 128)),
    _whole("qwen2.5-32b", 2, _128K, qwen2(5120, 27648), Layer(64, (40, 8), 128)),
    _whole("qwen2.5-72b", 4, _128K, qwen2(8192, 29568), Layer(80, (64, 8), 128)),
    _whole("qwen3-0.6b", 1, _40K, qwen3(1024, 3072, tied=True), Layer(28, (16, 8), 128)),
    _whole("qwen3-4b", 1, _40K, qwen3(2560, 9728, tied=True), Layer(36, (32, 8), 128)),
    _whole("qwen3-8b", 1, _40K, qwen3(4096, 12288), Layer(36, (32, 8), 128)),
    _whole("qwen3-14b", 1, _40K, qwen3(5120, 17408), Layer(40, (40, 8), 128)),
    _whole("qwen3-32b", 2, _40K, qwen3(5120, 25600), Layer(64, (64, 8), 128)),
    _whole("qwen3-30b-a3b", 1, _40K, qwen3_moe(2048, 768), Layer(48, (32, 4), 128)),
    _whole("qwen3-235b-a22b", 8, _40K, qwen3_moe(4096, 1536), Layer(94, (64, 4), 128)),
    _hybrid("qwen3.5-27b", "qwen3_5", _256K, Layer(16, (24, 4), 256), {LINEAR: 48}),
    _decoder("deepseek-v3", 8, _160K, _mla(61, 128, yarn_factor=40)),
    _with_top_k("deepseek-v3.2", "deepseek_v32", _160K, _mla(61, 128, yarn_factor=40)),
    _with_top_k("glm-5", "glm_moe_dsa", 2**20, Layer(78, (64, 64), 256, latent=Latent(576, 512))),
    _decoder("kimi-k2", 8, _256K, _mla(61, 64, yarn_factor=64)),
    _whole("gpt-oss-20b", 1, _128K, gpt_oss(experts=32), *_gpt_oss_layers(12)),
    _whole("gpt-oss-120b", 1, _128K, gpt_oss(experts=128), *_gpt_oss_layers(18)),
    _decoder("minimax-m2.5", 4, 192 * 1024, Layer(62, (48, 8), 128)),
    _hybrid(
        "nemotron-3-nano",
        "nemotron_h",
        _256K,
        Layer(6, (32, 2), 128),
        {"mamba": 23, "mlp": 23},
    ),
    _whole(
        "mistral-7b-v0.1",
        1,
        _32K,
        mistral(4096, 14336, 32_000),
        Layer(32, (32, 8), 128, window=4096),
    ),
    _whole("mistral-7b-v0.3", 1, _32K, mistral(4096, 14336, 32_768), Layer(32, (32, 8), 128)),
    _whole("mistral-large-2", 4, _128K, mistral(12288, 28672, 32_768), Layer(88, (96, 8), 128)),
    _whole("mixtral-8x7b", 2, _32K, mixtral(4096, 14336, 32_000), Layer(32, (32, 8), 128)),
    _whole("mixtral-8x22b", 8, _64K, mixtral(6144, 16384, 32_768), Layer(56, (48, 8), 128)),
    _decoder("gemma-2-9b", 1, _8K, *_with_window(Layer(21, (16, 8), 256, softcap=50), 21, 4096)),
    _decoder(
        "gemma-2-27b",
        1,
        _8K,
        *_with_window(Layer(23, (32, 16), 128, softcap=50, scale=round(144**-0.5, 6)), 23, 4096),
    ),
    _decoder("gemma-3-1b", 1, _32K, *_with_window(Layer(4, (4, 1), 256), 22, 512), family="gemma3"),
    _with_images("gemma-3-4b", "gemma3", _128K, *_with_window(Layer(5, (8, 4), 256), 29, 1024)),
    _with_images("gemma-3-12b", "gemma3", _128K, *_with_window(Layer(8, (16, 8), 256), 40, 1024)),
    _with_images(
        "gemma-3-27b",
        "gemma3",
        _128K,
        *_with_window(Layer(10, (32, 16), 128, scale=round(168**-0.5, 6)), 52, 1024),
    ),
    _with_images(
        "gemma-4-26b",
        "gemma4",
        _256K,
        Layer(5, (16, 2), 512, scale=1),
        Layer(25, (16, 8), 256, window=1024, scale=1),
    ),
    _encoder("bert-base", 512, Layer(12, (12, 12), 64), family="bert"),
    _encoder("bert-large", 512, Layer(24, (16, 16), 64), family="bert"),
    # ModernBERT's local layers see 64 tokens on each side: keys fewer than 65 places away.
    _encoder("modernbert-base", _8K, *_with_window(Layer(8, (12, 12), 64), 14, 65)),
    _diffusion("flux", "FluxTransformer2DModel", 57, 24),
    _diffusion("hunyuanvideo", "HunyuanVideoTransformer3DModel", 60, 24),
    _diffusion("wan2.1-1.3b", "WanTransformer3DModel", 30, 12),
    _diffusion("wan2.1-14b", "WanTransformer3DModel", 40, 40),
    _diffusion("wan2.2-14b", "WanTransformer3DModel", 40, 40),  # a step runs one of two experts
)
PRESETS = {model.name: model for model in _ALL}


def load_model(source: str | Path) -> Model:
    """A preset by name, a `config.json` or the folder that holds one, or a Hugging Face id."""
    text, path = str(source).strip(), Path(source).expanduser()
    if path.is_dir():
        found = (path / name for name in CONFIG_FILES if (path / name).is_file())
        return read_config(next(found, path / CONFIG_FILES[0]), path.resolve().name)
    if path.exists() or path.suffix.lower() == ".json":
        return read_config(path, _name_of(path))
    if text.lower() in PRESETS:
        return PRESETS[text.lower()]
    if is_hub_id(text):
        return read_hub_model(text)
    if "/" in text:
        raise InputError(f"there is no file {source}, and a Hugging Face id is just OWNER/NAME")
    raise unknown("model", str(source), PRESETS)


def _name_of(path: Path) -> str:
    """A file that is just config.json is named after its folder, or after its pipeline's."""
    if path.stem.lower() != "config":
        return path.stem
    folder = path.parent.resolve()
    return folder.parent.name if folder.name == "transformer" else folder.name
