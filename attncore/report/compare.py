"""Two runs, matched by case and backend, with a verdict on each pair of results."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attncore.cases.describe import describe
from attncore.errors import InputError
from attncore.report.compare_environments import Difference, differences
from attncore.report.compare_pairs import read_renames, renamed
from attncore.result import CHARTED, FAILURES, PASSED
from attncore.store.runs import Run
from attncore.store.schema import CASE_COLUMNS, case_of

THRESHOLD_PERCENT = 5.0
# A median's interval covers only the noise within a run. Between two runs of one kernel, a GPU's
# clocks and the placement of its memory move the median by more, up to these.
DRIFT_PERCENT = 4.0
DRIFT_FLOOR_US = 0.3

VERDICTS = {
    "newly failing": "newly failing",
    "slower": "slower",
    "faster": "faster",
    "fixed": "fixed",
    "unclear": "over the threshold, but within noise",
    "same": "the same, within the threshold or noise",
    "missing": "missing from the new run",
    "new": "only in the new run",
    "still failing": "still failing",
    "reused": "reused from the cache, so not compared",
    "untimed": "not timed or not checked, so not compared",
    "not run": "unsupported or unavailable in both",
}
REGRESSIONS = ("newly failing", "slower")
TIMED = ("slower", "faster", "unclear", "same")

_NOT_RUN = ("unsupported", "unavailable")
_KEY = ["case_id", "backend"]
_KEPT = [
    "status",
    "reason",
    "device",
    "measurement_id",
    "timing_method",
    "device_us",
    "device_low_us",
    "device_high_us",
]


@dataclass(frozen=True)
class Comparison:
    old: Run
    new: Run
    threshold_percent: float
    drift_percent: float
    # case_id, case, backend, verdict, old_us, new_us, change, noise, old_status, new_status,
    # status_changed and remark, with the worst first.
    # `change` and `noise` are fractions of the old time, and only the TIMED verdicts have them.
    results: pd.DataFrame
    differences: list[Difference]
    renames: dict[str, str]  # for a backend of the new run, the one that stood for it in the old
    # The backends that ran in one of the runs, and have no row at all in the other.
    only_old: list[str]
    only_new: list[str]

    def having(self, *verdicts: str) -> pd.DataFrame:
        return self.results[self.results["verdict"].isin(verdicts)]

    @property
    def counts(self) -> dict[str, int]:
        counted = self.results["verdict"].value_counts()
        return {verdict: int(counted[verdict]) for verdict in VERDICTS if verdict in counted}

    @property
    def regressions(self) -> int:
        return len(self.having(*REGRESSIONS))

    @property
    def timed(self) -> int:
        return len(self.having(*TIMED))

    @property
    def across_cards(self) -> bool:
        return set(self.old.devices) != set(self.new.devices)

    def by_backend(self) -> list[tuple[str, float, int]]:
        """Each backend's geometric mean change, and over how many cases."""
        return [
            (str(backend), math.expm1(np.log1p(rows["change"]).mean()), len(rows))
            for backend, rows in self.having(*TIMED).groupby("backend")
        ]


def compare(
    old: Run,
    new: Run,
    threshold_percent: float = THRESHOLD_PERCENT,
    drift_percent: float = DRIFT_PERCENT,
    pair: Iterable[str] = (),
) -> Comparison:
    """`pair` has `OLD_BACKEND=NEW_BACKEND` for each backend whose name differs."""
    for name, percent in (("threshold", threshold_percent), ("drift", drift_percent)):
        if not 0 <= percent < math.inf:
            raise InputError(f"{name}: must be a percentage of 0 or more, not {percent:g}")
    before, after = (run.frame().drop_duplicates(_KEY, keep="last") for run in (old, new))
    renames = read_renames(pair, old.backends, new.backends)
    before = renamed(before, renames, new.backends)
    pairs = before[_KEY + _KEPT].merge(
        after[_KEY + _KEPT], on=_KEY, how="outer", suffixes=("_old", "_new")
    )
    if not (pairs["status_old"].notna() & pairs["status_new"].notna()).any():
        shared = "backend" if set(before["case_id"]) & set(after["case_id"]) else "case"
        hint = "; --as OLD_BACKEND=NEW_BACKEND pairs two names" if shared == "backend" else ""
        raise InputError(
            f"{old.id} and {new.id} have no {shared} in common: nothing to compare{hint}"
        )

    old_us, new_us = pairs["device_us_old"], pairs["device_us_new"]
    change, noise = new_us / old_us - 1, _noise_us(pairs, drift_percent / 100) / old_us
    verdict = _verdicts(pairs, change, noise, threshold_percent / 100)
    timed = verdict.isin(TIMED)
    results = pairs[_KEY].assign(
        case=pairs["case_id"].map(_case_names(before, after)),
        verdict=verdict,
        old_us=old_us.where(pairs["status_old"].isin(PASSED)),
        new_us=new_us.where(pairs["status_new"].isin(PASSED)),
        change=change.where(timed),
        noise=noise.where(timed),
        old_status=pairs["status_old"],
        new_status=pairs["status_new"],
        status_changed=pairs["status_old"] != pairs["status_new"],
        remark=_remarks(pairs, timed),
    )
    order = results.assign(rank=verdict.map(list(VERDICTS).index), size=-results["change"].abs())
    results = results.loc[order.sort_values(["rank", "size", "case", "backend"]).index]
    return Comparison(
        old,
        new,
        threshold_percent,
        drift_percent,
        results.reset_index(drop=True),
        differences(before, after),
        renames,
        only_old=_unpaired(before, after),
        only_new=_unpaired(after, before),
    )


