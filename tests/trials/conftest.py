import json
import os
from pathlib import Path

import pytest

from tests.advice.made_up import measure, question
from tests.trials.host import CARD


@pytest.fixture
def pretend(monkeypatch, store, tmp_path):
    """pretend(FLASH_ATTN={...}) says how backends behave. ATTNCORE and TRITON_ATTN are tried."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "pretend"), os.pathsep)
    monkeypatch.setattr("attncore.trials.verify.visible_cards", lambda: [CARD])
    monkeypatch.setattr("attncore.store.runs.EXAMPLES", tmp_path / "examples")
    store.examples = tmp_path / "examples"
    measure(store, question(), lambda case, name: {"attncore": 50, "vllm-triton": 90}.get(name))
    return lambda **backends: monkeypatch.setenv("PRETEND", json.dumps(backends))
