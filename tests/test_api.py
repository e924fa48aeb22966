import subprocess
import sys

import pandas as pd
import pytest

import attncore as package
from attncore.paths import child_environment
from tests.made_up_runs import dense, save, together

SWEEP = {"dtype": "fp32", "seq_len": [16, 32], "heads": 2, "head_dim": 16}


def test_importing_loads_nothing_heavy():
    code = "import sys, attncore; print(*sorted(sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=child_environment())
    names = set(loaded.decode().split())
    ours = {name for name in names if name.startswith("attncore.")}
    assert ours == {"attncore.api", "attncore.errors"}
    assert not names & {"torch", "pandas", "numpy", "pyarrow", "typer", "streamlit", "ray"}
    assert package.__all__ == ["advise", "capture", "check", "load", "run"]


def test_run_saves_what_it_returns_and_failures_are_rows(store, tmp_path):
    (tmp_path / "mine.py").write_text("def attention(q, k, v):\n    return v.clone()\n")
    frame = package.run(
        SWEEP,
        backends="sdpa",
        kernels=[f"{tmp_path}/mine.py:attention"],
        only="seq_len=32",
        device="cpu",
        label="v1",
        results=store.root,
    )
    assert frame[["backend", "status", "seq_len", "label"]].values.tolist() == [
        ["sdpa", "ok", 32, "v1"],
        ["mine.attention", "wrong", 32, "v1"],
    ]
    assert frame["speedup"][0] == 1 and frame["tflops"][0] > 0
    assert frame.loc[1, ["speedup", "tflops", "gbps"]].isna().all()
    pd.testing.assert_frame_equal(frame, package.load(results=store.root))


def test_load_by_id_or_path(store):
    first = save(store, together(dense(), {"sdpa": 50, "flash4": 25}))
    save(store, together(dense(), {"sdpa": 1}))
    assert package.load(first.path)["speedup"].tolist() == [1, 2]
    assert package.load(first.id, results=store.root)["device_us"].tolist() == [50, 25]


def test_an_example_is_not_taken_for_the_newest_run(store, tmp_path, monkeypatch):
    example = save(store, together(dense(), {"sdpa": 50}))
    monkeypatch.setattr("attncore.store.runs.EXAMPLES", store.root)
    with pytest.raises(ValueError, match="there are no runs in"):
        package.load(results=tmp_path / "empty")
    assert len(package.load(example.id, results=tmp_path / "empty")) == 1


@pytest.mark.parametrize(
    ("suite", "options", "message"),
    [
        ("quik", {}, "did you mean 'quick'"),
        (SWEEP | {"head_dims": 8}, {}, "did you mean 'head_dim'"),
        (SWEEP, {"kernels": len}, "kernels: takes text such as 'mine.py:attention'"),
        (SWEEP, {"only": {"batch": 1}}, "only: takes text such as 'batch=1'"),
        (5, {}, "suite: "),
        (SWEEP, {"label": "v\udcff"}, "label.*Unicode"),
        (SWEEP, {"timeout": "long"}, "timeout: must be above 0"),
        (SWEEP, {"ray": "a b"}, "ray: must be local"),
    ],
)
def test_bad_input(store, suite, options, message):
    with pytest.raises(ValueError, match=message):
        package.run(suite, results=store.root, **options)
