"""`--only FIELD=VALUE`: the fields that the fuzzer may not choose freely."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from attncore.cases.case import FIELDS, Case, parse_field
from attncore.cases.fields import REQUIRED
from attncore.cases.lengths import DRAWN_FROM
from attncore.cases.parsers import integer
from attncore.cases.suite import split_condition
from attncore.cases.workloads import WORKLOADS
from attncore.errors import InputError

# A case leaves these fields empty when they follow from others.
_AS_USED = {"head_dim_v": "dim_v", "lengths": "key_lengths", "q_lengths": "query_lengths"}


@dataclass(frozen=True)
class Pins:
    values: dict[str, list[Any]] = field(default_factory=dict)  # a case has one of each field's

    @classmethod
    def parse(cls, only: Sequence[str]) -> "Pins":
        values: dict[str, list[Any]] = {}
        for name, text in map(split_condition, only):
            values.setdefault(name, []).append(_parse_value(name, text))
        pins = cls(values)
        if not pins.workloads:
            raise InputError(f"--only: no workload has {' and '.join(only)}")
        return pins

    @property
    def workloads(self) -> list[str]:
        """Those that have every field that is pinned to something other than its default."""
        needed = [
            FIELDS[name]
            for name, values in self.values.items()
            if name in FIELDS and FIELDS[name].default not in values
        ]
        allowed = self.values.get("workload", list(WORKLOADS))
        return [name for name in allowed if all(name in field.workloads for field in needed)]

    def allow(self, case: Case) -> bool:
        return all(
            getattr(case, name) in values or getattr(case, _AS_USED.get(name, name)) in values
            for name, values in self.values.items()
        )


def _parse_value(name: str, text: str) -> Any:
    if name in (*DRAWN_FROM, "len_sigma", "case_id"):
        raise InputError(f"--only {name}: the fuzzer draws the lengths; pin seq_len or kv_len")
    if name in ("heads_q", "heads_kv"):
        return integer(text, high=4096)
    if text.lower() == "none" and name in FIELDS and FIELDS[name].default is not REQUIRED:
        return FIELDS[name].default
    return parse_field(name, text)
