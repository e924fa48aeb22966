"""A diffusers config: the transformer of an image or video model."""

from dataclasses import dataclass, replace

from attncore.cases.masks.tiles import Triple
from attncore.caveat import blocking, warning
from attncore.errors import InputError
from attncore.models.config import caveats
from attncore.models.config.families import Family
from attncore.models.config.keys import MAX_LAYERS, Keys
from attncore.models.config.layer_types import FULL
from attncore.models.config.layers import read_layer
from attncore.models.model import Layer, Model


@dataclass(frozen=True)
class Sample:
    """A typical image or clip. A config says nothing of its size."""

    words: str
    tokens: int
    canvas: Triple | None = None


_FLUX_IMAGE = Sample("an image of 1024×1024, with 512 text tokens", 64 * 64 + 512)
_HUNYUAN_CLIP = Sample(
    "a clip of 117 frames at 1280×768, with 256 text tokens", 30 * 48 * 80 + 256, (30, 48, 80)
)
_WAN_CLIPS = {  # by the number of heads: the 1.3B model, and those of 14B
    12: Sample("a clip of 81 frames at 832×480", 21 * 30 * 52),
    40: Sample("a clip of 81 frames at 1280×720", 21 * 45 * 80),
}
_WAN = ("wantransformer3dmodel", "wanmodel")

# Classes whose every block also has cross-attention, and the length to which their pipelines pad
# a prompt. Read from diffusers 0.43.
_CROSS_KEYS = {
    **dict.fromkeys(_WAN, 512),
    "allegrotransformer3dmodel": 512,
    "cosmostransformer3dmodel": 512,
    "ltxvideotransformer3dmodel": 128,
    "pixarttransformer2dmodel": 300,
}
# Classes whose blocks make one call, on the image's tokens and any of the prompt together.
_JOINT = {
    "fluxtransformer2dmodel": _FLUX_IMAGE,
    "flux2transformer2dmodel": _FLUX_IMAGE,
    "chromatransformer2dmodel": _FLUX_IMAGE,
    "hunyuanvideotransformer3dmodel": _HUNYUAN_CLIP,
    "auraflowtransformer2dmodel": None,
    "cogvideoxtransformer3dmodel": None,
    "cogview4transformer2dmodel": None,
    "dittransformer2dmodel": None,
    "hidreamimagetransformer2dmodel": None,
    "hunyuanimagetransformer2dmodel": None,
    "hunyuanvideo15transformer3dmodel": None,
    "lumina2transformer2dmodel": None,
    "mochitransformer3dmodel": None,
    "qwenimagetransformer2dmodel": Sample("an image of 1024×1024, with no text", 64 * 64),
    "sd3transformer2dmodel": None,
    "zimagetransformer2dmodel": None,
}
# Keys that look as if they shape attention, but size the prompt's channels or other parts.
_HARMLESS = (
    *("joint_attention_dim", "cross_attention_dim", "crossattn_proj_in_channels"),
    *("cross_attn_norm", "temporal_compression_ratio", "approximator_layers"),
)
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
    count = keys.required("num_hidden_layers", MAX_LAYERS)
    count += keys.number("num_single_layers", 0, MAX_LAYERS) or 0
    own = replace(read_layer(keys, Family(), FULL, causal=False), count=count)
    video = "3d" in class_name or class_name in _WAN
    model, limits = Model(name, (own,), kind="video" if video else "image", family=class_name), []

    if sample := _sample(keys, class_name, own):
        model = replace(model, usual_tokens=sample.tokens, canvas=sample.canvas)
        limits.append(warning("default_length", sample=sample.words))
    if class_name in _CROSS_KEYS:
        prompt = keys.number("text_len") or _CROSS_KEYS[class_name]
        model = replace(model, layers=(own, replace(own, cross_keys=prompt)))
        limits.append(warning("padded_prompt", tokens=prompt))
    elif class_name not in _JOINT:
        limits.append(blocking("unknown_class", name=str(keys.raw("_class_name"))[:60]))
    if class_name.startswith("hunyuan") and keys.raw("num_refiner_layers"):
        limits.append(warning("uncounted_part", part="prompt's refiner"))
    if keys.raw("window_size") != [-1, -1]:  # Wan's way of having none
        keys.reject("window_size")
    keys.accept(*_HARMLESS)
    limits += caveats.not_understood(count, {FULL}, keys)
    return replace(model, caveats=tuple(limits))


def _sample(keys: Keys, class_name: str, layer: Layer) -> Sample | None:
    if class_name in _WAN:
        return _WAN_CLIPS.get(layer.heads[0])
    if sample := _JOINT.get(class_name):
        return sample
    side, patch = keys.raw("sample_size"), keys.raw("patch_size")
    if (
        "2d" in class_name
        and isinstance(side, int)
        and isinstance(patch, int)
        and 0 < patch <= side
    ):
        across = side // patch
        return Sample(f"its own image of {across}×{across} patches, with no text", across**2)
    return None
