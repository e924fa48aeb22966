"""Times that are not those of an idle GPU."""

from collections.abc import Iterator

import pandas as pd

from attncore.caveat import Caveat, warning

CPU_TIMES = warning("cpu_times")


def find(rows: pd.DataFrame) -> Iterator[Caveat]:
    if (rows["device_type"] == "cpu").any():
        yield CPU_TIMES
    if shared := int(((rows["other_processes"] > 0) & rows["call_us"].notna()).sum()):
        yield warning("shared_card", results=shared)
