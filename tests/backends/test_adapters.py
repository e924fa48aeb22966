"""Each adapter against its real library, on awkward cases of every workload that it runs."""

import pytest

from attncore.backends.choice import Choice
from attncore.backends.load import load_adapter
from attncore.backends.table import BACKENDS
from attncore.cases.build import make_case

VIDEO = {"workload": "video", "canvas": [2, 8, 16], "tile": [2, 4, 4], "text_slots": 16}
CASES = {
    "causal gqa": {"seq_len": 150, "heads": [4, 2], "causal": True, "phase": "fwd_bwd"},
    "few queries": {"seq_len": 33, "kv_len": 150, "causal": True, "batch": 2},
    "window": {"seq_len": 150, "window": 40, "row_pad": 32},
    "ragged": {"workload": "varlen", "lengths": [130, 7], "packed_qkv": True, "phase": "bwd"},
    "dropout": {"workload": "varlen", "lengths": [130, 70], "dropout": 0.125, "phase": "fwd_bwd"},
    "decode": {"workload": "decode", "lengths": [300, 17], "heads": [10, 2], "page_size": 256},
    "decode window": {"workload": "decode", "kv_len": 300, "window": 40, "page_size": 1},
    "tiles": VIDEO | {"tile_window": [1, 1, 3], "text_len": 5},
    "full window": VIDEO | {"tile_window": [1, 3, 5], "text_len": 5},
}
CASES = {name: {"heads": 2, "head_dim": 128} | fields for name, fields in CASES.items()}
ALWAYS_RUN = ("naive", "sdpa", "sdpa-math")
ON_A_CPU = {"flex": ("tiles",)}  # it compiles for half a minute each


@pytest.mark.parametrize(
    ("backend", "name"),
    [(b, n) for b in BACKENDS for n in CASES if not BACKENDS[b].refusal(make_case(CASES[n]))],
)
def test_an_adapter_is_right_or_says_why_not(measure, device, backend, name):
    if device.type == "cpu" and name not in ON_A_CPU.get(backend, CASES):
        pytest.skip("too slow on a CPU")
    try:
        load_adapter(Choice(backend), device).version(device)
    except Exception as error:
        pytest.skip(f"{backend} is unavailable: {error}")
    (row,) = measure(backend, **CASES[name])
    allowed = ("ok",) if backend in ALWAYS_RUN else ("ok", "unsupported")
    assert row["status"] in allowed, f"{row['reason']}\n{row.get('detail')}"
    assert bool(row["reason"]) == (row["status"] == "unsupported")
