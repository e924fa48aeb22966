"""Awkward cases of every workload and feature. A backend is tried on all that it declares."""

VIDEO = {"workload": "video", "canvas": [2, 8, 16], "tile": [2, 4, 4], "text_slots": 16}
VARLEN = {"workload": "varlen", "lengths": [150, 20]}
DECODE = {"workload": "decode", "lengths": [300, 17], "heads": [8, 2]}
MIXED = {"workload": "paged", "requests": "q40s300_2q1s200_q1s17", "heads": [8, 2]}
MLA = {"mla": True, "head_dim": 576, "heads": [16, 1], "page_size": 64, "scale": 0.1352}
GPT_OSS = {"heads": [16, 2], "head_dim": 64, "sinks": True}
LARGE_HEADS = {"heads": [8, 1], "head_dim": 512, "page_size": 64}
FP8 = {"kv_dtype": "fp8"}
CAUSAL, BOTH = {"seq_len": 150, "causal": True}, {"phase": "fwd_bwd"}

_FIELDS = {
    "causal gqa": CAUSAL | BOTH | {"heads": [4, 2]},
    "few queries": {"seq_len": 33, "kv_len": 150, "causal": True, "batch": 2},
    "window": {"seq_len": 150, "window": 40, "row_pad": 32},
    "whole blocks": {"seq_len": 256, "heads": [4, 2]},
    "whole blocks causal": {"seq_len": 256, "causal": True, "scale": 0.05},
    "fp32": {"seq_len": 40, "dtype": "fp32"},
    "ragged": VARLEN | {"packed_qkv": True, "phase": "bwd"},
    "dropout": VARLEN | BOTH | {"dropout": 0.125},
    "decode": DECODE | {"heads": [10, 2], "page_size": 256},
    "decode window": DECODE | {"window": 40},
    "small pages": DECODE | {"page_size": 1},
    "tiles": VIDEO | {"tile_window": [1, 1, 3], "text_len": 5, "scale": 0.2},
    "full window": VIDEO | {"tile_window": [1, 3, 5], "text_slots": 160, "text_len": 128},
    "scale": CAUSAL | BOTH | {"scale": 1.0},
    "scale varlen": VARLEN | {"causal": True, "scale": 0.02},
    "scale decode": DECODE | {"page_size": 256, "scale": 1 / 12},
    "softcap": CAUSAL | BOTH | {"softcap": 50},
    "softcap varlen": VARLEN | {"causal": True, "softcap": 30, "scale": 1 / 12},
    "softcap unmasked": {"seq_len": 150, "softcap": 30},
    "softcap decode": DECODE | {"page_size": 256, "softcap": 50},
    "mixed": MIXED | {"page_size": 256},
    "mixed window": MIXED | {"window": 64},
    "speculative": MIXED | {"requests": "2q4s300_q4s5", "page_size": 256},
    "drafts": MIXED | {"requests": "2q4s300_q4s5"},
    "cross": VARLEN | BOTH | {"q_lengths": [7, 130]},
    "cross causal": VARLEN | {"q_lengths": [130, 7], "causal": True},
    "fp8 decode": DECODE | {"kv_dtype": "fp8"},
    "fp8 mixed": MIXED | {"kv_dtype": "fp8"},
    "v head size": CAUSAL | {"head_dim": 192, "head_dim_v": 128},
    "v head size backward": CAUSAL | BOTH | {"head_dim": 192, "head_dim_v": 128},
    "mla": DECODE | MLA,
    "mla speculative": MIXED | MLA | {"requests": "q2s300_q2s17"},
    "fp8 mla": DECODE | MLA | FP8,
    "fp8 mla speculative": MIXED | MLA | FP8 | {"requests": "q2s300_q2s17"},
    "fp8 speculative": MIXED | FP8 | {"requests": "2q4s300_q4s5"},
    "fp8 sinks mixed": MIXED | GPT_OSS | FP8 | {"window": 128},
    "large heads": MIXED | LARGE_HEADS,
    "fp8 large heads": DECODE | LARGE_HEADS | FP8,
    "sinks": CAUSAL | GPT_OSS,
    "sinks backward": CAUSAL | BOTH | GPT_OSS,
    "sinks decode": DECODE | GPT_OSS | {"window": 128},
    "sinks mixed": MIXED | GPT_OSS,
    "two-sided": VARLEN | BOTH | {"window": 65, "causal": False},
    "two-sided forward": CAUSAL | {"window": 65, "causal": False},
    "chunk": CAUSAL | BOTH | {"chunk": 64},
    "chunk decode": DECODE | {"chunk": 64},
    "chunk mixed": MIXED | {"chunk": 96},
    "deterministic": BOTH | {"seq_len": 1024, "deterministic": True},
    "batch invariant": {
        "workload": "paged",
        "requests": "q70s900_2q1s700_q3s40",
        "dtype": "bf16",
        "heads": [8, 2],
        "head_dim": 128,
        "batch_invariant": True,
    },
    "batch invariant decode": DECODE | {"lengths": [5000, 300, 17], "batch_invariant": True},
    "top-k": DECODE | {"top_k": 128},
    "top-k blocks": MIXED | {"top_k": 4, "top_k_block": 32},
    "top-k mla": DECODE | MLA | {"top_k": 128},
    "top-k mla mixed": MIXED | MLA | {"top_k": 8, "top_k_block": 16, "heads": [12, 1]},
    "packed documents": VARLEN
    | BOTH
    | {"lengths": [150, 20, 170], "pack_len": 170, "causal": True},
    "uneven tiles": VIDEO | {"canvas": [3, 9, 18], "tile_window": [1, 1, 3]},
    "head windows": VIDEO | {"heads": [4, 2], "head_windows": [[1, 1, 3], [1, 3, 1], [1, 3, 5]]},
}
USUAL = {"heads": 2, "head_dim": 128, "dtype": "bf16"}
CASES = {name: USUAL | fields for name, fields in _FIELDS.items()}

# Each is tried with a user's functions in tests/checker/test_functions.py.
WITH_FUNCTIONS = (
    *("naive", "flex", "flex:backend=flash", "sdpa"),
    *("sdpa-math", "sdpa-flash", "sdpa-efficient", "sdpa-cudnn"),
)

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
    "flash2:lse=true": ("causal gqa", "ragged", "decode"),
    "flash4:lse=true": ("causal gqa", "ragged", "sinks backward", "decode", "mixed", "tiles"),
    "flashinfer:lse=true": ("cross causal", "decode", "mixed", "sinks mixed", "fp8 decode", "mla"),
    "flashmla:lse=true": ("mla speculative", "fp8 mla"),
    "flashmla:server=vllm": ("top-k mla",),
    "flashmla:server=sglang": ("top-k mla mixed",),
    "flex:lse=true": ("causal gqa", "sinks backward"),
    "naive:lse=true": ("ragged", "sinks mixed"),
    "torch-varlen:lse=true": ("causal gqa", "ragged"),
    "vllm-flash:lse=true": ("cross causal", "sinks mixed", "fp8 mixed", "chunk mixed", "mla"),
    "vllm-flash:lse=true,version=4": ("decode", "sinks decode", "fp8 mixed"),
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
