"""A kernel in a package that is installed for editing, swept over an option."""

import json

import pytest

from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.errors import InputError
from attncore.jobs.execute import run_plan
from attncore.jobs.launch import make_plan
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor

SUITE = Suite("tiny", (Sweep({"seq_len": [16, 32], "heads": 1, "head_dim": 8, "dtype": "fp32"}),))
KERNEL = """
from torch.nn.functional import scaled_dot_product_attention

def attention(q, k, v, *, factor):
    return factor * scaled_dot_product_attention(q, k, v)

attention.layout = "bhsd"
"""


def test_options_are_series_and_an_edit_anywhere_in_the_package_is_seen(
    store, tmp_path, monkeypatch
):
    package = tmp_path / "site" / "edited_ops"
    package.mkdir(parents=True)
    for name, text in {"__init__": "__version__ = '1.2'", "fwd": KERNEL, "tiles": ""}.items():
        (package / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))

    def stop_after_one_case(progress):
        if progress.done:
            raise KeyboardInterrupt

    with Supervisor("cpu") as supervisor:

        def plan(kernel="edited_ops.fwd:attention:factor=1,1.5"):
            return make_plan(Request(SUITE, ("sdpa",), (kernel,), device="cpu"), store, supervisor)

        with pytest.raises(KeyboardInterrupt):
            run_plan(plan(), store, supervisor, stop_after_one_case)
        rows = store.find().frame()[1:]
        assert rows[["backend", "status"]].values.tolist() == [
            ["edited_ops.fwd.attention:factor=1", "ok"],
            ["edited_ops.fwd.attention:factor=1.5", "wrong"],
        ]
        assert rows["cache_key"].is_unique and rows["backend_version"].str.startswith("1.2 ").all()
        assert json.loads(rows["settings"].iloc[0]) == {"module": "edited_ops.fwd"}
        assert len(plan().to_measure) == 1
        (package / "tiles.py").write_text("BLOCK = 2")
        assert len(plan().to_measure) == 2
        with pytest.raises(InputError, match="did you mean 'factor'"):
            run_plan(plan("edited_ops.fwd:attention:fakter=1"), store, supervisor)
        with pytest.raises(InputError, match=r"for a file, write absent\.py:attention"):
            plan("absent:attention")
