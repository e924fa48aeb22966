"""vLLM's notation for a batch: groups of `[count]q<queries>[s<keys>]`, joined by `_`."""

import itertools
import re
from collections.abc import Sequence

from attncore.cases.parsers import MAX_BATCH, integer, size
from attncore.errors import InputError

_GROUP = re.compile(r"(\d+)?q(\d+[km]?)(?:s(\d+[km]?))?")


def read_requests(text: object) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The queries and the keys of each request. The keys include the queries."""
    query_lengths: list[int] = []
    key_lengths: list[int] = []
    for group in str(text).strip().lower().split("_"):
        if not (match := _GROUP.fullmatch(group.strip())):
            raise InputError(
                f"{group!r} is not [count]q<queries>[s<keys>]; a batch reads like q2ks8k_63q1s1k"
            )
        count, queries = integer(match[1] or 1, high=MAX_BATCH), integer(match[2])
        keys = integer(match[3] or queries)
        if queries > keys:
            raise InputError(f"{group!r} has more queries than keys, and the keys include them")
        if len(query_lengths) + count > MAX_BATCH:
            raise InputError(f"a batch has at most {MAX_BATCH:,} requests")
        query_lengths += [queries] * count
        key_lengths += [keys] * count
    return tuple(query_lengths), tuple(key_lengths)


def write_requests(query_lengths: Sequence[int], key_lengths: Sequence[int]) -> str:
    """The shortest spelling of these requests, in this order."""
    groups = []
    for (queries, keys), alike in itertools.groupby(zip(query_lengths, key_lengths, strict=True)):
        count = len(list(alike))
        group = f"{count}q{size(queries)}" if count > 1 else f"q{size(queries)}"
        groups.append(group if keys == queries else f"{group}s{size(keys)}")
    return "_".join(groups)


def parse_requests(text: object) -> str:
    return write_requests(*read_requests(text))
