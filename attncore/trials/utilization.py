"""How much of the time a card ran kernels while an engine served, as NVML reports it."""

import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pynvml

_PERIOD_S = 0.2
_WINDOW_S = 1.0  # a reading covers up to so much time before it

Reading = tuple[float, float]  # a time on the monotonic clock, and the share that was busy


@contextmanager
def readings_of(card_uuid: str) -> Iterator[list[Reading]]:
    """The list grows until the block ends. It stays empty on a card that reports no utilization."""
    readings: list[Reading] = []
    has_ended = threading.Event()

    def read() -> None:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            handle = pynvml.nvmlDeviceGetHandleByUUID(card_uuid)
            while not has_ended.wait(_PERIOD_S):
                percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
                readings.append((time.monotonic(), percent / 100))

    threading.Thread(target=read, daemon=True).start()
    try:
        yield readings
    finally:
        has_ended.set()


def busy_share(readings: Sequence[Reading], spans: Sequence[Sequence[float]]) -> float | None:
    """The mean of the readings that lie wholly within a span, which is a start and an end."""
    shares = [
        share
        for start, end in spans
        for taken_at, share in readings
        if start + _WINDOW_S <= taken_at <= end
    ]
    return statistics.mean(shares) if shares else None
