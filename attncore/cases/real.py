"""Fitting a suite's cases to the shapes of a user's own tensors."""

import math
from dataclasses import dataclass, replace
from typing import Any

from attncore.cases.build import given_fields, make_case
from attncore.cases.case import Case
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.errors import InputError, located


@dataclass(frozen=True)
class TensorShapes:
    batch: int
    seq_len: int
    kv_len: int
    heads_q: int
    heads_kv: int
    head_dim: int
    head_dim_v: int
    dtype: str
    text_slots: int | None  # None without a text mask
    text_len: int | None
    sha256: str


def cases_for_tensors(suite: Suite, shapes: TensorShapes, device_type: str) -> list[Case]:
    """Video cases whose canvas is not the tensors' are left out."""
    if any(sweep.backends is not None for sweep in suite.sweeps):
        raise InputError("--tensors change the cases, so no sweep may name its own backends")
    sweeps = tuple(_with_missing_sizes(sweep, shapes) for sweep in suite.sweeps)
    cases = replace(suite, sweeps=sweeps).cases(device_type)
    keep_dtype = any("dtype" in sweep.fields for sweep in sweeps)
    canvases = {math.prod(case.canvas) for case in cases if case.canvas}
    tokens = _canvas_tokens(canvases, shapes) if canvases else 0
    fitted = []
    for case in cases:
        fields: dict[str, Any] = given_fields(case) | {
            "batch": shapes.batch,
            "seq_len": shapes.seq_len,
            "kv_len": shapes.kv_len,
            "heads": (shapes.heads_q, shapes.heads_kv),
            "head_dim": shapes.head_dim,
            "head_dim_v": shapes.head_dim_v,
            "dtype": case.dtype if keep_dtype else shapes.dtype,
        }
        if case.mla:
            raise InputError("--tensors cannot go with mla, whose V is a part of K")
        if not case.ragged:
            fields.pop("requests", None)  # the sizes spell it again
        if case.canvas:
            if math.prod(case.canvas) != tokens:
                continue
            slots = shapes.seq_len - tokens
            valid = slots if shapes.text_len is None else shapes.text_len
            fields |= {"text_slots": slots, "text_len": valid}
        elif shapes.text_len != shapes.text_slots:
            raise InputError(f"--tensors: a text mask is for video cases, not for {case.workload}")
        with located(f"--tensors do not fit a {case.workload} case"):
            fitted.append(replace(make_case(fields), inputs="real", tensors_sha256=shapes.sha256))
    return list(dict.fromkeys(fitted))


def _with_missing_sizes(sweep: Sweep, shapes: TensorShapes) -> Sweep:
    """Lets the tensors stand in for the sizes that a sweep leaves out."""
    sizes = {"heads": [shapes.heads_q, shapes.heads_kv], "head_dim": shapes.head_dim}
    if not sweep.fields.keys() & {"canvas", "seq_len", "kv_len", "lengths", "requests"}:
        sizes |= {"batch": shapes.batch, "seq_len": shapes.seq_len, "kv_len": shapes.kv_len}
    return replace(sweep, fields={**sizes, **sweep.fields})


def _canvas_tokens(canvases: set[int], shapes: TensorShapes) -> int:
    """Without a mask, the largest canvas that fits; the tokens after it are text."""
    room = shapes.seq_len - (shapes.text_slots or 0)
    fits = [n for n in canvases if n == room or (shapes.text_slots is None and n < room < 2 * n)]
    if not fits:
        sizes = " or ".join(f"{n:,}" for n in sorted(canvases))
        text = f", {shapes.text_slots} of them text" if shapes.text_slots else ""
        raise InputError(f"--tensors have {shapes.seq_len:,} tokens{text}; the canvas has {sizes}")
    return max(fits)