def _unpaired(rows: pd.DataFrame, others: pd.DataFrame) -> list[str]:
    ran = rows.loc[~rows["status"].isin(_NOT_RUN), "backend"]
    return sorted(set(ran) - set(others["backend"]))


def _noise_us(pairs: pd.DataFrame, drift: float) -> "pd.Series[float]":
    """The sides of the two 95% intervals that face each other, and the drift, as independent."""
    slower = pairs["device_us_new"] > pairs["device_us_old"]
    variance = (drift * pairs["device_us_old"]).clip(lower=DRIFT_FLOOR_US if drift else 0) ** 2
    for side, upper in (("old", slower), ("new", ~slower)):
        end = pairs[f"device_high_us_{side}"].where(upper, pairs[f"device_low_us_{side}"])
        variance += (end - pairs[f"device_us_{side}"]).fillna(0) ** 2
    return variance**0.5


def _verdicts(
    pairs: pd.DataFrame, change: "pd.Series[float]", noise: "pd.Series[float]", threshold: float
) -> "pd.Series[str]":
    was, now = pairs["status_old"], pairs["status_new"]
    failed, fails = (status.isin((*FAILURES, "oom")) for status in (was, now))
    passed, passes = was.isin(PASSED), now.isin(PASSED)
    not_run = now.isin(_NOT_RUN)
    ids = pairs["measurement_id_old"]
    timed = passed & passes & (pairs[["device_us_old", "device_us_new"]] > 0).all(axis=1)
    large, significant = change.abs() > threshold, change.abs() > noise
    # What ran on this card before and does not now is broken; another card may simply lack it.
    lost = (now == "oom") | (not_run & (pairs["device_old"] == pairs["device_new"]))
    rules = [  # the first that applies
        ("reused", ids.notna() & (ids == pairs["measurement_id_new"]) & passes),
        ("slower", timed & large & significant & (change > 0)),
        ("faster", timed & large & significant),
        ("unclear", timed & large),
        ("same", timed),
        ("newly failing", (now.isin(FAILURES) & ~was.isin(FAILURES)) | (passed & lost)),
        ("still failing", failed & fails),
        ("fixed", failed & passes),
        ("missing", (failed | was.isin(CHARTED)) & (now.isna() | not_run)),
        ("untimed", was.isin(CHARTED) | (was.notna() & (now == "unchecked"))),
        ("new", now.isin((*CHARTED, "oom"))),
    ]
    chosen = np.select([rule for _, rule in rules], [name for name, _ in rules], "not run")
    return pd.Series(chosen, index=pairs.index)


def _remarks(pairs: pd.DataFrame, timed: "pd.Series[bool]") -> "pd.Series[str]":
    def both(column: str) -> tuple["pd.Series[str]", "pd.Series[bool]"]:
        old, new = (pairs[f"{column}_{side}"].fillna("absent") for side in ("old", "new"))
        return old + " → " + new, old != new

    statuses, methods = both("status"), both("timing_method")
    reason = pairs["reason_new"].fillna(pairs["reason_old"])
    remarks = (statuses[0] + (": " + reason).fillna("")).where(statuses[1] | reason.notna(), "")
    differently = ("timed differently: " + methods[0]).where(methods[1], "")
    return remarks.mask(timed & ~statuses[1], differently)


def _case_names(*frames: pd.DataFrame) -> dict[str, str]:
    rows = pd.concat(frame[["case_id", *CASE_COLUMNS]] for frame in frames)
    unique = rows.drop_duplicates("case_id").to_dict("records")
    return {row["case_id"]: describe(case_of(row)) for row in unique}
