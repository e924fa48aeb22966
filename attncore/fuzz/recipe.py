"""A case taken apart into its options and its requests, so that each can be changed alone."""

from dataclasses import dataclass, replace
from typing import Any

from attncore.cases.build import given_fields, make_case
from attncore.cases.case import Case
from attncore.cases.workloads import WORKLOADS

Requests = tuple[tuple[int, int], ...]  # the queries and the keys of each

# What the plainest case has in the fields that have no default.
PLAIN: dict[str, Any] = {"heads": (1, 1), "head_dim": 64}
_LENGTH_FIELDS = ("batch", "seq_len", "kv_len", "lengths", "q_lengths", "requests")
_SIZES = ("workload", "seed", "heads", "canvas", "tile", "tile_window", "text_len", *_LENGTH_FIELDS)


@dataclass(frozen=True)
class Recipe:
    workload: str
    options: dict[str, Any]  # the fields that do not follow from the requests
    requests: Requests  # a video's tokens follow from its canvas, so only their number counts
    spare_slots: int = 0  # padding beyond the longest request

    @classmethod
    def of(cls, case: Case) -> "Recipe":
        given = given_fields(case)
        options = {k: v for k, v in given.items() if k not in ("workload", *_LENGTH_FIELDS)}
        requests = tuple(zip(case.query_lengths, case.key_lengths, strict=True))
        spare_slots = 0 if case.kind.tiled else case.kv_len - max(case.key_lengths)
        return cls(case.workload, options, requests, spare_slots)

    def with_options(self, **options: Any) -> "Recipe":
        return replace(self, options=self.options | options)

    def without(self, name: str) -> "Recipe":
        return replace(self, options={k: v for k, v in self.options.items() if k != name})

    def case(self) -> Case:
        """Raises InputError if the parts do not go together."""
        options = {name: value for name, value in self.options.items() if value is not None}
        if "pack_len" in options:
            options["pack_len"] = sum(keys for _, keys in self.requests)
        return make_case({"workload": self.workload} | PLAIN | options | self._lengths())

    def _lengths(self) -> dict[str, Any]:
        kind = WORKLOADS[self.workload]
        queries, keys = zip(*self.requests, strict=True)
        given: dict[str, Any] = {"batch": len(keys)}
        if kind.tiled:
            return given
        if not (kind.packed or kind.paged):
            return given | {"seq_len": queries[0], "kv_len": keys[0]}
        given["kv_len"] = max(keys) + self.spare_slots
        if min(keys) < given["kv_len"]:
            given["lengths"] = keys
        if kind.one_query:
            return given
        if kind.paged or queries != keys:
            return given | {"q_lengths": queries}
        return given | {"seq_len": given["kv_len"]}


def traits(case: Case) -> frozenset[str]:
    """What sets a case apart from the plainest one, its lengths aside."""
    found = {name for name in case.changed() if name not in _SIZES} | case.features
    if case.kind.paged:
        found.discard("causal")
    has = {
        case.workload: case.workload != "dense",
        "head_dim": case.head_dim != PLAIN["head_dim"],
        "several heads": case.heads_q > 1,
        "grouped heads": case.group > 1,
        "several requests": case.batch > 1,
        "padding": case.padded,
        "an empty request": 0 in case.key_lengths or 0 in case.query_lengths,
        "unequal queries and keys": not case.kind.paged and case.query_lengths != case.key_lengths,
    }
    return frozenset(found - {"head_dim"} | {name for name, holds in has.items() if holds})


def complexity(case: Case) -> tuple[int, ...]:
    """Orders cases from simple to complex. Each step of shrinking lowers it, so shrinking ends."""
    tokens = sum(case.query_lengths) + sum(case.key_lengths) + case.batch * case.kv_len
    return len(traits(case)), tokens, _total(tuple(Recipe.of(case).options.values()))


def _total(value: object) -> int:
    if isinstance(value, tuple):
        return sum(map(_total, value))
    return value if isinstance(value, int) else len(str(value))
