"""A user's `mask_mod` and `score_mod`."""

import runpy
from pathlib import Path

import pytest
import torch

import attncore
from attncore.cases.build import make_case
from attncore.cases.work import bytes_moved, flops
from attncore.errors import InputError
from tests.backends.matrix import WITH_FUNCTIONS
from tests.checker import mask_kernels
from tests.conftest import with_functions

EXAMPLES = Path(__file__).parents[2] / "examples"
FILE = Path(__file__).with_name("mask_kernels.py")
prefix_lm, documents = (
    runpy.run_path(EXAMPLES / f"{name}.py")["mask_mod"] for name in ("prefix_lm", "documents")
)
alibi = runpy.run_path(EXAMPLES / "alibi.py")["score_mod"]
DENSE = {
    "seq_len": 300,
    "batch": 2,
    "heads": [4, 2],
    "head_dim": 16,
    "dtype": "bf16",
    "phase": "fwd_bwd",
}
CPU = torch.device("cpu")


def dilated(b, h, q, k):
    """It differs by request and by head, and some rows see nothing."""
    return ((q - k) % (h + 2) == b) & (k < q)


def bent(score, b, h, q, k):
    return 3 * torch.tanh(score / 2) + score * (q % 3)


def hiding(score, b, h, q, k):
    return score.where(k <= q, -torch.inf)


def statuses(rows):
    return [row["status"] for row in rows]


@pytest.mark.parametrize(
    ("mask", "score_mod", "more"),
    [
        (prefix_lm, None, {}),
        (documents, alibi, {"dtype": "fp16"}),
        (dilated, None, {"dtype": "fp32", "kv_len": 170}),
        (None, alibi, {"causal": True}),
        (None, hiding, {}),
        (None, alibi, {"kv_len": 2}),  # all of a late row's biases are large
        (dilated, bent, {}),
    ],
)
@pytest.mark.usefixtures("few_rows_sampled")
def test_honest_kernels_pass(measure, mask, score_mod, more):
    names = ("naive", "naive:lse=true", f"{FILE}:with_functions", "sdpa")
    rows = measure(*names, mask=mask, score_mod=score_mod, **DENSE | more)
    of_sdpa = "unsupported" if score_mod is bent else "ok"  # it can only add a bias
    assert statuses(rows) == ["ok", "ok", "ok", of_sdpa], [row["reason"] for row in rows]


@pytest.mark.parametrize(
    "fields",
    [
        {"workload": "varlen", "lengths": [130, 0, 7, 7], "phase": "bwd", "sinks": True},
        {"workload": "paged", "requests": "q40s300_2q1s200", "window": 90, "softcap": 5},
        {"workload": "decode", "lengths": [300, 0, 20], "top_k": 32},
    ],
)
@pytest.mark.parametrize("score_mod", [None, bent])
def test_they_go_with_every_workload_of_text(measure, fields, score_mod):
    (row,) = measure("naive", mask=dilated, score_mod=score_mod, dtype="fp32", **fields)
    assert row["status"] == "ok", row["reason"]


def test_a_derivative_may_jump_within_a_scores_rounding(measure):
    (row,) = measure(
        f"{FILE}:with_a_scaled_q",
        score_mod=lambda s, *_: s.relu(),
        **DENSE | {"dtype": "fp16", "head_dim": 128},
    )
    assert row["status"] == "ok", row["reason"]


def test_weights_may_be_too_small_to_square(measure):
    (row,) = measure(
        "sdpa", mask=prefix_lm, score_mod=alibi, workload="decode", kv_len=641, heads=1
    )
    assert row["status"] == "ok", row["reason"]


def test_dropout_is_checked_under_a_mask(measure):
    assert statuses(measure("naive", mask=dilated, dropout=0.2, **DENSE)) == ["ok"]


@pytest.mark.parametrize("backend", WITH_FUNCTIONS)
def test_a_backend_runs_them(measure, installed, device, backend):
    installed(backend)
    on_cpu = device.type == "cpu"
    fields = DENSE | {"causal": True} | ({"phase": "fwd", "dtype": "fp32"} if on_cpu else {})
    (row,) = measure(backend, mask=dilated, score_mod=alibi, **fields)
    takes_none = backend == ("flex:backend=flash" if on_cpu else "sdpa-flash")
    assert row["status"] == ("unsupported" if takes_none else "ok"), row["reason"]


