"""How a file was read, for the user to see before and after it is imported."""

import pyarrow as pa

from attncore.cases.describe import describe
from attncore.cases.workloads import WORKLOADS
from attncore.exchange.importing import Reading
from attncore.report import units
from attncore.store.schema import case_of

_SHOWN_ROWS = 200


def preview_rows(table: pa.Table) -> list[dict[str, str]]:
    """The first rows, in words."""
    shown = []
    for row in table.slice(0, _SHOWN_ROWS).to_pylist():
        time_us = row["device_us"] or row["call_us"]
        shown.append(
            {
                "case": describe(case_of(row)) if row["workload"] in WORKLOADS else row["case_id"],
                "backend": row["backend"],
                "device": row["device"] or "",
                "time": units.duration(time_us) if time_us else row["status"],
            }
        )
    return shown


def remarks(reading: Reading) -> list[str]:
    sentences = [f"{note[0].upper()}{note[1:]}." for note in reading.assumptions]
    if reading.ignored:
        sentences.append(f"Columns not read: {', '.join(reading.ignored)}.")
    return sentences
