"""Awkward cases. A case depends on nothing but the seed, its number and the device's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from attncore.cases.case import FIELDS, ITEM_BYTES, Case
from attncore.cases.lengths import DRAWN_FROM
from attncore.cases.only import Conditions, meets, parse_conditions
from attncore.cases.requests import read_requests
from attncore.cases.workloads import WORKLOADS, Workload
from attncore.errors import InputError
from attncore.fuzz.recipe import Recipe, Requests

# Libraries compile a kernel for each set of options, so several cases in a row share theirs.
_CASES_FOR_A_VARIANT = 4
_BLOCKS = (16, 32, 64, 64, 128, 128, 256)
_HEAD_DIMS = (64, 128) * 7 + (16, 20, 32, 40, 72, 80, 96, 160, 192, 256)
_GROUPS = (1, 1, 1, 1, 2, 3, 4, 5, 7, 8, 16, 17)

# For each option, how often it is set in the workloads that have it, and to what.
_OPTIONS: dict[str, tuple[float, Sequence[Any]]] = {
    "dtype": (0.55, ("bf16", "bf16", "bf16", "fp32")),
    "phase": (0.35, ("bwd", "fwd_bwd")),
    "causal": (0.5, (True,)),
    "window": (0.2, (1, 2, 15, 16, 17, 63, 64, 65, 100, 127, 128, 129, 257)),
    "chunk": (0.08, (1, 16, 48, 64, 100, 128, 256)),
    "top_k": (0.12, (1, 2, 16, 63, 64, 65, 128, 256)),
    "top_k_block": (0.4, (2, 16, 64, 128)),
    "scale": (0.12, (0.01, 0.3, 1.0)),
    "softcap": (0.1, (5.0, 30.0, 50.0)),
    "sinks": (0.1, (True,)),
    "dropout": (0.08, (0.1, 0.5)),
    "deterministic": (0.08, (True,)),
    "batch_invariant": (0.05, (True,)),
    "row_pad": (0.2, (1, 4, 8, 8, 24, 64)),
    "packed_qkv": (0.12, (True,)),
    "pack_len": (0.15, (1,)),  # a recipe packs all of its requests into one sequence
    "kv_dtype": (0.15, ("fp8",)),
    "mla": (0.08, (True,)),
    "head_dim_v": (0.1, (32, 64, 128)),
    "page_size": (0.75, (1, 3, 32, 48, 64, 64, 128, 256, 256, 512)),
    "page_order": (0.15, ("sequential",)),
    "inputs": (0.2, ("outliers", "extreme")),
}

_LARGE_EVERY = 24  # on a GPU; each takes seconds
_PAST_INT32 = 2**31 * 17 // 16  # elements
_GRID_LIMIT = 2**16  # CUDA's, along a grid's second and third axes
# How many times its largest tensor a case needs, with the checker's copies.
_COPIES_IF_STRIDED, _COPIES_IF_PAGED, _COPIES_IF_DENSE = 5, 14, 24


def parse_pins(only: Sequence[str]) -> Conditions:
    """The fields that the fuzzer may not choose freely."""
    pins = parse_conditions(only)
    for name in pins.keys() & {*DRAWN_FROM, "len_sigma", "case_id"}:
        raise InputError(f"--only {name}: the fuzzer draws the lengths; pin seq_len or kv_len")
    if any(pins.get("pack_len", ())):
        raise InputError("--only pack_len: it follows from the lengths, so it can only be none")
    if not _workloads(pins):
        raise InputError(f"--only: no workload has {' and '.join(only)}")
    return pins


def _workloads(pins: Conditions) -> list[str]:
    """Those that have every field that is pinned to something other than its default."""
    pinned = pins.keys() & FIELDS.keys()
    needed = [FIELDS[name] for name in pinned if FIELDS[name].default not in pins[name]]
    allowed = pins.get("workload", list(WORKLOADS))
    return [name for name in allowed if all(name in field.workloads for field in needed)]


@dataclass(frozen=True)
class Drawer:
    seed: int
    pins: Conditions
    gpu_bytes: int = 0  # the GPU's memory; 0 on a CPU, where cases are smaller

    def case(self, number: int) -> Case:
        """Raises InputError if what was drawn does not go together."""
        variant, workloads = number // _CASES_FOR_A_VARIANT, _workloads(self.pins)
        kind = WORKLOADS[workloads[variant % len(workloads)]]
        options = self._options(kind, Random(f"options {self.seed} {variant}"))
        random = Random(f"sizes {self.seed} {number}")
        if self.gpu_bytes and number % _LARGE_EVERY == _LARGE_EVERY - 1:
            large = self._large(kind, options, random)
            if large and meets(case := large.case(), self.pins):
                return case
        most_cost = 2**28 if self.gpu_bytes else 2**21
        tried = []
        for _ in range(20):
            tried.append(self._recipe(kind, options, random).case())
            if _cost(tried[-1]) <= most_cost:
                break
        return min(tried, key=_cost)

    def _pinned(self, name: str, drawn: Any, random: Random) -> Any:
        return random.choice(self.pins.get(name, [drawn]))

    def _options(self, kind: Workload, random: Random) -> dict[str, Any]:
        # Few libraries have many features, and some bugs need several at once.
        keenness = random.choice((0.4, 1, 1.5))
        options = {
            name: random.choice(values)
            for name, (chance, values) in _OPTIONS.items()
            if kind.name in FIELDS[name].workloads and random.random() < chance * keenness
        }
        if kind.paged:
            options.pop("phase", None)
        if self.pins.keys() & {"window", "chunk"} or None in self.pins.get("top_k", ()):
            options.pop("top_k", None)
        elif kind.paged and self.pins.keys() & {"top_k", "top_k_block"}:
            options.setdefault("top_k", 16)
        for name in ("window", "chunk") if "top_k" in options else ("top_k_block",):
            options.pop(name, None)
        if "window" in options:
            options.pop("chunk", None)
            options["causal"] = kind.paged or random.random() < 0.7
        options["head_dim"] = random.choice(_HEAD_DIMS)
        group = random.choice(_GROUPS)
        kv_heads = random.choice((1, 1, 2, 2, 3, 4) if group < 7 else (1, 1, 2))
        if self._pinned("mla", options.get("mla"), random):
            options |= {"mla": True, "head_dim": 576, "head_dim_v": 512}
            kv_heads = 1
            if random.random() < 0.5:
                options["page_size"] = 64  # the only size that some MLA kernels have
        elif "head_dim_v" in options and random.random() < 0.5:
            options |= {"head_dim": 192, "head_dim_v": 128}  # DeepSeek's prefill
        if query_heads := self._pinned("heads_q", None, random):
            kv_heads = math.gcd(kv_heads, query_heads)
        kv_heads = self._pinned("heads_kv", kv_heads, random)
        options["heads"] = (query_heads or kv_heads * group, kv_heads)
        for name, values in self.pins.items():
            if name in (*_OPTIONS, "head_dim", "heads"):
                options[name] = random.choice(values)
        return options

    def _recipe(self, kind: Workload, options: dict[str, Any], random: Random) -> Recipe:
        batch = self._pinned("batch", random.choice((1, 1, 2, 2, 3, 4, 5, 9, 33)), random)
        options = options | {"seed": self._pinned("seed", random.randrange(100), random)}
        if kind.tiled:
            video = self._video(options["heads"][0], random)
            return Recipe(kind.name, options | video, ((1, 1),) * batch)
        requests = self._requests(kind, batch, bool(options.get("packed_qkv")), random)
        if "chunk" in options or any(queries != keys for queries, keys in requests):
            options.pop("pack_len", None)
        is_free = not self.pins.keys() & {"seq_len", "kv_len"}
        spare_slots = random.choice((0, 0, 0, 1, 70)) if is_free else 0
        return Recipe(kind.name, options, requests, spare_slots)

    def _requests(self, kind: Workload, batch: int, square: bool, random: Random) -> Requests:
        if spelt := self._pinned("requests", None, random):
            return tuple(zip(*read_requests(spelt), strict=True))
        queries = self._pinned("q_lengths", None, random)
        keys = self._pinned("lengths", None, random)
        most_queries = self._pinned("seq_len", None, random)
        most_keys = self._pinned("kv_len", None, random)
        batch = len(keys or queries or range(batch))
        ragged = (kind.packed or kind.paged) and random.random() < 0.8

        def lengths(most: int | None, short: bool = False) -> list[int]:
            """`most`, if it is given, is the longest."""
            drawn = [self._length(random, short) for _ in range(batch if ragged else 1)]
            if len(drawn) > 1 and random.random() < 0.3:
                drawn[random.randrange(batch)] = 0
            if most:
                drawn = [min(length, most) for length in drawn]
                drawn[random.randrange(len(drawn))] = most
            return drawn if ragged else drawn * batch

        if kind.paged:
            keys = keys or lengths(most_keys)
            if kind.one_query:
                return tuple((1, count) for count in keys)
            queries = queries or [max(n, 1) for n in lengths(most_queries, short=True)]
            return tuple((q, max(q, k)) for q, k in zip(queries, keys, strict=True))
        is_free = not queries and not (most_queries and most_keys)
        if square or (is_free and random.random() < 0.65):
            return tuple((count, count) for count in keys or lengths(most_keys or most_queries))
        return tuple(zip(queries or lengths(most_queries), keys or lengths(most_keys), strict=True))

    def _length(self, random: Random, short: bool = False) -> int:
        """Mostly a whole number of blocks, or one token to either side."""
        chance = random.random()
        if chance < (0.6 if short else 0.15):
            return random.choice((1, 1, 2, 3, 4, 5, 7, 8))
        if chance < 0.35:
            return random.randint(9, 700)
        most_blocks = 5 if chance < 0.9 else 128 if self.gpu_bytes else 20
        blocks = random.randint(1, most_blocks)
        return random.choice(_BLOCKS) * blocks + random.choice((-1, 0, 1, 1))

    def _video(self, heads: int, random: Random) -> dict[str, Any]:
        def window() -> tuple[int, ...]:
            return tuple(random.choice((1, 1, 2, 3, 3)) for _ in range(3))

        tiles = [(1, 2, 2), (1, 3, 5), (2, 4, 4), (1, 8, 8), (2, 8, 8), (3, 4, 4), (6, 8, 8)]
        tile = self._pinned("tile", random.choice(tiles), random)
        canvas = [side * random.randint(1, 4) for side in tile]
        if random.random() < 0.25:
            canvas[random.randrange(3)] += 1
        video: dict[str, Any] = {"tile": tile, "canvas": tuple(canvas)}
        by_head = heads > 1 and random.random() < 0.2 and "tile_window" not in self.pins
        if by_head or any(self.pins.get("head_windows", ())):
            video["head_windows"] = (window(), window())
        else:
            video["tile_window"] = window()
        if random.random() < 0.4:
            slots = self._pinned("text_slots", random.choice((1, 32, 77, 128)), random)
            video |= {"text_slots": slots, "text_len": random.randint(0, slots)}
        for name, values in self.pins.items():
            if name in FIELDS and FIELDS[name].workloads == ("video",):
                video[name] = random.choice(values)
        return video

    def _large(self, kind: Workload, options: dict[str, Any], random: Random) -> Recipe | None:
        """A case with more requests than a grid holds, or with offsets that overflow an int32."""
        if kind.tiled:
            return None
        tensor_bytes = _PAST_INT32 * ITEM_BYTES[options.get("dtype") or "fp16"]
        copies = self.gpu_bytes / tensor_bytes
        recipe = Recipe(kind.name, options, ())
        # Many heads, so that such a tensor does not take hundreds of millions of tokens.
        heads = (16, 1) if options.get("mla") else (32, 8)
        wide = recipe.with_options(heads=self._pinned("heads", heads, random))
        query_heads, kv_heads = wide.options["heads"]
        if random.random() < 0.25 and copies >= 2:
            many = ((1, 2) if kind.paged else (2, 2),) * (_GRID_LIMIT + 1)
            small = {"heads": (1, 1)} | ({"page_size": 16} if kind.paged else {})
            return replace(recipe.with_options(**small), requests=many)
        if kind.paged and copies >= _COPIES_IF_PAGED:
            keys = 32_769
            batch = math.ceil(_PAST_INT32 / (keys * kv_heads * options["head_dim"]))
            return replace(wide, requests=((1, keys),) * batch)
        is_forward = options.get("phase", "fwd") == "fwd"
        if not kind.paged and is_forward and copies >= _COPIES_IF_DENSE and random.random() < 0.3:
            batch = math.ceil(_PAST_INT32 / (257 * query_heads * options["head_dim"]))
            return replace(wide, requests=((257, 257),) * batch)
        if not kind.paged and copies >= _COPIES_IF_STRIDED:
            # Rows that lie far apart reach such offsets with little arithmetic.
            batch, tokens = random.choice(((1, 2049), (17, 129)))
            strided = recipe.with_options(row_pad=_PAST_INT32 // (batch * tokens) // 64 * 64)
            return replace(strided, requests=((tokens, tokens),) * batch)
        return None


def _cost(case: Case) -> int:
    """Roughly what a case takes to check, in scores. An element of Q or K costs several."""
    scores = case.heads_q * case.seq_len * case.kv_len
    rows = case.heads_q * case.seq_len + case.heads_kv * case.kv_len
    elements = rows * max(case.head_dim, case.dim_v)
    return case.batch * (scores + 3 * elements) * (2 if case.backward else 1)
