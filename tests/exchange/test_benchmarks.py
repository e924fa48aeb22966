"""Invented values under the headings of other benchmarks."""

import io
import json

import pandas as pd
import pytest

from attncore.cases.describe import describe
from attncore.cases.suite import parse_suite
from attncore.errors import InputError
from attncore.exchange.foreign.hints import Hints, parse_fixed
from attncore.exchange.importing import read_results
from attncore.store.schema import case_of

SHAPE = "dense fwd fp16 B1 S512 H4 D32"
HEADS = Hints(fixed=parse_fixed(["heads=8/2", "dim=64"]))


def read(text, hints=None, name="t.csv"):
    content = text if isinstance(text, bytes) else text.encode()
    reading = read_results(content, name, hints or Hints())
    rows = reading.table.to_pylist()
    found = [(describe(case_of(row)), row["backend"], row["call_us"]) for row in rows]
    return found, " ".join(reading.skipped)


def test_cudnn_training():
    found, skipped = read(
        "config_name,model_name,backend,data_type,attn_mask,batch_size,q_seqlen,kv_seqlen,"
        "num_q_heads,num_kv_heads,head_dim_qk,head_dim_vo,profile_pass,deterministic_bwd,time_ms,"
        "tflops,sliding_window_size,layout,thd_min_fill,success,skipped,error_message,gpu_name\n"
        "a,a,cudnn,bfloat16,top_left,3,512,512,8,2,64,64,fwd,False,0.011,9,,bshd,,True,False,,X\n"
        "a,a,cudnn,bfloat16,no_mask,3,512,512,8,2,64,64,bwd,False,0.042,9,,bshd,,True,False,,X\n"
        "a,a,cudnn,bfloat16,top_left,3,512,640,8,2,64,64,fwd,False,0.01,9,,bshd,,True,False,,X\n"
        "a,a,cudnn,bfloat16,no_mask,3,64,64,8,2,64,64,fwd,False,inf,0,,bshd,,False,False,odd,X\n"
        "a,a,cudnn,mxfp8,no_mask,3,512,512,8,2,64,64,fwd,False,0.01,9,,bshd,,True,False,,X\n"
        "a,a,cudnn,bfloat16,no_mask,3,512,512,8,2,64,64,fwd,False,0.01,9,,thd,0.5,True,False,,X\n"
    )
    assert found == [
        ("dense fwd bf16 B3 S512 H8/2 D64 causal", "cudnn", 11),
        ("dense bwd bf16 B3 S512 H8/2 D64", "cudnn", 42),
    ]
    for why in ("4: its causal mask is aligned top-left", "5: it failed: odd", "'mxfp8'"):
        assert why in skipped
    assert "row 7: its lengths were drawn" in skipped


def cudnn_inference(*changes):
    first = {"config_name": "llama3.1", "model_name": "a", "phase": "generation"}
    first |= {"backend": "cudnn", "data_type": "bfloat16", "kv_cache_dtype": "bfloat16"}
    first |= {"batch_size": 2, "q_tokens": 1, "kv_len": 4096, "num_q_heads": 8, "num_kv_heads": 1}
    first |= {"head_dim_qk": 64, "head_dim_vo": 64, "kind": "gqa", "page_size": 32}
    first |= {"time_ms": 0.02, "gbps": 9, "sol_pct": 50, "success": True}
    return read(pd.DataFrame([first | change for change in changes]).to_csv(index=False))


PREFILL = {"phase": "context", "q_tokens": 512}
PAGED = {"kv_layout": "paged"}
MLA = {"kind": "mla_absorbed", "head_dim_qk": 576, "head_dim_vo": 512}


@pytest.mark.parametrize(
    ("change", "case"),
    [
        (PREFILL, "dense fwd bf16 B2 S512 KV4k H8/1 D64 causal"),
        (PREFILL | PAGED, "paged fwd bf16 B2 2q512s4k H8/1 D64 page 32"),
        (PREFILL | {"config_name": "qwen3vl_vit"}, "dense fwd bf16 B2 S512 KV4k H8/1 D64"),
        (PREFILL | {"config_name": "auto_regressive_dit"}, "dense fwd bf16 B2 S512 KV4k H8/1 D64"),
        (PREFILL | {"attn_mask": "no_mask"}, "dense fwd bf16 B2 S512 KV4k H8/1 D64"),
        (PAGED, "decode fwd bf16 B2 KV4k H8/1 D64 page 32"),
        (PAGED | {"config_name": "gpt_oss"}, "decode fwd bf16 B2 KV4k H8/1 D64 page 32 sinks"),
        (
            PAGED | {"config_name": "auto_regressive_dit", "q_tokens": 3},
            "paged fwd bf16 B2 2q3s4k H8/1 D64 page 32",
        ),
        ({"backend": "flashinfer"}, "decode fwd bf16 B2 KV4k H8/1 D64 page 32"),
        (MLA | {"backend": "flash_mla"}, "decode fwd bf16 B2 KV4k H8/1 D576/512 page 64 mla"),
    ],
)
def test_cudnn_inference(change, case):
    assert cudnn_inference(change)[0] == [(case, change.get("backend", "cudnn"), 20)]


