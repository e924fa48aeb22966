"""Built-in models, with the attention figures of their published configs."""

from dataclasses import replace
from pathlib import Path

from attncore.advice.config import MAX_CONFIG_BYTES, parse_config
from attncore.advice.model import CROSS_ATTENTION, SOFTCAP, Model
from attncore.cases.tables import read_limited
from attncore.errors import InputError, unknown

_8K, _32K, _40K, _64K, _128K = (n * 1024 for n in (8, 32, 40, 64, 128))


def _gemma2(name: str, layers: int, heads: tuple[int, int], head_dim: int) -> Model:
    model = Model(name, layers, heads, head_dim, _8K, notes=(SOFTCAP,))
    return replace(model, window=4096, window_layers=layers // 2)


def _gemma3(name: str, layers: int, heads: tuple[int, int], head_dim: int) -> Model:
    model = Model(name, layers, heads, head_dim, _128K)
    return replace(model, window=1024, window_layers=layers - layers // 6)


def _wan(name: str, layers: int, heads: int, clip: str, tokens: int) -> Model:
    notes = (f"the default length is that of a clip of {clip}", CROSS_ATTENTION)
    return Model(name, layers, (heads, heads), 128, kind="video", video_tokens=tokens, notes=notes)


# name, layers, (query heads, KV heads), head size, longest context
_ALL = (
    Model("llama-3-8b", 32, (32, 8), 128, _8K),
    Model("llama-3.1-8b", 32, (32, 8), 128, _128K),
    Model("llama-3.1-405b", 126, (128, 8), 128, _128K),
    Model("llama-3.2-1b", 16, (32, 8), 64, _128K),
    Model("llama-3.2-3b", 28, (24, 8), 128, _128K),
    Model("llama-3.3-70b", 80, (64, 8), 128, _128K),
    Model("qwen2.5-7b", 28, (28, 4), 128, _128K),
    Model("qwen2.5-32b", 64, (40, 8), 128, _128K),
    Model("qwen2.5-72b", 80, (64, 8), 128, _128K),
    Model("qwen3-0.6b", 28, (16, 8), 128, _40K),
    Model("qwen3-4b", 36, (32, 8), 128, _40K),
    Model("qwen3-8b", 36, (32, 8), 128, _40K),
    Model("qwen3-14b", 40, (40, 8), 128, _40K),
    Model("qwen3-32b", 64, (64, 8), 128, _40K),
    Model("qwen3-30b-a3b", 48, (32, 4), 128, _40K),
    Model("qwen3-235b-a22b", 94, (64, 4), 128, _40K),
    Model("mistral-7b-v0.1", 32, (32, 8), 128, _32K, window=4096, window_layers=32),
    Model("mistral-7b-v0.3", 32, (32, 8), 128, _32K),
    Model("mistral-large-2", 88, (96, 8), 128, _128K),
    Model("mixtral-8x7b", 32, (32, 8), 128, _32K),
    Model("mixtral-8x22b", 56, (48, 8), 128, _64K),
    _gemma2("gemma-2-9b", 42, (16, 8), 256),
    _gemma2("gemma-2-27b", 46, (32, 16), 128),
    replace(_gemma3("gemma-3-1b", 26, (4, 1), 256), window=512, max_context=_32K),
    _gemma3("gemma-3-4b", 34, (8, 4), 256),
    _gemma3("gemma-3-12b", 48, (16, 8), 256),
    _gemma3("gemma-3-27b", 62, (32, 16), 128),
    Model("bert-base", 12, (12, 12), 64, 512, "encoder"),
    Model("bert-large", 24, (16, 16), 64, 512, "encoder"),
    Model(
        "hunyuanvideo",
        60,
        (24, 24),
        128,
        kind="video",
        canvas=(30, 48, 80),
        video_tokens=30 * 48 * 80 + 256,
        notes=(
            "the default length is that of a clip of 117 frames at 1280×768, with 256 text tokens",
        ),
    ),
    _wan("wan2.1-1.3b", 30, 12, "81 frames at 832×480", 21 * 30 * 52),
    _wan("wan2.1-14b", 40, 40, "81 frames at 1280×720", 21 * 45 * 80),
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
