"""`--mask` and `--score-mod`, from the command to a stored run that needs neither file."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from attncore.cases.work import flops
from attncore.report.charts.shape import stored_mask_figure
from attncore.report.reproduce import reproduce_command
from attncore.store.schema import case_of
from tests.fuzz.test_command import TWO_CASES

EXAMPLES = Path(__file__).parents[2] / "examples"
SUITE = """
[[sweep]]
seq_len = [96, 288]
heads = 2
head_dim = 16
dtype = "fp32"

[[sweep]]
workload = "video"
canvas = "1x4x4"
tile = "1x2x2"
tile_window = "1x1x1"
heads = 2
head_dim = 16
"""
FLAGS = ("--mask", "prefix_lm.py:mask_mod", "--score-mod", "alibi.py:score_mod")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE)
    return [Path(shutil.copy(EXAMPLES / name, tmp_path)) for name in ("prefix_lm.py", "alibi.py")]


def test_a_run_opens_and_is_drawn_without_the_files(attncore, store, files, tmp_path):
    ran = attncore("run", "suite.toml", *FLAGS, "--backend", "sdpa", "--backend", "flash2")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Left out: 2 cases, since a video's tiles are its mask." in ran.stdout
    for file in files:
        file.unlink()
    rows = [row for row in store.find(None).table().to_pylist() if row["backend"] == "sdpa"]
    row, case = rows[1], case_of(rows[1])
    assert (row["status"], row["mask_mod"], row["score_mod"]) == (
        *("ok", "prefix_lm.mask_mod", "alibi.score_mod"),
    )
    pairs = 200 * 200 + sum(range(201, 289))
    assert (case.id, flops(case), row["flops"]) == (row["case_id"], *[2 * 2 * pairs * 32] * 2)
    picture = np.array(stored_mask_figure(row)["data"][0]["z"])
    assert (picture[0, :66].min(), picture[0, 67:].max(), picture[-1, :-1].min()) == (1, 0, 1)
    assert stored_mask_figure(row | {"mask_summary": '{"picture": "AAAA"}'}) is None
    assert "--mask=prefix_lm.py:mask_mod --score-mod=alibi.py:score_mod" in reproduce_command(row)
    assert attncore("export", "--out", "report.html").returncode == 0
    assert "prefix_lm.mask_mod" in (tmp_path / "report.html").read_text()


def test_the_fuzzer_gives_them_to_every_case(attncore, store, files):
    kernel = f"{Path(__file__).parents[1]}/checker/mask_kernels.py:masks_as_head_0"
    files[0].write_text("def mask_mod(b, h, q, k):\n    return (q + k) % 2 == h % 2\n")
    pins = [f"--only={pin}" for pin in TWO_CASES.replace("heads=1", "heads=2").split()]
    found = attncore("fuzz", "--kernel", kernel, *FLAGS[:2], *pins, "--seconds=500")
    assert found.returncode == 1 and f"--mask={files[0]}:mask_mod" in found.stdout
    rows = store.find(None).table().to_pylist()
    assert rows[0]["status"] == "wrong" and all(row["functions_sha256"] for row in rows)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prefix_lm.py", "FILE.py:FUNCTION"),
        ("gone.py:mask", "no file gone.py"),
        ("no.such:mask", "--mask: no module"),
    ],
)
def test_a_function_that_is_not_there_is_named(attncore, files, text, words):
    refused = attncore("run", "suite.toml", "--mask", text)
    assert refused.returncode == 2 and words in refused.stderr
