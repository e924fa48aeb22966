"""The lengths of a batch's requests: listed, drawn, or all equal."""

import math
import random
from statistics import NormalDist
from typing import Any

from attncore.cases.parsers import MAX_TOKENS
from attncore.cases.requests import read_requests, write_requests
from attncore.errors import InputError

Given = dict[str, Any]

DRAWN_FROM = ("min_len", "median_len")


def require(given: Given, *names: str) -> None:
    for name in names:
        if name not in given:
            raise InputError(f"{name}: missing; a {given['workload']} case needs it")


def derive(given: Given, name: str, value: object, why: str) -> None:
    """Sets a field that follows from others, or checks it if the user gave it too."""
    if given.setdefault(name, value) != value:
        raise InputError(f"{name}: must be {value}, not {given[name]}, since {why}")


def settle_keys(given: Given, padded: str) -> None:
    """Fills in `lengths`, `batch` and the field `padded`, whichever follow from the others."""
    _one_of(given, "lengths", *DRAWN_FROM)
    if drawn := _draw(given, given.get("batch", 1), padded):
        given["lengths"] = drawn
    _settle(given, "lengths", padded)


def settle_queries(given: Given) -> None:
    """The same for `q_lengths`, `batch` and `seq_len`."""
    _settle(given, "q_lengths", "seq_len")


def settle_step(given: Given) -> None:
    """Settles a server's step, so that every spelling of one batch gives the same case."""
    draws = any(name in given for name in DRAWN_FROM)
    if "requests" in given:
        _expand_requests(given, draws)
    else:
        settle_queries(given)
        settle_keys(given, "kv_len")
    batch = given.setdefault("batch", 1)
    queries = given.pop("q_lengths", None) or (given["seq_len"],) * batch
    keys = given.pop("lengths", None) or (given["kv_len"],) * batch
    if draws:  # a drawn request holds at least its queries
        keys = tuple(map(max, keys, queries))
        given["kv_len"] = max(given["kv_len"], *keys) if "requests" in given else given["kv_len"]
    _check_step(given, queries, keys)
    derive(given, "seq_len", max(queries), "that is the most queries that a request has")
    if not draws:
        given["requests"] = write_requests(queries, keys)
    if min(queries) < given["seq_len"]:
        given["q_lengths"] = queries
    if draws or min(keys) < given["kv_len"]:
        given["lengths"] = keys


def _expand_requests(given: Given, draws: bool) -> None:
    """With drawn lengths, the rest of the batch are decodes, after the requests that are listed."""
    _one_of(given, "requests", "q_lengths")
    _one_of(given, "requests", "lengths")
    _one_of(given, *DRAWN_FROM)
    queries, keys = read_requests(given["requests"])
    decodes = given.get("batch", 0) - len(queries) if draws else 0
    if draws and decodes < 1:
        raise InputError(
            f"batch: must be more than the {len(queries)} of requests, for the rest to be drawn"
        )
    given["q_lengths"] = queries + (1,) * decodes
    given["lengths"] = keys + _draw(given, decodes, "kv_len")
    _settle(given, "q_lengths", "seq_len", "requests")
    _settle(given, "lengths", "kv_len", "requests")


def _check_step(given: Given, queries: tuple[int, ...], keys: tuple[int, ...]) -> None:
    name = "seq_len" if min(queries) == max(queries) == given["seq_len"] else "q_lengths"
    for request, (query_count, key_count) in enumerate(zip(queries, keys, strict=True)):
        if not query_count:
            raise InputError(f"{name}: request {request} has no query, so it is not in the step")
        if query_count > (room := min(key_count, given["kv_len"])):
            raise InputError(
                f"{name}: request {request} has {query_count} queries but {room} keys, "
                "and the keys include the queries"
            )


def _settle(given: Given, name: str, padded: str, source: str = "") -> None:
    if lengths := given.get(name):
        derive(given, "batch", len(lengths), f"there is one request for each of {source or name}")
        if given.setdefault(padded, max(lengths)) < max(lengths):
            longest = max(lengths)
            raise InputError(f"{source or name}: {longest} is more than {padded} = {given[padded]}")
    require(given, padded)


def _one_of(given: Given, *names: str) -> None:
    present = [name for name in names if name in given]
    if len(present) > 1:
        raise InputError(f"{present[1]}: give either {present[0]} or {present[1]}, not both")


def _draw(given: Given, count: int, padded: str) -> tuple[int, ...]:
    """Draws `count` lengths if the fields ask for that, and otherwise none."""
    # Python promises the same `random()` sequence in every version, and case ids rely on it.
    uniform = random.Random(given.get("seed", 0)).random
    if "median_len" in given:
        median, most = given["median_len"], given.get(padded, MAX_TOKENS)
        if median > most:
            raise InputError(f"median_len: {median} is more than {padded} = {most}")
        spread = NormalDist(0, given.setdefault("len_sigma", 1.0))
        exact = (median * math.exp(spread.inv_cdf((n + 0.5) / count)) for n in range(count))
        lengths = [min(max(round(length), 1), most) for length in exact]
        return tuple(sorted(lengths, key=lambda _: uniform()))
    if "len_sigma" in given:
        raise InputError("len_sigma: is the spread around median_len, so give that too")
    if "min_len" not in given:
        return ()
    require(given, padded)
    low, high = given["min_len"], given[padded]
    if low >= high:
        raise InputError(f"min_len: {low} must be below {padded} = {high}")
    drawn = tuple(low + int(uniform() * (high - low)) for _ in range(count))
    if not any(drawn):
        raise InputError("min_len: every length drawn is 0; raise min_len or change the seed")
    return drawn
