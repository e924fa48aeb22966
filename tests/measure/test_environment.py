import pytest

from attncore.measure import environment


@pytest.mark.parametrize(("listed", "others"), [(0, None), (1, 0), (3, 2)])
def test_a_driver_that_hides_processes_does_not_vouch_for_the_card(monkeypatch, listed, others):
    monkeypatch.setattr(environment, "_card", object)
    monkeypatch.setattr("pynvml.nvmlDeviceGetComputeRunningProcesses", lambda _: [0] * listed)
    assert environment.other_processes() == others
