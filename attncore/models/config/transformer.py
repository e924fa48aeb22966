"""A transformers config: an encoder, or a language model, alone or within a larger model."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from attncore.caveat import Caveat, blocking, warning
from attncore.errors import InputError
from attncore.models.config import caveats, checked, layer_types
from attncore.models.config.families import Family, find_family
from attncore.models.config.keys import Keys
from attncore.models.config.layer_types import ATTENTION, FULL, SLIDING, TOP_K
from attncore.models.config.layers import layer_keys, read_layer, read_window
from attncore.models.model import Kind, Layer, Model

_TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
_ENCODER_SECTIONS, _DECODER_SECTIONS = ("encoder", "encoder_config"), ("decoder", "decoder_config")
# What marks an encoder of a family that was not checked: its `model_type`, or else its keys.
_ENCODER_TYPES = re.compile(
    r"bert|mpnet|dino|clip|siglip|wav2vec2|wavlm|encoder|embedding|vision(_model)?$"
    r"|(^|_)(vit|esm|esmc|neomme)(_|$)"
)
_ENCODER_KEYS = (
    *("type_vocab_size", "type_vocab_sizes"),
    *("num_channels", "patch_size", "conv_stride", "num_mel_bins"),
)
# The families whose top-k layers the engines' rules are known for.
_WITH_TOP_K = ("deepseek_v32", "glm_moe_dsa")
# As vLLM lists them. Gemma 4 says so in its config.
_WITH_IMAGE_MASKS = ("bagel", "gemma3", "molmo2", "moondream3", "paligemma", "shieldgemma2")


def read_transformer(outer: Keys, name: str) -> Model:
    has_encoder = _is_encoder_decoder(outer)
    keys, model_type = part_to_read(outer, has_encoder)
    family = find_family(model_type)
    keys = _as_family_reads(keys, outer, family)
    has_encoder = has_encoder or bool(keys.flag("is_encoder_decoder"))
    kind, limits = _kind(keys, outer, model_type, has_encoder), []
    if kind == "decoder":
        keys = _decoder_half(keys)
    elif has_encoder:
        keys.accept("decoder_layers", "decoder_attention_heads", "num_decoder_layers")
        limits.append(warning("uncounted_part", part="decoder"))
    causal = kind == "decoder" or model_type == "clip_text_model"

    keys.accept("use_sliding_window", "max_window_layers")
    count = layer_types.count_layers(keys)
    types = layer_types.stated_types(keys, count)
    if types is None:
        types, guesses = _unstated_types(keys, family, count, causal)
        limits += guesses
    types = layer_types.refine(keys, [*types[:-1], FULL] if family.ends_full else types)
    if not set(types) & set(ATTENTION):
        found = ", ".join(repr(kind[:40]) for kind in sorted(set(types))[:5])
        raise InputError(f"none of its layers has softmax attention of a known type: {found}")
    layers = [
        read_layer(own, family, layer_type, causal)
        for own, layer_type in zip(layer_keys(keys, family, types), types, strict=True)
        if layer_type in ATTENTION
    ]
    top_k = (
        model_type in _WITH_TOP_K
        and set(types) == {TOP_K}
        and keys.number("index_topk", high=2**16)
    )
    if has_top_k := bool(top_k) and all(layer.latent for layer in layers):
        layers = [replace(layer, top_k=top_k) for layer in layers]
    if keys.raw("attention_chunk_size") and not any(_spans_chunk(keys, one) for one in layers):
        keys.reject("attention_chunk_size")
    no_window = "sliding_window" not in keys and not any(layer.window for layer in layers)
    if no_window and SLIDING in types and family.layer_type != SLIDING:
        limits.append(blocking("no_window"))

    fixed_tokens = _fixed_tokens(keys, model_type) if kind == "encoder" else None
    longest = keys.number("max_position_embeddings", low=-1) or 0  # XLNet's -1 is no limit
    model = Model(
        name,
        _grouped(layers),
        max_context=fixed_tokens or (longest if longest > 0 else None),
        kind=kind,
        family=model_type.removesuffix("_text"),
        dtype=_dtype(keys, outer),
        usual_tokens=fixed_tokens,
        image_masks=outer.text("model_type") in _WITH_IMAGE_MASKS
        or keys.text("use_bidirectional_attention") == "vision",
    )
    if cache := _cache_format(keys) or _cache_format(outer):
        if cache == "fp8" or cache.startswith("fp8_e4m3"):
            model = replace(model, kv_dtype="fp8" if kind == "decoder" else None)
        else:
            limits.append(blocking("cache_format", format=cache[:40]))
    if family.unmodelled:
        limits.append(family.unmodelled)
    limits += [caveats.INDEXER] if has_top_k else caveats.about_layers(types)
    limits += caveats.about_windows(keys, count)
    limits += caveats.unmodelled(keys, outer)
    limits += _about_unread_parts(keys, outer, model_type, types)
    limits += caveats.assumed(keys, model_type)
    return replace(model, caveats=tuple(dict.fromkeys(limits)))


def _as_family_reads(keys: Keys, outer: Keys, family: Family) -> Keys:
    defaults = find_family(outer.text("model_type")).defaults | family.defaults
    if keys.given != outer.given:
        defaults |= family.nested_defaults
    # With a default that does not divide its heads, the file was not written for that class.
    heads, kv_heads = keys.raw("num_attention_heads"), defaults.get("num_key_value_heads")
    if kv_heads and isinstance(heads, int) and heads % kv_heads:
        del defaults["num_key_value_heads"]
    overrides = dict.fromkeys(family.ignored_keys)
    if family.depth_key and (depth := keys.raw(family.depth_key)):
        overrides["num_hidden_layers"] = depth
    return replace(keys, defaults=defaults, overrides=overrides)


def _about_unread_parts(
    keys: Keys, outer: Keys, model_type: str, types: list[str]
) -> Iterator[Caveat]:
    """Keys are judged by their names only where the model's code may not be the checked one."""
    names = (outer.text("model_type") or model_type, model_type)
    unchecked = [name for name in names if not checked.is_checked(name)]
    if unchecked:
        yield warning("unchecked_family", family=unchecked[0][:60], library="transformers")
    sections = [keys, outer, *_per_layer_sections(keys)]
    if unchecked or outer.raw("auto_map"):
        for section in sections:
            caveats.reject_suspects(len(types), set(types), section)
    for name in find_family(model_type).unmodelled_keys:
        keys.reject(name)
    yield from caveats.not_understood(*sections)


