"""From the fields a user gave to a valid case: rules between fields, and what follows from them."""

import math
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from attncore.cases.case import FIELDS, Case, parse_field
from attncore.cases.parsers import MAX_TOKENS
from attncore.errors import InputError

Given = dict[str, Any]


def make_case(fields: Mapping[str, object]) -> Case:
    given = {name: parse_field(name, value) for name, value in fields.items()}
    workload = given.setdefault("workload", "dense")
    if workload == "decode":
        given.pop("causal", None)  # the one query comes last, so it sees every key either way
    for name, value in given.items():
        field = FIELDS[name]
        if workload not in field.workloads and value != field.default:
            owners = " and ".join(field.workloads)
            raise InputError(f"{name}: belongs to {owners}, not to {workload}")
    _require(given, "heads", "head_dim")
    {"dense": _dense, "varlen": _varlen, "decode": _decode, "video": _video}[workload](given)
    if "window" in given and workload != "decode" and not given.setdefault("causal", True):
        raise InputError("window: a window looks backwards, so it cannot go with causal = false")
    if math.isclose(given.get("scale", 0), given["head_dim"] ** -0.5, rel_tol=1e-6):
        del given["scale"]  # spelling out the default gives the same case
    case = Case(**given)
    if case.packed_qkv and case.seq_len != case.kv_len:
        raise InputError("packed_qkv: one tensor holds Q, K and V, so kv_len must equal seq_len")
    return case


def given_fields(case: Case) -> Given:
    """The fewest fields from which `make_case` builds this case again (real tensors aside)."""
    given = {"workload": case.workload} | case.changed()
    derived = ["tensors_sha256"]
    if case.min_len is not None:
        derived.append("lengths")
    if case.tensors_sha256:
        derived.append("inputs")
    if case.kind.one_query or case.kind.tiled:
        derived.append("seq_len")
    if case.kind.paged:
        given["kv_len"] = case.kv_len
    if case.text_slots:
        given["text_len"] = case.text_len
    return {name: value for name, value in given.items() if name not in derived}


def full_window(case: Case) -> Case:
    """The dense case that a sliding-tile case is compared with. Any other case is its own."""
    return replace(case, tile_window=case.tiling.grid) if case.kind.tiled else case


def _dense(given: Given) -> None:
    _require(given, "seq_len")
    given.setdefault("kv_len", given["seq_len"])


def _varlen(given: Given) -> None:
    _settle_lengths(given, "seq_len")
    _derive(given, "kv_len", given["seq_len"], "varlen has as many keys as queries")


def _decode(given: Given) -> None:
    _derive(given, "seq_len", 1, "decode has one query per request (give kv_len)")
    _settle_lengths(given, "kv_len")
    if given.get("phase", "fwd") != "fwd":
        raise InputError(f"phase: decode has no backward pass, so {given['phase']!r} cannot run")


def _video(given: Given) -> None:
    _require(given, "canvas", "tile", "tile_window")
    canvas, tile = given["canvas"], given["tile"]
    if any(size % step for size, step in zip(canvas, tile, strict=True)):
        raise InputError(f"tile: {list(tile)} does not divide the canvas {list(canvas)}")
    slots: Any = given.setdefault("text_slots", given.get("text_len", 0))
    if given.setdefault("text_len", slots) > slots:
        raise InputError(f"text_len: {given['text_len']} is more than the {slots} text_slots")
    tokens = math.prod(canvas) + slots
    if tokens > MAX_TOKENS:
        raise InputError(f"canvas: {tokens:,} tokens are more than the limit of {MAX_TOKENS:,}")
    for name in ("seq_len", "kv_len"):
        _derive(given, name, tokens, "video has the canvas's tokens and then text_slots")


def _settle_lengths(given: Given, padded: str) -> None:
    """Fill in `lengths`, `batch` and the padded length, whichever follow from the others."""
    if lengths := given.get("lengths"):
        if "min_len" in given:
            raise InputError("min_len: give either lengths or min_len, not both")
        _derive(given, "batch", len(lengths), "there is one request for each of lengths")
        if given.setdefault(padded, max(lengths)) < max(lengths):
            raise InputError(f"lengths: {max(lengths)} is more than {padded} = {given[padded]}")
        return
    _require(given, padded)
    if "min_len" in given:
        low, high = given["min_len"], given[padded]
        if low >= high:
            raise InputError(f"min_len: {low} must be below {padded} = {high}")
        # Python promises the same `random()` sequence in every version, and case ids rely on it.
        draw = random.Random(given.get("seed", 0)).random
        drawn = [low + int(draw() * (high - low)) for _ in range(given.get("batch", 1))]
        if not any(drawn):
            raise InputError("min_len: every length drawn is 0; raise min_len or change the seed")
        given["lengths"] = tuple(drawn)


def _require(given: Given, *names: str) -> None:
    for name in names:
        if name not in given:
            raise InputError(f"{name}: missing; a {given['workload']} case needs it")


def _derive(given: Given, name: str, value: int, why: str) -> None:
    if given.setdefault(name, value) != value:
        raise InputError(f"{name}: must be {value}, not {given[name]}, since {why}")