def test_cudnns_contiguous_cache_does_not_take_the_place_of_its_paged_one():
    found, skipped = cudnn_inference({"kv_layout": "dense"}, PAGED | {"time_ms": 0.03})
    assert not skipped
    assert [(case.partition("D64 ")[2], call_us) for case, _, call_us in found] == [
        ("page 4096 sequential", 20),
        ("page 32", 30),
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (PREFILL | {"config_name": "ours"}, "whether the prefills of 'ours' are causal"),
        ({"kind": "mla_absorbed"}, "one tensor is both its K and its V"),
        ({"kv_cache_dtype": "fp8_e4m3"}, "with FP8 queries"),
        (PAGED | {"kv_min_fill": 0.25}, "drawn at random"),
        ({"backend": "b12x"}, "its own cache layout"),
    ],
)
def test_a_row_of_cudnns_that_is_no_case_of_ours_says_why(change, cause):
    with pytest.raises(InputError, match=cause):
        cudnn_inference(change)


def test_flashinfer():
    found, skipped = read(
        "routine,median_time,std_time,backend,page_size,batch_size,s_qo,s_kv,num_qo_heads,"
        "num_kv_heads,head_dim_qk,head_dim_vo,causal,q_dtype,kv_dtype,random_actual_seq_len,m,n\n"
        "BatchDecodeWithPagedKVCacheWrapper,0.031,0.1,fa2,32,6,1,768,8,2,64,64,False,"
        "torch.bfloat16,torch.bfloat16,False,,\n"
        "BatchPrefillWithRaggedKVCacheWrapper,0.5,0.1,fa3,0,2,512,512,8,2,64,64,True,"
        "torch.float16,torch.float16,False,,\n"
        "BatchDecodeWithPagedKVCacheWrapper,0.01,0.1,fa2,32,6,1,768,8,2,64,64,False,"
        "torch.bfloat16,torch.bfloat16,True,,\n"
        "bmm_fp8,0.2,0.1,cublas,,4,,,,,,,,,,,64,128\n"
    )
    assert found == [
        ("decode fwd bf16 B6 KV768 H8/2 D64 page 32", "fa2", 31),
        ("dense fwd fp16 B2 S512 H8/2 D64 causal", "fa3", 500),
    ]
    assert "row 4: its lengths were drawn" in skipped and "row 5: bmm_fp8 is not" in skipped


def test_vllm_once_the_heads_are_given():
    text = "backend,batch_spec,num_layers,mean_time,std_time,memory_mb\nFA,8q1s1k,4,3e-05,1e-06,0\n"
    with pytest.raises(InputError, match="heads and head_dim are missing"):
        read(text)
    assert read(text, HEADS)[0] == [("decode fwd fp16 B8 KV1k H8/2 D64 page 16", "FA", 30)]


def test_vllm_as_json():
    config = {"backend": "FA", "batch_spec": "q64s1k_3q1s1k", "num_layers": 4, "head_dim": 64}
    config |= {"num_q_heads": 8, "num_kv_heads": 2, "block_size": 32, "device": "cuda:0"}
    record = {"config": config, "mean_time": 9e-5, "median_time": 8e-5, "error": None}
    [row] = read_results(json.dumps([record]).encode(), "t.json").table.to_pylist()
    assert (row["requests"], row["page_size"], row["call_us"]) == ("q64s1k_3q1s1k", 32, 80)
    assert row["device"] == "unknown device"


def test_tritonbench():
    found, skipped = read(
        "(Batch, Heads, Heads_KV, SeqLen, Dhead);aten-latency;aten-tflops;mine-latency\n"
        "(2, 4, 1, 512, 32) Causal;0.7 (±1.2%);3;CUDA OOM\n"
        "average;0.7;3;\n"
    )
    case = "dense fwd fp16 B2 S512 H4/1 D32 causal"
    assert found == [(case, "aten", 700), (case, "mine", None)] and "sums up" in skipped


