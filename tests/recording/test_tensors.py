import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attncore
from attncore.cases.real import cases_for_tensors
from attncore.cases.suite import load_suite
from attncore.checker.tensor_files import real_inputs, shapes_in

INDEX = torch.arange(12)
CAUSAL = INDEX[:, None] >= INDEX
VALID = torch.tensor([0, 5])[:, None] <= INDEX


@pytest.mark.parametrize(
    ("mask", "valid"),
    [
        (None, ...),
        (CAUSAL & VALID[:, None, None], VALID),
        (CAUSAL & ((INDEX >= 5)[:, None] == (INDEX >= 5)), ...),
    ],
    ids=["plain", "padded left", "documents"],
)
def test_the_chosen_layers_valid_tokens_reach_a_run(mask, valid, tmp_path):
    layers = torch.randn(3, 3, 2, 4, 12, 16)
    with attncore.capture(save_tensors=tmp_path, layer=1) as calls:
        for tensors in layers:
            sdpa(*tensors, attn_mask=mask)
    suite = load_suite(tmp_path / "suite.toml")
    (case,) = cases_for_tensors(suite, shapes_in(tmp_path, "bshd"), "cpu")
    inputs = real_inputs(case, tmp_path, "bshd", torch.device("cpu"))
    for found, given in zip((inputs.q, inputs.k, inputs.v), layers[1], strict=True):
        assert torch.equal(found, given.transpose(1, 2)[valid].flatten(end_dim=-3))
    assert calls.tensors_saved


def test_a_layer_that_never_came_is_noted(tmp_path):
    with attncore.capture(save_tensors=tmp_path, layer=1) as calls:
        sdpa(*torch.randn(3, 2, 4, 12, 16))
    assert calls.notes == ["No tensors were saved: there was no call number 1, counting from 0."]
    assert not calls.tensors_saved and not list(tmp_path.iterdir())
