"""attncore's own kernels against their peers, from saved `serving`, `decode` and `video` runs.

    python benchmarks/kernels.py [RUN ...]     with no RUN, the shipped examples

A run of `benchmarks/other-batches.toml` is read as one of `serving`.
"""

import statistics
import sys

import pandas as pd

from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.store.runs import Store
from attncore.store.schema import case_of

OURS = "attncore"
XQA = "flashinfer:backend=xqa"
MOST_SPECULATIVE_QUERIES = 8


def by_case(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    return rows.pivot(index="case", columns="backend", values=column)


def summary(ratios: "pd.Series[float]") -> str:
    mean, behind = statistics.geometric_mean(ratios), int((ratios < 1).sum())
    spread = f"{ratios.min():.3f} to {ratios.max():.3f}"
    return f"{mean:.3f}× over {len(ratios)} cases, {spread}, behind in {behind}"


def against_the_best_peer(rows: pd.DataFrame) -> pd.DataFrame:
    """Our rows, each with the fastest peer of its case that is not approximate."""
    peers = rows[(rows["backend"] != OURS) & (rows["status"] == "ok")]
    best = peers.sort_values("device_us").drop_duplicates("case").set_index("case")
    ours = rows[rows["backend"] == OURS].set_index("case")
    return ours.assign(
        peer=best["backend"],
        ratio=best["device_us"] / ours["device_us"],
        bandwidth=ours["bytes"] / ours["device_us"] / 1e3 / ours["ceiling_read_gbps"],
    )


def kind_of_step(case: Case) -> str:
    if max(case.query_lengths) > MOST_SPECULATIVE_QUERIES:
        return "mixed steps"
    if max(case.query_lengths) > 1:
        return "speculative steps"
    if case.kv_dtype:
        return "FP8 decode"
    lengths = "skewed lengths" if len(set(case.key_lengths)) > 1 else "equal lengths"
    return f"16-bit decode, {'a window' if case.window else lengths}"


def serving(rows: pd.DataFrame) -> None:
    ours = against_the_best_peer(rows)
    print(ours[["device_us", "peer", "ratio", "bandwidth"]].round(2).to_string())
    ours = ours.dropna(subset="ratio")
    decodes = ours[ours["step"].str.startswith("16-bit")]
    for step, alike in [("16-bit decode", decodes), *ours.groupby("step")]:
        print(f"{step}: {summary(alike['ratio'])}")
    share = decodes.loc[decodes["bytes"] >= 500e6, "bandwidth"]
    print(f"16-bit decode from 500 MB up: {share.min():.1%} to {share.max():.1%} of the ceiling")
    fp8 = by_case(rows[rows["step"] == "FP8 decode"], "device_us")
    for peer in fp8.columns.intersection([XQA, "vllm-flash"]) if OURS in fp8 else ():
        print(f"FP8 decode against {peer}:", summary((fp8[peer] / fp8[OURS]).dropna()))


def decode(rows: pd.DataFrame) -> None:
    ours, call = against_the_best_peer(rows), by_case(rows, "call_us")
    plain = (ours["page_size"] == 1) & (ours["page_order"] == "shuffled") & ours["min_len"].isna()
    grid = ours[plain].pivot(
        index=["heads_q", "heads_kv", "batch"], columns="kv_len", values="ratio"
    )
    print(grid.round(2), ours.loc[~plain, ["peer", "ratio"]].round(2).to_string(), sep="\n")
    print("the main cases:", summary(ours.loc[plain, "ratio"]))
    print("the others:", summary(ours.loc[~plain, "ratio"]))
    print("call_us against flashinfer:", summary((call["flashinfer"] / call[OURS])[plain]))


def video(rows: pd.DataFrame) -> None:
    for canvas, ours in rows[rows["backend"] == OURS].groupby("canvas"):
        rates = ours["flops"] / ours["device_us"] / 1e6
        print(f"{canvas}: {rates.min():.0f} to {rates.max():.0f} TFLOP/s")
    device = by_case(rows, "device_us")
    peers = device.columns.intersection(["flex", "flex:autotune=true", "flash4", "fastvideo"])
    ratios = device[peers].div(device[OURS], axis=0)
    print(ratios.assign(ms=device[OURS] / 1e3).round(2).to_string())
    divides = rows.groupby("case")["tile_divides"].first()
    parts = {"all": ratios, "whole tiles": ratios[divides], "short tiles": ratios[~divides]}
    for peer in peers:
        for name, part in parts.items():
            if part[peer].notna().any():
                print(f"against {peer}, {name}:", summary(part[peer].dropna()))


def tile_divides(case: Case) -> bool:
    return not any(n % size for n, size in zip(case.canvas or (), case.tile or (), strict=True))


def main() -> None:
    reports = {"serving": serving, "other-batches": serving, "decode": decode, "video": video}
    store = Store()
    examples = [run for run in store.list().runs if run.origin == "example"]
    for run in map(store.find, sys.argv[1:]) if sys.argv[1:] else examples:
        if report := reports.get(run.suite):
            rows = run.frame().query("status in ('ok', 'approximate')")
            cases = [case_of(row) for row in rows.to_dict("records")]
            print(f"\n{run.id} on {', '.join(run.devices)}")
            report(
                rows.assign(
                    case=list(map(describe, cases)),
                    step=list(map(kind_of_step, cases)),
                    tile_divides=list(map(tile_divides, cases)),
                )
            )


if __name__ == "__main__":
    main()