def test_tritons_tutorial_gives_rates_and_names_its_file_for_the_rest():
    text = "N_CTX,Triton [FP16] (TFLOPS),Triton [FP8] (TFLOPS)\n1024.000000,100.000000,150.0\n"
    name = "fused-attention-batch4-head8-d64-fwd-causal=True-warp_specialize=False.csv"
    [(case, backend, call_us)], skipped = read(text, name=name)
    assert (case, backend) == ("dense fwd fp16 B4 S1k H8 D64 causal", "Triton [FP16]")
    assert call_us == pytest.approx(2 * 4 * 8 * 1024**2 * 64 / 100e6) and "FP8" in skipped
    with pytest.raises(InputError, match="batch and causal and phase are missing"):
        read(text, HEADS)


@pytest.mark.parametrize(
    ("heading", "cell", "backend"),
    [
        ("time_s", "0.00025", "imported"),
        ("Time (µs)", "250", "imported"),
        ("TIME (μS)", "250", "imported"),
        ("FwdMs", "0.25", "imported"),
        ("median_latency_ns", "250000", "imported"),
        ("latency", "0.25 ms", "imported"),
        ("flash_v2_ms", "0.25", "flash_v2"),
        ("my op (us/forward)", "250", "my op"),
        ("my\u00a0op\u00a0fwd\u00a0(us)", "250", "my op"),
    ],
)
def test_a_time_in_any_unit(heading, cell, backend):
    assert read(f"s,h,d,{heading},std_ms\n512,4,32,{cell},9\n")[0] == [(SHAPE, backend, 250)]


def test_markdown_wrapped_json_and_parquet():
    record = {"n": 512, "heads": 4, "dim": 32, "a (ms)": 0.25}
    parquet = io.BytesIO()
    pd.DataFrame([record], index=[7]).to_parquet(parquet)
    files = {
        "t.md": "# Times\n\n| n | h | d | a (ms) |\n|--:|--|--|--|\n| 512 | 4 | 32 | **0.25** |",
        "t.json": json.dumps({"about": {"heads": 4}, "rows": [record | {"heads": None}]}),
        "t.parquet": parquet.getvalue(),
    }
    for name, content in files.items():
        assert read(content, name=name)[0] == [(SHAPE, "a", 250)], name


@pytest.mark.parametrize(
    ("more", "cells", "message"),
    [
        ("time", "1", "say whether it is in s, ms or µs"),
        ("tflops", "1", "rates alone do not give one"),
        ("ms,plan_ms", "1.5,1.5", "'plan_ms' holds 1.5. It is an unknown column"),
        ("ms,causal,mask", "1,false,causal", "'causal' contradicts causal"),
        ("ms,mask", "1,alibi", "'alibi' is not a mask that we know"),
        ("fwd_ms,mode", "1,bwd", "the row's phase is bwd, which contradicts it"),
    ],
)
def test_what_would_be_a_guess_is_refused(more, cells, message):
    with pytest.raises(InputError, match=message):
        read(f"n,h,d,{more}\n512,4,32,{cells}\n")


@pytest.mark.parametrize(
    ("lines", "workloads"),
    [
        (["kv_dtype,kv_len", "fp16,512", "fp8,512"], ["decode", "decode"]),
        (["kv_dtype,kv_len", "fp16,512", "auto,1024"], ["decode", "decode"]),
        (["kv_dtype,n,kv_len", "fp16,1,512", "fp8,1,512"], ["decode", "decode"]),
        (["kv_dtype,n,kv_len", "fp16,4,512", "fp8,4,512"], ["paged", "paged"]),
        (["kv_dtype,n,kv_len", "fp16,512,512"], ["dense"]),
    ],
)
def test_a_16_bit_cache_has_the_workload_of_an_fp8_one(lines, workloads):
    text = "\n".join([f"{lines[0]},h,d,ms", *(f"{line},8,64,1" for line in lines[1:])])
    assert read_results(text.encode(), "t.csv").table["workload"].to_pylist() == workloads
    shapes = parse_suite(text.replace(",ms", ",#ms").encode(), "s.csv")
    assert [case.workload for case in shapes.cases()] == workloads


def test_a_fixed_value_cannot_contradict_a_column():
    with pytest.raises(InputError, match="row 2, column 'd': '32' contradicts '64'"):
        read("n,d,ms\n512,32,1\n", HEADS)


def test_the_command_previews_and_then_imports(attncore, store, tmp_path):
    (tmp_path / "t.csv").write_text("n,t,who\n512,0.25,me\n1024,inf,me\n")
    words = ["import", "t.csv", "--set=heads=4", "--set=dim=32", "--column=t=ms", "--ignore=who"]
    preview = attncore(*words, "--dry-run").stdout
    assert SHAPE in preview and "250 µs" in preview and not store.list(examples=False).runs
    done = attncore(*words).stdout
    assert "Skipped t.csv, row 3" in done and "1 unchecked" in done
    assert "This would import 1 result." in preview
    assert "here already, so nothing would be added" in attncore(*words, "--dry-run").stdout
