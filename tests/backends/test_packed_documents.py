"""With `pack_len`, a backend that takes a mask gets whole sequences, as it does in training."""

import pytest
import torch

from attncore.backends.libraries.sdpa import adapter
from attncore.cases.build import make_case
from attncore.cases.work import flops
from attncore.errors import InputError

PACKED = {"workload": "varlen", "lengths": [100, 0, 28, 1, 127], "pack_len": 128, "dtype": "fp32"}


@pytest.mark.parametrize(
    "more", [{"causal": True, "phase": "fwd_bwd"}, {"window": 9, "causal": False}, {"dropout": 0.2}]
)
def test_they_are_checked_like_other_requests(measure, more):
    rows = measure("sdpa", "naive:lse=true", **PACKED, **more)
    assert [row["status"] for row in rows] == ["ok", "ok"], [row["reason"] for row in rows]


def test_sdpa_is_given_the_whole_mask(measure, monkeypatch):
    shapes, attend = [], adapter.scaled_dot_product_attention

    def spy(q, k, v, attn_mask, **options):
        shapes.append((q.shape, attn_mask.shape))
        return attend(q, k, v, attn_mask, **options)

    monkeypatch.setattr(adapter, "scaled_dot_product_attention", spy)
    (row,) = measure("sdpa", **PACKED | {"lengths": [16] * 16, "pack_len": 256}, causal=True)
    assert row["status"] == "ok"
    assert shapes[0] == (torch.Size([1, 2, 256, 64]), torch.Size([1, 1, 256, 256]))


def test_the_useful_work_is_that_of_the_documents():
    fields = PACKED | {"heads": 2, "head_dim": 64}
    apart = {name: value for name, value in fields.items() if name != "pack_len"}
    assert flops(make_case(fields)) == flops(make_case(apart))


@pytest.mark.parametrize("lengths", [[100, 27], [100, 56, 100], [256]])
def test_documents_must_fill_their_sequences(lengths):
    with pytest.raises(InputError, match="must fill sequences of 128"):
        make_case(PACKED | {"lengths": lengths, "heads": 2, "head_dim": 64})
