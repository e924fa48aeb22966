"""`--only FIELD=VALUE`, which selects among a suite's cases, and pins the fuzzer's."""

from collections.abc import Sequence
from typing import Any

from attncore.cases.case import FIELDS, Case, parse_field
from attncore.cases.fields import REQUIRED
from attncore.cases.parsers import integer
from attncore.errors import InputError

Conditions = dict[str, list[Any]]  # a case meets them if it has one of each field's values

# A case leaves these fields empty when they follow from others, but a user may spell them out.
_AS_USED = {"head_dim_v": "dim_v", "lengths": "key_lengths", "q_lengths": "query_lengths"}


def parse_conditions(only: Sequence[str]) -> Conditions:
    conditions: Conditions = {}
    for condition in only:
        name, equals, text = map(str.strip, condition.partition("="))
        if not equals:
            raise InputError(f"--only {condition}: write it as FIELD=VALUE")
        conditions.setdefault(name, []).append(_parse_value(name, text))
    return conditions


def meets(case: Case, conditions: Conditions) -> bool:
    return all(_has_one_of(case, name, values) for name, values in conditions.items())


def select(cases: Sequence[Case], only: Sequence[str]) -> list[Case]:
    conditions = parse_conditions(only)
    kept = [case for case in cases if meets(case, conditions)]
    if only and not kept:
        raise InputError(f"--only: none of the {len(cases)} cases has {' and '.join(only)}")
    return kept


def _parse_value(name: str, text: str) -> Any:
    if name == "case_id":
        return text
    if name in ("heads_q", "heads_kv"):
        return integer(text, high=4096)
    if text.lower() == "none" and name in FIELDS and FIELDS[name].default is not REQUIRED:
        return FIELDS[name].default
    return parse_field(name, text)


def _has_one_of(case: Case, name: str, values: list[Any]) -> bool:
    if name == "case_id":
        return case.id.startswith(tuple(values))
    return getattr(case, name) in values or getattr(case, _AS_USED.get(name, name)) in values
