"""The speed tables in the README and the docs are the script's, from every shipped row."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from attncore.store.runs import Store

script = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "kernels.py"))


@pytest.fixture(scope="module")
def tables():
    return script.shipped_tables()


def test_the_documents_hold_the_scripts_tables(tables):
    texts = [path.read_text("utf-8") for path in script.DOCUMENTS]
    assert texts == [script.with_tables(text, tables) for text in texts]
    assert all(table in "".join(texts) for table in tables.values())


def test_a_kind_covers_the_advice_runs_and_their_losses():
    runs = Store().list().runs
    pairs = script.comparisons(runs)
    mixed = pairs[pairs["is_best"] & (pairs["kind"] == "prefill among decodes")]
    suites = {run.id: run.suite for run in runs}
    assert set(mixed["run_id"].map(suites)) == {"serving", "advice-serving"}
    assert (mixed["ratio"] < 1).mean() > 0.5
    everyone = pairs.groupby(["run_id", "case_id"])["ratio"].min()
    assert sorted(pairs.loc[pairs["is_best"], "ratio"]) == sorted(everyone)
