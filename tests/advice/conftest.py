import pytest


@pytest.fixture(autouse=True)
def no_examples(tmp_path, monkeypatch):
    monkeypatch.setattr("attncore.store.runs.EXAMPLES", tmp_path / "examples")