def _is_encoder_decoder(outer: Keys) -> bool:
    """Whether it has an encoder to read, and a decoder beside it."""
    has_encoder = _first_section(outer, _ENCODER_SECTIONS) is not None
    if _first_section(outer, _DECODER_SECTIONS):
        return has_encoder
    if (stated := outer.flag("is_encoder_decoder")) is not None:
        return stated
    return outer.text("model_type") in checked.ENCODER_DECODERS


def _first_section(keys: Keys, names: tuple[str, ...]) -> Keys | None:
    return next((section for name in names if (section := keys.section(name)).given), None)


def part_to_read(outer: Keys, has_encoder: bool) -> tuple[Keys, str]:
    """An encoder-decoder's encoder, or else the language model, and its `model_type`."""
    keys, model_type = outer, outer.text("model_type")
    names: tuple[str, ...] = _TEXT_SECTIONS
    if has_encoder:
        names = _ENCODER_SECTIONS + names
    elif not _first_section(outer, names) and "num_attention_heads" not in outer:
        names = _DECODER_SECTIONS + _ENCODER_SECTIONS + names
    for name in names:
        if (section := keys.section(name)).given:
            keys, model_type = section, section.text("model_type") or model_type
    attention = keys.section("attn_config").given  # MPT and DBRX keep a section for it
    outer.accept("attn_config")
    return Keys(attention | keys.given, understood=outer.understood), model_type


