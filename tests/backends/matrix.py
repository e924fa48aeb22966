"""Awkward cases of every workload and feature, and the backends that run each on a Hopper GPU."""

VIDEO = {"workload": "video", "canvas": [2, 8, 16], "tile": [2, 4, 4], "text_slots": 16}
VARLEN, DECODE = {"workload": "varlen"}, {"workload": "decode"}

SDPA = "sdpa sdpa-math sdpa-flash sdpa-efficient sdpa-cudnn"
TRAINING = f"naive {SDPA} torch-varlen flex flash2 flash3 flash4 cudnn-graph"
PREFILL = f"{TRAINING} flashinfer"
DECODING = f"naive {SDPA} flash3 flash4 flashinfer sglang cudnn-graph attncore"

_MATRIX = {
    "causal gqa": ({"seq_len": 150, "heads": [4, 2], "causal": True, "phase": "fwd_bwd"}, TRAINING),
    "few queries": ({"seq_len": 33, "kv_len": 150, "causal": True, "batch": 2}, PREFILL),
    "window": ({"seq_len": 150, "window": 40, "row_pad": 32}, PREFILL),
    "fp32": (
        {"seq_len": 40, "dtype": "fp32"},
        "naive sdpa sdpa-math sdpa-flash sdpa-efficient flex",
    ),
    "ragged": (VARLEN | {"lengths": [130, 7], "packed_qkv": True, "phase": "bwd"}, TRAINING),
    "dropout": (
        VARLEN | {"lengths": [130, 70], "dropout": 0.125, "phase": "fwd_bwd"},
        f"naive {SDPA} flash2",
    ),
    "decode": (
        DECODE | {"lengths": [300, 17], "heads": [10, 2], "page_size": 256},
        f"{DECODING} flash2",
    ),
    "decode window": (
        DECODE | {"kv_len": 300, "window": 40, "page_size": 1, "heads": [8, 2]},
        DECODING,
    ),
    "tiles": (
        VIDEO | {"tile_window": [1, 1, 3], "text_len": 5},
        f"naive {SDPA} flex flash4 attncore",
    ),
    "scale": ({"seq_len": 150, "causal": True, "scale": 1.0, "phase": "fwd_bwd"}, TRAINING),
    "scale varlen": (VARLEN | {"seq_len": 150, "causal": True, "scale": 0.02}, PREFILL),
    "scale decode": (
        DECODE | {"kv_len": 300, "heads": [8, 2], "page_size": 256, "scale": 1 / 12},
        f"{DECODING} flash2",
    ),
    "scale tiles": (
        VIDEO | {"tile_window": [1, 1, 3], "scale": 0.2},
        f"naive {SDPA} flex flash4 attncore",
    ),
    "softcap": (
        {"seq_len": 150, "causal": True, "softcap": 50, "phase": "fwd_bwd"},
        "naive flex flash2 flash3 flash4",
    ),
    "softcap varlen": (
        VARLEN | {"lengths": [150, 20], "causal": True, "softcap": 30, "scale": 1 / 12},
        "naive flex flash2 flash3 flash4 flashinfer cudnn-graph",
    ),
    "softcap decode": (
        DECODE | {"kv_len": 300, "heads": [8, 2], "page_size": 256, "softcap": 50},
        "naive flash2 flash3 flash4 flashinfer sglang cudnn-graph",
    ),
    "full window": (VIDEO | {"tile_window": [1, 3, 5], "text_len": 5}, f"{PREFILL} attncore"),
}
CASES = {n: {"heads": 2, "head_dim": 128, "dtype": "bf16"} | row[0] for n, row in _MATRIX.items()}
RUNS = {name: set(backends.split()) for name, (_, backends) in _MATRIX.items()}
