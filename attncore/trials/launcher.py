"""Becomes the engine's process, and leaves a reaper that ends it when its supervisor is gone."""

import os
import sys
from pathlib import Path

from attncore.jobs.reaper import fork_reaper

if __name__ == "__main__":
    python, lifeline = sys.argv[1], int(sys.argv[2])
    fork_reaper(lifeline)
    os.execv(python, [python, "-P", "-u", str(Path(__file__).with_name("vllm_driver.py"))])
