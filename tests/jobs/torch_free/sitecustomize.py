"""On PYTHONPATH, this gives the worker process made-up results, so that it starts without torch.

The process, its protocol and its supervisor are the real ones. A kernel is ignored, unless its
file is named torchless.py: then it is imported, and called with the fields of each case.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

# By default, long enough for a test to stop a run in its middle.
SECONDS_FOR_A_RESULT = float(os.environ.get("SECONDS_FOR_A_RESULT", 0.1))


class Service:
    def __init__(self, device, journal):
        self.journal = journal

    def machine(self):
        from attncore import __version__

        environment = dict.fromkeys(("capability", "driver", "cuda", "cudnn", "torch", "triton"))
        environment |= {"device": "Made-up CPU", "device_type": "cpu"}
        environment |= {"device_memory_bytes": 2**34, "python": "3", "method_version": 1}
        environment["cpu_threads"] = int(os.environ["OMP_NUM_THREADS"])
        environment["attncore_version"] = __version__
        return {"environment": environment, "device_key": "cpu", "devices": {"cpu": "Made-up CPU"}}

    def availability(self, choice):
        return {"version": "1"}

    def tensor_shapes(self, folder, layout):
        return json.loads(Path(folder, "query.pt").read_text())

    def measure(self, case, choices, **options):
        from attncore.result import Result, Status, Timing

        results = {}
        for choice in choices:
            if "torchless.py" in (choice["kernel"] or ""):
                self.call(choice, case)
            self.journal(choice["name"], "run")
            time.sleep(SECONDS_FOR_A_RESULT)
            self.journal(None, "")
            timing = Timing([10.0] * 6, [10.0] * 6, "wall")
            results[choice["name"]] = Result(Status.OK, timing=timing).to_json()
        return results

    def call(self, choice, case):
        file, _, function = choice["kernel"].rpartition(":")
        self.journal(choice["name"], "import")
        sys.path.insert(0, os.path.dirname(file))
        kernel = runpy.run_path(file)[function]
        self.journal(choice["name"], "run")
        kernel(case)


class BrokenDevice(BaseException):
    pass


if "attncore.jobs.worker" in sys.orig_argv:
    sys.modules["attncore.measure.service"] = SimpleNamespace(Service=Service)
    sys.modules["attncore.measure.guard"] = SimpleNamespace(BrokenDevice=BrokenDevice)
