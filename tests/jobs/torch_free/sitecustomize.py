"""On PYTHONPATH, this gives the worker process made-up results, so that it starts without torch.

The process, its protocol and its supervisor are the real ones.
"""

import sys
import time
from types import SimpleNamespace

SECONDS_FOR_A_RESULT = 0.1  # long enough for a test to stop a run in its middle


class Service:
    def __init__(self, device, journal):
        self.journal = journal

    def machine(self):
        environment = dict.fromkeys(("capability", "driver", "cuda", "cudnn", "torch", "triton"))
        environment |= {"device": "Made-up CPU", "device_type": "cpu", "cpu_threads": 1}
        environment |= {"device_memory_bytes": 2**34, "python": "3", "method_version": 1}
        return {"environment": environment, "device_key": "cpu", "devices": {"cpu": "Made-up CPU"}}

    def availability(self, choice):
        return {"version": "1"}

    def measure(self, case, choices, **options):
        from attncore.result import Result, Status, Timing

        results = {}
        for choice in choices:
            self.journal(choice["name"], "run")
            time.sleep(SECONDS_FOR_A_RESULT)
            self.journal(None, "")
            timing = Timing([10.0] * 6, [10.0] * 6, "wall")
            results[choice["name"]] = Result(Status.OK, timing=timing).to_json()
        return results


class BrokenDevice(BaseException):
    pass


if "attncore.jobs.worker" in sys.orig_argv:
    sys.modules["attncore.measure.service"] = SimpleNamespace(Service=Service)
    sys.modules["attncore.measure.guard"] = SimpleNamespace(BrokenDevice=BrokenDevice)
