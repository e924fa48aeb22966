"""What every later version must keep. Nothing here, nor format1.parquet, is ever updated."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from attncore.cases.build import make_case
from attncore.store.schema import case_of

FORMAT_1 = Path(__file__).with_name("format1.parquet")


def test_a_format_1_file_opens_whole(store):
    stored, opened = pq.read_table(FORMAT_1), store.find(FORMAT_1).table()
    assert stored.shape == (65, 98)
    for name in set(stored.column_names) - {"format_version"}:
        assert opened[name].to_pylist() == stored[name].to_pylist(), name
    assert all(case_of(row).id == row["case_id"] for row in opened.to_pylist())


def test_a_format_1_file_is_shown(attncore):
    printed = attncore("show", FORMAT_1).stdout
    assert "dense fwd fp16 B1 S1k H32/8 D128 causal" in printed
    assert "290 µs" in printed


@pytest.mark.parametrize(
    ("fields", "case_id"),
    [
        (
            {"seq_len": 1024, "heads": [32, 8], "head_dim": 128, "causal": True},
            "8fa676390f3116cc83c258cd9ab42956ca41a785fda49a6e5cefc7ab52d172c2",
        ),
        (
            {
                "workload": "varlen",
                "batch": 4,
                "seq_len": 100,
                "min_len": 10,
                "heads": 2,
                "head_dim": 64,
                "dropout": 0.1,
                "phase": "bwd",
            },
            "787a3c3605f84a55c0539e85a9d4cfc728af1eeca79eb7d79c608d6d674e649b",
        ),
        (
            {
                "workload": "decode",
                "kv_len": 4096,
                "heads": [64, 8],
                "head_dim": 128,
                "page_size": 1,
            },
            "1aeb9a9378a18e198fda86cce07a8f7b55bf3e4fc06754b65c25859781edf7f6",
        ),
        (
            {
                "workload": "video",
                "dtype": "bf16",
                "canvas": "12x48x80",
                "tile": "6x8x8",
                "tile_window": "2x6x1",
                "text_len": 100,
                "text_slots": 256,
                "heads": 24,
                "head_dim": 128,
            },
            "ed5b5ad88a08af27ac9f0ba4dada4b057aae014df7c550d9f227e37cb60141ea",
        ),
    ],
)
def test_known_case_ids(fields, case_id):
    assert make_case(fields).id == case_id
