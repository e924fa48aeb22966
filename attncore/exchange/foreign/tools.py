"""The benchmarks whose tables we know, each rewritten in the headings that any table may use."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from attncore.cases.parsers import boolean, integer
from attncore.cases.requests import read_requests
from attncore.errors import InputError
from attncore.exchange.foreign import cudnn
from attncore.exchange.foreign.meanings import rate_of, tuple_headings
from attncore.tables.table import Cells, Table, plain


@dataclass(frozen=True)
class Tool:
    name: str
    marks: tuple[str, ...]  # headings that together only its tables have
    translate: Callable[[Cells], None]  # changes a row; raises InputError if we have no such case
    ignored: str = ""  # headings that describe neither the case nor its time, between spaces
    renamed: dict[str, str] = field(default_factory=dict)
    gives_rates: bool = False  # in place of times, by a count of the work that we know


_FLASHINFER_WORKLOADS = {
    "BatchDecodeWithPagedKVCacheWrapper": "decode",
    "BatchMLAPagedAttentionWrapper": "decode",
    "BatchPrefillWithPagedKVCacheWrapper": "paged",
    "BatchPrefillWithRaggedKVCacheWrapper": "dense",
}


def _flashinfer(cells: Cells) -> None:
    routine = str(cells.pop("routine", ""))
    if routine not in _FLASHINFER_WORKLOADS:
        raise InputError(f"{routine} is not an attention routine that we know")
    if boolean(cells.pop("random_actual_seq_len", False)):
        raise InputError("its lengths were drawn at random, and the table does not hold them")
    cells["workload"] = _FLASHINFER_WORKLOADS[routine]
    if cells["workload"] == "dense":
        cells.pop("page_size", None)
    elif cells["workload"] == "decode" and integer(cells.get("s_qo", 1)) > 1:
        cells["workload"] = "paged"
        cells.pop("causal", None)
    if "MLA" in routine:
        latent, rope = (integer(cells.pop(f"head_dim_{part}", None)) for part in ("ckv", "kpe"))
        cells |= {"mla": True, "num_kv_heads": 1, "head_dim_qk": latent + rope}
        cells["head_dim_vo"] = latent


def _vllm(cells: Cells) -> None:
    backend = str(cells.get("backend")).lower()
    if "sparse" in backend:
        raise InputError(f"{cells['backend']} is sparse attention, which a case cannot describe")
    queries, keys = read_requests(cells.get("batch_spec"))
    if max(queries) == 1:
        del cells["batch_spec"]
        cells |= {"workload": "decode", "batch": len(keys), "kv_len": max(keys)}
        cells |= {"lengths": keys} if min(keys) < max(keys) else {}
    if "mla" in backend:
        if max(queries) > 1:
            raise InputError("the table does not say in which form MLA ran these prefills")
        latent = integer(cells.get("kv_lora_rank", 512))
        cells |= {"mla": True, "num_kv_heads": 1, "v_head_dim": latent}
        cells["head_dim"] = latent + integer(cells.get("qk_rope_head_dim", 64))


TOOLS = (
    Tool(
        "cuDNN's benchmark",
        ("config_name", "model_name", "num_q_heads", "success"),
        cudnn.translate,
        "backend_detail sol_pct",
    ),
    Tool(
        "FlashInfer's benchmark",
        ("routine", "median_time"),
        _flashinfer,
        "avg_actual_seq_len refcheck no_cuda_graph use_cupti allow_output_mismatch random_seed "
        "case_tag generate_repro_command repro_command resolved_backend timing_metric "
        "calls_per_sample",
        {"median_time": "median_time_ms"},
    ),
    Tool(
        "vLLM's benchmark",
        ("batch_spec", "num_layers", "mean_time"),
        _vllm,
        "num_layers device memory_mb memory_allocated_mb memory_reserved_mb max_model_len "
        "profile_memory use_cuda_graphs ncu_profile kv_lora_rank qk_nope_head_dim qk_rope_head_dim "
        "sparse_mla_force_mqa sparse_mla_mha_mode sparse_mla_topk_pattern",
        {"mean_time": "mean_time_s", "median_time": "median_time_s"},
    ),
)


def tool_of(table: Table) -> Tool | None:
    for tool in TOOLS:
        if set(tool.marks) <= set(table.headings):
            return tool
    if any(map(tuple_headings, table.headings)):
        latencies = {h: f"{h} (ms)" for h in table.headings if h.endswith("-latency")}
        return Tool("tritonbench", (), _tuples, renamed=latencies) if latencies else _TUPLES
    if "nctx" in map(plain, table.headings) and any(map(rate_of, table.headings)):
        return _triton_tutorial(table.source)
    return None


def _tuples(cells: Cells) -> None:
    """Gives each size in a cell such as `(2, 8, 256, 64) Causal` a column of its own."""
    for heading in [heading for heading in cells if tuple_headings(heading)]:
        names, cell = tuple_headings(heading), str(cells.pop(heading))
        match = re.fullmatch(r"\((.*)\)( Causal)?", cell)
        if not match or len(sizes := match[1].split(",")) != len(names):
            raise InputError(f"{cell!r} is not {heading}")
        cells |= dict(zip(names, map(str.strip, sizes), strict=True))
        cells |= {"causal": True} if match[2] else {}


_TUPLES = Tool("", (), _tuples)


def _triton_tutorial(filename: str) -> Tool:
    """It puts what it held fixed in the name of the file."""
    named = re.search(
        r"batch(?P<batch>\d+)-head(?P<heads>\d+)-d(?P<head_dim>\d+)-(?P<phase>fwd|bwd)"
        r"-causal=(?P<causal>True|False)",
        filename,
    )

    def translate(cells: Cells) -> None:
        cells |= named.groupdict() if named else {}

    return Tool("Triton's tutorial", (), translate, gives_rates=True)
