"""From saved runs to the rows that tables and charts draw on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow as pa

from attncore.analysis.dimensions import DIMENSIONS, cases_of, column, swept_fields, with_labels
from attncore.analysis.kinds import CaseKind, is_serving, kind_of
from attncore.analysis.speedups import with_speedups
from attncore.analysis.statistics import competes
from attncore.backends.series import Series
from attncore.cases.workloads import TILED, WORKLOADS
from attncore.result import FAILURES, PASSED
from attncore.store.run_file import Run
from attncore.store.schema import BRIEF_COLUMNS, CASE_COLUMNS
from attncore.traffic.grid import SUITE_NAME as GRID

VLLM_ON_FP8 = "vllm-flash:version=4"  # vLLM's default on such a cache
HOST_BOUND_RATIO = 1.5  # sustained load alone makes a loop up to about 1.15× slower
# Fields that bring other kernels into play. A workload's cases that set one are also offered apart.
VARIANTS = ("mla", "top_k")


def load_frame(runs: Sequence[Run]) -> pd.DataFrame:
    """The runs' rows, without samples and the like. `row_number` is a row's place in its run."""
    tables = [run.table(BRIEF_COLUMNS) for run in runs]
    tables = [t.append_column("row_number", pa.array(range(len(t)))) for t in tables]
    frame = pa.concat_tables(tables).to_pandas()
    for name in ("device", "workload"):
        frame[name] = frame[name].fillna(f"unknown {name}")
    # A label marks a version of a user's kernel. An example's only says what its steps are of.
    examples = [run.id for run in runs if run.origin == "example"]
    frame["label"] = frame["label"].mask(frame["run_id"].isin(examples))
    if (nameless := frame["measurement_id"].isna()).any():
        places = frame["run_id"] + "-" + frame["row_number"].astype(str)
        frame["measurement_id"] = frame["measurement_id"].mask(nameless, places)
    frame["host_bound"] = frame["call_us"] > HOST_BOUND_RATIO * frame["device_us"]
    lengths = frame.drop_duplicates("case_id").set_index("case_id")["lengths"].dropna()
    uneven = [case_id for case_id, each in lengths.items() if len(set(each)) > 1]
    frame["uneven"] = frame["case_id"].isin(uneven)
    # Every row of a case has this mark, so it stays when a filter drops the default's own row.
    is_default = frame["backend"].eq(VLLM_ON_FP8) & frame["status"].isin(PASSED)
    by_case = (is_default & frame["kv_dtype"].notna()).groupby([frame["device"], frame["case_id"]])
    frame["has_fp8_default"] = by_case.transform("any")
    return with_labels(frame)


def _with_variants(workload: str) -> list[str]:
    return [workload, *(f"{workload}+{variant}" for variant in VARIANTS)]


def in_workload_order(names: Collection[str]) -> list[str]:
    known = [each for name in WORKLOADS for each in _with_variants(name)]
    return [name for name in known if name in names] + sorted(set(names) - set(known))


def split_variant(name: str) -> tuple[str, str]:
    """A workload, and the field of `VARIANTS` that its name may end in, as in `decode+mla`."""
    workload, _, variant = name.partition("+")
    return (workload, variant) if workload in WORKLOADS and variant in VARIANTS else (name, "")


def of_workload(frame: pd.DataFrame, name: str) -> "pd.Series[bool]":
    workload, variant = split_variant(name)
    is_of_it = frame["workload"] == workload
    return is_of_it & (frame[variant].astype(float) > 0) if variant else is_of_it


def narrowest_workload(case: pd.DataFrame) -> str:
    """For the rows of one case: its workload, with the last of the `VARIANTS` that it sets."""
    names = _with_variants(case["workload"].iloc[0])
    return [name for name in names if of_workload(case, name).all()][-1]


def workloads_of(frame: pd.DataFrame) -> list[str]:
    return in_workload_order(set(frame["workload"].unique()))


def baselines_of(frame: pd.DataFrame) -> list[str]:
    """The backends that could be the baseline; first the run's own, if it passed here.

    The shipped FP8 grids name FlashAttention 3, so the kernel that vLLM takes there comes first.
    """
    able = list(frame.loc[frame["status"].isin(PASSED), "backend"].value_counts().index)
    own = [name for name in frame["baseline"].dropna().unique() if name in able]
    in_fp8_grid = frame["suite"].eq(GRID) & frame["kv_dtype"].notna()
    if (in_fp8_grid & frame["baseline"].eq("vllm-flash")).all() and VLLM_ON_FP8 in able:
        own.insert(0, VLLM_ON_FP8)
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
        rows = rows.assign(series=series_of(rows), competes=competes(rows, allow_approximate))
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
        names += map(column, DIMENSIONS)
        return self.rows[names].drop_duplicates("case_id")

    @cached_property
    def swept(self) -> list[str]:
        return swept_fields(self.cases)

    @property
    def device(self) -> str:
        return str(self.rows["device"].iloc[0])

    @property
    def is_video(self) -> bool:
        return bool(self.rows["workload"].isin(TILED).all())

    @property
    def timed_by(self) -> str:
        """The clock, or `wall` on a CPU."""
        return "wall" if (self.rows["timing_method"] == "wall").any() else self.clock

    @cached_property
    def by_kind(self) -> dict[CaseKind, "View"]:
        """Its serving cases, split by their kind."""
        serving = self.rows.loc[self.rows["workload"].map(is_serving), ["case_id", *CASE_COLUMNS]]
        kind_by_id = {case_id: kind_of(case) for case_id, case in cases_of(serving).items()}
        kinds = self.rows["case_id"].map(kind_by_id)
        return {k: self.filtered(kinds == k) for k in CaseKind if k in kind_by_id.values()}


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


def series_of(rows: pd.DataFrame, pooled: bool = False) -> "pd.Categorical":
    """A backend is one series, unless several runs hold what may be different versions of it.

    Two runs of one case may be, even under one version number. Runs that are `pooled` are compared
    only within themselves, so there a library is one series, unless the runs have labels.
    """
    names = rows["backend"]
    if rows["run_id"].nunique() > 1:
        runs = rows[["run_id", "label"]].drop_duplicates("run_id").set_index("run_id")["label"]
        tags = runs.mask(runs.isna() | runs.duplicated(keep=False), runs.index.to_series())
        counts = rows.groupby("backend")[["run_id", "backend_version"]].nunique()
        repeated = set() if pooled else set(names[rows.duplicated(["backend", "case_id"])].unique())
        by_version = not pooled or runs.notna().any()
        split = []
        for name, in_runs, builds in counts.itertuples():
            may_differ = name in repeated or (builds > 1 and by_version)
            if in_runs > 1 and (may_differ or not Series.parse(name).is_library):
                split.append(name)
        names = names.mask(names.isin(split), names + " · " + rows["run_id"].map(tags))
    return pd.Categorical(names, sorted(names.unique()))


def has_failures(rows: pd.DataFrame) -> bool:
    return bool(rows["status"].isin(FAILURES).any())
