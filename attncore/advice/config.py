"""Reading a Hugging Face `config.json` the way its model's own code does."""

from collections import Counter
from dataclasses import replace
from typing import Any

from attncore.advice.config_keys import Keys, read_keys
from attncore.advice.model import Kind, Latent, Layer, Model
from attncore.errors import InputError

MAX_CONFIG_BYTES = 5 * 2**20
_MAX_LAYERS = _MAX_HEADS = 4096
SOFTCAP = "softcap on the attention logits is not modelled: it adds work, and some backends lack it"
CROSS_ATTENTION = "cross-attention is not modelled: only self-attention is counted"

# What a family's code assumes where its config is silent.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma": {"head_dim": 256},
    "gemma2": {
        "head_dim": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 2,
        "attn_logit_softcapping": 50,
    },
    "gemma3_text": {"head_dim": 256, "sliding_window": 4096, "sliding_window_pattern": 6},
    "gpt_oss": {"head_dim": 64, "sliding_window_pattern": 2},
    "cohere2": {"sliding_window_pattern": 4},
    "olmo3": {"sliding_window_pattern": 4},
    "qwen2": {"use_sliding_window": False},
    "qwen3": {"head_dim": 128, "use_sliding_window": False},
    "qwen3_next": {"full_attention_interval": 4},
    "falcon": {"multi_query": True},
    "gpt_bigcode": {"multi_query": True},
}
# A nested config is saved without the values that equal its family's defaults, even its sizes.
_SIZES = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads", "hidden_size")
_NESTED_SIZES = {
    "llama": (32, 32, None, 4096),
    "mistral": (32, 32, 8, 4096),
    "gemma2": (26, 8, 4, 2304),
    "gemma3_text": (26, 8, 4, 2304),
}
_ENCODERS = ("bert", "electra", "mpnet", "vit", "dinov2", "clip", "siglip", "wav2vec2", "esm")
_FULL = ("full_attention", "attention", "global")
_SLIDING = ("sliding_attention", "local")
_BIAS = "a bias on the attention scores ({}) is not modelled, and some backends cannot add one"
_UNMODELLED = {
    "attn_logit_softcapping": SOFTCAP,
    "alibi": _BIAS.format("ALiBi"),
    "relative_attention_num_buckets": _BIAS.format("relative positions"),
    "relative_attention": _BIAS.format("relative positions"),
    "attention_chunk_size": "chunked attention is not modelled: those layers are counted as full",
    "local_attention": "a two-sided local window is not modelled: all layers are counted as full",
    "attention_window": "a two-sided local window is not modelled: all layers are counted as full",
    "blocksparse_block_size": "block sparsity is not modelled: all layers are counted as dense",
    "index_topk": "sparse attention over selected keys is not modelled: it is counted as dense",
    "global_head_dim": "the full layers' own head size is not modelled",
    "v_head_dim": "values with a head size of their own are not modelled: they get the keys'",
    "vision_config": "the vision tower is not modelled: only the language model is counted",
    "audio_config": "the audio tower is not modelled: only the language model is counted",
    "add_cross_attention": CROSS_ATTENTION,
    "cross_attention_layers": "cross-attention is not modelled: its layers count as self-attention",
    "is_encoder_decoder": "only the encoder is modelled, not the decoder or its cross-attention",
}
_UNMODELLED_IN = {"bloom": _BIAS.format("ALiBi"), "gpt_oss": "attention sinks are not modelled"}


def parse_config(content: bytes, filename: str, name: str = "") -> Model:
    try:
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"larger than the limit of {MAX_CONFIG_BYTES >> 20} MB")
        return _model(read_keys(content), name)
    except InputError as error:
        raise InputError(f"{filename}: {error}") from None


def _model(outer: Keys, name: str) -> Model:
    sections = map(outer.section, ("text_config", "llm_config", "language_config"))
    keys = next(filter(None, sections), outer)
    family = keys.text("model_type") or outer.text("model_type")
    family = "gemma3_text" if family == "gemma3" else family
    keys.defaults = dict(_DEFAULTS.get(family, {}))
    if keys is not outer and family in _NESTED_SIZES:
        sizes = zip(_SIZES, _NESTED_SIZES[family], strict=True)
        keys.defaults |= {key: value for key, value in sizes if value}
    attention = keys.section("attn_config") or Keys({})  # MPT and DBRX keep a section for it
    keys.values = attention.values | keys.values

    latent = bool(keys.raw("kv_lora_rank"))
    queries = keys.required("num_attention_heads", _MAX_HEADS)
    dtype = keys.text("torch_dtype") or outer.text("torch_dtype")
    kind = _kind(keys, outer, family)
    rank, rope = keys.number("kv_lora_rank", low=0), keys.number("qk_rope_head_dim") or 64
    layer = Layer(
        count=keys.required("num_hidden_layers", _MAX_LAYERS)
        + (keys.number("num_single_layers", 0, _MAX_LAYERS) or 0),
        heads=(queries, queries if latent else _kv_heads(keys, queries)),
        head_dim=_head_dim(keys, queries, latent),
        causal=kind == "decoder",
        latent=Latent(rank + rope, rank) if rank else None,
    )
    model = Model(
        name=name or family or "model",
        layers=(layer,),
        max_context=keys.number("max_position_embeddings") or _patches(keys),
        kind=kind,
        dtype="fp16" if dtype.removeprefix("torch.") in ("float16", "fp16") else "bf16",
    )
    model = _with_layer_types(model, keys)
    notes = [*model.notes, _UNMODELLED_IN.get(family)]
    notes += [note for key, note in _UNMODELLED.items() if keys.raw(key) or outer.raw(key)]
    if model.kind == "video" and not keys.raw("num_single_layers"):
        notes.append(CROSS_ATTENTION)
    if assumed := ", ".join(f"{k} = {str(v).lower()}" for k, v in keys.assumed.items()):
        notes.append(f"not in the file, so taken from the defaults of {family}: {assumed}")
    return replace(model, notes=tuple(dict.fromkeys(filter(None, notes))))


