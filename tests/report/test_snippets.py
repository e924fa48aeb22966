"""Every snippet is run, wherever its backend is installed, and held against plain attention."""

import inspect
import subprocess
from dataclasses import replace

import pytest
import torch

from attncore.advice.question import ask
from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend
from attncore.backends.libraries.naive import adapter
from attncore.backends.table import BACKENDS
from attncore.cases.build import given_fields, make_case
from attncore.cases.describe import describe
from attncore.caveat import detail
from attncore.models.model import Latent, Layer, Model
from attncore.models.presets import PRESETS
from attncore.report.snippets import snippet
from attncore.traffic.mixes import Traffic
from attncore.traffic.steps import cases_of, equal_steps
from attncore.traffic.usage import Deployment, Usage

DECODER = Model("decoder", (Layer(1, (8, 2), 128), Layer(1, (8, 2), 128, window=128)))
ENCODER = Model("encoder", (Layer(1, (4, 4), 128, causal=False),), kind="encoder")
SMALL = Usage(contexts=(300,), batches=(2,), page_size=256)
USES = (
    (DECODER, SMALL),
    (ENCODER, SMALL),
    (replace(DECODER, layers=DECODER.layers[:1]), replace(SMALL, page_size=16, stages=("decode",))),
    (PRESETS["hunyuanvideo"], Usage(tensor_parallel=24)),
)
SINKS = Model("sinks", (Layer(1, (8, 1), 64, sinks=True, window=128),))
MLA = Model("mla", (Layer(1, (16, 16), 192, 128, latent=Latent(576, 512)),))
SERVED = Usage(
    traffic=Traffic("few", detail("given_lengths"), ((40, 30, 1), (200, 60, 1))),
    decode_batches=(3,),
)
SERVED_USES = (
    (SINKS, SERVED),
    (MLA, SERVED),
    (replace(DECODER, layers=DECODER.layers[:1]), replace(SERVED, kv_dtype="fp8")),
)
PADDED = {"workload": "varlen", "lengths": [90, 33], "dtype": "bf16", "heads": 2, "head_dim": 64}
CASES = [
    *(case for use in USES for step in equal_steps(Deployment(*use)) for case in step.layers),
    *(
        case
        for model, usage in SERVED_USES
        for case in cases_of(ask(model, "vllm", usage).plan.scenarios[0].steps)
    ),
    make_case(PADDED | {"causal": True, "phase": "fwd_bwd"}),
    make_case(PADDED | {"causal": True, "lengths": [90, 33, 3, 120], "pack_len": 123}),
]
NAMES = [*BACKENDS, "sglang:splits=4", "flashinfer:backend=xqa"]
QUADRATIC = ("naive", "sdpa-math")


def able(name):
    return [case for case in CASES if not choose_backend(name).refusal(case, 9)]


def runs_on(device, name, case):
    if device != "cpu":
        return not (case.kind.tiled and name in QUADRATIC)
    choice = choose_backend(name)
    too_slow = name == "flex" or case.kind.tiled
    declines = name == "sdpa-flash" and case.head_dim_v
    refuses = choice.backend.device_refusal(CPU) or choice.refusal(case, CPU)
    return not (too_slow or declines or refuses)


def requests_of(x, lengths, heads_first):
    """Each request's [heads, tokens, dim], from a packed or a padded tensor."""
    if x.ndim == 3:
        return [part.transpose(0, 1) for part in x.split(list(lengths))]
    x = x if heads_first else x.transpose(1, 2)
    if len(x) < len(lengths):  # documents, packed into sequences
        return x.transpose(0, 1).flatten(1, 2).split(list(lengths), dim=1)
    return [part[:, :length] for part, length in zip(x, lengths, strict=True)]


def check(name, case, arch):
    made = {}
    exec(snippet(name, case, arch), made)
    heads_first = choose_backend(name).backend.call_for(case, arch).order == "bhsd"
    tensors = {}
    for key in ("q", "k", "v", "out"):
        x, is_kv = made[key].detach().double() * case.tensors[key].scale, key in "kv"
        if is_kv and case.kind.paged:
            x = (x.transpose(1, 2) if heads_first else x)[made["page_table"]].flatten(1, 2)
            x = x.transpose(1, 2) if heads_first else x
        tensors[key] = requests_of(
            x, case.key_lengths if is_kv else case.query_lengths, heads_first
        )
    for q, k, v, out in zip(*tensors.values(), strict=True):
        k, v = (x.repeat_interleave(case.group, 0) for x in (k, v))
        queries, keys = q.shape[1], k.shape[1]
        at = torch.arange(keys, device=q.device)
        rows = at[: queries : 1 + queries // 500]
        scores = q[:, rows] @ k.mT * case.softmax_scale
        behind = (rows + keys - queries)[:, None] - at
        hidden = ((behind < 0) & case.causal) | (behind >= (case.window or keys))
        scores = scores.masked_fill(hidden, -torch.inf)
        if case.sinks:
            sinks = made["sinks"].double()[:, None, None].expand(-1, len(rows), 1)
            scores = torch.cat([scores, sinks], dim=-1)
        expected = scores.softmax(-1)[..., :keys] @ v
        error = (out[:, rows] - expected).norm() / expected.norm()
        assert error < (0.08 if case.kv_dtype else 0.02), describe(case)
    assert all((made[key].grad is not None) == case.backward for key in "qkv")


@pytest.mark.parametrize(
    ("device", "name", "case"),
    [
        pytest.param(device, name, case, id=f"{device} {name} {describe(case)}", marks=marks)
        for device, marks in (("cpu", ()), ("cuda:0", pytest.mark.gpu))
        for name in NAMES
        for case in able(name)
        if runs_on(device, name, case)
    ],
    indirect=["device"],
)
def test_a_snippet_computes_what_its_backend_was_measured_on(name, case, arch, installed, measure):
    installed(name)
    if refusal := choose_backend(name).refusal(case, arch):
        pytest.skip(refusal)
    if arch != CPU:  # some refusals show only in a call
        (row,) = measure(name, **given_fields(case))
        if row["status"] == "unsupported" or (name, row["status"]) == ("sage", "wrong"):
            pytest.skip(row["reason"])
    check(name, case, arch)


def test_a_snippets_window_is_exact_where_one_key_more_would_show():
    check("sdpa", replace(next(case for case in CASES if case.window), window=8), CPU)


def test_a_steps_own_keys_are_the_last_of_each_request():
    """SGLang's kernel needs a GPU, but the inputs that its script makes do not."""
    case = next(case for case in able("sglang") if case.q_lengths and case.kv_dtype)
    code = snippet("sglang", case, 9).replace('"cuda"', '"cpu"')
    made = {"torch": torch}
    exec(code[code.index("dtype, device =") : code.index("attend = prepare")], made)
    cached = made["k"].float()[made["page_table"]].flatten(1, 2) * case.tensors["k"].scale
    lengths = zip(cached, case.query_lengths, case.key_lengths, strict=True)
    newest = torch.cat([keys[stop - count : stop] for keys, count, stop in lengths])
    assert torch.equal(made["k_new"].float(), newest)


def test_every_snippet_defines_or_imports_each_name_that_it_uses(tmp_path):
    """This also covers the libraries that are not installed."""
    for name in NAMES:
        assert able(name)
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
    assert inspect.getsource(adapter.prepare) in code
    assert "def gather_pages" in code and "def version" not in code


def test_a_name_from_a_results_file_never_becomes_code():
    for name in ("mine.attention", "import os", "sglang:splits=1;import os", "flash2:x"):
        assert snippet(name, CASES[0], 9) is None
