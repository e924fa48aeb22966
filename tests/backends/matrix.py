"""Awkward cases of every workload and feature, and the backends that run each on a Hopper GPU."""

VIDEO = {"workload": "video", "canvas": [2, 8, 16], "tile": [2, 4, 4], "text_slots": 16}
VARLEN = {"workload": "varlen", "lengths": [150, 20]}
DECODE = {"workload": "decode", "lengths": [300, 17], "heads": [8, 2]}
MIXED = {"workload": "paged", "requests": "q40s300_2q1s200_q1s17", "heads": [8, 2]}
MLA = {"mla": True, "head_dim": 576, "heads": [16, 1], "page_size": 64, "scale": 0.1352}
GPT_OSS = {"heads": [16, 2], "head_dim": 64, "sinks": True}
LARGE_HEADS = {"heads": [8, 1], "head_dim": 512, "page_size": 64}
FP8 = {"kv_dtype": "fp8"}
CAUSAL, BOTH = {"seq_len": 150, "causal": True}, {"phase": "fwd_bwd"}

SDPA = "sdpa sdpa-math sdpa-flash sdpa-efficient sdpa-cudnn"
MASKED = f"naive {SDPA}"
TRAINING = f"{MASKED} torch-varlen flex flash2 flash4 cudnn-graph"
PREFILL = f"{TRAINING} flashinfer vllm-flash"
SERVERS = "flashinfer sglang vllm-flash vllm-triton"
PAGED = f"{MASKED} flash4 cudnn-graph {SERVERS} attncore"
LARGE_PAGES = "flash2 torch-varlen"

