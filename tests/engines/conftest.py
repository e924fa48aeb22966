"""`make test-engines` runs these tests, and names the Python that has the engines."""

import os

collect_ignore_glob = [] if "ATTNCORE_ENGINES_PYTHON" in os.environ else ["*.py"]
