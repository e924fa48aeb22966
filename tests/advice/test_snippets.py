"""Every snippet is run, wherever its backend is installed, and held against plain attention."""

import inspect
import subprocess
from dataclasses import replace

import pytest
import torch

from attncore.advice.model import Layer, Model
from attncore.advice.presets import PRESETS
from attncore.advice.snippets import snippet
from attncore.advice.steps import Usage, derive_steps
from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.backends.libraries import naive
from attncore.backends.table import BACKENDS
from attncore.cases.build import given_fields
from attncore.cases.describe import describe

DECODER = Model("decoder", (Layer(1, (8, 2), 128), Layer(1, (8, 2), 128, window=128)))
ENCODER = Model("encoder", (Layer(1, (4, 4), 128, causal=False),), kind="encoder")
SMALL = Usage(contexts=(300,), batches=(2,), page_size=256)
USES = (
    (DECODER, SMALL),
    (ENCODER, SMALL),
    (replace(DECODER, layers=DECODER.layers[:1]), replace(SMALL, page_size=16, stages=("decode",))),
    (PRESETS["hunyuanvideo"], Usage(tensor_parallel=24)),
)
CASES = [case for use in USES for step in derive_steps(*use) for case in step.layers]
NAMES = [*BACKENDS, "sglang:splits=4"]
QUADRATIC = ("naive", "sdpa-math")


def able(name):
    return [case for case in CASES if not choose_backend(name).refusal(case, 9)]


def as_bhsd(x, case, heads):
    if x.ndim == 4 and x.shape[1] == heads:
        return x
    return x.reshape(case.batch, -1, heads, case.head_dim).transpose(1, 2)


def check(code, case):
    made = {}
    exec(code, made)
    q, k, v = (made[name].detach().double() for name in "qkv")
    if case.kind.paged:
        k, v = (x if x.shape[1] == case.page_size else x.transpose(1, 2) for x in (k, v))
        k, v = (x[made["page_table"]].flatten(1, 2)[:, : case.kv_len] for x in (k, v))
    k, v = (as_bhsd(x, case, case.heads_kv).repeat_interleave(case.group, 1) for x in (k, v))
    at = torch.arange(case.kv_len, device=q.device)
    rows = at[: case.seq_len : 1 + case.seq_len // 500]
    scores = as_bhsd(q, case, case.heads_q)[:, :, rows] @ k.mT * case.softmax_scale
    behind = (rows + case.kv_len - case.seq_len)[:, None] - at
    hidden = ((behind < 0) & case.causal) | (behind >= (case.window or case.kv_len))
    expected = scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v
    out = as_bhsd(made["out"], case, case.heads_q)[:, :, rows]
    error = (out - expected).norm() / expected.norm()
    assert error < 0.02, describe(case)
    assert all((made[name].grad is not None) == case.backward for name in "qkv")


@pytest.mark.parametrize(
    ("name", "case"),
    [pytest.param(n, case, id=f"{n} {describe(case)}") for n in NAMES for case in able(n)],
)
def test_a_snippet_computes_what_its_backend_was_measured_on(
    name, case, generation, installed, measure
):
    installed(name)
    if generation == CPU and name == "flex":
        pytest.skip("it compiles for too long on a CPU")
    if case.kind.tiled and (generation == CPU or name in QUADRATIC):
        pytest.skip("too large")
    (row,) = measure(name, **given_fields(case))
    if row["status"] == "unsupported" or (name, row["status"]) == ("sage", "wrong"):
        pytest.skip(row["reason"])
    check(snippet(name, case, generation), case)


def test_the_check_sees_a_window_that_is_off_by_one():
    case = replace(next(case for case in CASES if case.window), window=8)
    with pytest.raises(AssertionError):
        check(snippet("sdpa", replace(case, window=9), CPU), case)


def test_every_snippet_defines_or_imports_each_name_that_it_uses(tmp_path):
    """This also covers the libraries that are not installed."""
    for name in NAMES:
        assert able(name) or name == "flashmla"  # it runs only MLA, which has no snippet
        for number, case in enumerate(able(name)):
            code = snippet(name, case, 9)
            assert "attncore.backends" not in code
            (tmp_path / f"{name.replace(':', '_')}_{number}.py").write_text(code)
    ruff = pytest.importorskip("ruff").find_ruff_bin()
    command = [ruff, "check", "--isolated", "--no-cache", "--select=F", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_snippet_is_the_source_that_was_measured():
    code = snippet("naive", CASES[0], CPU)
    assert inspect.getsource(naive.prepare) in code
    assert "def gather_pages" in code and "def version" not in code


def test_a_name_from_a_results_file_never_becomes_code():
    for name in ("mine.attention", "import os", "sglang:splits=1;import os", "flash2:x"):
        assert snippet(name, CASES[0], 9) is None
