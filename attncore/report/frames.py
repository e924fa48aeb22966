"""From saved runs to the rows that tables and charts draw on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from attncore.backends.series import Series
from attncore.cases.workloads import TILED, WORKLOADS
from attncore.report import fields
from attncore.report.speedups import with_speedups
from attncore.result import PASSED
from attncore.selection import competes
from attncore.store.runs import Run
from attncore.store.schema import BRIEF_COLUMNS

HOST_BOUND_RATIO = 1.5  # sustained load alone makes a loop up to about 1.15× slower


def load_frame(runs: Sequence[Run]) -> pd.DataFrame:
    """The runs' rows, without samples and the like. `row_number` is a row's place in its run."""
    tables = [run.table(BRIEF_COLUMNS) for run in runs]
    tables = [t.append_column("row_number", pa.array(range(len(t)))) for t in tables]
    frame = pa.concat_tables(tables).to_pandas()
    for name in ("device", "workload"):
        frame[name] = frame[name].fillna(f"unknown {name}")
    if (nameless := frame["measurement_id"].isna()).any():
        places = frame["run_id"] + "-" + frame["row_number"].astype(str)
        frame["measurement_id"] = frame["measurement_id"].mask(nameless, places)
    frame["host_bound"] = frame["call_us"] > HOST_BOUND_RATIO * frame["device_us"]
    cases = frame.drop_duplicates("case_id")
    uneven = cases.loc[cases["lengths"].map(is_uneven), "case_id"]
    frame["uneven"] = frame["case_id"].isin(uneven)
    return fields.with_labels(frame)


def is_uneven(lengths: Any) -> bool:
    """Whether a row's `lengths`, which may be missing, differ from one request to another."""
    return hasattr(lengths, "__len__") and len(set(lengths)) > 1


def workloads_of(frame: pd.DataFrame) -> list[str]:
    present = list(frame["workload"].unique())
    return [w for w in WORKLOADS if w in present] + [w for w in present if w not in WORKLOADS]


def baselines_of(frame: pd.DataFrame) -> list[str]:
    """The backends that could be the baseline; first the run's own, if it passed here."""
    able = list(frame.loc[frame["status"].isin(PASSED), "backend"].value_counts().index)
    own = [name for name in frame["baseline"].dropna().unique() if name in able]
    return list(dict.fromkeys([*own, *able])) or [frame["backend"].iloc[0]]


def clocks_of(frame: pd.DataFrame) -> list[str]:
    """Imported tables have only `call_us`."""
    only_calls = frame["call_us"].notna().any() and frame["device_us"].isna().all()
    return ["call"] if only_calls else ["device", "call"]


@dataclass(frozen=True, eq=False)  # so a view is a cache key, by its identity
class View:
    """Rows of one device, with rates and speedups for one baseline and one clock."""

    rows: pd.DataFrame
    baseline: str  # a series, since a backend may differ from one run to another
    clock: str

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        baseline: str = "",
        clock: str = "",
        allow_approximate: bool = False,
    ) -> "View":
        """`baseline` is a series, or a backend, which stands for the first of its `versions`."""
        if frame["device"].nunique() != 1:
            raise ValueError("a view holds one device")
        baseline, clock = baseline or baselines_of(frame)[0], clock or clocks_of(frame)[0]
        rows = frame.drop_duplicates("measurement_id")
        rows = rows.assign(series=_series(rows), competes=competes(rows, allow_approximate))
        baseline = next(iter(versions(rows, baseline)), baseline)
        return cls(with_speedups(rows, clock, rows["series"] == baseline), baseline, clock)

    def filtered(self, keep: "pd.Series[bool]") -> "View":
        return self if keep.all() else View(self.rows[keep], self.baseline, self.clock)

    def only(self, case_ids: "pd.Series[str]") -> "View":
        return self.filtered(self.rows["by_case_id"].isin(case_ids.str[:12].unique()))

    @cached_property
    def cases(self) -> pd.DataFrame:
        """One row for each case, with its fields' labels."""
        names = ["case_id", "workload", "seq_len", "kv_len", "uneven"]
        names += map(fields.column, fields.TITLES)
        return self.rows[names].drop_duplicates("case_id")

    @cached_property
    def swept(self) -> list[str]:
        return fields.swept(self.cases)

    @property
    def device(self) -> str:
        return str(self.rows["device"].iloc[0])

    @property
    def is_video(self) -> bool:
        return bool(self.rows["workload"].isin(TILED).all())

    @property
    def clock_name(self) -> str:
        on_cpu = (self.rows["timing_method"] == "wall").any()
        return "wall time" if on_cpu else f"{self.clock} time"

    @property
    def against(self) -> str:
        return f"dense {self.baseline}" if self.is_video else self.baseline


def versions(rows: pd.DataFrame, backend: str) -> list[str]:
    """A backend's series in a view's rows: by the most correct times, then in the runs' order."""
    timed = rows["status"].isin(PASSED) & rows[["device_us", "call_us"]].notna().any(axis=1)
    series = rows.loc[timed & (rows["backend"] == backend), "series"]
    counts = series.groupby(series, sort=False, observed=True).size()
    return list(counts.sort_values(ascending=False, kind="stable").index)


def split_views(frame: pd.DataFrame) -> dict[tuple[str, str], View]:
    """A view for each device and workload, with the default baseline and clock."""
    return {
        (str(device), workload): View.of(rows[rows["workload"] == workload])
        for device, rows in frame.groupby("device", sort=False)
        for workload in workloads_of(rows)
    }


def _series(rows: pd.DataFrame) -> "pd.Categorical":
    """A backend is one series, unless several runs hold what may be different versions of it."""
    names = rows["backend"]
    if rows["run_id"].nunique() > 1:
        runs = rows.drop_duplicates("run_id").set_index("run_id")["label"]
        tags = runs.mask(runs.isna() | runs.duplicated(keep=False), runs.index.to_series())
        counts = rows.groupby("backend")[["run_id", "backend_version"]].nunique()
        repeated = set(names[rows.duplicated(["backend", "case_id"])].unique())
        split = [
            name
            for name, in_runs, versions in counts.itertuples()
            if in_runs > 1
            and (name in repeated or versions > 1 or not Series.parse(name).is_library)
        ]
        names = names.mask(names.isin(split), names + " · " + rows["run_id"].map(tags))
    return pd.Categorical(names, sorted(names.unique()))