def _kind(keys: Keys, outer: Keys, model_type: str, has_encoder: bool) -> Kind:
    architectures = outer.text("architectures")
    both_ways = keys.text("use_bidirectional_attention") in ("true", "all")
    name = model_type.removesuffix("_text")
    if "forconditionalgeneration" in architectures and not has_encoder:
        if both_ways:  # in the prompt only, as PaliGemma does
            keys.reject("use_bidirectional_attention")
        return "decoder"
    if both_ways or keys.flag("is_causal") is False:
        return "encoder"
    if keys.flag("is_decoder"):
        return "decoder"
    if has_encoder or name in checked.ENCODERS or "formaskedlm" in architectures:
        return "encoder"
    if name in checked.DECODERS or "forcausallm" in architectures:
        return "decoder"
    if _ENCODER_TYPES.search(model_type):
        return "encoder"
    return "encoder" if any(name in keys for name in _ENCODER_KEYS) else "decoder"


def _decoder_half(keys: Keys) -> Keys:
    """The decoder of a model such as BART, used alone, keeps the encoder's sizes in its config."""
    sizes = {
        "num_hidden_layers": keys.raw("decoder_layers"),
        "num_attention_heads": keys.raw("decoder_attention_heads"),
        "max_position_embeddings": keys.raw("max_target_positions"),
    }
    return keys.overridden({name: value for name, value in sizes.items() if value})


def _unstated_types(
    keys: Keys, family: Family, count: int, causal: bool
) -> tuple[list[str], list[Caveat]]:
    """The types of a config that has no pattern of layers, and a caveat if they are a guess."""
    if family.lists_layers:
        return [FULL] * count, [blocking("attention_in_which_layers")]
    if family.layer_type:
        return [family.layer_type] * count, []
    if "sliding_window" in keys and isinstance(keys.raw("sliding_window"), list):
        return [SLIDING] * count, []  # a layer whose entry is null or 0 gets no window
    if not read_window(keys, family, causal):
        return [FULL] * count, []
    if (first := keys.number("max_window_layers", low=0)) is not None:
        return [SLIDING if i >= first else FULL for i in range(count)], []
    return [SLIDING] * count, [blocking("window_on_which_layers")]


def _spans_chunk(keys: Keys, layer: Layer) -> bool:
    """Whether a layer accounts for `attention_chunk_size`. MiMo repeats its window there."""
    return keys.number("attention_chunk_size") in (layer.chunk, layer.window)


def _grouped(layers: list[Layer]) -> tuple[Layer, ...]:
    """One entry for each kind of layer, the full ones first."""
    counts = Counter(layers)
    kinds = [replace(layer, count=layer.count * times) for layer, times in counts.items()]
    return tuple(sorted(kinds, key=lambda layer: bool(layer.window or layer.chunk)))


def _fixed_tokens(keys: Keys, model_type: str) -> int | None:
    """Whisper pads its sound to one length. An image is its patches and a class token."""
    if model_type == "whisper":
        return keys.number("max_source_positions")
    image, patch = keys.raw("image_size"), keys.raw("patch_size")
    if "vocab_size" not in keys and isinstance(image, int) and isinstance(patch, int):
        return (image // patch) ** 2 + 1 if 0 < patch <= image else None
    return None


def _dtype(keys: Keys, outer: Keys) -> str:
    stated = keys.text("torch_dtype") or outer.text("torch_dtype")
    return "fp16" if stated.removeprefix("torch.") in ("float16", "fp16") else "bf16"


def _cache_format(keys: Keys) -> str:
    """The format of a quantised KV cache, as ModelOpt, llm-compressor or a server names it."""
    quantization = keys.section("quantization_config")
    older = keys.section("compression_config")
    for section in (quantization, quantization.section("quantization"), older, keys):
        if (scheme := section.section("kv_cache_scheme")).given:
            number = "fp" if scheme.text("type") == "float" else scheme.text("type")
            return f"{number}{scheme.text('num_bits')}"
        for name in ("kv_cache_scheme", "kv_cache_quant_algo", "kv_cache_dtype"):
            if section.text(name) not in ("", "none", "auto", "bfloat16", "float16"):
                return section.text(name).replace("float8", "fp8")
        if section.raw("kv_cache_group"):  # Quark quantises a cache to FP8 only
            return "fp8"
    return ""


def _per_layer_sections(keys: Keys) -> list[Keys]:
    sections = keys.section("per_layer_config").given.values()
    return [Keys(section, understood=keys.understood) for section in sections]
