"""The check for a kernel that remembers its inputs, on a clock whose readings are given."""

from itertools import chain
from types import SimpleNamespace

import pytest
import torch

from attncore.measure.candidate import Candidate
from attncore.measure.fresh_values import check_on_fresh_values
from attncore.result import Status


@pytest.mark.parametrize(
    ("fresh_us", "repeated_us", "is_wrong"),
    [
        ([4000] * 6, [100] * 6, True),
        ([4000] * 6, [9000, 100, 100, 100, 100, 100], True),  # one call was interrupted
        ([4000] * 6, [4000] * 6, False),  # the machine has become busy
        ([4000, 4000, 4000, 100, 4000, 4000], [100] * 6, False),
    ],
)
def test_one_slow_call_neither_clears_nor_convicts(monkeypatch, fresh_us, repeated_us, is_wrong):
    monkeypatch.setattr("attncore.measure.fresh_values.perturbed", lambda *given: None)
    workspace = SimpleNamespace(case=None, inputs=None, device=torch.device("cpu"), load=id)
    readings = chain.from_iterable(zip(fresh_us, repeated_us, strict=True))
    candidate = Candidate(choice=None, guard=None)
    check_on_fresh_values({candidate: [100] * 5}, workspace, list, lambda _: [next(readings)])
    assert (candidate.result.status == Status.WRONG) == is_wrong
