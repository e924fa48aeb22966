"""A diffusers config: the transformer of an image or video model."""

from collections.abc import Iterator
from dataclasses import replace

from attncore.caveat import Caveat, blocking, warning
from attncore.errors import InputError
from attncore.models.config import caveats
from attncore.models.config.families import Family
from attncore.models.config.keys import MAX_LAYERS, Keys
from attncore.models.config.layer_types import FULL
from attncore.models.config.layers import read_layer
from attncore.models.config.patches import WAN, find_patching, usual_sample
from attncore.models.model import Model

# Classes whose every block also has cross-attention, and the length to which their pipelines pad
# a prompt. Read from diffusers 0.44.
_CROSS_KEYS = {
    **dict.fromkeys(WAN, 512),
    "allegrotransformer3dmodel": 512,
    "cosmostransformer3dmodel": 512,
    "ltxvideotransformer3dmodel": 128,
    "pixarttransformer2dmodel": 300,
}
# Classes whose blocks make one call, on the image's tokens and any of the prompt together.
_JOINT = (
    "auraflowtransformer2dmodel",
    "chromatransformer2dmodel",
    "cogvideoxtransformer3dmodel",
    "cogview4transformer2dmodel",
    "dittransformer2dmodel",
    "flux2transformer2dmodel",
    "fluxtransformer2dmodel",
    "hidreamimagetransformer2dmodel",
    "hunyuanimagetransformer2dmodel",
    "hunyuanvideo15transformer3dmodel",
    "hunyuanvideotransformer3dmodel",
    "lumina2transformer2dmodel",
    "mochitransformer3dmodel",
    "qwenimagetransformer2dmodel",
    "sd3transformer2dmodel",
    "zimagetransformer2dmodel",
)
# tests/models/test_diffusion.py holds these against diffusers, which lacks Wan's own class.
CHECKED_CLASSES = frozenset({*_CROSS_KEYS, *_JOINT} - {"wanmodel"})
_REFINES_THE_IMAGE = ("lumina2transformer2dmodel", "zimagetransformer2dmodel")
_IMAGE_TOKENS = 257  # what Wan's CLIP encoder makes of an image
# A part of a class's name, and why it cannot be read.
_REFUSED = {
    "pipeline": "this lists a pipeline's parts; give its transformer/config.json",
    "unet": "this is a UNet, whose attention has other sizes at each resolution, and is not read; "
    "record its calls with attncore capture",
    "autoencoder": "this is a pipeline's autoencoder; give its transformer/config.json",
    "sanatransformer": "its self-attention is linear attention, which is not measured",
    "sanavideo": "its self-attention is linear attention, which is not measured",
    **dict.fromkeys(
        ("audio", "1dmodel"),
        "diffusion models of sound are not read; record its calls with attncore capture",
    ),
}


def is_diffusion(keys: Keys) -> bool:
    return bool(keys.raw("_class_name") or keys.raw("_diffusers_version"))


def read_diffusion(keys: Keys, name: str) -> Model:
    class_name = keys.text("_class_name")
    for part, reason in _REFUSED.items():
        if part in class_name:
            raise InputError(reason)
    is_known = class_name in _CROSS_KEYS or class_name in _JOINT
    own = read_layer(keys, Family(), FULL, causal=False)
    heads = (own.heads[0], own.heads[0]) if is_known else own.heads  # none makes a grouped call
    own = replace(own, count=_self_attention_calls(keys, class_name), heads=heads)
    video = "3d" in class_name or class_name in WAN
    model = Model(name, (own,), kind="video" if video else "image", family=class_name)
    model = _with_usual_size(model, keys)
    if class_name in _CROSS_KEYS:
        model = _with_cross_attention(model, keys)
    return replace(model, caveats=(*model.caveats, *_limits(keys, class_name, is_known)))


def _self_attention_calls(keys: Keys, class_name: str) -> int:
    """SD3.5's second calls, and those of an image's refiner, lack only the prompt's tokens."""
    calls = keys.required("num_hidden_layers", MAX_LAYERS)
    calls += keys.number("num_single_layers", 0, MAX_LAYERS) or 0
    if isinstance(dual := keys.raw("dual_attention_layers"), list):
        calls += len(dual)
    if class_name in _REFINES_THE_IMAGE:
        calls += keys.number("num_refiner_layers", 0, MAX_LAYERS) or 0
    return calls


def _with_usual_size(model: Model, keys: Keys) -> Model:
    if patching := find_patching(keys, model.family):
        model = replace(model, patching=patching)
        if sample := usual_sample(patching, model.family, model.layers[0].heads[0]):
            caveat = warning("default_length", sample=sample)
            return replace(model, sample=sample, usual_tokens=sample.tokens, caveats=(caveat,))
    side, patch = keys.raw("sample_size"), keys.raw("patch_size")
    has_sizes = isinstance(side, int) and isinstance(patch, int) and 0 < patch <= side
    if "2d" in model.family and has_sizes:
        caveat = warning("default_patches", across=side // patch)
        return replace(model, usual_tokens=(side // patch) ** 2, caveats=(caveat,))
    return model


def _with_cross_attention(model: Model, keys: Keys) -> Model:
    [own] = model.layers
    prompt = keys.number("text_len") or _CROSS_KEYS[model.family]
    layers = [own, replace(own, cross_keys=prompt)]
    limits = [*model.caveats, warning("padded_prompt", tokens=prompt)]
    if model.family in WAN and (image := _image_tokens(keys)):
        layers.append(replace(own, cross_keys=image))
        kind = "image_of_wan_2_1" if model.family == "wanmodel" else "image_keys"
        limits.append(warning(kind, tokens=image))
    return replace(model, layers=tuple(layers), caveats=tuple(limits))


def _image_tokens(keys: Keys) -> int | None:
    """Wan 2.1 can also attend to a first frame, or to a first and a last one."""
    if keys.raw("added_kv_proj_dim"):
        return keys.number("pos_embed_seq_len") or _IMAGE_TOKENS
    return {"i2v": _IMAGE_TOKENS, "flf2v": 2 * _IMAGE_TOKENS}.get(keys.text("model_type"))


def _limits(keys: Keys, class_name: str, is_known: bool) -> Iterator[Caveat]:
    if class_name not in CHECKED_CLASSES:
        # The calls of a block are in a class's code alone, so an unknown one could have any.
        severity = warning if is_known else blocking
        family = str(keys.raw("_class_name") or "")[:60]
        yield severity("unchecked_family", family=family, library="diffusers")
    if keys.raw("num_refiner_layers"):
        yield warning("uncounted_part", part="prompt's refiner")
    if keys.raw("window_size") != [-1, -1]:  # Wan's way of having none
        keys.reject("window_size")
    if keys.text("attention_type") != "default":  # PixArt's gated attention
        keys.reject("attention_type")
    keys.reject("img_context_dim_in")  # a second cross-attention of Cosmos
    yield from caveats.not_understood(keys)
