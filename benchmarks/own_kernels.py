"""attncore's own kernels against their peers: the tables in README.md and docs/kernels.md.

    python benchmarks/own_kernels.py              rewrites the tables from the shipped runs
    python benchmarks/own_kernels.py RUN ...      prints them for other runs, with every case

A table's line covers every timed row of its kind, from whichever run it comes.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from doc_tables import markdown_table, replace_tables

from attncore.analysis.kinds import CaseKind, kind_of
from attncore.analysis.statistics import competes, geometric_mean
from attncore.cases.describe import describe
from attncore.report.text.fields import KIND_TITLES
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import case_of

ROOT = Path(__file__).parent.parent
DOCUMENTS = (ROOT / "README.md", ROOT / "docs" / "kernels.md")
OURS = "attncore"
_TOGETHER = ["run_id", "device", "case_id"]
_FIGURES = ("cases", "mean", "worst", "best", "behind in")


def comparisons(runs: Sequence[Run]) -> pd.DataFrame:
    """A line for each peer that was timed beside our kernel, with its time over ours."""
    rows = pd.concat([run.frame() for run in runs if OURS in run.backends], ignore_index=True)
    rows = rows[competes(rows) & (rows["device_us"] > 0)].drop_duplicates("measurement_id")
    ours = rows[rows["backend"] == OURS]
    cases = [case_of(row) for row in ours.to_dict("records")]
    ours = ours[[*_TOGETHER, "workload", "kv_dtype", "triton"]].assign(
        ours_us=ours["device_us"], case=list(map(describe, cases)), kind=list(map(kind_of, cases))
    )
    peers = rows.loc[rows["backend"] != OURS, [*_TOGETHER, "backend", "device_us"]]
    pairs = ours.merge(peers, on=_TOGETHER)
    pairs["ratio"] = pairs["device_us"] / pairs["ours_us"]
    pairs["is_best"] = ~pairs.sort_values("ratio").duplicated(_TOGETHER)
    return pairs


def _figures(ratios: "pd.Series[float]") -> list[str]:
    mean, behind = geometric_mean(ratios), (ratios < 1).sum()
    extremes = [f"{ratio:.2f}×" for ratio in (ratios.min(), ratios.max())]
    return [str(len(ratios)), f"{mean:.2f}×", *extremes, str(behind)]


def by_kind(pairs: pd.DataFrame) -> str:
    """`pairs` has one peer for each case."""
    kinds = pairs.groupby("kind")["ratio"]
    lines = [[KIND_TITLES[kind], *_figures(ratios)] for kind, ratios in kinds]
    lines.sort(key=lambda cells: cells[0].lower())
    return markdown_table(["kind of case", *_FIGURES], lines)


def against_each(pairs: pd.DataFrame, peers: dict[str, str]) -> str:
    lines = [
        [title, KIND_TITLES[kind], *_figures(ratios)]
        for name, title in peers.items()
        for kind, ratios in pairs[pairs["backend"] == name].groupby("kind")["ratio"]
    ]
    lines.sort(key=lambda cells: (cells[0].lower(), cells[1].lower()))
    return markdown_table(["against", "kind of case", *_FIGURES], lines)


def against_flash_attention(pairs: pd.DataFrame) -> pd.DataFrame:
    """The version that vLLM takes. If it ran with and without a schedule, the faster counts."""
    is_version_3 = pairs["backend"].isin(["vllm-flash", "vllm-flash:schedule=false"])
    is_version_4 = pairs["backend"] == "vllm-flash:version=4"
    taken = pairs[is_version_4.where(pairs["kv_dtype"] == "fp8", is_version_3)]
    return taken.sort_values("ratio").drop_duplicates(_TOGETHER)


def tables(pairs: pd.DataFrame) -> dict[str, str]:
    is_video = pairs["kind"].isin([CaseKind.WHOLE_TILES, CaseKind.SHORT_TILES])
    video_peers = {
        "flash4": "flash-attn 4, block-sparse",
        "flex:autotune=true": "FlexAttention, tuned",
        "fastvideo": "FastVideo",
    }
    return {
        "best": by_kind(pairs[pairs["is_best"]]),
        "paged": by_kind(against_flash_attention(pairs[~is_video])),
        "video": against_each(pairs[is_video], video_peers),
    }


def shipped_tables() -> dict[str, str]:
    return tables(comparisons([run for run in Store().list().runs if run.origin == "example"]))


def with_tables(text: str, by_name: dict[str, str]) -> str:
    return replace_tables("own_kernels.py", text, by_name)


def main() -> None:
    if names := sys.argv[1:]:
        pairs = comparisons([Store().find(name) for name in names])
        best = pairs.loc[pairs["is_best"], ["case", "ours_us", "backend", "ratio"]]
        print(best.round(2).to_string(index=False), *tables(pairs).values(), sep="\n\n")
        return
    by_name = shipped_tables()
    for path in DOCUMENTS:
        path.write_text(with_tables(path.read_text("utf-8"), by_name), "utf-8")


if __name__ == "__main__":
    main()
