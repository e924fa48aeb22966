"""Every snippet is run, wherever its backend is installed, and held against plain attention."""

from dataclasses import replace

import pytest
import torch

from attncore.advice.model import Model
from attncore.advice.presets import PRESETS
from attncore.advice.snippets import snippet
from attncore.advice.steps import Usage, derive_steps
from attncore.backends.base import Unsupported
from attncore.backends.choice import choose_backend
from attncore.backends.load import load_adapter
from attncore.backends.table import BACKENDS
from attncore.cases.build import given_fields
from attncore.cases.describe import describe

DECODER = Model("decoder", 2, (4, 2), 128, window=128, window_layers=1)
ENCODER = Model("encoder", 1, (4, 4), 128, kind="encoder")
USAGE = Usage(contexts=(300,), batches=(2,), page_size=256, dtype="fp16")
CASES = [c for m in (DECODER, ENCODER) for step in derive_steps(m, USAGE) for c in step.layers]
NAMES = [*BACKENDS, "sglang:splits=4"]


def able(name, cases):
    return [case for case in cases if not choose_backend(name).backend.refusal(case)]


def as_bhsd(x, case, heads):
    if x.ndim == 4 and x.shape[1] == heads:
        return x
    return x.reshape(case.batch, -1, heads, case.head_dim).transpose(1, 2)


def check(code, case):
    made = {}
    exec(code, made)
    q, k, v = (made[name].detach().double() for name in "qkv")
    if case.workload == "decode":
        k, v = (x[made["page_table"]].flatten(1, 2)[:, : case.kv_len] for x in (k, v))
    k, v = (as_bhsd(x, case, case.heads_kv).repeat_interleave(case.group, 1) for x in (k, v))
    scores = as_bhsd(q, case, case.heads_q) @ k.mT * case.scale
    at = torch.arange(case.kv_len, device=q.device)
    behind = at[-case.seq_len :, None] - at
    hidden = ((behind < 0) & case.causal) | (behind >= (case.window or case.kv_len))
    expected = scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v
    error = (as_bhsd(made["out"], case, case.heads_q) - expected).norm() / expected.norm()
    assert error < 0.02, describe(case)
    assert all((made[name].grad is not None) == case.backward for name in "qkv")


@pytest.mark.parametrize("name", NAMES)
def test_a_snippet_computes_its_case(name, device, measure):
    def refuses(case):
        return measure(name, **given_fields(case))[0]["status"] == "unsupported"

    choice, cases = choose_backend(name), able(name, CASES)
    if device.type == "cpu" and (not choice.backend.cpu or name == "flex"):  # flex compiles long
        pytest.skip("not on a CPU")
    try:
        load_adapter(choice, device).version(device)
    except (Unsupported, ImportError) as error:
        pytest.skip(str(error))
    note = "expands the KV heads on every call" * (name in ("sdpa-efficient", "sdpa-math"))
    for case in cases:
        takes_no_mask = name == "sdpa-flash" and device.type == "cuda" and case.window
        if not (takes_no_mask or (name == "cudnn-graph" and refuses(case))):
            check(snippet(name, case, device.type, note), case)


def test_the_check_sees_a_window_that_is_off_by_one():
    case = replace(next(case for case in CASES if case.window), window=8)
    with pytest.raises(AssertionError):
        check(snippet("sdpa", replace(case, window=9), "cpu"), case)


@pytest.mark.parametrize("name", NAMES)
def test_every_backend_has_a_snippet_for_all_that_it_runs(name):
    video = [
        case for step in derive_steps(PRESETS["hunyuanvideo"], Usage()) for case in step.layers
    ]
    cases = able(name, CASES + video)
    assert cases
    for case in cases:
        assert "out" in compile(snippet(name, case), name, "exec").co_names


def test_a_name_from_a_results_file_never_becomes_code():
    for name in ("mine.attention", "import os", "sglang:splits=1;import os", "flash2:x"):
        assert snippet(name, CASES[-1]) is None