_MATRIX = {
    "causal gqa": (CAUSAL | BOTH | {"heads": [4, 2]}, TRAINING),
    "few queries": ({"seq_len": 33, "kv_len": 150, "causal": True, "batch": 2}, PREFILL),
    "window": ({"seq_len": 150, "window": 40, "row_pad": 32}, f"{PREFILL} sglang"),
    "whole blocks": ({"seq_len": 256, "heads": [4, 2]}, f"{PREFILL} sglang sage"),
    "fp32": (
        {"seq_len": 40, "dtype": "fp32"},
        "naive sdpa sdpa-math sdpa-flash sdpa-efficient flex",
    ),
    "ragged": (VARLEN | {"packed_qkv": True, "phase": "bwd"}, TRAINING),
    "dropout": (VARLEN | BOTH | {"dropout": 0.125}, f"{MASKED} flash2"),
    "decode": (DECODE | {"heads": [10, 2], "page_size": 256}, f"{PAGED} {LARGE_PAGES}"),
    "decode window": (DECODE | {"window": 40}, PAGED),
    "small pages": (
        DECODE | {"page_size": 1},
        f"{MASKED} flash4 cudnn-graph flashinfer sglang vllm-flash attncore",
    ),
    "tiles": (
        VIDEO | {"tile_window": [1, 1, 3], "text_len": 5, "scale": 0.2},
        f"{MASKED} flex flash4 attncore",
    ),
    "full window": (
        VIDEO | {"tile_window": [1, 3, 5], "text_slots": 160, "text_len": 128},
        f"{PREFILL} sage attncore",
    ),
    "scale": (CAUSAL | BOTH | {"scale": 1.0}, TRAINING),
    "scale varlen": (VARLEN | {"causal": True, "scale": 0.02}, f"{PREFILL} sglang"),
    "scale decode": (
        DECODE | {"page_size": 256, "scale": 1 / 12},
        f"{PAGED} {LARGE_PAGES}",
    ),
    "softcap": (CAUSAL | BOTH | {"softcap": 50}, "naive flex flash2 flash4"),
    "softcap varlen": (
        VARLEN | {"causal": True, "softcap": 30, "scale": 1 / 12},
        "naive flex flash2 flash4 flashinfer sglang vllm-flash",
    ),
    "softcap unmasked": (
        {"seq_len": 150, "softcap": 30},
        "naive flex flash2 flash4 flashinfer sglang vllm-flash cudnn-graph",
    ),
    "softcap decode": (
        DECODE | {"page_size": 256, "softcap": 50},
        f"naive flash2 flash4 {SERVERS} attncore",
    ),
    "mixed": (MIXED | {"page_size": 256}, f"{PAGED} {LARGE_PAGES}"),
    "mixed window": (MIXED | {"window": 64}, PAGED),
    "speculative": (
        MIXED | {"requests": "2q4s300_q4s5", "page_size": 256},
        f"{PAGED} {LARGE_PAGES}",
    ),
    "drafts": (MIXED | {"requests": "2q4s300_q4s5"}, PAGED),
    "cross": (VARLEN | BOTH | {"q_lengths": [7, 130]}, TRAINING),
    "cross causal": (VARLEN | {"q_lengths": [130, 7], "causal": True}, PREFILL),
    "fp8 decode": (DECODE | {"kv_dtype": "fp8"}, f"{MASKED} {SERVERS} attncore"),
    "fp8 mixed": (MIXED | {"kv_dtype": "fp8"}, f"{MASKED} {SERVERS} attncore"),
    "v head size": (
        CAUSAL | {"head_dim": 192, "head_dim_v": 128},
        f"{MASKED} flex flash4 flashinfer sglang vllm-flash cudnn-graph",
    ),
    "v head size backward": (
        CAUSAL | BOTH | {"head_dim": 192, "head_dim_v": 128},
        f"{MASKED} flex flash4 cudnn-graph",
    ),
    "mla": (DECODE | MLA, f"{MASKED} flashmla {SERVERS}"),
    "mla speculative": (
        MIXED | MLA | {"requests": "q2s300_q2s17"},
        f"{MASKED} flashmla flashinfer vllm-flash",
    ),
    "fp8 mla": (DECODE | MLA | FP8, f"{MASKED} flashmla vllm-triton"),
    "fp8 mla speculative": (MIXED | MLA | FP8 | {"requests": "q2s300_q2s17"}, f"{MASKED} flashmla"),
    "fp8 speculative": (MIXED | FP8 | {"requests": "2q4s300_q4s5"}, f"{MASKED} {SERVERS} attncore"),
    "fp8 sinks mixed": (MIXED | GPT_OSS | FP8 | {"window": 128}, f"naive {SERVERS} attncore"),
    "large heads": (MIXED | LARGE_HEADS, f"{MASKED} vllm-triton"),
    "fp8 large heads": (DECODE | LARGE_HEADS | FP8, f"{MASKED} sglang vllm-triton"),
    "sinks": (CAUSAL | GPT_OSS, "naive flex flash4 sglang vllm-flash cudnn-graph"),
    "sinks backward": (CAUSAL | BOTH | GPT_OSS, "naive flex flash4"),
    "sinks decode": (
        DECODE | GPT_OSS | {"window": 128},
        f"naive flash4 cudnn-graph {SERVERS} attncore",
    ),
    "sinks mixed": (MIXED | GPT_OSS, f"naive flash4 cudnn-graph {SERVERS} attncore"),
    "two-sided": (VARLEN | BOTH | {"window": 65, "causal": False}, TRAINING),
    "two-sided forward": (CAUSAL | {"window": 65, "causal": False}, f"{TRAINING} vllm-flash"),
    "chunk": (CAUSAL | BOTH | {"chunk": 64}, f"{MASKED} flex"),
    "chunk decode": (DECODE | {"chunk": 64}, f"{MASKED} {SERVERS}"),
    "chunk mixed": (MIXED | {"chunk": 96}, f"{MASKED} flashinfer vllm-flash vllm-triton"),
    "deterministic": (
        BOTH | {"seq_len": 1024, "deterministic": True},
        f"{MASKED} flex flash2 flash4 cudnn-graph",
    ),
    "uneven tiles": (
        VIDEO | {"canvas": [3, 9, 18], "tile_window": [1, 1, 3]},
        f"{MASKED} flex flash4 attncore",
    ),
    "head windows": (
        VIDEO | {"heads": [4, 2], "head_windows": [[1, 1, 3], [1, 3, 1], [1, 3, 5]]},
        f"{MASKED} flex flash4 attncore",
    ),
}
CASES = {n: {"heads": 2, "head_dim": 128, "dtype": "bf16"} | row[0] for n, row in _MATRIX.items()}
RUNS = {name: set(backends.split()) for name, (_, backends) in _MATRIX.items()}

# Backends with options, and the cases on which each is tried.
VARIANTS = {
    "flashinfer:backend=xqa": (
        *("decode window", "fp8 decode", "sinks decode"),
        *("drafts", "fp8 speculative"),
    ),
    "flashinfer:backend=fa3": ("fp8 mixed",),
    "flashinfer:fixed_split_size=4": ("decode window", "fp8 decode", "fp8 speculative"),
    "flashinfer:backend=fa2": ("mixed",),
    "flashinfer:tensor_cores=false": ("small pages",),
    "flex:autotune=true": ("whole blocks",),
    "flex:backend=flash": ("few queries", "tiles"),
    "sglang:splits=4": ("decode",),
    "flashinfer:token_pages=true": ("decode window", "mla"),
    "vllm-flash:schedule=false": ("sinks decode",),
    "vllm-flash:server=sglang,token_pages=true": ("decode", "fp8 mixed", "mla speculative"),
    "vllm-flash:token_pages=true,version=4": ("decode", "mixed window"),
    "vllm-flash:version=4": (
        *("decode", "mixed window", "sinks decode", "v head size", "large heads"),
        *("fp8 decode", "fp8 mixed", "fp8 speculative", "fp8 sinks mixed", "fp8 large heads"),
    ),
}
