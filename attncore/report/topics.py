"""The Overview's topics: the parts of a run that each deserve a finding of their own."""

from dataclasses import dataclass

import pandas as pd

from attncore.cases.workloads import WORKLOADS
from attncore.report import fields
from attncore.report.findings import is_serving, workload_title
from attncore.report.frames import workloads_of
from attncore.store.runs import Run

_DECODE_TITLES = {
    "uneven": "Decode on uneven lengths, like real traffic",
    "equal": "Decode on equal lengths",
}


@dataclass(frozen=True)
class Topic:
    """One workload on one device. Decode is split further, since its winners differ by batch."""

    run: Run
    device: str
    workload: str
    batches: str = ""  # "uneven" or "equal"
    kv_dtype: str = ""  # its label; these two are empty where all are taken

    @property
    def title(self) -> str:
        if self.kv_dtype not in ("", "none"):
            return f"Decode on an {self.kv_dtype.upper()} cache"
        return _DECODE_TITLES.get(self.batches, workload_title(self.workload))

    @property
    def filters(self) -> dict[str, str]:
        """Those of the Explore page that give the same rows."""
        filters = {"batches": self.batches, "kv_dtype": self.kv_dtype}
        return {name: value for name, value in filters.items() if value}

    def holds(self, rows: pd.DataFrame) -> "pd.Series[bool]":
        keep = pd.Series(True, rows.index)
        if self.batches:
            keep &= rows["uneven"] == (self.batches == "uneven")
        if self.kv_dtype:
            keep &= rows[fields.column("kv_dtype")] == self.kv_dtype
        return keep


def topics_of(run: Run, frame: pd.DataFrame) -> list[Topic]:
    """Serving comes first, and within it the batches that are most like real traffic."""
    topics = []
    cases = frame[["device", "workload", "uneven", fields.column("kv_dtype")]].drop_duplicates()
    for device, on_device in cases.groupby("device", sort=False):
        for workload in workloads_of(on_device):
            whole = Topic(run, str(device), workload)
            is_decode = workload in WORKLOADS and WORKLOADS[workload].one_query
            rows = on_device[on_device["workload"] == workload]
            topics += _decode_topics(whole, rows) if is_decode else [whole]
    return sorted(topics, key=_order)


def _decode_topics(whole: Topic, rows: pd.DataFrame) -> list[Topic]:
    caches = fields.values_of(rows, "kv_dtype")
    plain = rows[rows[fields.column("kv_dtype")] == "none"]
    place = (whole.run, whole.device, whole.workload)
    return [
        *(
            Topic(*place, "uneven" if uneven else "equal", "none" if len(caches) > 1 else "")
            for uneven in plain["uneven"].unique()
        ),
        *(Topic(*place, kv_dtype=cache) for cache in caches if cache != "none"),
    ]


def _order(topic: Topic) -> tuple[bool, bool, bool, bool]:
    quantised = topic.kv_dtype not in ("", "none")
    return (
        not is_serving(topic.workload),
        topic.batches == "equal",
        quantised,
        topic.batches != "uneven",
    )
