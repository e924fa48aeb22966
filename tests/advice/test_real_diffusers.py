"""Each setting that we print for diffusers, applied to a tiny real model of each class we know.

The kernels are not run: a spy in each backend's place records the calls that reach it.
"""

import inspect
import json
from dataclasses import replace
from functools import cache, partial

import pytest
import torch
import torch.nn.functional as F

from attncore.backends.capabilities import CPU
from attncore.models.config import parse_config
from attncore.models.presets import PRESETS
from tests.advice.made_up import question

diffusers = pytest.importorskip("diffusers")
dispatch = pytest.importorskip("diffusers.models.attention_dispatch")
BACKENDS = dispatch._AttentionBackendRegistry._backends
SDPA = F.scaled_dot_product_attention

# A class takes those of these sizes and inputs that its signatures name.
SIZES = {
    **dict.fromkeys(("num_layers", "num_single_layers", "num_refiner_layers"), 1),
    **dict.fromkeys(("num_mmdit_layers", "num_single_dit_layers", "approximator_layers"), 1),
    **dict.fromkeys(("n_layers", "n_refiner_layers"), 1),
    **dict.fromkeys(("num_attention_heads", "num_kv_heads", "n_heads", "n_kv_heads"), 2),
    **dict.fromkeys(("in_channels", "out_channels", "sample_size"), 4),
    **dict.fromkeys(("text_dim", "text_embed_dim", "text_embed_2_dim", "text_emb_dim"), 8),
    **dict.fromkeys(("joint_attention_dim", "caption_channels", "cap_feat_dim"), 8),
    **dict.fromkeys(("pooled_projection_dim", "image_embed_dim", "time_embed_dim"), 8),
    **dict.fromkeys(("cross_attention_dim", "caption_projection_dim", "hidden_size", "dim"), 24),
    **dict.fromkeys(("axes_dims_rope", "rope_axes_dim", "axes_dim_rope", "axes_dims"), (4, 4, 4)),
    **dict.fromkeys(("ffn_dim", "approximator_hidden_dim", "pos_embed_max_size"), 16),
    "attention_head_dim": 12,
    "guidance_embeds": False,
}
PROMPT = 40  # Z-Image rounds a prompt's length up to 32
CLIP, IMAGE, TOKENS = (4, 1, 4, 4), (4, 4, 4), (4, 4)
# The shape of a sample's latents, and the sizes that are the class's own.
CLASSES = {
    "AllegroTransformer3DModel": (CLIP, {}),
    "AuraFlowTransformer2DModel": (IMAGE, {}),
    "ChromaTransformer2DModel": (TOKENS, {}),
    "CogVideoXTransformer3DModel": (
        (1, 4, 4, 4),
        {"attention_head_dim": 16, "max_text_seq_length": PROMPT},
    ),
    "CogView4Transformer2DModel": (IMAGE, {"rope_axes_dim": (4, 4)}),
    "CosmosTransformer3DModel": (CLIP, {"concat_padding_mask": False}),
    "DiTTransformer2DModel": (IMAGE, {}),
    "Flux2Transformer2DModel": (TOKENS, {}),
    "FluxTransformer2DModel": (TOKENS, {}),
    "HiDreamImageTransformer2DModel": (
        IMAGE,
        {"patch_size": 2, "caption_channels": (8, 8), "llama_layers": (0, 0)},
    ),
    "HunyuanImageTransformer2DModel": (IMAGE, {"rope_axes_dim": (6, 6)}),
    "HunyuanVideo15Transformer3DModel": (CLIP, {}),
    "HunyuanVideoTransformer3DModel": (CLIP, {}),
    "LTXVideoTransformer3DModel": (TOKENS, {}),
    "Lumina2Transformer2DModel": (IMAGE, {}),
    "MochiTransformer3DModel": (CLIP, {}),
    "PixArtTransformer2DModel": (IMAGE, {}),
    "QwenImageTransformer2DModel": (TOKENS, {"patch_size": 1}),
    "SD3Transformer2DModel": (IMAGE, {}),
    "WanTransformer3DModel": (CLIP, {}),
    "ZImageTransformer2DModel": (CLIP, {}),
}


def accepted_by(function, given):
    return {name: given[name] for name in inspect.signature(function).parameters if name in given}


@cache
def tiny(name):
    model_class = getattr(diffusers, name)
    return model_class(**accepted_by(model_class.__init__, SIZES) | CLASSES[name][1]).eval()


