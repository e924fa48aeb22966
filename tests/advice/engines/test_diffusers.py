"""diffusers' settings, and the models in which they take effect."""

from types import SimpleNamespace

import pytest

from tests.advice.made_up import advise, caveats, config, question, settings


@pytest.mark.parametrize(
    ("architecture", "batch", "kind"),
    [
        *((f"{name}Transformer2DModel", 1, "backend_is_ignored") for name in ("SD3", "PixArt")),
        *(
            (f"{name}Transformer3DModel", 1, "backend_is_ignored")
            for name in ("CogVideoX", "Mochi")
        ),
        *((f"{name}Transformer2DModel", 1, "prompt_mask") for name in ("Chroma", "HunyuanImage")),
        ("LTXVideoTransformer3DModel", 1, "prompt_mask"),
        ("QwenImageTransformer2DModel", 2, "prompt_mask"),
        ("QwenImageTransformer2DModel", 1, None),
        ("FluxTransformer2DModel", 2, None),
    ],
)
def test_diffusers_gets_a_setting_only_where_it_takes_effect(store, architecture, batch, kind):
    asked = question(
        config(_class_name=architecture), "diffusers", contexts=(256,), batches=(batch,)
    )
    advice = advise(store, asked, lambda case, name: name == "flash4" and 10)
    assert bool(advice.recommendations[0].setting) == (kind is None)
    assert kind is None or kind in caveats(advice)


@pytest.mark.parametrize("second", [True, False])
def test_wans_setting_reaches_each_transformer_of_its_pipeline(second):
    chosen = []
    transformer = SimpleNamespace(set_attention_backend=chosen.append)
    pipe = SimpleNamespace(transformer=transformer, transformer_2=transformer if second else None)
    exec(settings(question("wan2.2-14b", "diffusers"))["flash"].flags, {"pipe": pipe})
    assert chosen == ["flash"] * (1 + second)
