"""One case, start to finish: prepare every backend, check it, time them together, check again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import torch

from attncore.backends.choice import Choice
from attncore.backends.load import load_adapter
from attncore.cases.case import Case
from attncore.cases.work import padded_bytes
from attncore.measure import memory
from attncore.measure.contender import Contender, each
from attncore.measure.placement import Placement, placement_key
from attncore.measure.tensor_files import real_values
from attncore.measure.timing import time_together
from attncore.measure.trials import Trials
from attncore.measure.turns import Turns, failure, is_out_of_memory
from attncore.measure.values import Values, random_values
from attncore.store.schema import Row

# Copies of Q, K, V and O: the values, one placement, and results. Backward adds the gradients.
_COPIES = {False: 3, True: 5}


@dataclass(frozen=True)
class Settings:
    baseline: str = ""
    check_only: bool = False
    tensors: str | None = None
    graphs: bool = True


def measure_case(
    case: Case, choices: Sequence[Choice], turns: Turns, settings: Settings
) -> dict[str, Row]:
    rows, squeezed = _sit(case, choices, turns, settings)
    if len(choices) > 1:  # the others' memory must not be what makes a backend run out
        methods = {row.get("timing_method") for row in rows.values()}
        apart = replace(settings, graphs=settings.graphs and methods <= {None, "graph"})
        for choice in squeezed:
            row = rows[choice.name] = _sit(case, [choice], turns, apart)[0][choice.name]
            if "device_us" in row:
                notes = (row.get("note"), "timed apart from the other backends, for lack of memory")
                row["note"] = "; ".join(filter(None, notes))
    return rows


def timed_values(case: Case, device: torch.device, tensors: str | None) -> Values:
    if tensors:
        return real_values(case, Path(tensors), device)
    return random_values(case, device, case.inputs)


def _sit(
    case: Case, choices: Sequence[Choice], turns: Turns, settings: Settings
) -> tuple[dict[str, Row], list[Choice]]:
    """The rows, and the choices that ran out of memory when they were tried."""
    contenders = [Contender(choice, turns) for choice in choices]
    for contender in contenders:
        _admit(case, contender)
    admitted = list(each(contenders))
    memory.tidy(turns.device)
    began = perf_counter()
    turns.seconds.clear()
    try:
        if admitted:
            with torch.set_grad_enabled(case.backward):
                _measure(case, admitted, turns.device, settings)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        for contender in each(admitted):
            contender.row |= failure(error)
    shared_s = (perf_counter() - began - sum(turns.seconds.values())) / max(len(admitted), 1)
    for contender in admitted:
        contender.row["wall_ms"] = 1e3 * (shared_s + turns.seconds.get(contender.choice.name, 0))
    squeezed = [c.choice for c in admitted if c.row.get("status") == "oom"]
    return {c.choice.name: c.final_row() for c in contenders}, squeezed


def _admit(case: Case, c: Contender) -> None:
    device = c.turns.device
    with c.turn("import"):
        c.adapter = load_adapter(c.choice, device)
        c.row["backend_version"] = c.adapter.version(device)
    if c.running:
        with c.turn():
            c.layout = c.adapter.accept(case, device, **c.choice.options)
    if c.running:
        needed = _COPIES[case.backward] * padded_bytes(case) + c.layout.scratch_bytes
        if reason := memory.shortage(needed, device):
            c.row |= {"status": "oom", "reason": reason}


def _measure(
    case: Case, contenders: list[Contender], device: torch.device, settings: Settings
) -> None:
    places: dict[tuple[str, bool], Placement] = {}

    def place_of(c: Contender) -> Placement:
        key = placement_key(case, c.layout)
        if key not in places:
            places[key] = Placement(case, c.layout, device)
        return places[key]

    trials = Trials(case, contenders, {c: place_of(c) for c in contenders})
    trials.load(timed_values(case, device, settings.tensors))
    for c in each(contenders):
        _set_up(case, c, place_of(c), trials.restore)
    trials.on_timed_inputs(settings.baseline)
    if not settings.check_only:
        time_together(contenders, device, settings.graphs)
    # These come last, so that they also catch a kernel that goes stale after many calls.
    trials.on_fresh_inputs()
    trials.on_mask_probe()


def _set_up(case: Case, c: Contender, place: Placement, restore: Callable[[], None]) -> None:
    before = memory.in_use(place.device)
    with c.turn():
        c.timed, prepare_s = c.prepare(case, place)
        with c.timed.prepared.context():
            c.timed.results(gated=False)  # a first call may compile
        setup_ms = 1e3 * (prepare_s + c.timed.last_call_s)
        c.held_bytes = max(memory.in_use(place.device) - before, 0)
        c.exact = c.prepare(replace(case, dropout=0.0), place)[0] if case.dropout else c.timed
        note = c.timed.prepared.note or None
        c.row |= {"setup_ms": setup_ms, "input_bytes": place.input_bytes, "note": note}
    if not c.running:
        restore()
