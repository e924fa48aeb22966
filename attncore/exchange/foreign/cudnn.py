"""The rows of cuDNN's benchmarks for training and for inference, in the usual headings."""

from attncore.cases.parsers import boolean, integer, number
from attncore.errors import InputError
from attncore.exchange.foreign.meanings import NOTE
from attncore.tables.table import Cells

# Older inference tables have no columns for a prefill's mask or for sinks. These are the configs
# that come with the benchmark, by their `config_name`.
_CAUSAL = ("llama3.1", "qwen35", "gpt_oss", "deepseek_v4", "kimi_k3")
_UNMASKED = ("auto_regressive_dit", "qwen3vl_vit")
_WITH_SINKS = ("gpt_oss",)


def translate(cells: Cells) -> None:
    if boolean(cells.pop("skipped", False)):
        raise InputError("the benchmark skipped it")
    fills = [cells.pop(name, 1) for name in ("thd_min_fill", "kv_min_fill")]
    if any(number(fill) != 1 for fill in fills):
        raise InputError("its lengths were drawn at random, and the table does not hold them")
    if cells.pop("layout", "") == "thd":
        cells["workload"] = "varlen"
    if cells.get("phase") in ("context", "generation"):
        _inference(cells)


def _inference(cells: Cells) -> None:
    """A `context` row is a prefill, whole or in chunks, and a `generation` row a decode step."""
    is_prefill, is_mla = cells.pop("phase") == "context", cells.pop("kind", "") == "mla_absorbed"
    if "cudnn" in str(cells.get("backend")) and "fp8" in str(cells.get("kv_cache_dtype")):
        raise InputError("cuDNN ran it with FP8 queries too, and a case has those in 16 bits")
    _fill_from_config(cells, is_prefill)
    is_paged = _is_paged(cells, is_prefill)
    if is_prefill and not is_paged:
        cells.pop("page_size", None)
        cells["workload"] = "dense"
        return
    if is_mla and integer(cells.get("head_dim_qk")) == integer(cells.get("head_dim_vo")):
        raise InputError("one tensor is both its K and its V, which a case cannot describe")
    cells["mla"] = is_mla
    cells["workload"] = "decode" if integer(cells.get("q_tokens")) == 1 else "paged"
    if not is_paged:  # the table gives a page size even where no pages were used
        cells |= {"page_size": integer(cells.get("kv_len")), "page_order": "sequential"}
        _note(cells, "a contiguous cache is read as one page for each request")
    elif cells.get("backend") == "flash_mla":  # it has no other page size
        cells["page_size"] = 64


def _fill_from_config(cells: Cells, is_prefill: bool) -> None:
    """A decode step is causal in every config, so only a prefill needs its mask."""
    config = cells.get("config_name")
    is_known = config in (*_CAUSAL, *_UNMASKED)
    if is_prefill and "attn_mask" not in cells:
        if not is_known:
            raise InputError(
                f"the table does not say whether the prefills of {config!r} are causal; "
                "add a column attn_mask, with bottom_right or no_mask"
            )
        cells["attn_mask"] = "bottom_right" if config in _CAUSAL else "no_mask"
    if "has_sink" not in cells:
        cells["has_sink"] = config in _WITH_SINKS
        if not is_known:
            _note(cells, "the table does not say whether there were sinks, so none are assumed")


def _is_paged(cells: Cells, is_prefill: bool) -> bool:
    """Older tables have no `kv_layout`, since each backend then had one layout for each phase."""
    if "kv_layout" in cells:
        return cells.pop("kv_layout") == "paged"
    if is_prefill:
        return False
    if cells.get("backend") == "b12x":
        raise InputError("b12x chose its own cache layout, which the table does not record")
    return cells.get("backend") in ("flashinfer", "flash_mla")


def _note(cells: Cells, note: str) -> None:
    cells[NOTE] = f"{cells[NOTE]}; {note}" if NOTE in cells else note
