"""From a failing case to a simple one that fails alike.

A try that fails may cost a new worker, or a whole timeout, while one that passes is cheap. So each
step offers its simplest candidates first, and the first that fails is close to the best.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.fuzz.recipe import PLAIN, Recipe, Requests, complexity

Test = Callable[[Case], bool]
Step = Callable[[Recipe], Iterator[Recipe]]

_FEW_REQUESTS = 9
_SIMPLER_WORKLOAD = {"varlen": "dense", "video": "dense", "paged": "decode"}
_COUNTS = (
    "window",
    "chunk",
    "top_k",
    "top_k_block",
    "page_size",
    "row_pad",
    "text_slots",
    "text_len",
)
_TRIPLES = ("canvas", "tile", "tile_window")


def shrink(case: Case, allowed: Test, fails: Test) -> Iterator[Case]:
    """Yields ever simpler cases that fail. `allowed` is free to ask, and `fails` is not."""

    def build(recipe: Recipe) -> Case | None:
        try:
            built = recipe.case()
        except InputError:
            return None
        return built if allowed(built) else None

    steps: list[Step] = [partial(_few_options, build=build), _fewer_requests, _simpler_workload]
    steps += [_shorter_requests, _one_option_less, _smaller_options]
    before = None
    while case != before:
        before = case
        for step in steps:
            limit = complexity(case)
            candidates = filter(None, map(build, step(Recipe.of(case))))
            if found := next((c for c in candidates if complexity(c) < limit and fails(c)), None):
                case = found
                yield case


def _few_options(recipe: Recipe, build: Callable[[Recipe], Case | None]) -> Iterator[Recipe]:
    """Leaves out every option that can be left out, and then all but one."""
    for kept in (None, *recipe.options):
        plain = recipe
        for name in [*recipe.options] * 2:  # one option may hold another in place
            if name != kept and build(plain.without(name)):
                plain = plain.without(name)
        yield plain


def _one_option_less(recipe: Recipe) -> Iterator[Recipe]:
    yield from map(recipe.without, recipe.options)
    yield replace(recipe, spare_slots=0)


def _simpler_workload(recipe: Recipe) -> Iterator[Recipe]:
    if workload := _SIMPLER_WORKLOAD.get(recipe.workload):
        of_video = (*_TRIPLES, "head_windows", "text_slots", "text_len")
        options = {name: value for name, value in recipe.options.items() if name not in of_video}
        yield Recipe(workload, options, recipe.requests)


def _fewer_requests(recipe: Recipe) -> Iterator[Recipe]:
    requests = recipe.requests
    parts: list[Requests] = [(request,) for request in sorted(set(requests))[-_FEW_REQUESTS:]]
    for count in _below(len(requests)):
        parts += [requests[:count], requests[-count:]]
    if 1 < len(requests) <= _FEW_REQUESTS:
        parts += [requests[:at] + requests[at + 1 :] for at in range(len(requests))]
    yield from (replace(recipe, requests=part, spare_slots=0) for part in parts)
    if recipe.spare_slots:
        yield from (replace(recipe, requests=part) for part in parts)
        yield from (replace(recipe, spare_slots=count) for count in _below(recipe.spare_slots))


def _shorter_requests(recipe: Recipe) -> Iterator[Recipe]:
    return (replace(recipe, requests=requests) for requests in _shortened(recipe.requests))


def _shortened(requests: Requests) -> Iterator[Requests]:
    """All requests at once, and then those of each size. Empty ones stay empty."""
    longest = max(map(max, requests))
    for most in [*_below(longest), longest]:
        yield tuple((most, most) if min(request) else request for request in requests)
        yield tuple((min(queries, most), min(keys, most)) for queries, keys in requests)
    for old in sorted(set(requests), reverse=True)[:_FEW_REQUESTS]:
        queries, keys = old
        shorter = [(count, count) for count in _below(max(old))]
        shorter += [(count, keys) for count in _below(queries)]
        shorter += [(queries, count) for count in _below(keys)]
        for new in shorter:
            yield tuple(new if request == old else request for request in requests)


def _smaller_options(recipe: Recipe) -> Iterator[Recipe]:
    for name, value in recipe.options.items():
        for smaller in _smaller_values(name, value):
            yield recipe.with_options(**{name: smaller})
    if windows := recipe.options.get("head_windows"):
        for window in windows:
            yield recipe.without("head_windows").with_options(tile_window=window)


def _smaller_values(name: str, value: Any) -> list[Any]:
    if name == "heads":
        group = value[0] // value[1]
        return sorted((g * kv, kv) for kv in {1, 2, value[1]} for g in {*_below(group), group})
    if name == "phase":
        return ["bwd"]
    if name == "head_dim":  # each size may be a kernel to compile, so only the usual ones
        return [size for size in (32, PLAIN["head_dim"], 128) if size < value]
    if name in _TRIPLES:
        return [(*value[:at], n, *value[at + 1 :]) for at in range(3) for n in _below(value[at])]
    return _below(value) if name in _COUNTS else []


def _below(number: int) -> list[int]:
    """Numbers to try in place of this one, from the smallest up."""
    powers = [2**exponent for exponent in range(number.bit_length())]
    at_blocks = [power + offset for power in powers for offset in (0, 1)]
    same_tail = [number % block + more for block in (16, 64, 128) for more in (0, block)]
    closer = [number - number // 4, number - number // 16, number - 1]
    return sorted({n for n in (*at_blocks, *same_tail, *closer) if 0 < n < number})
