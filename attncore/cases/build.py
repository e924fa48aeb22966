"""From the fields a user gave to a valid case: rules between fields, and what follows from them."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from attncore.cases.case import FIELDS, SUITE_FIELDS, Case, parse_field
from attncore.cases.lengths import (
    DRAWN_FROM,
    Given,
    derive,
    require,
    settle_keys,
    settle_queries,
    settle_step,
)
from attncore.cases.parsers import MAX_TOKENS
from attncore.errors import InputError

_MLA_SIZES = (576, 512)  # DeepSeek's: 512 latent channels, and 64 more for positions


def make_case(fields: Mapping[str, object]) -> Case:
    parsed = {name: parse_field(name, value) for name, value in fields.items()}
    given = {name: value for name, value in parsed.items() if value is not None}
    workload = given.setdefault("workload", _implied_workload(given))
    if workload == "decode":
        given.pop("causal", None)  # the one query comes last, so it sees every key either way
    if workload == "paged" and not given.pop("causal", True):
        raise InputError("causal: a server's step is always causal")
    for name, value in given.items():
        field = FIELDS[name]
        if workload not in field.workloads and value != field.default:
            *others, last = field.workloads
            owners = f"{', '.join(others)} and {last}" if others else last
            raise InputError(f"{name}: belongs to {owners}, not to {workload}")
    _settle_heads(given)
    _SETTLE[workload](given)
    _settle_mask(given)
    case = Case(**given)
    if case.backward and case.kind.paged:
        raise InputError(f"phase: {workload} has no backward pass, so {case.phase!r} cannot run")
    if case.packed_qkv and (case.seq_len != case.kv_len or case.q_lengths):
        raise InputError("packed_qkv: one tensor holds Q, K and V, so kv_len must equal seq_len")
    if case.pack_len:
        _check_packing(case, case.pack_len)
    return case


def given_fields(case: Case) -> Given:
    """The fewest fields from which `make_case` builds this case, but for what files add."""
    given = {"workload": case.workload} | case.changed()
    derived = [name for name in FIELDS if name not in SUITE_FIELDS]
    draws = any(name in given for name in DRAWN_FROM)
    if draws:
        derived.append("lengths")
    if case.tensors_sha256:
        derived.append("inputs")
    if case.kind.one_query or case.kind.tiled:
        derived.append("seq_len")
    if case.kind.paged:
        derived.append("causal")
    if case.kind.paged or case.q_lengths:
        given["kv_len"] = case.kv_len
    if case.requests:
        derived += ["q_lengths", "lengths", "seq_len"]
    if case.window:
        given["causal"] = case.causal  # left out, it would be true
    if case.text_slots:
        given["text_len"] = case.text_len
    return {name: value for name, value in given.items() if name not in derived}


def full_window(case: Case) -> Case:
    """The dense case that a sliding-tile case is compared with. Any other case is its own."""
    if not case.kind.tiled:
        return case
    return replace(case, tile_window=case.tiling.grid, head_windows=None)


def _implied_workload(given: Given) -> str:
    """Pages make a shape a server's. With one query for each request, it is a decode."""
    has_pages = "page_size" in given or "kv_dtype" in given or given.get("mla")
    if "requests" in given:
        return "paged"
    has_keys = given.keys() & {"kv_len", "lengths", "median_len"}
    if not (has_pages and has_keys) or given.get("phase", "fwd") != "fwd":
        return "dense"
    if given.get("seq_len", 1) == 1 and "q_lengths" not in given:
        return "decode"
    return "paged" if given.get("causal", True) else "dense"