@torch.no_grad()
def denoise(model, batch):
    """One step, with the masks that the class's pipeline gives it for prompts of uneven length."""
    name = type(model).__name__
    latents, text = torch.randn(batch, *CLASSES[name][0]), torch.randn(batch, PROMPT, 8)
    mask = (torch.arange(PROMPT) < torch.tensor([PROMPT - 1, 2])[:batch, None]).long()
    step, pooled, pair = torch.ones(batch), torch.randn(batch, 8), torch.ones(batch, 2)
    given = {
        **dict.fromkeys(("timestep", "timesteps"), step),
        **dict.fromkeys(("encoder_hidden_states", "encoder_hidden_states_2"), text),
        **dict.fromkeys(("encoder_hidden_states_t5", "image_embeds"), text),
        **dict.fromkeys(("encoder_attention_mask", "encoder_attention_mask_2"), mask),
        **dict.fromkeys(("pooled_projections", "pooled_embeds"), pooled),
        **dict.fromkeys(("original_size", "target_size", "crop_coords"), pair),
        "hidden_states": latents,
        "encoder_hidden_states_llama3": text[None],
        "class_labels": step.long(),
        "txt_ids": torch.zeros(PROMPT, 3),
        "img_shapes": [(1, 2, 2)] * batch,
        "num_frames": 1,
        "height": 2,
        "width": 2,
    }
    if name.startswith(("Flux", "Chroma")):
        given["img_ids"] = torch.zeros(4, 3)
    if name.startswith("Chroma"):
        given["attention_mask"] = F.pad(mask, (0, 4), value=1).bool()
    if name.startswith("QwenImage") and batch > 1:  # a lone prompt is not padded
        given["encoder_hidden_states_mask"] = mask
    if name.startswith("ZImage"):  # guidance puts an empty prompt into the same batch
        prompts = [*text, *text[:, :1]]
        given = {"x": [*latents, *latents], "t": step.repeat(2), "cap_feats": prompts}
    model(**accepted_by(type(model).forward, given))


@pytest.fixture
def calls(monkeypatch):
    """Each attention call's backend, or None if it passed them by, and whether it had a mask."""
    found = []

    def backend(name, query, key, value, attn_mask=None, **options):
        found.append((name.value, attn_mask is not None))
        return query

    def direct(query, *arguments, **options):
        if query.shape[2] != PROMPT:  # the prompt's refiner is not counted
            found.append((None, False))
        return SDPA(query, *arguments, **options)

    for name in BACKENDS:
        monkeypatch.setitem(BACKENDS, name, partial(backend, name))
    monkeypatch.setattr(F, "scaled_dot_product_attention", direct)
    for needs_the_library in (
        "_check_attention_backend_requirements",
        "_maybe_download_kernel_for_backend",
    ):
        monkeypatch.setattr(dispatch, needs_the_library, lambda backend: None)
    return found


def ask(name, batch=1):
    config = {"_class_name": name, "num_layers": 2, "num_attention_heads": 2, "head_dim": 64}
    model = parse_config(json.dumps(config).encode(), "config.json")
    return question(model, "diffusers", contexts=(256,), batches=(batch,))


def settings(asked, arch=9):
    return asked.settings(asked.plan.scenarios[0], arch)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", CLASSES)
def test_a_setting_takes_effect_or_we_say_why_not(calls, name, batch):
    asked = ask(name, batch)
    reasons = {caveat.kind for caveat in asked.caveats}

    def pipe(prompt=None):
        denoise(tiny(name), batch)

    pipe.transformer = tiny(name)
    for setting in settings(asked):
        calls.clear()
        exec(setting.flags, {"diffusers": diffusers, "pipe": pipe, "prompt": ""})
        if not calls:  # the text does not call the pipeline itself
            pipe()
        backends, masks = zip(*calls, strict=True)
        assert set(backends) == {None if "backend_is_ignored" in reasons else setting.name}
        assert any(masks) == ("prompt_mask" in reasons)


def test_the_default_is_diffusers_own():
    (default,) = (each for each in settings(ask("FluxTransformer2DModel")) if each.is_default)
    assert default.name == dispatch._AttentionBackendRegistry.get_active_backend()[0].value


def test_nothing_is_said_of_the_processors_of_a_class_that_we_do_not_know():
    for name in ("SkyReelsV2Transformer3DModel", "HunyuanDiT2DModel"):
        reasons = {caveat.kind for caveat in ask(name).caveats}
        assert "unchecked_family" in reasons
        assert not reasons & {"backend_is_ignored", "prompt_mask"}


@pytest.mark.parametrize("present", [("transformer", "transformer_2"), ("transformer_2",)])
def test_wans_setting_reaches_each_transformer_of_a_real_pipeline(calls, present):
    config = tiny("WanTransformer3DModel").config
    experts = {name: diffusers.WanTransformer3DModel.from_config(config) for name in present}
    pipe = diffusers.WanPipeline(None, None, None, None, **experts)
    setting = settings(question("wan2.2-14b", "diffusers"))[-1]
    exec(setting.flags, {"pipe": pipe})
    for expert in experts.values():
        expert(torch.randn(1, *CLIP), torch.ones(1), torch.randn(1, PROMPT, 8))
    assert calls == [(setting.name, False)] * 2 * len(present)


def test_a_backend_refuses_a_mask_exactly_where_we_say_so(monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda query, **others: query)
    x, mask = torch.randn(1, 4, 2, 8), torch.ones(1, 1, 1, 4, dtype=torch.bool)
    for setting in settings(question(replace(PRESETS["flux"], padded=True), "diffusers")):
        attend = partial(dispatch.dispatch_attention_fn, x, x, x, mask, backend=setting.name)
        if setting.refusal:
            assert "mask" in setting.refusal
            with pytest.raises(ValueError, match="`attn_mask` is not supported"):
                attend()
        else:
            assert attend().shape == x.shape


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torchs_backends_run_on_a_cpu_exactly_where_we_say_so():
    x = torch.randn(1, 4, 2, 8)
    for setting in settings(question("flux", "diffusers"), CPU):
        attend = partial(dispatch.dispatch_attention_fn, x, x, x, backend=setting.name)
        if not setting.refusal:
            assert attend().shape == x.shape
        elif "native" in setting.name:
            with pytest.raises(RuntimeError, match="No viable backend"):
                attend()
