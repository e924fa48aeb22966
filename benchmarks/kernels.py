"""attncore's own kernels against their peers, from saved `serving`, `decode` and `video` runs.

python benchmarks/kernels.py [RUN ...]     with no RUN, the shipped examples
"""

import statistics
import sys

import pandas as pd

from attncore.cases.describe import describe
from attncore.store.runs import Store
from attncore.store.schema import case_of

OURS, XQA = "attncore", "flashinfer:backend=xqa"
MOST_SPECULATIVE_QUERIES = 8


def by_case(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    return rows.pivot(index="case", columns="backend", values=column)


def summary(ratios: "pd.Series[float]") -> str:
    mean, behind = statistics.geometric_mean(ratios), int((ratios < 1).sum())
    spread = f"{ratios.min():.3f} to {ratios.max():.3f}"
    return f"{mean:.3f}× over {len(ratios)} cases, {spread}, behind in {behind}"


def decode(rows: pd.DataFrame) -> None:
    device, call = by_case(rows, "device_us"), by_case(rows, "call_us")
    ours = rows[rows["backend"] == OURS].set_index("case")
    ours["ratio"] = device.drop(columns=OURS).min(axis=1) / device[OURS]
    ours["best peer"] = device.drop(columns=OURS).idxmin(axis=1)
    plain = (ours["page_size"] == 1) & (ours["page_order"] == "shuffled") & ours["min_len"].isna()
    grid = ours[plain].pivot(
        index=["heads_q", "heads_kv", "batch"], columns="kv_len", values="ratio"
    )
    print(grid.round(2), ours.loc[~plain, ["best peer", "ratio"]].round(2), sep="\n")
    print("device_us against the best peer:", summary(ours.loc[plain, "ratio"]))
    print("call_us against flashinfer:", summary((call["flashinfer"] / call[OURS])[plain]))
    large = ours[ours["bytes"] > 1e9]
    share = large["bytes"] / large["device_us"] / 1e3 / large["ceiling_read_gbps"]
    print(f"above 1 GB: {share.min():.1%} to {share.max():.1%} of the read ceiling")


def serving(rows: pd.DataFrame) -> None:
    """Ratios are to the best exact peer. On an FP8 cache, approximate peers are shown apart."""
    device = by_case(rows, "device_us")
    exact = by_case(rows[rows["status"] == "ok"], "device_us").drop(columns=OURS)
    ours = rows[rows["backend"] == OURS].set_index("case")
    ours["best peer"], ours["ratio"] = exact.idxmin(axis=1), exact.min(axis=1) / device[OURS]
    ours["of read ceiling"] = ours["bytes"] / ours["device_us"] / 1e3 / ours["ceiling_read_gbps"]
    print(ours[["device_us", "best peer", "ratio", "of read ceiling"]].round(2).to_string())
    in_fp8, queries = ours["kv_dtype"].notna(), ours["seq_len"]
    kinds = {
        "16-bit decode": (queries == 1) & ~in_fp8,
        "speculative steps": queries.between(2, MOST_SPECULATIVE_QUERIES),
        "mixed steps": queries > MOST_SPECULATIVE_QUERIES,
        "FP8 decode": in_fp8,
    }
    for kind, chosen in kinds.items():
        if chosen.any():
            print(f"{kind}:", summary(ours.loc[chosen, "ratio"]))
    if in_fp8.any() and XQA in device:
        print("FP8 decode against XQA:", summary((device[XQA] / device[OURS])[ours.index[in_fp8]]))
    share = ours.loc[kinds["16-bit decode"] & (ours["bytes"] >= 5e8), "of read ceiling"]
    print(
        f"16-bit decode from 500 MB up: {share.min():.1%} to {share.max():.1%} of the read ceiling"
    )


def video(rows: pd.DataFrame) -> None:
    device = by_case(rows, "device_us")
    table = device[[OURS]].div(1e3).rename(columns={OURS: "ms"})
    table["TFLOP/s"] = by_case(rows, "flops")[OURS] / device[OURS] / 1e6
    for peer in device.columns.intersection(["flex", "flex:autotune=true", "flash4", "fastvideo"]):
        table[peer] = device[peer] / device[OURS]
        print(f"against {peer}:", summary(table[peer].dropna()))
    print(table.round(2).to_string())


def main() -> None:
    store = Store()
    examples = [run for run in store.list().runs if run.origin == "example"]
    for run in map(store.find, sys.argv[1:]) if sys.argv[1:] else examples:
        if report := {"serving": serving, "decode": decode, "video": video}.get(run.suite):
            rows = run.frame().query("status in ('ok', 'approximate')")
            print(f"\n{run.id} on {', '.join(run.devices)}")
            report(rows.assign(case=[describe(case_of(row)) for row in rows.to_dict("records")]))


if __name__ == "__main__":
    main()