def _kv_heads(keys: Keys, queries: int) -> int:
    if not keys.flag("new_decoder_architecture") and keys.flag("multi_query"):
        return 1
    count = keys.number("num_key_value_heads", high=_MAX_HEADS) or queries
    if queries % count:
        raise InputError(f"{queries} query heads do not divide among {count} KV heads")
    return count


def _head_dim(keys: Keys, queries: int, latent: bool) -> int:
    parts = [keys.number(f"qk_{part}_head_dim", high=2048) or 0 for part in ("nope", "rope")]
    if given := (sum(parts) if latent else 0) or keys.number("head_dim", high=4096):
        return given
    hidden = keys.required("hidden_size", 2**24)
    if hidden % queries:
        raise InputError(f"hidden_size {hidden} does not divide by {queries} heads; add head_dim")
    return hidden // queries


def _patches(keys: Keys) -> int | None:
    """A vision transformer's tokens: its patches and the class token."""
    image, patch = keys.raw("image_size"), keys.raw("patch_size")
    if isinstance(image, int) and isinstance(patch, int) and 0 < patch <= image:
        return (image // patch) ** 2 + 1
    return None


def _kind(keys: Keys, outer: Keys, family: str) -> Kind:
    if "transformer3d" in outer.text("_class_name") or outer.text("_class_name") == "wanmodel":
        return "video"
    if keys.flag("is_decoder"):
        return "decoder"
    both_ways = keys.flag("is_encoder_decoder") or keys.raw("use_bidirectional_attention") is True
    masked = "formaskedlm" in outer.text("architectures") or outer.raw("_diffusers_version")
    return "encoder" if both_ways or masked or any(n in family for n in _ENCODERS) else "decoder"


def _with_layer_types(model: Model, keys: Keys) -> Model:
    """Which layers have attention at all, and which of those look through a window."""
    window = keys.number("sliding_window", low=-1) or 0
    if window <= 0 and keys.raw("attention_layers"):  # GPT-Neo
        window = keys.number("window_size") or 0
    if keys.flag("use_sliding_window") is False:
        window = 0
    types = Counter(_layer_types(keys, model.layer_count))
    others = {name: n for name, n in types.items() if name not in (*_FULL, *_SLIDING)}
    others.pop("chunked_attention", None)
    notes = [f"{n} layers of the type {name[:40]!r} are not modelled" for name, n in others.items()]
    if (layers := model.layer_count - sum(others.values())) < 1:
        raise InputError("none of its layers has softmax attention")
    sliding = sum(types[name] for name in _SLIDING) if window > 0 else 0
    if sliding and not model.causal:
        notes.append(_UNMODELLED["local_attention"])
        sliding = 0
    full = replace(model.layers[0], count=layers - sliding)
    kinds = (full, replace(full, count=sliding, window=window))
    return replace(model, layers=tuple(kind for kind in kinds if kind.count), notes=tuple(notes))


def _layer_types(keys: Keys, layers: int) -> list[str]:
    """A sliding layer is a full one if the config has no window."""
    full, sliding = _FULL[0], _SLIDING[0]
    for name in ("layer_types", "attention_layers", "layers_block_type"):
        if listed := keys.raw(name):
            if not isinstance(listed, list) or len(listed) != layers:
                raise InputError(f"{name}: must list a type for each of the {layers} layers")
            return [str(kind).strip().lower() for kind in listed]
    if every := keys.number("full_attention_interval"):
        return ["linear_attention" if (i + 1) % every else full for i in range(layers)]
    if every := keys.number("attn_layer_period"):
        offset = keys.number("attn_layer_offset", low=0) or 0
        return [full if i % every == offset else "mamba" for i in range(layers)]
    pattern = keys.text("sliding_window_pattern")
    if pattern and not pattern.strip("lg"):  # such as LLLG: local, local, local, global
        return [sliding if pattern[i % len(pattern)] == "l" else full for i in range(layers)]
    if pattern and (every := keys.number("sliding_window_pattern")):
        return [sliding if (i + 1) % every else full for i in range(layers)]
    first = keys.number("max_window_layers", low=0) or 0
    return [sliding if i >= first else full for i in range(layers)]
