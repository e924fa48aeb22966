"""FlexAttention's own calls, outside transformers."""

import pytest
import torch
from torch.nn.attention import flex_attention as flex

import attncore
from attncore.cases.build import make_case

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
Q, KV = torch.randn(1, 4, 256, 16), torch.randn(1, 2, 256, 16)
SHAPE = {"heads": [4, 2], "head_dim": 16, "dtype": "fp32"}


def blocks(mask_mod, heads=None):
    return flex.create_block_mask(mask_mod, None, heads, 256, 256, "cpu")


def documents(b, h, q, k):
    return (q // 100 == k // 100) & (k <= q)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_call_is_recorded_and_unchanged(compiled, counts):
    options, compile_before = {"block_mask": blocks(documents), "enable_gqa": True}, torch.compile
    with attncore.capture() as calls:
        attend = (
            torch.compile(flex.flex_attention, backend="eager") if compiled else flex.flex_attention
        )
        outputs = [attend(Q, KV, KV, **options) for _ in range(2)]
    packed = {"workload": "varlen", "lengths": [100, 100, 56], "pack_len": 256, "causal": True}
    assert (counts(calls), calls.notes) == ({make_case(SHAPE | packed): 2}, [])
    assert calls.suite["capture"]["through"] == {"flex": 2}
    assert torch.equal(outputs[0], flex.flex_attention(Q, KV, KV, **options))
    assert torch.compile is compile_before


DIAGONAL = torch.ones(1, 1, 2, dtype=torch.int32), torch.tensor([[[[0, 1], [1, 0]]]]).int()


def test_blocks_that_are_left_out_count_without_a_function(only_case):
    with attncore.capture() as calls:
        flex.flex_attention(Q, Q, Q, block_mask=flex.BlockMask.from_kv_blocks(*DIAGONAL))
    assert only_case(calls).key_lengths == (128, 128)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"block_mask": blocks(lambda b, h, q, k: (k <= q) | (k < 9))}, "--mask"),
        (lambda: {"block_mask": blocks(lambda b, h, q, k: (k <= q) & (q - k <= h), 4)}, "heads"),
        (lambda: {"score_mod": lambda score, b, h, q, k: score + k}, "--score-mod"),
    ],
)
def test_what_a_suite_cannot_hold_is_named_and_blocks_advice(options, words):
    with attncore.capture() as calls:
        flex.flex_attention(Q, Q, Q, **options())
    (note,) = calls.notes
    assert words in note and calls.suite["capture"]["incomplete"]