@pytest.mark.parametrize(
    ("name", "mask", "score_mod", "more"),
    [
        ("hides_one_pair", prefix_lm, None, {"seq_len": 700, "batch": 1, "phase": "fwd"}),
        ("masks_as_head_0", dilated, None, {}),
        ("masks_as_request_0", dilated, None, {}),
        ("biases_as_the_kv_head", None, alibi, {}),
        ("biases_one_key_late", None, alibi, {"causal": True}),
        ("forgets_the_derivative", None, lambda s, b, h, q, k: 20 * torch.tanh(s / 20), {}),
    ],
)
@pytest.mark.usefixtures("few_rows_sampled")
def test_a_fault_is_found(measure, name, mask, score_mod, more):
    names = (f"{FILE}:{name}", f"{FILE}:with_functions")
    assert statuses(measure(*names, mask=mask, score_mod=score_mod, **DENSE | more)) == [
        "wrong",
        "ok",
    ]


def test_a_kernel_may_have_the_function_built_in():
    suite = DENSE | {"head_dim": 64}
    rows = attncore.check(mask_kernels.fused_alibi, suite, score_mod=alibi, device="cpu")
    assert rows[["status", "score_mod"]].values.tolist() == [["ok", "score_mod"]]
    with pytest.raises(AssertionError, match="takes no `mask_mod`"):
        attncore.check(mask_kernels.fused_alibi, suite, mask=prefix_lm, device="cpu")


def case_with(mask=None, score_mod=None, **more):
    return with_functions(make_case(DENSE | {"head_dim": 64} | more), CPU, mask, score_mod)


def test_the_id_follows_what_the_functions_compute():
    table = torch.arange(300) < 200
    slopes = 0.5 ** (torch.arange(1, 5, dtype=torch.float64) / 4)
    same_mask = case_with(lambda b, h, q, k: table[k] | (q + 0 * b * h >= k))
    same_scores = case_with(None, lambda s, b, h, q, k: s + slopes[h] * torch.minimum(q - k, k - q))
    assert (same_mask.id, same_scores.id) == (case_with(prefix_lm).id, case_with(None, alibi).id)
    others = [
        case_with(lambda b, h, q, k: prefix_lm(b, h, q, k) & ((q != 250) | (k != 3) | (h != 2))),
        case_with(None, lambda s, *at: 1.001 * alibi(s, *at)),
        case_with(prefix_lm, alibi),
        make_case(DENSE | {"head_dim": 64}),
    ]
    assert len({case.id for case in (same_mask, same_scores, *others)}) == 6


def test_work_is_counted_exactly(monkeypatch):
    whole = case_with(dilated, bent, causal=True, kv_len=350)
    b, h, q, k = torch.meshgrid(*map(torch.arange, (2, 4, 300, 350)), indexing="ij")
    seen = dilated(b, h, q, k) & (k <= q + 50)
    assert flops(whole) == 2 * int(seen.sum()) * 64 * 7
    assert bytes_moved(whole) == 3 * 2 * 2 * 64 * (600 * 4 + int(seen.any((1, 2)).sum()) * 2)
    monkeypatch.setattr("attncore.backends.masks.queries._PAIRS_AT_ONCE", {"cpu": 100_000})
    assert case_with(dilated, bent, causal=True, kv_len=350) == whole


def test_a_servers_query_has_its_position_in_the_request():
    step = {"workload": "paged", "requests": "q10s100_q1s50", "heads": 2, "head_dim": 64}
    window = with_functions(make_case(step), CPU, lambda b, h, q, k: q - k < 20)
    assert flops(window) == flops(make_case(step | {"window": 20}))


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        ({"mask": lambda b, h, q, k: q - k}, "must return booleans"),
        ({"mask": lambda b, h, q, k: True}, "tensor of one value"),
        ({"mask": lambda q, k: q >= k}, "takes 2 positional arguments"),
        ({"mask": lambda b, h, q, k: torch.ones(9, dtype=bool)[k]}, "out of bounds"),
        ({"mask": lambda b, h, q, k: k < 0}, "hides every key"),
        ({"mask": "mine.py:mask"}, "takes a function"),
        ({"score_mod": lambda s, b, h, q, k: s.log()}, "NaN"),
        ({"score_mod": lambda s, b, h, q, k: s.where(k < q, -torch.inf)}, "with a mask function"),
    ],
)
def test_a_bad_function_is_named_as_the_cause(functions, words):
    with pytest.raises(InputError, match=words):
        attncore.check(
            mask_kernels.with_functions, DENSE | {"head_dim": 64}, device="cpu", **functions
        )
