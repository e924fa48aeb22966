"""A diffusion model's steps, from a resolution and a frame count."""

import json

import pytest

import attncore as api
from attncore.advice.tiles import tile_cases
from attncore.errors import InputError
from attncore.report.text.caveats import warnings
from tests.advice.made_up import question


def cases(model, **usage):
    return question(model, "diffusers", **usage).plan.cases


@pytest.mark.parametrize(
    ("model", "usage", "tokens"),
    [
        ("wan2.1-14b", {"resolution": (832, 480)}, 21 * 30 * 52),
        ("wan2.1-14b", {"frames": 33}, 9 * 45 * 80),
        ("flux", {"resolution": (768, 512)}, 32 * 48 + 512),
        ("hunyuanvideo", {"resolution": (960, 544), "frames": 129}, 33 * 34 * 60 + 256),
    ],
)
def test_a_size_gives_the_cases_of_its_tokens(model, usage, tokens):
    assert cases(model, **usage) == cases(model, contexts=(tokens,))


def test_a_clip_that_divides_into_tiles_is_the_video_suites_case():
    [case] = cases("hunyuanvideo", frames=45)
    assert (case.canvas, case.tile_window, case.text_slots) == ((12, 48, 80), (2, 6, 10), 256)


def test_the_note_gives_the_size_that_was_asked_for_and_not_the_default():
    notes = " ".join(warnings(question("wan2.1-14b", "diffusers", resolution=(832, 480)).caveats))
    assert "32,760 tokens" in notes and "832×480" in notes and "1280" not in notes


def test_an_upright_clip_is_not_shown_the_tiles_of_a_wide_one():
    wide = tile_cases(question("wan2.1-14b", "diffusers", resolution=(832, 480)))
    assert {case.canvas for case in wide} == {(21, 30, 52)}
    assert not tile_cases(question("wan2.1-14b", "diffusers", resolution=(480, 832)))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("wan2.1-14b", {"resolution": "480p"}, "WIDTHxHEIGHT"),
        ("wan2.1-14b", {"resolution": "1920x1080"}, "multiples of 16, such as 1920x1072"),
        ("wan2.1-14b", {"frames": 80}, "such as 77 or 81"),
        ("wan2.1-14b", {"frames": 0}, "frames: .*outside the range"),
        ("wan2.1-14b", {"resolution": "64000x64000"}, "more than the limit"),
        ("wan2.1-14b", {"frames": 81, "contexts": 4096}, "leave out the context"),
        ("flux", {"frames": 9}, "makes images"),
        ("qwen3-8b", {"resolution": "832x480"}, "for a diffusion model"),
        ({"_class_name": "MochiTransformer3DModel"}, {"frames": 7}, "not known"),
        ({"_class_name": "WanModel", "patch_size": [1, 4, 4]}, {"frames": 9}, "not known"),
        ({"_class_name": "WanModel", "out_dim": 48}, {"frames": 9}, "give both"),
    ],
)
def test_a_size_that_cannot_be_used_is_refused_in_words(model, options, message, tmp_path):
    if isinstance(model, dict):
        config, model = model | {"num_layers": 2, "num_heads": 2, "dim": 64}, tmp_path / "m.json"
        model.write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        api.advise(model, results=tmp_path, **options)
