from pathlib import Path

import pytest

from attncore.backends.choice import choose_backend, folder_kernels
from attncore.errors import InputError
from attncore.paths import APP_ROOT

FORMS = Path(__file__).with_name("forms.py")
DENSE = {"seq_len": 70}
RAGGED = {"workload": "varlen", "lengths": [70, 9]}
DECODE = {"workload": "decode", "lengths": [70, 9], "heads": [4, 2]}
VIDEO = {"workload": "video", "canvas": [1, 4, 12], "tile": [1, 4, 4], "text_slots": 8}
FULL = VIDEO | {"tile_window": [1, 1, 3], "text_len": 3}


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        ("plain", DENSE | {"phase": "fwd_bwd"}),
        ("plain", FULL),
        ("builtin", DENSE),
        ("has_its_own_defaults", DENSE),
        ("into_out", FULL),
        ("into_out", FULL | {"phase": "bwd"}),
        ("packed", RAGGED | {"phase": "bwd"}),
        ("paged", DECODE),
    ],
)
def test_each_form_is_checked_and_timed(measure, function, fields):
    (row,) = measure(f"{FORMS}:{function}", timed=True, **fields)
    assert (row["status"], row["reason"]) == ("ok", None)
    assert row["device_us"] > 0


@pytest.mark.parametrize(
    ("function", "fields", "why"),
    [
        ("swallows_options", DENSE | {"causal": True}, "`causal`"),
        ("plain", DENSE | {"dropout": 0.1}, "`dropout`"),
        ("plain", DENSE | {"scale": 0.5}, "`scale`"),
        ("swallows_options", DENSE | {"softcap": 50}, "`softcap`"),
        ("plain", RAGGED, "`lengths` or `cu_seqlens`"),
        ("plain", DECODE, "`page_table`"),
        ("plain", VIDEO | {"tile_window": [1, 1, 1]}, "`tile_window`"),
        ("paged", DENSE, "no `page_table` to give"),
        ("no_autograd", DENSE | {"phase": "bwd"}, "no backward"),
        ("declines", DENSE, "only head size 128"),
    ],
)
def test_an_option_that_it_cannot_take_is_never_timed_as_applied(measure, function, fields, why):
    (row,) = measure(f"{FORMS}:{function}", timed=True, **fields)
    assert row["status"] == "unsupported"
    assert why in row["reason"]
    assert "device_us" not in row and not row["timing_method"]


@pytest.mark.parametrize(("function", "hint"), [("misspelt", "'causal'"), ("plane", "'plain'")])
def test_a_slip_gets_a_suggestion(measure, function, hint):
    with pytest.raises(InputError, match=f"did you mean {hint}"):
        measure(f"{FORMS}:{function}", **DENSE)


@pytest.mark.parametrize("kv_len", [100, 300])
def test_the_pytorch_example(measure, kv_len):
    fields = {"seq_len": 200, "kv_len": kv_len, "heads": [4, 2], "causal": True, "phase": "fwd_bwd"}
    (row,) = measure(f"{APP_ROOT}/examples/chunked.py:attention", **fields)
    assert (row["status"], row["reason"]) == ("ok", None)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_the_cuda_example_escapes_graphs_and_is_still_timed_whole(measure):
    kernel = f"{APP_ROOT}/examples/warp_attention.py:attention"
    rows = measure("sdpa-flash", kernel, timed=True, seq_len=515, heads=[8, 2])
    assert [(row["status"], row.get("timing_method")) for row in rows] == [("ok", "profiler")] * 2
    assert "attend" in rows[1]["kernels"][0]


def test_kernels_in_the_folder_are_listed_without_running_them(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("raise SystemExit\ndef attention(q): ...\ndef helper(): ...")
    monkeypatch.setenv("ATTNCORE_KERNELS", str(tmp_path))
    assert [kernel.name for kernel in folder_kernels()] == ["mine.attention"]


def test_equal_options_are_one_series():
    assert choose_backend("SGLang: splits = 08").name == "sglang:splits=8"
    with pytest.raises(InputError, match="did you mean 'splits'"):
        choose_backend("sglang:split=8")
