"""A package adds a backend through an entry point, with no change to attncore."""

import pytest

KERNEL = """
from torch.nn.functional import scaled_dot_product_attention

def attention(q, k, v, *, scale):
    return scaled_dot_product_attention(q, k, v, scale=scale)

attention.layout = "bhsd"
"""
SUITE = "[[sweep]]\nseq_len = 16\nheads = 1\nhead_dim = 8\ncausal = [false, true]\n"


@pytest.fixture
def package(tmp_path, monkeypatch):
    info = tmp_path / "site" / "fast_attention-1.2.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: fast-attention\nVersion: 1.2\n")
    names = ("fast", "naive")
    points = "".join(f"{name} = fast_attention:attention\n" for name in names)
    (info / "entry_points.txt").write_text(f"[attncore.backends]\n{points}")
    (info.parent / "fast_attention.py").write_text(KERNEL)
    (tmp_path / "suite.toml").write_text(SUITE)
    monkeypatch.setenv("PYTHONPATH", str(info.parent))


def test_a_plugin_is_measured_and_refused_what_it_does_not_name(package, attncore_process, store):
    done = attncore_process("run", "suite.toml", "--device=cpu", "--backend=fast")
    assert done.returncode == 0, done.stderr
    assert "'naive' is left out: a built-in backend has that name" in done.stderr
    rows = store.find().frame().query("backend == 'fast'")
    assert rows["status"].tolist() == ["ok", "unsupported"]
    assert set(rows["backend_version"]) == {"1.2"}
    assert rows["reason"].iloc[1] == "the function takes no `causal`"
