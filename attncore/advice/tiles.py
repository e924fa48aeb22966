"""Sliding tiles in diffusers. They change the picture, so they are shown and never advised."""

import math
from dataclasses import dataclass

from attncore.advice.question import Question
from attncore.advice.recommend import Recommendation
from attncore.advice.stored import StoredResults
from attncore.cases.build import make_case
from attncore.cases.case import Case
from attncore.cases.masks.tiles import Triple
from attncore.traffic.steps import VIDEO_TILE

BACKEND = "attncore"  # what `use_sliding_tiles` calls
# As in the `video` suite. Wan's canvases are of 81 frames, at 720p and at 480p.
CANVASES = ((21, 45, 80), (21, 30, 52))
WINDOWS = ((3, 3, 5), (3, 3, 3), (3, 1, 7))


@dataclass(frozen=True)
class TileOption:
    canvas: Triple
    window: Triple
    attention_us: float  # of a pass, in which cross-attention keeps the advised backend
    gain: float  # over the advised setting
    share_of_work: float  # of full self-attention's
    error: float | None  # the kernel's relative error, against exact attention under the window


def tile_cases(question: Question) -> dict[Case, Case]:
    """Each window's case, with the case of full attention that it would replace."""
    if question.engine.name != "diffusers" or not question.model.family.startswith("wan"):
        return {}
    steps = [step for step, _ in question.plan.listed if step.stage == "prefill"]
    if len(set(steps)) != 1:  # its time would not be that of the whole scenario
        return {}
    deployment, canvases = question.deployment, list(CANVASES)
    if deployment.sample and deployment.usage.gives_sample:  # an upright clip has as many tokens
        canvases = [canvas for canvas in CANVASES if canvas == deployment.sample.canvas]
    return {
        _tiled(full, canvas, window): full
        for full in steps[0].layers
        for canvas in canvases
        if full.seq_len == full.kv_len == math.prod(canvas)
        for window in WINDOWS
    }


def _tiled(full: Case, canvas: Triple, window: Triple) -> Case:
    fields = {name: getattr(full, name) for name in ("dtype", "batch", "heads", "head_dim")}
    tiles = {"workload": "video", "canvas": canvas, "tile": VIDEO_TILE, "tile_window": window}
    return make_case(fields | tiles)


def tile_options(denoising: Recommendation, stored: StoredResults) -> list[TileOption]:
    exact, time, options = denoising.best, f"{denoising.scenario.clock}_us", []
    if not exact:
        return []
    for case, full in tile_cases(denoising.question).items():
        [step] = denoising.scenario.steps
        replaced = exact.calls[full, exact.setting.prefill(full)].rows[0]
        found = stored.best(case, denoising.card, [BACKEND])
        row = found and found.rows.get(BACKEND)
        # An example's time is not set against one of the user's own.
        if not (row and row["competes"] and row[time] and row["origin"] == replaced["origin"]):
            continue
        us = exact.attention_us + step.layers[full] * (row[time] - replaced[time])
        gain, share = exact.attention_us / us, row["flops"] / replaced["flops"]
        assert case.canvas and case.tile_window
        options.append(TileOption(case.canvas, case.tile_window, us, gain, share, row["rel_error"]))
    return options
