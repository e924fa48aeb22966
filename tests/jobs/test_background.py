"""A background job's state says how it ended."""

import subprocess
import sys

from attncore.files import write_json
from attncore.jobs.background import read_job

# Each read is slow, so that the cancellation is seen before the job has read its own state.
SLOW_TO_START = """
import pathlib, sys, time
from attncore.jobs import background
read_json = background.read_json
background.read_json = lambda path: time.sleep(0.2) or read_json(path)
background.main(pathlib.Path(sys.argv[1]), lambda *_: time.sleep(30))
"""


def test_a_job_that_is_cancelled_before_it_starts_says_so(tmp_path):
    folder = tmp_path / "jobs" / "first"
    write_json(folder / "request.json", {})
    write_json(folder / "state.json", {"state": "starting"})
    read_job(folder).cancel()
    subprocess.run([sys.executable, "-c", SLOW_TO_START, folder], check=False)
    assert read_job(folder).state == "cancelled"
