"""Sliding tiles stand beside the exact answer, and never replace it."""

import json

import pytest

from attncore.advice.advice import answer
from attncore.advice.tiles import tile_cases
from attncore.report.advice_html import advice_html
from attncore.report.advice_json import advice_json
from tests.advice.made_up import measure, question
from tests.made_up_runs import save, together


def advice_with(store, asked, *results):
    measure(store, asked)
    cases = zip(tile_cases(asked), results, strict=True)
    save(store, *(together(case, {"attncore": result}, capability="9.0") for case, result in cases))
    return answer(asked, store)


def test_a_window_replaces_only_self_attention_and_is_not_advised(store):
    """Each of 40 layers has 100 µs of self-attention, and as much of cross-attention."""
    advice = advice_with(store, question("wan2.1-14b", "diffusers"), 50, "wrong", 25)
    assert advice.recommendations[0].keeps_default
    assert [(each.window, each.attention_us) for each in advice.tiles] == [
        ((3, 3, 5), 6000),
        ((3, 1, 7), 5000),
    ]
    assert json.loads(advice_json(advice))["tiles"][1]["gain"] == pytest.approx(1.6)
    assert "window=(3, 1, 7)" in advice_html(advice)


@pytest.mark.parametrize(
    ("model", "engine"), [("flux", "diffusers"), ("wan2.1-14b", "pytorch"), ("qwen3-8b", "vllm")]
)
def test_there_are_none_where_they_cannot_be_set(model, engine):
    assert not tile_cases(question(model, engine))
