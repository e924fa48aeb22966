"""Two runs, matched by case and backend, with a verdict on each pair of results."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attncore.analysis.compare.environments import differences
from attncore.analysis.compare.pairs import read_renames, renamed
from attncore.analysis.dimensions import cases_of
from attncore.analysis.statistics import DRIFT_FLOOR_US, DRIFT_PERCENT
from attncore.cases.describe import describe
from attncore.errors import InputError
from attncore.result import CHARTED, FAILURES, NOT_RUN, PASSED
from attncore.store.run_file import Run

THRESHOLD_PERCENT = 5.0

VERDICTS = (  # the worst first
    *("newly failing", "slower", "faster", "fixed", "unclear", "same"),
    *("missing", "new", "still failing", "reused", "untimed", "not run"),
)
REGRESSIONS = ("newly failing", "slower")
TIMED = ("slower", "faster", "unclear", "same")

_KEY = ["case_id", "backend"]
_KEPT = [
    *("status", "reason", "device", "measurement_id", "timing_method"),
    *("device_us", "device_low_us", "device_high_us"),
]


@dataclass(frozen=True)
class Comparison:
    old: Run
    new: Run
    threshold_percent: float
    drift_percent: float
    # case_id, case, backend, verdict, old_us, new_us, change, noise and reason, and `status` and
    # `timing_method` with the endings _old and _new. The worst come first.
    # `change` and `noise` are fractions of the old time, and only the TIMED verdicts have them.
    results: pd.DataFrame
    differences: dict[str, tuple[str, str]]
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
    names = {key: describe(case) for key, case in cases_of(pd.concat([before, after])).items()}
    results = pairs.filter(regex="^(case_id|backend|status|timing_method)").assign(
        case=pairs["case_id"].map(names),
        verdict=verdict,
        old_us=old_us.where(pairs["status_old"].isin(PASSED)),
        new_us=new_us.where(pairs["status_new"].isin(PASSED)),
        change=change.where(timed),
        noise=noise.where(timed),
        reason=pairs["reason_new"].fillna(pairs["reason_old"]),
    )
    order = results.assign(rank=verdict.map(VERDICTS.index), size=-results["change"].abs())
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
    ran = rows.loc[~rows["status"].isin(NOT_RUN), "backend"]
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
    not_run = now.isin(NOT_RUN)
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