def _settle_heads(given: Given) -> None:
    """Settles the heads and their sizes. A default that is spelt out gives the same case."""
    if given.get("mla"):
        given.setdefault("head_dim", _MLA_SIZES[0])
    require(given, "heads", "head_dim")
    head_dim = given["head_dim"]
    if given.get("mla"):
        queries, kv_heads = given["heads"]
        if kv_heads > 1:
            raise InputError(
                f"mla: all heads share one latent cache, so heads must be [{queries}, 1], "
                f"not {kv_heads} KV heads"
            )
        if head_dim == _MLA_SIZES[0]:
            given.setdefault("head_dim_v", _MLA_SIZES[1])
        if given.get("head_dim_v", head_dim) >= head_dim:
            raise InputError(
                f"head_dim_v: under mla, V is the first channels of K, so give one below {head_dim}"
            )
    if given.get("head_dim_v") == head_dim:
        del given["head_dim_v"]
    if math.isclose(given.get("scale", 0), head_dim**-0.5, rel_tol=1e-6):
        del given["scale"]


def _settle_mask(given: Given) -> None:
    if "window" in given and "chunk" in given:
        raise InputError("chunk: a layer has either a window or chunks, not both")
    if "top_k" in given and given.keys() & {"window", "chunk"}:
        raise InputError("top_k: its lists are the mask, so it takes neither a window nor chunks")
    if given.get("top_k_block", 1) > 1 and "top_k" not in given:
        raise InputError("top_k_block: is the size of the blocks that top_k counts, so give that")
    if given["workload"] == "decode":
        return
    if given["workload"] == "paged" or "window" in given or "chunk" in given:
        given.setdefault("causal", True)
    if "chunk" in given and not given["causal"]:
        raise InputError("chunk: attention within a chunk is causal, so causal cannot be false")


def _check_packing(case: Case, pack_len: int) -> None:
    if case.q_lengths or case.chunk:
        raise InputError("pack_len: packed documents have neither q_lengths nor chunks")
    ends = set(itertools.accumulate(case.key_lengths))
    if (
        max(ends) % pack_len
        or sum(end % pack_len == 0 for end in ends - {0}) < max(ends) // pack_len
    ):
        raise InputError(
            f"pack_len: the lengths, in their order, must fill sequences of {pack_len} exactly"
        )


def _dense(given: Given) -> None:
    require(given, "seq_len")
    given.setdefault("kv_len", given["seq_len"])


def _varlen(given: Given) -> None:
    if "q_lengths" not in given:
        settle_keys(given, "seq_len")
        why = "varlen has as many keys as queries, unless q_lengths is given"
        derive(given, "kv_len", given["seq_len"], why)
        return
    settle_queries(given)
    settle_keys(given, "kv_len")
    if given["q_lengths"] == given.get("lengths") and given["seq_len"] == given["kv_len"]:
        del given["q_lengths"]


def _decode(given: Given) -> None:
    derive(given, "seq_len", 1, "decode has one query per request (give kv_len)")
    settle_keys(given, "kv_len")


def _video(given: Given) -> None:
    if windows := given.get("head_windows"):
        if "tile_window" in given:
            raise InputError("head_windows: give either tile_window or head_windows, not both")
        if len(windows) > given["heads"][0]:
            raise InputError(f"head_windows: {len(windows)} windows for {given['heads'][0]} heads")
        if len(set(windows)) == 1:
            given["tile_window"] = given.pop("head_windows")[0]
    require(given, "canvas", "tile", "head_windows" if "head_windows" in given else "tile_window")
    slots: Any = given.setdefault("text_slots", given.get("text_len", 0))
    if given.setdefault("text_len", slots) > slots:
        raise InputError(f"text_len: {given['text_len']} is more than the {slots} text_slots")
    tokens = math.prod(given["canvas"]) + slots
    if tokens > MAX_TOKENS:
        raise InputError(f"canvas: {tokens:,} tokens are more than the limit of {MAX_TOKENS:,}")
    for name in ("seq_len", "kv_len"):
        derive(given, name, tokens, "video has the canvas's tokens and then text_slots")


_SETTLE = {
    "dense": _dense,
    "varlen": _varlen,
    "decode": _decode,
    "paged": settle_step,
    "video": _video,
}
