"""Diffusion configs and sizes, against diffusers' own models and pipelines."""

import inspect
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from attncore.models.config import parse_config
from attncore.models.config.diffusion import CHECKED_CLASSES
from attncore.models.model import Layer
from attncore.models.samples import Sample
from tests.advice.test_real_diffusers import CLASSES, PROMPT, SIZES, accepted_by, denoise, diffusers
from tests.models.meta_device import RealMasks, tally

IMAGE_TOKENS = 257
DISTINCTIVE = {
    **dict.fromkeys(("num_layers", "num_mmdit_layers", "n_layers"), 3),
    **dict.fromkeys(("num_single_layers", "num_single_dit_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "n_heads"), 6),
    **dict.fromkeys(("cross_attention_dim", "caption_projection_dim", "hidden_size", "dim"), 72),
    "llama_layers": (0,) * 5,
}
VARIANTS = [("SD3Transformer2DModel", {"dual_attention_layers": (0, 1)})]


def build(name, **changes):
    model_class = getattr(diffusers, name)
    sizes = accepted_by(model_class.__init__, SIZES) | CLASSES[name][1]
    known = DISTINCTIVE.keys() & sizes.keys()
    # HiDream counts each expert's tokens, and the other two use autocast. All need real weights.
    with torch.device("cpu" if name.startswith(("HiDream", "Mochi", "ZImage")) else "meta"):
        return model_class(**sizes | {key: DISTINCTIVE[key] for key in known} | changes).eval()


def read(model):
    return parse_config(model.to_json_string().encode(), "config.json")


def calls_of(run, prompt_keys):
    """`prompt_keys` maps the length of what is cross-attended to that which a reading gives."""
    calls = []

    def attend(query, key, value, attn_mask=None, is_causal=False, scale=None, **options):
        if query.shape[2] == 1:  # Mochi pools its prompt with one query
            return torch.empty_like(query)
        heads, cross = (query.shape[1], key.shape[1]), query.shape[2] != key.shape[2]
        keys = prompt_keys[key.shape[2]] if cross else None
        layer = Layer(
            1, heads, query.shape[3], value.shape[3], is_causal, scale=scale, cross_keys=keys
        )
        calls.append(layer)
        return torch.empty_like(query)

    with mock.patch.object(F, "scaled_dot_product_attention", attend), RealMasks(), torch.no_grad():
        run()
    return calls


def test_every_checked_class_is_built_here():
    assert {name.lower() for name in CLASSES} == CHECKED_CLASSES


@pytest.mark.parametrize(("name", "changes"), [(name, {}) for name in CLASSES] + VARIANTS)
def test_a_class_is_read_as_its_model_runs(name, changes):
    model, on_the_prompt = build(name, **changes), []
    reading = read(model)
    for part, module in model.named_modules():
        if ("context_refiner" in part or "token_refiner" in part) and hasattr(module, "to_q"):
            module.forward = lambda hidden_states, *_, **__: (
                on_the_prompt.append(1) or hidden_states
            )
    calls = calls_of(lambda: denoise(model, 1), {PROMPT: reading.layers[-1].cross_keys})
    assert tally(reading.layers) == tally(calls)
    kinds = {caveat.kind for caveat in reading.caveats}
    assert ("uncounted_part" in kinds) == bool(on_the_prompt)
    assert "unchecked_family" not in kinds and not reading.estimated


def test_wan_also_attends_to_an_image():
    model = build("WanTransformer3DModel", image_dim=8, added_kv_proj_dim=72)
    inputs = (torch.zeros(1, 4, 1, 4, 4), torch.ones(1), torch.zeros(1, 512, 8))
    image = torch.zeros(1, IMAGE_TOKENS, 8)
    calls = calls_of(lambda: model(*inputs, image), {512: 512, IMAGE_TOKENS: IMAGE_TOKENS})
    assert tally(read(model).layers) == tally(calls)
    assert len(read(model).layers) == 3


def grid_of(model, latents):
    """The tokens that a model's own patch embedding makes of a clip's latents."""
    embedding = next(each for each in model.modules() if isinstance(each, torch.nn.Conv3d))
    return tuple(embedding(latents.to("meta")).shape[2:])


@pytest.mark.parametrize(
    ("name", "vae_sizes", "channels"),
    [
        ("Wan", {}, 16),
        ("Wan", {"z_dim": 48, "scale_factor_spatial": 16}, 48),
        ("HunyuanVideo", {}, 16),
    ],
)
def test_a_clips_canvas_is_that_of_its_pipeline(name, vae_sizes, channels):
    model = build(f"{name}Transformer3DModel", in_channels=channels, out_channels=channels)
    with torch.device("meta"):
        vae = getattr(diffusers, f"AutoencoderKL{name}")(**vae_sizes)
    latents = pipeline(name, vae=vae).prepare_latents(1, channels, 352, 608, 29, device="cpu")
    assert Sample(read(model).patching, (608, 352), 29).canvas == grid_of(model, latents)


@pytest.mark.parametrize(
    ("name", "transformer"),
    [
        ("Flux", "FluxTransformer2DModel"),
        ("Flux2", "Flux2Transformer2DModel"),
        ("Chroma", "ChromaTransformer2DModel"),
        ("QwenImage", "QwenImageTransformer2DModel"),
        ("LTX", "LTXVideoTransformer3DModel"),
    ],
)
def test_a_samples_tokens_are_those_that_its_pipeline_packs(name, transformer):
    """With no VAE, a pipeline takes the sizes of its published one."""
    patch = {"patch_size": 2} if name == "QwenImage" else {}
    patching = read(build(transformer, **patch)).patching
    sample = Sample(patching, (608, 352), 33 if patching.frames else None)
    given = {"batch_size": 1, "width": 608, "height": 352, "num_frames": sample.frames}
    given |= {"num_channels_latents": 4, "num_latents_channels": 4}
    given |= {"dtype": torch.float32, "device": "cpu", "generator": None}
    prepare = pipeline(name).prepare_latents
    latents = prepare(**{key: given[key] for key in given.keys() & parameters(prepare)})
    packed = latents[0] if isinstance(latents, tuple) else latents
    assert sample.tokens - (patching.text_tokens or 0) == packed.shape[1]


def parameters(function):
    return inspect.signature(function).parameters.keys()


def pipeline(name, **parts):
    pipeline_class = getattr(diffusers, f"{name}Pipeline")
    given = inspect.signature(pipeline_class).parameters
    needed = [key for key, each in given.items() if each.default is each.empty]
    return pipeline_class(**dict.fromkeys(needed) | parts)
