"""Reading a card's utilization, from a pretended NVML."""

import time
from types import SimpleNamespace

import pytest

from attncore.trials import utilization
from tests.trials.host import CARD, wait_until


def test_only_readings_wholly_within_a_repeat_count():
    readings = [(10.5, 0.0), (11.5, 0.6), (14.0, 0.8), (16.0, 0.0), (21.5, 1.0)]
    assert utilization.busy_share(readings, [(10, 15), (20, 22)]) == pytest.approx(0.8)
    assert utilization.busy_share(readings, [(10, 10.9)]) is None


def test_a_card_is_read_while_an_engine_runs(monkeypatch):
    monkeypatch.setattr("pynvml.nvmlInit", lambda: None)
    monkeypatch.setattr("pynvml.nvmlDeviceGetHandleByUUID", {CARD.uuid: 40}.get)
    monkeypatch.setattr("pynvml.nvmlDeviceGetUtilizationRates", lambda n: SimpleNamespace(gpu=n))
    start = time.monotonic()
    with utilization.readings_of(CARD.uuid) as readings:
        wait_until(lambda: readings)
    taken_at, share = readings[0]
    assert start < taken_at <= time.monotonic() and share == 0.4
