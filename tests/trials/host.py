"""A made-up card, and ways to wait for an engine's processes."""

import time

import psutil

from attncore.backends.cards import Card

CARD = Card("Made-up GPU", "GPU-made-up", "9.0", 80 * 2**30, "580")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def are_gone(pids):
    alive = [p for p in psutil.process_iter(["status"]) if str(p.pid) in pids.read_text().split()]
    return all(process.info["status"] == psutil.STATUS_ZOMBIE for process in alive)
